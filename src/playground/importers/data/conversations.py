"""Turning a row's messages, in any format that training files have, into OpenAI's."""

import re
from itertools import groupby
from typing import Any

from playground.importers.data import llama_factory, sharegpt
from playground.importers.data.columns import DataError
from playground.wire.json_text import Json, as_text, decoded, objects, without
from playground.wire.messages import CallIds

_TAGGED_RESULT = re.compile(r"<tool_response>((?:(?!</?tool_response>).)*+)</tool_response>", re.S)
_RESULT_FIELDS = frozenset({"role", "name", "tool_call_id", "content"})


def chat_messages(items: list[Any], has_tools: bool) -> list[Json]:
    """Return OpenAI's messages, with an id for each tool call and one result for each."""
    messages = []
    for number, item in enumerate(items, 1):
        try:
            messages.append(_chat_message(item, has_tools))
        except ValueError as error:
            raise DataError(f"message {number} cannot be read: {error}") from None
    paired, ids = list[Json](), CallIds()
    for is_result, group in groupby(messages, lambda message: message.get("role") == "tool"):
        calls = paired[-1].get("tool_calls") if is_result and paired else None
        paired += map(ids.given, _one_for_each([*group], len(calls or ())))
    return [without(message, "tool_name") for message in paired]


def _chat_message(item: object, has_tools: bool) -> Json:
    if not isinstance(item, dict):
        raise ValueError('it must be an object, such as {"role": "user", "content": "Hi"}')
    # A table gives null for each key that only other messages have.
    message = {key: value for key, value in item.items() if value is not None}
    if isinstance(role := message.get("role"), str):
        message["role"] = role.strip().lower()
    if "tool_calls" in message:
        message["tool_calls"] = objects(decoded(message["tool_calls"]))
    if sharegpt.is_turn(message):
        return sharegpt.read_turn(message, has_tools)
    return (
        llama_factory.read_message(message) if llama_factory.has_typed_parts(message) else message
    )


def _one_for_each(results: list[Json], calls: int) -> list[Json]:
    """Split a message that answers several calls, since servers want a result for each call."""
    if len(results) >= calls or any(result.get("tool_call_id") for result in results):
        return results
    pieces = [piece for result in results for piece in _pieces(result.get("content"))]
    if len(pieces) != calls:
        raise DataError(
            f"a message makes {calls} tool calls, and their results cannot be told apart. Give "
            "a message for each result, or a JSON list with an item for each"
        )
    return [*map(_result, pieces)]


def _pieces(content: Any) -> list[Any]:
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text", part) if isinstance(part, dict) else part for part in parts]
    if len(texts) != 1:
        return texts
    if tagged := _TAGGED_RESULT.findall(as_text(texts[0])):
        return [*map(str.strip, tagged)]
    return items if isinstance(items := decoded(texts[0]), list) else texts


def _result(piece: Any) -> Json:
    if isinstance(piece, dict) and "content" in piece and piece.keys() <= _RESULT_FIELDS:
        return {
            "role": "tool",
            "content": as_text(piece["content"]),
            "tool_name": piece.get("name"),
        }
    return {"role": "tool", "content": as_text(piece)}
