"""Carrying one provider's signatures through a client that speaks another's protocol.

A provider wants its signed reasoning back with a tool's result. A client returns only the fields
that its own protocol has, so the data is packed into one of those: a signature, encrypted content
or a call's id.
"""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from playground.core.request import Api
from playground.wire.json_text import Json, without
from playground.wire.messages import EXTRA_CONTENT

_PACKED, _IN_ID = "playground_", "__playground_"
_OWN = "pg"


def pack(data: Mapping[str, Any]) -> str:
    return _PACKED + base64.urlsafe_b64encode(msgspec.json.encode(data)).decode().rstrip("=")


def unpack(text: object) -> Json | None:
    """Return the provider data that `pack` made a text of, or None for any other text."""
    if isinstance(text, str) and text.startswith(_PACKED):
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            data = base64.urlsafe_b64decode(text.removeprefix(_PACKED) + "==")
            return msgspec.json.decode(data, type=dict)
    return None


def pack_call_id(call_id: str, data: Mapping[str, Any]) -> str:
    if EXTRA_CONTENT not in data:
        return call_id
    return f"{call_id}__{pack({EXTRA_CONTENT: data[EXTRA_CONTENT]})}"


def unpack_call_id(text: str) -> tuple[str, Json]:
    call_id, marker, packed = text.partition(_IN_ID)
    data = unpack(_PACKED + packed) if marker else None
    return (text, {}) if data is None else (call_id, data)


def own_id(prefix: str, unique: str) -> str:
    """Return an id that no provider could have given, and so that none is asked to look up."""
    return f"{prefix}_{_OWN}{unique}"


def is_own_id(value: object) -> bool:
    return isinstance(value, str) and value.partition("_")[2].startswith(_OWN)


def without_own(items: list[Any], api: Api) -> list[Any]:
    """Return a conversation without the ids and the reasoning that only playground can read."""
    if api is Api.RESPONSES:
        return [
            without(item, "id") if is_own_id(item.get("id")) else item
            for item in items
            if not (item.get("type") == "reasoning" and is_own_id(item.get("id")))
        ]
    if api is Api.ANTHROPIC:
        return [*map(_without_own_thinking, items)]
    return items


def _without_own_thinking(message: Json) -> Json:
    if not isinstance(blocks := message.get("content"), list):
        return message
    kept = [b for b in blocks if not isinstance(b, dict) or unpack(b.get("signature")) is None]
    return message | {"content": kept}
