"""Learns a chat template's format for tool calls, by having it render stand-in calls."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from playground.core.call_format import ARGUMENTS, COMMON_FORMAT, ID, NAME, ArgumentTags, CallFormat
from playground.core.messages import Part, ReasoningPart, TextPart, ToolCallPart
from playground.core.tools import Tool
from playground.providers.chat_answer import ANSWER, THOUGHT
from playground.providers.tool_calls.patterns import TAG, shared_end, shared_start
from playground.providers.tool_calls.scanner import read_calls

Write: TypeAlias = Callable[[Sequence[Part]], str]
"""Returns the text that a template gives a reply of these parts, or nothing."""

_KEY, _VALUE, _OTHER_KEY, _OTHER_VALUE = "standinkeya", "StandInValueA", "standinkeyb", "StandInB"
_PLAIN = {_KEY: _VALUE, _OTHER_KEY: _OTHER_VALUE}
_AWKWARD = {
    "text": 'Say "a < b",\n  then {stop}.',
    "digits": "12",
    "number": 7.5,
    "flag": True,
    "nested": {"list": [1, "two", None]},
}
_TYPES = {str: "string", float: "number", bool: "boolean", dict: "object"}
_PARAMETERS = {
    "type": "object",
    "properties": {
        key: {"type": _TYPES[type(value)], "description": "A value."}
        | ({"additionalProperties": {"type": "string"}} if isinstance(value, dict) else {})
        for key, value in (_PLAIN | _AWKWARD).items()
    },
    "required": [],
}
STAND_IN_TOOLS = tuple(Tool(f"stand_in_tool_{x}", "A tool.", _PARAMETERS) for x in "abc")
_IDS = [f"StandInI{x}" for x in "abc"]
_REASONING_TAG = re.compile(r"(?s).*[<\[][^<>\[\]\s]*(think|thought|reason)[^<>\[\]\s]*[>\]]", re.I)
_ASKED_FOR = {
    "<tool_call>": COMMON_FORMAT,
    "<|tool_call|>": CallFormat(
        opening=f'<|tool_call|>[{{"name": "{NAME}", "arguments": ',
        closing="}",
        next_opening=f', {{"name": "{NAME}", "arguments": ',
        ending="]",
        in_content=True,
    ),
}


def writes_calls(write: Write) -> bool:
    """Return whether a template writes calls, and not with their arguments as Python's `repr`."""
    text = write(_calls(_PLAIN))
    return STAND_IN_TOOLS[0].name in text and repr(_PLAIN) not in text


def format_asked_for(prompt: str) -> CallFormat | None:
    """Return the format whose tag a prompt mentions, for a template that renders no calls."""
    return next((form for tag, form in _ASKED_FOR.items() if tag in prompt), None)


def before_calls(write: Write) -> str:
    """Return what a template writes before a reply's first call, such as an empty thought."""
    text = write(_calls(_PLAIN))
    return text.removesuffix(_without_reasoning(text).lstrip())


def learn_format(write: Write) -> CallFormat | None:
    """Return the template's format for calls, or None if we cannot parse all that it writes."""
    for count in (3, 1):
        text = _without_reasoning(write(_calls(_PLAIN, count)))
        if form := _frame(text, count, write):
            written = _without_reasoning(write(_calls(_AWKWARD, count)))
            if _reads_back(replace(form, tools=STAND_IN_TOOLS), written, count):
                after, end = _after_reasoning(write, form), _turn_end(write, form)
                return replace(form, after_reasoning=after, turn_end=end)
    return None


def _calls(arguments: dict[str, Any], count: int = 1) -> list[ToolCallPart]:
    pairs = zip(STAND_IN_TOOLS[:count], _IDS, strict=False)
    return [ToolCallPart(json.dumps(arguments), tool.name, call_id) for tool, call_id in pairs]


def _without_reasoning(text: str) -> str:
    """Remove the empty block of reasoning that some templates put before every reply."""
    reasoning = _REASONING_TAG.match(text.partition(STAND_IN_TOOLS[0].name)[0])
    return text[reasoning.end() :] if reasoning else text


def _with_slots(text: str) -> str:
    text = re.sub("|".join(tool.name for tool in STAND_IN_TOOLS), NAME, text)
    return re.sub("|".join(_IDS), ID, text)


def _frame(text: str, count: int, write: Write) -> CallFormat | None:
    text, tags = _with_slots(text), None
    as_json = r"\s*".join(map(re.escape, re.findall(r'"\w+"|\S', json.dumps(_PLAIN))))
    text, found = re.subn(as_json, ARGUMENTS, text)
    if not found and (tags := _argument_tags(text, write)):
        each = (
            tags.before_key + key + tags.before_string + value + tags.after_value
            for key, value in _PLAIN.items()
        )
        text = text.replace("".join(each), ARGUMENTS)
    pieces = text.split(ARGUMENTS)
    if len(pieces) != count + 1 or NAME not in pieces[0] or pieces[0].lstrip().startswith(NAME):
        return None
    if count == 1:
        return CallFormat(pieces[0], pieces[1], tags=tags)
    if pieces[1] != pieces[2]:  # the calls are numbered
        pieces = [re.sub(r"\b\d\b", ID, piece) for piece in pieces]
    opening, between, again, last = pieces
    closing = shared_start(between, last).rstrip()
    if between != again or NAME not in between[len(closing) :]:
        return None
    return CallFormat(opening, closing, between[len(closing) :], last[len(closing) :], tags)


def _argument_tags(text: str, write: Write) -> ArgumentTags | None:
    found = re.search(rf"(?s){NAME}([^{NAME}]*?){_KEY}(.+?){_VALUE}(.+?){_OTHER_KEY}", text)
    other = re.search(rf"(?s){_KEY}(.+?)7531", write(_calls({_KEY: 7531})))
    if not found or not other:
        return None
    before_key = shared_end(found[1], found[3])
    after_value = found[3].removesuffix(before_key)
    if not before_key.strip() or not TAG.search(after_value):
        return None
    return ArgumentTags(before_key, found[2], other[1], after_value)


def _reads_back(form: CallFormat, written: str, count: int) -> bool:
    answer, calls = read_calls(form, written)
    try:
        read = [(name, json.loads(arguments)) for name, arguments in calls]
    except ValueError:
        return False
    return not answer and read == [(tool.name, _AWKWARD) for tool in STAND_IN_TOOLS[:count]]


def _turn_end(write: Write, form: CallFormat) -> str:
    after_calls = form.closing + form.ending
    tags = TAG.findall(write([TextPart(ANSWER)]).partition(ANSWER)[2])
    return next((after_calls[after_calls.index(tag) :] for tag in tags if tag in after_calls), "")


def _after_reasoning(write: Write, form: CallFormat) -> str:
    after = _with_slots(write([ReasoningPart(THOUGHT), *_calls(_PLAIN)])).partition(THOUGHT)[2]
    closing, found, _ = after.partition(re.split(f"[{NAME}{ID}]", form.opening)[0].strip())
    return closing.strip() if found and TAG.search(closing) else ""
