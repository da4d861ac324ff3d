"""A request that was read from a file, a log or a paste, and choosing one among several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from playground.core.errors import UsageError
from playground.core.messages import Message
from playground.core.notices import Notice
from playground.core.params import Params
from playground.core.request import BaseRequest, LoggedBody, Mode
from playground.core.tools import OutputSchema, Tool
from playground.importers.observed import Observed


@dataclass(frozen=True, slots=True)
class LoggedRequest:
    messages: tuple[Message, ...]
    """The conversation. A system prompt is its first message, wherever the protocol keeps it."""
    prefill: str
    """The assistant's text that ends the conversation, and is to be continued."""
    params: Params
    tools: tuple[Tool, ...]
    tool_choice: str
    schema: OutputSchema | None
    mode: Mode
    model: str
    """The log's name for the model, or nothing if it has none."""
    body: LoggedBody
    reply: Message | None
    """The reply that the log holds."""
    notices: tuple[Notice, ...]
    """What was changed or skipped during reading. These apply to every model."""
    line: int
    """The line on which its record begins, from 1."""
    number: int
    """Its place among the log's requests, from 1. Those that cannot be read count too."""
    observed: Observed
    unreadable: Mapping[int, str] = field(default_factory=dict)
    """The error for each unreadable request in the same log, by its number."""


def choose_entry(
    requests: Sequence[LoggedRequest], entry: int | None, option: str
) -> LoggedRequest:
    """Return request number `entry`, from 1, or from the end if negative. `option` sets that."""
    unreadable = requests[0].unreadable
    count = len(requests) + len(unreadable)
    if entry is None and count == 1:
        return requests[0]
    if entry is None or not 1 <= abs(entry) <= count:
        how = f"Choose one with {option}: 1 is the first, and -1 the last."
        raise UsageError(
            f"There are {count:,} requests. {how}"
            if count > 1
            else f"There is only one request, so leave out {option}."
        )
    number = entry if entry > 0 else count + 1 + entry
    if number in unreadable:
        raise UsageError(unreadable[number])
    return next(request for request in requests if request.number == number)


def as_request(logged: LoggedRequest, model: str) -> BaseRequest:
    return BaseRequest(
        model,
        logged.messages,
        logged.mode,
        logged.prefill,
        logged.params,
        tools=logged.tools,
        tool_choice=logged.tool_choice,
        schema=logged.schema,
        logged=logged.body,
    )
