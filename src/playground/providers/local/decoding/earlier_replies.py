"""Remembers what a model has written, and finds the replies that a new one is likely to repeat."""

from array import array
from bisect import bisect_left, insort
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from playground.core.text import shared_length

_MOST_BYTES = 32 * 2**20
_OVERHEAD = 400
_SHORTEST = 3


class Recalled(NamedTuple):
    ids: Sequence[int]
    is_same_request: bool


class _Entry(NamedTuple):
    backwards: bytes
    reply: "array[int]"


class EarlierReplies:
    """An edit leaves a prompt's start or its end as it was.

    So the prompts are kept sorted, both forwards and backwards. In each order, those that share
    the most with a new prompt are its neighbours.
    """

    def __init__(self) -> None:
        self._entries: dict[bytes, _Entry] = {}
        """By prompt and settings, the latest last."""
        self._forwards: list[bytes] = []
        self._backwards: list[tuple[bytes, bytes]] = []
        self._size = 0

    def remember(self, prompt: Sequence[int], settings: bytes, reply: Sequence[int]) -> None:
        if len(reply) < _SHORTEST:
            return
        key, entry = _packed(prompt) + settings, _Entry(_packed(prompt[::-1]), array("I", reply))
        if key in self._entries:
            old = self._forget(key).reply
            if old[: len(reply)] == entry.reply:  # a reply that was cut short adds nothing
                entry = entry._replace(reply=old)
        self._entries[key] = entry
        insort(self._forwards, key)
        insort(self._backwards, (entry.backwards, key))
        self._size += _size_of(key, entry)
        while self._size > _MOST_BYTES:
            self._forget(next(iter(self._entries)))

    def recall(self, prompt: Sequence[int], settings: bytes) -> list[Recalled]:
        """Return a few replies, with the likeliest first."""
        key = _packed(prompt) + settings
        at = bisect_left(self._forwards, key)
        back = bisect_left(self._backwards, (backwards := _packed(prompt[::-1]), key))
        near = [*self._forwards[max(0, at - 1) : at + 1], *islice(reversed(self._entries), 1)]
        near += [each for _, each in self._backwards[max(0, back - 1) : back + 1]]

        def likeness(other: bytes) -> int:
            ends = shared_length(backwards, self._entries[other].backwards)
            return shared_length(key, other) + ends

        best_first = sorted(dict.fromkeys(near), key=likeness, reverse=True)
        return [Recalled(self._entries[each].reply, each == key) for each in best_first]

    def _forget(self, key: bytes) -> _Entry:
        entry = self._entries.pop(key)
        del self._forwards[bisect_left(self._forwards, key)]
        del self._backwards[bisect_left(self._backwards, (entry.backwards, key))]
        self._size -= _size_of(key, entry)
        return entry


def _packed(ids: Sequence[int]) -> bytes:
    return array("I", ids).tobytes()


def _size_of(key: bytes, entry: _Entry) -> int:
    return 2 * len(key) + entry.reply.itemsize * len(entry.reply) + _OVERHEAD
