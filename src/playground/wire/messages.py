"""What all protocols share about messages: keys of provider data, tool calls and their results."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.messages import ImagePart, Message, ReasoningPart, ToolCallPart, ToolResultPart
from playground.core.request import BaseRequest
from playground.core.text import excerpt
from playground.core.tools import OutputSchema, Tool
from playground.wire.json_text import Json, object_at, objects
from playground.wire.source import UnreadableError

REASONING_FIELD = "chat_field"
"""Names the field of a chat message in which reasoning came, and goes back."""
REASONING_DETAILS = "reasoning_details"
"""The field of a message in which OpenRouter keeps its upstream's signed or encrypted reasoning."""
EXTRA_CONTENT = "extra_content"
"""The field of a tool call in which Gemini keeps its thought signature."""
REASONING_ITEM = "responses_item"
"""Holds a whole reasoning item of the Responses API, with its encrypted content."""
SIGNATURE, REDACTED = "signature", "redacted_thinking"
THINKING_BLOCKS = "thinking_blocks"
"""The field of a chat message in which LiteLLM, and `serve`, keep Anthropic's thinking."""
CUSTOM_CALL = "custom"
"""Marks a call of one of OpenAI's custom tools, whose input is any text and not JSON."""


def with_prefill(request: BaseRequest) -> tuple[Message, ...]:
    """Return the request's messages, and its prefill as an unfinished reply after them."""
    if request.prefill:
        return (*request.messages, Message.of("assistant", request.prefill))
    return request.messages


def function_fields(tool: Tool, schema_field: str = "parameters") -> dict[str, Any]:
    """Return a tool's definition. One without arguments gets the schema of an empty object."""
    fields: dict[str, Any] = {"name": tool.name}
    if tool.description:
        fields["description"] = tool.description
    fields[schema_field] = tool.parameters or {"type": "object", "properties": {}}
    if tool.strict is not None:
        fields["strict"] = tool.strict
    return fields


def schema_fields(schema: OutputSchema) -> dict[str, Any]:
    strict = {} if schema.strict is None else {"strict": schema.strict}
    return {"name": schema.name, "schema": schema.schema, **strict}


def has_images(request: BaseRequest) -> bool:
    return any(message.parts_of(ImagePart) for message in request.messages)


def reasoning_of(message: Message) -> str:
    return "".join(part.text for part in message.parts_of(ReasoningPart))


def parsed_arguments(call: ToolCallPart) -> dict[str, Any]:
    """Return a call's arguments as an object, for the protocols and templates that want one."""
    try:
        arguments = json.loads(call.text or "{}")
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise refusal(
            f"The arguments of the call to {call.name} are not a JSON object, which this model "
            "needs them to be.",
            "Fix them, or leave the call out.",
        )
    return arguments


def check_conversation(
    messages: Sequence[Message], name: Callable[[int], str] = lambda index: f"Message {index + 1}"
) -> None:
    """Refuse a tool result that answers no earlier call. `name` labels a message by its index."""
    if problem := orphan_result(messages, name):
        raise UsageError(f"{problem}.")


def orphan_result(messages: Sequence[Message], name: Callable[[int], str]) -> str:
    """Describe the first tool result that answers no earlier call, or return an empty string."""
    called: set[str] = set()
    for index, message in enumerate(messages):
        for part in message.parts:
            if isinstance(part, ToolCallPart):
                called.add(part.id)
            elif isinstance(part, ToolResultPart) and part.call_id not in called:
                return (
                    f'{name(index)} is the result of the tool call "{part.call_id}", which no '
                    "earlier message makes. Check its call id, or leave it out"
                )
    return ""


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


def cannot_read(what: str, names: Iterable[object]) -> UnreadableError:
    named = excerpt(", ".join(map(str, names)), 80)
    return UnreadableError(f"it has {what} that no model here can be sent ({named}). Take it out")


def refusal(cause: str, hint: str = "") -> ModelError:
    return ModelError(ErrorKind.INVALID_REQUEST, cause, hint)
