"""Telling apart the tool calls of a chat stream, whose deltas servers number in many ways."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from playground.core.events import PartDelta
from playground.core.messages import PartKind
from playground.core.text import SurrogateJoiner
from playground.wire.chunks import count, part_delta
from playground.wire.messages import CUSTOM_CALL, EXTRA_CONTENT


@dataclass
class _Call:
    number: int
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    was_just_named: bool = False
    is_empty: bool = False
    """Whether its arguments so far are {}, which some servers send before the real ones."""

    def is_over_at(self, index: int | None, call_id: str, name: str, text: str) -> bool:
        """Return whether a delta under this call's index begins another."""
        if call_id and self.id:
            return call_id != self.id
        if index is None and name:
            return True
        if self.is_empty:
            return bool(name)
        if name in ("", self.name):  # which some servers repeat in every delta
            is_named = bool(name) or self.was_just_named
            return is_named and text.lstrip().startswith("{") and self._is_whole
        return bool(self.name and self.arguments)

    @property
    def _is_whole(self) -> bool:
        ends = bool(self.arguments) and self.arguments[-1].rstrip().endswith("}")
        return ends and _object_in("".join(self.arguments)) is not None

    def new_in(self, text: str) -> str:
        """Return what a delta adds, if it begins with all of the arguments so far."""
        so_far = "".join(self.arguments) if text.startswith('{"') else ""
        may_be_nested = so_far.rstrip().endswith((":", "[", ","))
        return text if may_be_nested else text.removeprefix(so_far)

    def is_repeated_by(self, call_id: str, name: str, text: str) -> bool:
        """Return whether a delta only gives this call's arguments again, whole."""
        if name not in ("", self.name) or (again := _object_in(text)) is None:
            return False
        if call_id:
            is_this_call = call_id == self.id
        else:  # a named call that came whole may be followed by its twin
            is_this_call = not self.was_just_named and (not name or len(self.arguments) > 1)
        return is_this_call and again == _object_in("".join(self.arguments))


class CallReader:
    def __init__(self, joiner: SurrogateJoiner) -> None:
        self._joiner = joiner
        self._latest: dict[int | None, _Call] = {}
        """The latest call under each of the server's indexes."""
        self._by_id: dict[str, _Call] = {}
        self._calls: list[_Call] = []

    def read(self, delta: Mapping[str, Any]) -> PartDelta:
        custom, call_id = delta.get("custom"), str(delta.get("id") or "")
        fields = custom or delta.get("function") or {}
        given, name = fields.get("input" if custom else "arguments") or "", fields.get("name") or ""
        text = given if isinstance(given, str) else json.dumps(given)
        before = self._latest.get(index := count(delta.get("index")))
        call = self._by_id.get(call_id, before)
        if call and call.is_repeated_by(call_id, name, text):
            text = ""
        else:
            call = self._call_of(index, call_id, name, text)
            call.was_just_named = bool(name) and not text
            call.is_empty = (text == "{}" and not call.arguments) or (call.is_empty and not text)
            text = "" if call.is_empty else call.new_in(text)
        if before and before is not call and before.was_just_named:
            name = name or before.name
        if call.name and call.arguments:
            name = ""
        elif name and not name.startswith(call.name):  # it comes in pieces
            name = call.name + name
        call.id, call.name = call.id or call_id, name or call.name
        if call.id:
            self._by_id[call.id] = call
        if text:
            call.arguments.append(text)
        data = {key: delta[key] for key in delta.keys() & {EXTRA_CONTENT}}
        return part_delta(
            PartKind.TOOL_CALL,
            self._joiner.join(call.number, text),
            index=call.number,
            call_id=call_id,
            name=name,
            provider_data=data | {CUSTOM_CALL: True} if custom else data,
        )

    def finish(self) -> Iterator[PartDelta]:
        """Yield the empty arguments that nothing came to replace."""
        for call in self._calls:
            if call.is_empty:
                call.is_empty = False
                yield part_delta(PartKind.TOOL_CALL, "{}", index=call.number)

    def _call_of(self, index: int | None, call_id: str, name: str, text: str) -> _Call:
        """Return the call that a delta belongs to. Some servers give all one index, or none."""
        call = self._latest.get(index)
        if call is None or call.is_over_at(index, call_id, name, text):
            call = self._latest[index] = _Call(len(self._calls))
            self._calls.append(call)
        return call


def _object_in(text: str) -> object:
    """Return the JSON object that a text is, or None if it is not one."""
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith("{") and text.rstrip().endswith("}"):
            return json.loads(text)
    return None
