"""Works out which tokens a text bias, such as " Paris"=-100, applies to."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from playground.core.params import Params

BAN = -100

Spell: TypeAlias = Callable[[str], Sequence[int]]
"""Gives the ids of a text's tokens, or none if the vocabulary cannot spell it."""


class BiasTarget(NamedTuple):
    spelling: Sequence[int]
    """The tokens of the text itself. The first gets the bias."""
    spaced: int | None
    """The token for the same word after a space, if there is one and it has no bias of its own."""
    takes_spaced: bool
    """Whether that token gets the bias too. A ban on one form would only bring the other."""

    @property
    def ids(self) -> set[int]:
        spaced = [self.spaced] if self.takes_spaced and self.spaced is not None else []
        return {*self.spelling[:1], *spaced}


def bias_target(text: str, biases: Mapping[str, float], spell: Spell) -> BiasTarget:
    spelling = spell(text)
    spaced = spell(f" {text}") if text[:1].isalnum() and f" {text}" not in biases else ()
    if len(spaced) != 1 or spaced[0] in spelling[:1]:
        return BiasTarget(spelling, None, False)
    return BiasTarget(spelling, spaced[0], biases[text] < 0 or not spelling)


def biases_by_id(params: Params, spell: Spell) -> dict[int, float]:
    """Return `logit_bias` with `bias_text` added. No other bias on a token lifts a ban."""
    by_id, by_text = dict(params.get("logit_bias", {})), params.get("bias_text", {})
    for text, bias in by_text.items():
        for token in bias_target(text, by_text, spell).ids:
            other = by_id.get(token, 0)
            by_id[token] = BAN if min(bias, other) <= BAN else other + bias
    return by_id
