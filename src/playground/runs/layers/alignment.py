"""Pairs the tokens of two prompts."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from playground.core.text import shared_length


def align(own: Sequence[int], source: Sequence[int]) -> list[int | None]:
    """Return the place in `source` that stands for each of `own`, or None where none does.

    Tokens are paired where the prompts agree, and where they differ in equally many tokens.
    """
    if len(own) == len(source):
        return [*range(len(own))]
    head = shared_length(own, source)
    tail = shared_length(own[head:][::-1], source[head:][::-1])
    middles = own[head : len(own) - tail], source[head : len(source) - tail]
    places: list[int | None] = [*range(head)]
    for _, start, end, first, last in SequenceMatcher(None, *middles, False).get_opcodes():
        is_even = end - start == last - first
        places += range(head + first, head + last) if is_even else [None] * (end - start)
    return [*places, *range(len(source) - tail, len(source))]
