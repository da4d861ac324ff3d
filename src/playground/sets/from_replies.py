"""Rows of a prompt set, made from requests that have been answered."""

from collections.abc import Sequence
from typing import Any

from playground.client.thinking import ThinkSplitter
from playground.core.events import Status, Token
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.providers.chat_messages import chat_message, chat_tool

EXPECTED = "expected"


def can_be_row(reply: Reply) -> bool:
    """Return whether a request asked a model to write, after more than a system prompt."""
    request = reply.request
    if request.mode is Mode.COMPLETION:
        return not reply.is_score and bool(request.messages[-1].text.strip())
    return not reply.is_score and any(message.role != "system" for message in request.messages)


def row_of(reply: Reply) -> dict[str, Any]:
    """Return a row that asks the same, and expects the same text or a call of the same tool."""
    request, calls = reply.request, reply.tool_calls
    row: dict[str, Any] = {"prompt": request.messages[-1].text}
    if request.mode is Mode.CHAT:
        row = {"messages": [*map(chat_message, request.messages)]}
    if request.tools:
        row["tools"] = [*map(chat_tool, request.tools)]
    answer = calls[0].name if calls else _answer_of(reply)
    return row | {EXPECTED: answer if reply.status is Status.COMPLETED else ""}


def _answer_of(reply: Reply) -> str:
    """Return the text as a set judges it: without reasoning, which a served call's still has."""
    may_open = reply.request.mode is Mode.CHAT and not reply.has_reasoning
    splitter = ThinkSplitter(may_open, hidden_template=True)
    events = [*splitter.push(Token(reply.text)), *splitter.flush()]
    return "".join(event.text for event in events if isinstance(event, Token))


def flags_needed(replies: Sequence[Reply]) -> list[str]:
    """Return the flags of `eval` that stand for what these requests have, and no row can hold."""
    requests = [reply.request for reply in replies]
    needed = {
        "--mode completion": any(each.mode is Mode.COMPLETION for each in requests),
        "--schema": any(each.schema for each in requests),
        "--tool-choice": any(each.tool_choice not in ("", "auto") for each in requests),
        "--prefill": any(each.prefill for each in requests),
    }
    return [flag for flag, is_needed in needed.items() if is_needed]
