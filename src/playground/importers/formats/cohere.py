"""Cohere's chat. Its second version is nearly OpenAI's, and its first has one `message`."""

from playground.wire.chat_messages import Turn
from playground.wire.json_text import Json, as_text, objects, without
from playground.wire.messages import cannot_read

FIELDS = ("p", "k", "safety_mode", "citation_options", "strict_tools")
_RENAMED = {"p": "top_p", "k": "top_k", "preamble": "system"}
_NOT_CARRIED = ("tools", "tool_results", "connectors", "conversation_id")


def is_first_version(record: Json) -> bool:
    return isinstance(record.get("message"), str) and (
        bool(record.keys() & {"chat_history", "preamble"})
        or (str(record.get("model")).startswith("command") and "level" not in record)
    )


def is_message(item: Json) -> bool:
    return "tool_plan" in item or any(_document(block) for block in _result_blocks(item))


def read_message(item: Json) -> list[Json]:
    if "tool_plan" in item:
        return [without(item, "tool_plan") | {"reasoning_content": item["tool_plan"]}]
    turn = Turn("tool")
    texts = (_document(block) or block.get("text") for block in objects(item["content"]))
    turn.result("\n".join(map(as_text, texts)), item.get("tool_call_id"))
    return turn.messages()


def read_settings(body: Json) -> Json:
    """Return a body with its parameters as chat has them, and its turns under `messages`."""
    read = {_RENAMED.get(key, key): value for key, value in body.items()}
    if "messages" in body:
        return read
    if names := [name for name in _NOT_CARRIED if body.get(name)]:
        raise cannot_read("a field of Cohere's first API", names)
    turns = [*objects(body.get("chat_history")), {"role": "user", "message": body["message"]}]
    roles = (str(turn.get("role")).lower().replace("chatbot", "assistant") for turn in turns)
    read["messages"] = [
        {"role": role, "content": turn.get("message")}
        for role, turn in zip(roles, turns, strict=True)
    ]
    return without(read, "message", "chat_history")


def _result_blocks(item: Json) -> list[object]:
    content = item.get("content")
    return content if item.get("role") == "tool" and isinstance(content, list) else []


def _document(block: object) -> object:
    match block:
        case {"type": "document", "document": {"data": data}}:
            return data
    return None
