"""A Python check for tickets.toml."""

import math


def is_confident(reply, row):
    """Pass a reply whose first token is likelier than all of its alternatives together."""
    probability = math.exp(reply.tokens[0].logprob)
    return probability > 0.5, f"Its first token has {probability:.0%}."
