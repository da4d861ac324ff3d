"""LangChain's messages, as it serialises them and as LangSmith and Langfuse log them."""

from typing import Any

from playground.wire.chat_messages import Turn
from playground.wire.json_text import Json, object_at, objects

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


def is_message(item: Json) -> bool:
    fields, calls = _fields(item), item.get("tool_calls")
    if "role" not in item:
        return "content" in fields and _kind(item) in (*_ROLES, "chat")
    return (
        item["role"] in ("human", "ai")
        or bool(object_at(item, "additional_kwargs").get("tool_calls"))
        or (isinstance(calls, list) and any(isinstance(c, dict) and "args" in c for c in calls))
    )


def read_message(item: Json) -> list[Json]:
    fields = _fields(item)
    role = str(fields.get("role") or _kind(item))
    if role == "tool":
        return [{key: fields.get(key) for key in ("content", "tool_call_id")} | {"role": role}]
    turn, more = Turn(_ROLES.get(role, role)), object_at(fields, "additional_kwargs")
    if more.get("reasoning_content"):
        turn.thought(more["reasoning_content"])
    calls = objects(fields.get("tool_calls") or more.get("tool_calls"))
    calls = [*calls, *objects(fields.get("invalid_tool_calls"))] or objects(
        more.get("function_call")
    )
    content = fields.get("content")
    for block in content if isinstance(content, list) else filter(None, [content]):
        _add(turn, block, has_calls=bool(calls))
    for call in calls:
        function = object_at(call, "function") or call
        arguments = function.get("args", function.get("arguments"))
        turn.call(function.get("name"), arguments, call.get("id"))
    return turn.messages()


def _add(turn: Turn, block: Any, has_calls: bool) -> None:
    match block:
        case str(text) | {"type": "text", "text": text}:
            turn.text(text)
        case {"type": "thinking" | "reasoning"}:
            turn.thought(block.get("thinking", block.get("reasoning")), block.get("signature"))
        case (
            {"type": "image", "mime_type": kind, "base64": data}
            | {"type": "image", "mime_type": kind, "data": data}
            | {"type": "image", "source": {"media_type": kind, "data": data}}
        ):
            turn.image(f"data:{kind};base64,{data}")
        case {"type": "image", "url": url}:
            turn.image(url)
        case {"type": "tool_use" | "tool_call" | "function_call"} if has_calls:
            pass  # it repeats one of the message's calls
        case _:
            turn.add(block)


def _fields(item: Json) -> Json:
    return object_at(item, "kwargs") or object_at(item, "data") or item


def _kind(item: Json) -> str:
    """Return "ai" for a message whose type or class is "ai", "AIMessage" or "AIMessageChunk"."""
    path = item.get("id")
    name = path[-1] if isinstance(path, list) and path else item.get("type")
    return str(name).removesuffix("Chunk").removesuffix("Message").lower()
