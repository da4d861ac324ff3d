"""Reads and writes the tool calls that a row expects, such as `refund({"amount": 49.99})`."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from playground.core.messages import ToolCallPart
from playground.core.reply_part import ReplyPart

_NAME = r"\s*([\w.:/-]+)"
_OPENING = re.compile(rf"{_NAME}\(\s*")
_CLOSING = re.compile(r"\s*\)\s*")
_DECODER = json.JSONDecoder()


class ExpectedCall(NamedTuple):
    name: str
    arguments: Any
    """The arguments' JSON value, or their text if they are not JSON, as for a custom tool."""


def call_of(call: ToolCallPart | ReplyPart) -> ExpectedCall:
    try:
        return ExpectedCall(call.name, json.loads(call.text.strip() or "{}"))
    except (ValueError, RecursionError):
        return ExpectedCall(call.name, call.text)


def format_calls(calls: Iterable[ToolCallPart | ReplyPart]) -> str:
    return "\n".join(
        f"{name}({json.dumps(arguments, ensure_ascii=False)})"
        for name, arguments in map(call_of, calls)
    )


def is_tool_name(text: str) -> bool:
    return bool(re.fullmatch(rf"{_NAME}\s*", text))


def parse_calls(text: str) -> list[ExpectedCall] | None:
    """Return the calls that a text consists of, or None if it is anything else."""
    calls, at = [], 0
    while at < len(text):
        if not (opening := _OPENING.match(text, at)):
            return None
        arguments: Any = {}
        at = opening.end()
        if not text.startswith(")", at):
            try:
                arguments, at = _DECODER.raw_decode(text, at)
            except (ValueError, RecursionError):
                return None
        if not (closing := _CLOSING.match(text, at)):
            return None
        calls.append(ExpectedCall(opening[1], arguments))
        at = closing.end()
    return calls or None
