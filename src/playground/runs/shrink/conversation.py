"""What keeps a conversation valid in every protocol: calls have results, and turns alternate."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from playground.runs.shrink.pieces import PLACEHOLDER
from playground.wire.json_text import Json, object_at, without

SYSTEM, USER, ASSISTANT, TOOL, _EDGE = "system", "user", "assistant", "tool", ""
ITEM = "item"
"""A call or reasoning of the Responses protocol, which joins the assistant's turn beside it."""
SIGNED = ("thinking", "redacted_thinking")
_ALWAYS_VALID = {
    (_EDGE, USER), (USER, ASSISTANT), (ASSISTANT, USER), (ASSISTANT, TOOL), (TOOL, TOOL),
    (TOOL, ASSISTANT), (USER, _EDGE), (TOOL, _EDGE),
    *(pair for side in (ASSISTANT, TOOL, ITEM) for pair in ((side, ITEM), (ITEM, side))),
    (USER, ITEM),
}  # fmt: skip


class Exchange(NamedTuple):
    """A tool call and its result, as the objects that the body holds. Either may be missing."""

    call: Json | None
    result: Json | None


def objects_in(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def is_call(item: Json) -> bool:
    kind = str(item.get("type"))
    return kind.endswith("tool_use") or (kind.endswith("_call") and "call_id" in item)


def is_result(item: Json) -> bool:
    kind = str(item.get("type"))
    return item.get("role") in (TOOL, "function") or kind.endswith(("tool_result", "_call_output"))


def side_of(item: Json) -> str:
    if is_result(item):
        return TOOL
    if (role := item.get("role", ITEM)) == USER:
        return TOOL if any(map(is_result, objects_in(item.get("content")))) else USER
    return str(role) if role in (ASSISTANT, ITEM) else SYSTEM


def tool_name(item: Json) -> str:
    """Return the name of a tool, or of the tool that a call is of."""
    inner = object_at(item, "function") or object_at(item, "custom") or item
    return str(inner.get("name") or item.get("type"))


def call_id(item: Json) -> Any:
    names = ("call_id", "tool_call_id", "tool_use_id", "id")
    return next((item[name] for name in names if item.get(name)), None)


def exchanges(items: Sequence[Json]) -> list[Exchange]:
    """Pair each result with the first call that still waits for it."""
    paired: list[Exchange] = []
    waiting: list[Json] = []
    for item in items:
        is_turn = side_of(item) == USER or (item.get("role") == ASSISTANT and "type" not in item)
        if is_turn:  # no later result answers the calls before it
            paired += (Exchange(call, None) for call in waiting)
            waiting = objects_in(item.get("tool_calls")) + objects_in([item.get("function_call")])
        for each in (item, *objects_in(item.get("content"))):
            if is_call(each):
                waiting.append(each)
            elif is_result(each):
                at = next((at for at, call in enumerate(waiting) if _answers(each, call)), None)
                paired.append(Exchange(None if at is None else waiting.pop(at), each))
    return [*paired, *(Exchange(call, None) for call in waiting)]


class Conversations:
    """Mends cut conversations. Whatever is odd in an original stays, since it may be the cause."""

    def __init__(self, *originals: Sequence[Json]) -> None:
        self._valid = _ALWAYS_VALID.union(*(pairwise(_sides(each)) for each in originals))
        self._has_strays = any(None in pair for each in originals for pair in exchanges(each))

    def mended(self, items: Sequence[Json]) -> list[Json]:
        mended, before = [], _EDGE
        for item in items if self._has_strays else _without_strays(items):
            if (side := side_of(item)) != SYSTEM:
                mended += self._between(before, side)
                before = side
            mended.append(item)
        return [*mended, *self._between(before, _EDGE)]

    def _between(self, before: str, after: str) -> list[Json]:
        if (before, after) in self._valid:
            return []
        return [
            {
                "role": USER if before in (_EDGE, ASSISTANT, ITEM) else ASSISTANT,
                "content": PLACEHOLDER,
            }
        ]


def _answers(result: Json, call: Json) -> bool:
    if call_id(result):
        return bool(call_id(result) == call_id(call))
    return (result.get("tool_name") or result.get("name")) in (None, tool_name(call))


def _sides(items: Sequence[Json]) -> list[str]:
    return [_EDGE, *(side for side in map(side_of, items) if side != SYSTEM), _EDGE]


def _without_strays(items: Sequence[Json]) -> Iterator[Json]:
    """Leave out each call that has no result, and each result that has no call."""
    strays = {id(pair.call or pair.result) for pair in exchanges(items) if None in pair}
    for item in (each for each in items if id(each) not in strays):
        left = item
        for name, value in item.items() if strays else ():
            inner = value if isinstance(value, list) else [value]
            if len(kept := [each for each in inner if id(each) not in strays]) < len(inner):
                left = left | {name: kept} if kept else without(left, name)
        blocks = objects_in(left.get("content"))
        is_said = (
            any(b.get("type") not in SIGNED for b in blocks) if blocks else left.get("content")
        )
        if left is item or is_said or left.get("tool_calls"):
            yield left
