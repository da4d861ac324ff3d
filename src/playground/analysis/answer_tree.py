"""Arranges sampled answers as a tree of words, to show where they start to differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from playground.core.text import shared_length

# These scripts put no spaces between words, so each character counts as one.
_WORD = regex.compile(r"\s*(?:[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\w+|\S)")


class Branch(NamedTuple):
    depth: int
    text: str
    """The words that its answers share, after those of the branches above it."""
    times: int
    answers: list[int]
    """The indices of the answers that pass through this branch. A leaf has one."""


def answer_tree(answers: Sequence[tuple[str, int]]) -> Iterator[Branch]:
    """Yield the branches of some distinct texts and their counts, depth first, commonest first."""
    words = [_WORD.findall(text) for text, _ in answers]

    def parted(members: list[int], at: int) -> list[list[int]]:
        groups = defaultdict(list)
        for member in members:
            groups[tuple(words[member][at : at + 1])].append(member)
        return sorted(groups.values(), key=count)[::-1]

    def count(members: list[int]) -> tuple[int, int]:
        return sum(answers[member][1] for member in members), -members[0]

    waiting = [(0, 0, group) for group in parted(list(range(len(answers))), 0)[::-1]]
    while waiting:
        depth, start, members = waiting.pop()
        first, last = min(words[each] for each in members), max(words[each] for each in members)
        end = shared_length(first, last)
        yield Branch(depth, "".join(first[start:end]), count(members)[0], members)
        if first != last:
            waiting += [(depth + 1, end, group) for group in parted(members, end)[::-1]]
