"""Carrying one provider's signatures through a client that speaks another's protocol.

A provider wants its signed reasoning back with a tool's result. A client returns only the fields
that its own protocol has, so the data is packed into one of those: a signature, encrypted content
or a call's id.
"""

import base64
import re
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
    """Return an id that every provider takes, and that has any signature of the call in it."""
    carried = {EXTRA_CONTENT: data[EXTRA_CONTENT]} if EXTRA_CONTENT in data else {}
    if (plain := re.sub(r"[^\w-]", "_", call_id, flags=re.ASCII)) != call_id:
        carried["id"] = call_id
    return f"{plain}__{pack(carried)}" if carried else call_id


def unpack_call_id(text: str) -> tuple[str, Json]:
    call_id, marker, packed = text.partition(_IN_ID)
    data = unpack(_PACKED + packed) if marker else None
    return (text, {}) if data is None else (str(data.pop("id", call_id)), data)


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


def has_own_reasoning(items: list[Any], api: Api) -> bool:
    """Return whether `without_own` leaves out another provider's reasoning."""
    if api is Api.RESPONSES:
        return len(without_own(items, api)) < len(items)
    return without_own(items, api) != items


def _without_own_thinking(message: Json) -> Json:
    if not isinstance(blocks := message.get("content"), list):
        return message
    kept = [b for b in blocks if not isinstance(b, dict) or unpack(b.get("signature")) is None]
    return message | {"content": kept}
