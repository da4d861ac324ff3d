"""The messages of an OpenAI chat body."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from playground.wire.chat_message import MESSAGE_FIELDS, read_message
from playground.wire.source import (
    DEVELOPER_ROLE,
    MessageSource,
    Unseen,
    extras_of,
    other_content,
    reading_message,
    text_at,
    typed_blocks,
)

_FIELDS = MESSAGE_FIELDS | {"function_call"}
_BLOCK_FIELDS = frozenset({"type", "text", "refusal", "image_url"})


def read_messages(items: Sequence[Any]) -> Iterator[MessageSource]:
    legacy_id = ""
    for index, item in enumerate(items):
        with reading_message("messages", index, item):
            role = text_at(item, "role")
            known = _FIELDS | {"name"} if role in ("function", "tool") else _FIELDS
            extras = extras_of(item, known, "a message")
            plain = item | {"content": _known_content(item, extras)}
            if role == "developer":
                extras.append(DEVELOPER_ROLE)
            elif role == "function":  # older than ids, so it answers the last call
                plain |= {"role": "tool", "tool_call_id": legacy_id or text_at(item, "name", "")}
            elif item.get("function_call"):
                legacy_id = f"call_{index:04}"
                plain["tool_calls"] = [{"id": legacy_id, "function": item["function_call"]}]
            elif isinstance(item.get("tool_calls"), list):
                plain["tool_calls"] = [_with_id(call) for call in item["tool_calls"]]
            yield MessageSource(read_message(plain), (item,), index, tuple(extras))


def _known_content(item: dict[str, Any], extras: list[str]) -> object:
    """Return the content that a typed message can hold, and add the rest to `extras`."""
    content, role = item.get("content"), item["role"]
    if isinstance(content, str) or content is None:
        return (content or None) if role == "assistant" else content
    if role in ("tool", "function") and not _is_blocks(content):
        return json.dumps(content, ensure_ascii=False)
    kept = []
    for block in typed_blocks(content):
        if block["type"] in ("text", "refusal") or (block["type"], role) == ("image_url", "user"):
            kept.append(block)
            extras += extras_of(block, _BLOCK_FIELDS, "a message")
        elif block["type"] == "thinking" and role == "assistant":  # as Cohere and Mistral have it
            extras.append("the reasoning of an earlier reply")
        elif block["type"] == "image_url":
            extras.append(
                Unseen(f"an image in {'a tool result' if role == 'tool' else 'a message'}")
            )
        else:
            extras.append(other_content(block))
    return kept


def _is_blocks(content: object) -> bool:
    return isinstance(content, list) and all(isinstance(b, dict) and "type" in b for b in content)


def _with_id(call: Any) -> Any:
    return call | {"id": call.get("id") or ""} if isinstance(call, dict) else call
