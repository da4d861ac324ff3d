"""Writing chat messages, for the readers of other formats."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from playground.core.text import excerpt
from playground.wire.source import UnreadableError, is_set

Json: TypeAlias = dict[str, Any]


class Turn:
    """Gathers one message. Tool results become messages of their own, before it."""

    def __init__(self, role: object) -> None:
        self._message: Json = {"role": role, "content": []}
        self._results: list[Json] = []

    def add(self, block: object) -> None:
        self._message["content"].append(block)

    def text(self, text: object) -> None:
        self.add({"type": "text", "text": text})

    def image(self, url: object) -> None:
        self.add({"type": "image_url", "image_url": {"url": url}})

    def thought(self, text: object, signature: object = None) -> None:
        block = {"thinking": text, "signature": signature}
        self._message.setdefault("thinking_blocks", []).append(block)

    def call(self, name: object, arguments: object, call_id: object, **more: object) -> None:
        function = {"name": name, "arguments": as_text({} if arguments is None else arguments)}
        call = {"id": call_id, "type": "function", "function": function, **more}
        self._message.setdefault("tool_calls", []).append(call)

    def result(self, content: object, call_id: object, name: object = None) -> None:
        fields = {"content": as_text(content), "tool_call_id": call_id, "name": name}
        self._results.append({"role": "tool", **fields})

    def messages(self) -> list[Json]:
        is_empty = not any(value for key, value in self._message.items() if key != "role")
        return self._results if self._results and is_empty else [*self._results, self._message]


class CallIds:
    """Gives ids to calls and results, in formats that pair them by name and order."""

    def __init__(self) -> None:
        self._waiting: list[tuple[object, object]] = []
        self._count = 0

    def given(self, message: Json) -> Json:
        if isinstance(calls := message.get("tool_calls"), list) and calls:
            self._waiting = []
            return message | {"tool_calls": [self._call(call) for call in objects(calls)]}
        if message.get("role") != "tool":
            return message
        call_id, name = message.get("tool_call_id"), message.get("name") or message.get("tool_name")
        for index, (its_id, its_name) in enumerate(self._waiting):
            if its_id == call_id if call_id else name in (None, "", its_name):
                return message | {"tool_call_id": self._waiting.pop(index)[0]}
        return message

    def _call(self, call: Json) -> Json:
        self._count += 1
        call = call | {"id": call.get("id") or f"call_{self._count:04}"}
        self._waiting.append((call["id"], object_at(call, "function").get("name")))
        return call


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def decoded(value: Any) -> Any:
    """Return the object or list that a text holds as JSON, or else the value itself."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def objects(value: object) -> list[Json]:
    """Return a list of objects. One object alone, or nothing, is such a list too."""
    items: list[Any] = value if isinstance(value, list) else [value] if is_set(value) else []
    if not all(isinstance(each, dict) for each in items):
        raise UnreadableError("it has something else where a list of JSON objects belongs")
    return items


def object_at(holder: Mapping[str, Any], key: str) -> Json:
    value = decoded(holder.get(key))
    return value if isinstance(value, dict) else {}


def snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def snake_keys(holder: Mapping[str, Any]) -> Json:
    """Return the fields that are set, with snake_case for names in camelCase."""
    return {snake_case(key): value for key, value in holder.items() if value is not None}


def without(holder: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in holder.items() if key not in keys}


def schema_format(schema: object) -> Json:
    return {"type": "json_schema", "json_schema": {"schema": schema}}


def cannot_read(what: str, names: Iterable[object]) -> UnreadableError:
    named = excerpt(", ".join(map(str, names)), 80)
    return UnreadableError(f"it has {what} that no model here can be sent ({named}). Take it out")
