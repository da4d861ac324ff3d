"""Finds where replies first differ. It compares bytes, because their tokens need not line up."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from playground.core.events import Alternative, Token
from playground.core.text import shared_length
from playground.core.token_list import TokenList


class Side(NamedTuple):
    """One reply, at the place where the replies first differ."""

    at: int
    """The index of the token with the first differing byte, or the length if the reply ended."""
    token: Token | None
    start: int
    """The byte at which that token starts."""
    offers: list[Alternative | None]
    """For each reply, the alternative listed here that matches how that reply goes on, if any."""


class Divergence(NamedTuple):
    offset: int
    sides: list[Side]


def first_difference(replies: Sequence[TokenList]) -> Divergence | None:
    texts = ["".join(tokens.texts).encode() for tokens in replies]
    if len(set(texts)) < 2:
        return None
    offset = shared_length(min(texts), max(texts))
    starts = [[*accumulate((len(t.encode()) for t in r.texts), initial=0)] for r in replies]
    sides = []
    for own, (tokens, bounds) in enumerate(zip(replies, starts, strict=True)):
        index = bisect_right(bounds, offset) - 1
        token, start = tokens[index] if index < len(tokens) else None, bounds[index]
        offers = [
            _offer(token, text[start:], offset - start, _next_piece(other, start), n == own)
            if token
            else None
            for n, (text, other) in enumerate(zip(texts, starts, strict=True))
        ]
        sides.append(Side(index, token, start, offers))
    return Divergence(offset, sides)


def _next_piece(bounds: Sequence[int], start: int) -> int:
    """Return the length of the token that starts at this byte, or 0 if none does."""
    index = bisect_right(bounds, start)
    return bounds[index] - start if index < len(bounds) and bounds[index - 1] == start else 0


def _offer(token: Token, rest: bytes, shared: int, piece: int, own: bool) -> Alternative | None:
    """Return the other reply's token if it is listed, or else the likeliest one that fits it."""
    chosen = [] if token.logprob is None else [Alternative(token.text, token.logprob)]
    if own:
        return next(iter(chosen), None)
    fitting = [each for each in (*chosen, *token.top) if rest.startswith(each.text.encode())]
    same = [each for each in fitting if 0 < len(each.text.encode()) == piece]
    beyond = [each for each in fitting if len(each.text.encode()) > shared]
    return same[0] if same else max(beyond, key=lambda each: each.logprob, default=None)
