"""The messages of an Anthropic body."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from playground.core.messages import (
    ImagePart,
    Message,
    Part,
    ReasoningPart,
    Role,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from playground.wire.provider_data import REDACTED, SIGNATURE
from playground.wire.source import (
    OUTSIDE,
    MessageSource,
    UnreadableError,
    Unseen,
    extras_of,
    other_content,
    reading_message,
    text_at,
    typed_blocks,
)

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "assistant"}
_BLOCK_FIELDS = frozenset(
    {"type", "text", "source", "id", "name", "input", "thinking", "signature", "data", "caller"}
)


def read_system(system: object, field: str) -> MessageSource:
    extras: list[str] = []
    try:
        parts = _read_blocks(typed_blocks(system), extras)
    except ValueError as error:
        raise UnreadableError(f"`{field}` cannot be read: {error}") from None
    return MessageSource(Message("system", parts), (system,), OUTSIDE, tuple(extras))


def read_messages(items: Sequence[Any]) -> Iterator[MessageSource]:
    for index, item in enumerate(items):
        with reading_message("messages", index, item):
            if (role := _ROLES.get(text_at(item, "role"))) is None:
                raise ValueError(f'Anthropic has no role "{item["role"]}"')
            if item.get("content") is None:
                raise ValueError("it has no `content`")
            runs = _runs(typed_blocks(item["content"]))
            for blocks in runs:
                extras = extras_of(item, ("role", "content"), "a message")
                if blocks and blocks[0]["type"] == "tool_result":
                    message = Message("tool", (_read_result(blocks[0], extras),))
                else:
                    message = Message(role, _read_blocks(blocks, extras))
                piece = item if len(runs) == 1 else item | {"content": blocks}
                yield MessageSource(message, (piece,), index, tuple(extras))


def _runs(blocks: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Split a message's blocks so that each tool result stands alone."""
    runs: list[list[dict[str, Any]]] = []
    for are_results, group in groupby(blocks, lambda block: block["type"] == "tool_result"):
        run = list(group)
        runs += [[block] for block in run] if are_results else [run]
    return runs or [[]]


def _read_result(block: dict[str, Any], extras: list[str]) -> ToolResultPart:
    known = ("type", "tool_use_id", "content", *(() if block.get("is_error") else ("is_error",)))
    extras += extras_of(block, known, "a tool result")
    parts = _read_blocks(typed_blocks(block.get("content")), extras)
    if any(isinstance(part, ImagePart) for part in parts):
        extras.append(Unseen("an image in a tool result"))
    text = "\n".join(part.text for part in parts if isinstance(part, TextPart))
    return ToolResultPart(text, text_at(block, "tool_use_id"))


def _read_blocks(blocks: list[dict[str, Any]], extras: list[str]) -> tuple[Part, ...]:
    parts = []
    for block in blocks:
        if (part := _read_block(block)) is None:
            extras.append(other_content(block))
        else:
            parts.append(part)
            extras += extras_of(block, _BLOCK_FIELDS, "a message")
    return tuple(parts)


def _read_block(block: dict[str, Any]) -> Part | None:
    match block:
        case {"type": "text"}:
            return TextPart(text_at(block, "text"))
        case {"type": "thinking"}:
            signed = {SIGNATURE: block[SIGNATURE]} if block.get(SIGNATURE) else {}
            return ReasoningPart(text_at(block, "thinking", ""), provider_data=signed)
        case {"type": "redacted_thinking"}:
            return ReasoningPart("", provider_data={REDACTED: text_at(block, "data")})
        case {"type": "tool_use"}:
            arguments = json.dumps(block.get("input", {}), ensure_ascii=False)
            return ToolCallPart(arguments, text_at(block, "name"), text_at(block, "id"))
        case {"type": "image", "source": {"type": "base64"} as source}:
            media_type, data = text_at(source, "media_type"), text_at(source, "data")
            return ImagePart(f"data:{media_type};base64,{data}")
        case {"type": "image", "source": {"type": "url"} as source}:
            return ImagePart(text_at(source, "url"))
    return None
