"""Rows of a prompt set, made from requests that have been answered."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from playground.checks.expected_calls import format_calls
from playground.core.events import FinishReason, Status, Token
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.core.tools import named_tool
from playground.providers.thinking import ThinkSplitter
from playground.runs.eval.templates import escaped, is_template
from playground.wire.chat_messages import chat_message, chat_tool, response_format

EXPECTED = "expected"


def can_be_row(reply: Reply) -> bool:
    """Return whether a request asked a model to write, after more than a system prompt."""
    request = reply.request
    if request.mode is Mode.COMPLETION:
        return not reply.is_score and bool(request.messages[-1].text.strip())
    return not reply.is_score and any(message.role != "system" for message in request.messages)


def row_of(reply: Reply) -> dict[str, Any]:
    """Return a row that asks the same, and expects the same text or the same calls."""
    request, calls = reply.request, reply.tool_calls
    row: dict[str, Any] = {"prompt": request.messages[-1].text}
    if request.mode is Mode.CHAT:
        row = {"messages": [*map(chat_message, request.messages)]}
    if request.tools:
        row["tools"] = [*map(chat_tool, request.tools)]
    if name := named_tool(request.tool_choice):
        row["tool_choice"] = {"type": "function", "function": {"name": name}}
    elif request.tool_choice:
        row["tool_choice"] = request.tool_choice
    if request.schema:
        row["response_format"] = response_format(request.schema)
    answer = format_calls(calls) or _answer_of(reply)
    if answer.lstrip().startswith("["):  # or a row would accept any one item of this list
        answer = json.dumps([answer], ensure_ascii=False)
    # A fragment is no answer to expect, unless the call's own limit would cut it there again.
    is_cut = reply.finish_reason is FinishReason.CONTENT_FILTER or (
        reply.finish_reason is FinishReason.LENGTH and (calls or "max_tokens" not in request.params)
    )
    return row | {EXPECTED: answer if reply.status is Status.COMPLETED and not is_cut else ""}


def _answer_of(reply: Reply) -> str:
    """Return the text as a set judges it: without reasoning, which a served call's still has."""
    may_open = reply.request.mode is Mode.CHAT and not reply.has_reasoning
    splitter = ThinkSplitter(may_open, hidden_template=True)
    events = [*splitter.push(Token(reply.text)), *splitter.flush()]
    return "".join(event.text for event in events if isinstance(event, Token))


def flags_for(replies: Sequence[Reply]) -> tuple[list[str], list[str]]:
    """Return the flags with which `eval` asks as all of these did, and what none stands for."""
    flags, missing, settings = list[str](), list[str](), [*map(_settings, replies)]
    for name in dict.fromkeys(name for each in settings for name in each):
        values, *others = {each.get(name, ()) for each in settings}
        if values and not others and all(map(str.isprintable, values)):
            flags += (f"--{name}={value}" for value in values)
        else:
            missing.append(name)
    return flags, missing


def _settings(reply: Reply) -> dict[str, tuple[str, ...]]:
    """Return what a request has and a row cannot hold, with the values where flags take them."""
    request, settings = reply.request, dict[str, tuple[str, ...]]()
    for name, value in request.params.items():
        if name != "top_n":
            values = value if isinstance(value, tuple) else (str(value),)
            settings[name.replace("_", "-")] = () if isinstance(value, Mapping) else values
    if request.mode is Mode.COMPLETION:
        settings["mode"] = (request.mode.value,)
    if request.prefill:
        settings["prefill"] = (
            escaped(request.prefill) if is_template(request.prefill) else request.prefill,
        )
    return settings
