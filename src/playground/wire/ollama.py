"""The messages of Ollama's own body."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

from playground.wire.chat_message import read_message
from playground.wire.images import media_type_of
from playground.wire.source import MessageSource, extras_of, reading_message, text_at
from playground.wire.turns import CallIds, cannot_read, without

_FIELDS = ("role", "content", "thinking", "images", "tool_calls", "tool_name", "tool_call_id")


def as_chat(body: dict[str, Any]) -> dict[str, Any]:
    """Return the body with `messages` for a prompt, unless that is raw: Ollama templates it too."""
    if "messages" not in body and (
        names := [k for k in ("suffix", "template", "context") if body.get(k)]
    ):
        raise cannot_read("a field of Ollama's", names)
    if "messages" not in body and body.get("raw"):
        return without(body, "system")  # which Ollama leaves out of a raw prompt
    asked = {"role": "user", "content": body.get("prompt")}
    if body.get("images"):
        asked["images"] = body["images"]
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    messages = body.get("messages", [asked])
    rest = without(body, "prompt", "system", "images", "raw")
    return rest | {"messages": [*system, *messages] if isinstance(messages, list) else messages}


def read_messages(items: Sequence[Any]) -> Iterator[MessageSource]:
    ids = CallIds()
    for index, item in enumerate(items):
        with reading_message("messages", index, item):
            role, text = text_at(item, "role").lower(), text_at(item, "content", "")
            if not isinstance(images := item.get("images") or [], list):
                raise ValueError("its `images` is not a list")
            content = [{"type": "text", "text": text}] * bool(text) + [*map(_image, images)]
            chat = item | {"role": role, "content": content, "reasoning": item.get("thinking")}
            extras = extras_of(item, _FIELDS, "a message")
            yield MessageSource(read_message(ids.given(chat)), (item,), index, tuple(extras))


def _image(data: object) -> dict[str, Any]:
    try:
        media_type = media_type_of(base64.b64decode(str(data)[:24], validate=True))
    except ValueError:
        media_type = ""
    if not media_type:
        raise ValueError("an image is not the base64 of a PNG, JPEG, GIF or WebP file")
    return {"type": "image_url", "image_url": f"data:{media_type};base64,{data}"}
