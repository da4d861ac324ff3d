"""Choosing one request of a log, and addressing it to a model."""

from collections.abc import Sequence

from playground.core.errors import UsageError
from playground.core.request import BaseRequest
from playground.importers.request import LoggedRequest


def choose_entry(
    requests: Sequence[LoggedRequest], entry: int | None, option: str
) -> LoggedRequest:
    """Return request number `entry`, from 1, or from the end if negative. `option` sets that."""
    unreadable = requests[0].unreadable
    count = len(requests) + len(unreadable)
    if entry is None and count == 1:
        return requests[0]
    if entry is None or not 1 <= abs(entry) <= count:
        raise UsageError(
            f"This log has {count:,} request{'s' * (count > 1)}. Choose one with {option}: "
            f"1 is the first, and -1 the last."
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
