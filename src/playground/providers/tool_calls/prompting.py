"""Tools, calls and results in the other forms that a template may need, down to plain text."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from playground.core.call_format import COMMON_FORMAT, ID, NAME, CallFormat
from playground.core.messages import Message, Part, TextPart, ToolCallPart, ToolResultPart
from playground.core.tools import Tool
from playground.providers.tool_calls.scanner import read_calls

AS_WRITTEN = "as_written"
"""The key of provider data that holds a call's own text, where its spacing is not the usual."""
Form = tuple[Sequence[Message], tuple[str, ...]]
"""Messages, and the notices that say how they were changed."""

_NEW_IDS = "The chat template refuses the ids of the earlier tool calls, so it was given others."
_ONE_BY_ONE = "The chat template takes one tool call in a message, so each was given its own."
_CALLS_AS_TEXT = "The chat template has no place for these tool calls, so they were given as text."
_RESULTS_AS_TEXT = "The chat template has no place for tool results, so they are the user's text."


def call_id(seed: str) -> str:
    """Return an id of nine letters and digits, which is all that the strictest templates take."""
    return "c" + hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:8]


def tool_definition(tool: Tool) -> dict[str, Any]:
    """Return a tool as transformers gives it to a template."""
    parameters = tool.parameters or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def with_tools_described(
    messages: Sequence[Message], tools: Sequence[Tool], form: CallFormat
) -> list[Message]:
    """Return the messages with the tools, and how to call them, at the end of the system prompt."""
    listed = (json.dumps(tool_definition(tool)["function"], ensure_ascii=False) for tool in tools)
    example = ToolCallPart('{"ARGUMENT": "VALUE"}', "TOOL_NAME", "0")
    lines = ["You can call these tools:", "<tools>", *listed, "</tools>", ""]
    text = "\n".join([*lines, "To call one, write:", written_call(example, form)])
    if messages[0].role == "system":
        return [Message.of("system", f"{messages[0].text}\n\n{text}"), *messages[1:]]
    return [Message.of("system", text), *messages]


def written_call(call: ToolCallPart, form: CallFormat) -> str:
    """Return a call as text: the model's own, if that is known and the call is unedited."""
    own = call.provider_data.get(AS_WRITTEN)
    if isinstance(own, str) and read_calls(form, own) == ("", [(call.name, call.text)]):
        return own
    form = COMMON_FORMAT if form.tags else form
    arguments = call.text or "{}"
    opening, closing = (
        each.replace(ID, call.id).replace(NAME, call.name) for each in (form.opening, form.closing)
    )
    return (opening + arguments + closing).strip()


def history_forms(messages: Sequence[Message], form: CallFormat, described: bool) -> Iterator[Form]:
    """Yield a conversation in ever plainer forms, for a template to take the first that it can.

    `described` says that the template has no place for tools.
    """
    if not any(part.kind.startswith("tool") for each in messages for part in each.parts):
        yield messages, ()
        return
    if not form.in_content:
        for each, notices in ((messages, ()), (_one_by_one(messages), (_ONE_BY_ONE,))):
            yield each, notices
            yield _with_new_ids(each), (*notices, _NEW_IDS)
    as_text = [_calls_as_text(message, form) for message in messages]
    # A template that asks for calls in a message's text expects them back there.
    said = () if form.in_content and form.tools and not described else (_CALLS_AS_TEXT,)
    if not (described and form.in_content):
        yield as_text, said
    yield _results_as_text(as_text), (*said, _RESULTS_AS_TEXT)


def _with_new_ids(messages: Sequence[Message]) -> list[Message]:
    def renamed(part: Part) -> Part:
        if isinstance(part, ToolCallPart):
            return replace(part, id=call_id(part.id))
        if isinstance(part, ToolResultPart):
            return replace(part, call_id=call_id(part.call_id))
        return part

    return [Message(each.role, tuple(map(renamed, each.parts))) for each in messages]


def _one_by_one(messages: Sequence[Message]) -> list[Message]:
    """Return the messages with each call but a reply's first moved to just before its result."""
    moved: list[Message] = []
    waiting: list[ToolCallPart] = []
    for message in messages:
        answered = {result.call_id for result in message.parts_of(ToolResultPart)}
        due = [call for call in waiting if call.id in answered or not answered]
        moved += [Message("assistant", (call,)) for call in due]
        later = message.parts_of(ToolCallPart)[1:]
        waiting = [call for call in waiting if call not in due] + later
        kept = (part for part in message.parts if not any(part is call for call in later))
        moved.append(Message(message.role, tuple(kept)))
    return moved + [Message("assistant", (call,)) for call in waiting]


def _calls_as_text(message: Message, form: CallFormat) -> Message:
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, ToolCallPart):
            before = Message("assistant", tuple(parts)).text
            gap = "\n" if before and not before[-1].isspace() else ""
            part = TextPart(gap + written_call(part, form))
        parts.append(part)
    return Message(message.role, tuple(parts))


def _results_as_text(messages: Sequence[Message]) -> list[Message]:
    """Return the messages with each run of results as one of the user's, so that roles alternate."""
    changed: list[Message] = []
    for are_results, run in groupby(messages, lambda message: message.role == "tool"):
        if are_results:
            texts = (f"<tool_response>\n{result.text}\n</tool_response>" for result in run)
            changed.append(Message.of("user", "\n".join(texts)))
        else:
            changed += run
    return changed
