"""What one rendering of a template may spend, in time and in memory."""

import sys
import time
from collections.abc import Iterator, Mapping
from types import MethodType
from typing import Any, TypeVar

from jinja2 import TemplateError

from playground.core.limits import LARGEST_REQUEST

Value = TypeVar("Value")

LONGEST_S = 3
LARGEST_VALUE = LARGEST_REQUEST
"""The most characters in a text, or in a list as it would be printed."""
_MOST_PRINTED = 2 * LARGEST_VALUE
_MOST_BYTES = 256 * 2**20
_MOST_BITS = 2**14
_UNTIMED_S = 0.05
_SHORT = 64
_BYTES_IN_AN_ENTRY = 200
_CONTAINERS: tuple[type[Any], ...] = (
    list,
    tuple,
    dict,
    set,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)


class TemplateLimitError(TemplateError):
    """A template went past a limit. The message is a clause that names it."""


class Budget:
    def __init__(self) -> None:
        self._next_look = time.monotonic() + _UNTIMED_S
        self._deadline: float | None = None
        self._printed = 0
        self._bytes = 0
        self._held: dict[int, tuple[object, int]] = {}
        """Each list and long text that has been seen, with its printed length, by its id."""

    def tick(self) -> None:
        """Raise if the time is up. It is the thread's own time, so a busy machine costs none."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _UNTIMED_S
        self._deadline = self._deadline or time.thread_time() + LONGEST_S
        if time.thread_time() > self._deadline:
            raise TemplateLimitError(f"it runs for over {LONGEST_S} seconds. Give it less to do")

    def allow(self, size: int) -> int:
        if size > LARGEST_VALUE:
            raise TemplateLimitError(
                f"it builds over {LARGEST_VALUE:,} characters, or works through too many. Give "
                "it less to do"
            )
        return size

    def allow_bits(self, bits: int) -> None:
        if bits > _MOST_BITS:
            raise TemplateLimitError(f"it builds a number of over {_MOST_BITS:,} bits")

    def count_printed(self, text: str) -> None:
        self._printed += len(text) + 8  # an empty text still takes its place in a list
        if self._printed > _MOST_PRINTED:
            self.allow(self._printed)

    def hold(self, value: Value) -> Value:
        """Count a value that the template has made, and return it."""
        self.weigh(value)
        return value

    def counted(self, items: Iterator[Value]) -> Iterator[Value]:
        """Yield a lazy filter's items, which whatever takes them may keep."""
        size = 0
        for item in items:
            size = self.allow(size + self.weigh(item) + 16)
            yield item

    def weigh(self, value: Any) -> int:
        """Return about how long a value would print. A part counts as often as it occurs."""
        self.tick()
        if isinstance(value, str | bytes):
            if len(value) < _SHORT:
                return len(value) + 2
        elif isinstance(value, int):
            self.allow_bits(value.bit_length())
            return value.bit_length() // 3 + 1
        elif isinstance(value, MethodType):
            return self.weigh(value.__self__)
        elif not isinstance(value, _CONTAINERS):
            return _SHORT
        if known := self._held.get(id(value)):
            return known[1]
        size = len(value) if isinstance(value, str | bytes) else self._weigh_items(value)
        self._held[id(value)] = value, self.allow(size)
        self._bytes += sys.getsizeof(value) + _BYTES_IN_AN_ENTRY
        if self._bytes > _MOST_BYTES:
            self._forget_the_unused()
        return size

    def _weigh_items(self, items: Any) -> int:
        size = 2
        for item in [*items, *items.values()] if isinstance(items, Mapping) else items:
            size = self.allow(size + self.weigh(item) + 2)
        return size

    def _forget_the_unused(self) -> None:
        """Count only what is still in use, since a text that is built in steps leaves many."""
        for key in reversed([*self._held]):  # a list is entered after its items, and holds them
            if sys.getrefcount(self._held[key][0]) <= 2:  # the entry's, and the argument
                del self._held[key]
        sizes = (sys.getsizeof(value) + _BYTES_IN_AN_ENTRY for value, _ in self._held.values())
        self._bytes = sum(sizes)
        if self._bytes > _MOST_BYTES:
            raise TemplateLimitError(f"it uses over {_MOST_BYTES >> 20} MiB. Give it less to do")
