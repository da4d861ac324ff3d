"""The items of an OpenAI Responses body, as messages."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from playground.core.messages import (
    ImagePart,
    Message,
    Part,
    ReasoningPart,
    RefusalPart,
    Role,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from playground.wire.provider_data import CUSTOM_CALL, REASONING_ITEM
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

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_MESSAGE_FIELDS = frozenset({"type", "role", "content", "id", "status", "phase"})
_BLOCK_FIELDS = frozenset({"type", "text", "refusal", "image_url", "detail", "logprobs"})


def read_items(items: Sequence[Any]) -> Iterator[MessageSource]:
    """Yield the messages. The items of one reply make one, and an unknown item joins the next."""
    group: list[MessageSource] = []
    for index, item in enumerate(items):
        extras: list[str] = []
        with reading_message("input", index, item):
            message = _read_item(item, extras)
        read = MessageSource(message, (item,), index, tuple(extras))
        if _ends_reply(group, read):
            yield _joined(group)
            group = []
        group.append(read)
        if message.role != "assistant":
            yield _joined(group)
            group = []
    if group:
        yield _joined(group)


def _ends_reply(group: list[MessageSource], following: MessageSource) -> bool:
    if following.message.role != "assistant":
        return any(each.message.parts for each in group)
    return bool(group) and "role" in group[-1].items[0] and "role" in following.items[0]


def _joined(group: list[MessageSource]) -> MessageSource:
    parts = tuple(part for each in group for part in each.message.parts)
    return replace(
        group[-1 if group[-1].message.role != "assistant" else 0],
        message=Message(group[-1].message.role, parts),
        items=tuple(each.items[0] for each in group),
        extras=tuple(extra for each in group for extra in each.extras),
    )


def _read_item(item: dict[str, Any], extras: list[str]) -> Message:
    match kind := item.get("type") or ("message" if "id" not in item or "role" in item else "id"):
        case "message":
            return _read_message(item, extras)
        case "reasoning":
            steps = typed_blocks(item.get("summary") or item.get("content"))
            text = "\n\n".join(text_at(step, "text", "") for step in steps)
            data = {REASONING_ITEM: item}
            return Message("assistant", (ReasoningPart(text, provider_data=data),))
        case "function_call" | "custom_tool_call":
            given = item.get("arguments", item.get("input", ""))
            text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            name, call_id = text_at(item, "name"), text_at(item, "call_id")
            marks = {CUSTOM_CALL: True} if kind == "custom_tool_call" else {}
            return Message("assistant", (ToolCallPart(text, name, call_id, provider_data=marks),))
        case "function_call_output" | "custom_tool_call_output":
            parts = _read_content(item.get("output"), extras)
            if any(isinstance(part, ImagePart) for part in parts):
                extras.append(Unseen("an image in a tool result"))
            text = "\n".join(part.text for part in parts if isinstance(part, TextPart))
            return Message("tool", (ToolResultPart(text, text_at(item, "call_id")),))
    words = f'an item of type "{"item_reference" if kind == "id" else kind}"'
    extras.append(Unseen(words) if kind in ("id", "item_reference", "compaction") else words)
    # The program's answer to a provider's own tool is its turn, and the model's is next.
    return Message("user" if str(kind).endswith(("_output", "_response")) else "assistant", ())


def _read_message(item: dict[str, Any], extras: list[str]) -> Message:
    if (role := _ROLES.get(text_at(item, "role"))) is None:
        raise ValueError(f'the Responses API has no role "{item["role"]}"')
    if item.get("content") is None:
        raise ValueError("it has no `content`")
    if item["role"] == "developer":
        extras.append(DEVELOPER_ROLE)
    extras += extras_of(item, _MESSAGE_FIELDS, "a message")
    parts = _read_content(item["content"], extras)
    if phase := item.get("phase"):
        data = {"phase": phase}
        parts = [
            TextPart(p.text, provider_data=data) if isinstance(p, TextPart) else p for p in parts
        ]
    return Message(role, tuple(parts))


def _read_content(content: object, extras: list[str]) -> list[Part]:
    parts: list[Part] = []
    for block in typed_blocks(content):
        match block:
            case {"type": "input_text" | "output_text" | "text"}:
                parts.append(TextPart(text_at(block, "text")))
            case {"type": "refusal"}:
                parts.append(RefusalPart(text_at(block, "refusal")))
            case {"type": "input_image", "image_url": str(url)}:
                parts.append(ImagePart(url, text_at(block, "detail", "")))
            case _:
                extras.append(other_content(block))
                continue
        extras += extras_of(block, _BLOCK_FIELDS, "a message")
    return parts
