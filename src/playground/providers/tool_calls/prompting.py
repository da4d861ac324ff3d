"""Rewrites tools, calls and results for templates that support them partly or not at all."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from playground.core.call_format import COMMON_FORMAT, ID, NAME, CallFormat
from playground.core.messages import Message, Part, PartKind, TextPart, ToolCallPart, ToolResultPart
from playground.core.notices import Code, Notice
from playground.core.tools import Tool
from playground.providers.tool_calls.scanner import read_calls

AS_WRITTEN = "as_written"
"""The key of provider data for the text of a reply's calls, where it is not in the usual form."""
Form = tuple[Sequence[Message], tuple[Notice, ...]]
"""Messages, and the notices that say how they were changed."""

_NEW_IDS = Notice(
    Code.TOOLS_CHANGED,
    "The chat template refuses the ids of the earlier tool calls, so it was given others.",
)
_ONE_BY_ONE = Notice(
    Code.TOOLS_CHANGED,
    "The chat template takes one tool call in a message, so each was given its own.",
)
_TEXT_APART = Notice(
    Code.TOOLS_CHANGED,
    "The chat template takes no text beside a tool call, so that has its own message.",
)
_CALLS_AS_TEXT = Notice(
    Code.TOOLS_CHANGED,
    "The chat template has no place for these tool calls, so they were given as text.",
)
_RESULTS_AS_TEXT = Notice(
    Code.TOOLS_CHANGED,
    "The chat template has no place for tool results, so they went as user text.",
)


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
    text = "\n".join([*lines, "To call one, write:", written_calls([example], form)])
    if messages[0].role == "system":
        return [Message.of("system", f"{messages[0].text}\n\n{text}"), *messages[1:]]
    return [Message.of("system", text), *messages]


def written_calls(calls: Sequence[ToolCallPart], form: CallFormat) -> str:
    """Return a reply's calls as text: the model's own, if that is known and they are unedited."""
    own = calls[0].provider_data.get(AS_WRITTEN)
    if isinstance(own, str) and read_calls(form, own) == ("", [(c.name, c.text) for c in calls]):
        return own
    form, text = COMMON_FORMAT if form.tags else form, ""
    for call in calls:
        opening = form.next_opening or f"; {form.opening}" if text else form.opening
        opening, closing = (
            each.replace(ID, call.id).replace(NAME, call.name) for each in (opening, form.closing)
        )
        text = text if form.next_opening else text.removesuffix(form.turn_end)
        text += opening + (call.text or "{}") + closing
    return (text + form.ending).removesuffix(form.turn_end).strip()


def after_text(text: str, calls: str) -> str:
    """Return written calls with the line break that they need, if any, to follow `text`."""
    return f"\n{calls}" if text[-1:].strip() and calls[:1].strip() else calls


def history_forms(messages: Sequence[Message], form: CallFormat, described: bool) -> Iterator[Form]:
    """Yield ever simpler forms of a conversation, so that a template can take the first it accepts.

    `described` means that the template has no place for tools, so the system prompt lists them.
    """
    if not any(part.kind.startswith("tool") for each in messages for part in each.parts):
        yield messages, ()
        return
    if not form.in_content:
        apart = _text_apart(messages)
        for each, notices in (
            (messages, ()),
            (_one_by_one(messages), (_ONE_BY_ONE,)),
            (apart, (_TEXT_APART,)),
            (_one_by_one(apart), (_TEXT_APART, _ONE_BY_ONE)),
        ):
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


def _text_apart(messages: Sequence[Message]) -> list[Message]:
    apart: list[Message] = []
    for message in messages:
        if message.text and message.parts_of(ToolCallPart):
            apart.append(Message.of("assistant", message.text))
            apart.append(message.without(PartKind.TEXT, PartKind.REFUSAL))
        else:
            apart.append(message)
    return apart


def _calls_as_text(message: Message, form: CallFormat) -> Message:
    if not (calls := message.parts_of(ToolCallPart)):
        return message
    written = TextPart(after_text(message.text, written_calls(calls, form)))
    return Message(message.role, (*message.without(PartKind.TOOL_CALL).parts, written))


def _results_as_text(messages: Sequence[Message]) -> list[Message]:
    """Return the messages with each run of results as one of the user's, so roles alternate."""
    changed: list[Message] = []
    for are_results, run in groupby(messages, lambda message: message.role == "tool"):
        if are_results:
            texts = (f"<tool_response>\n{result.text}\n</tool_response>" for result in run)
            changed.append(Message.of("user", "\n".join(texts)))
        else:
            changed += run
    return changed
