"""What a tracer saw of a call, apart from its messages: when it ran, what it used, how it ended."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from playground.core.events import Usage
from playground.wire.json_text import decoded

_LATEST, _MOST_SEARCHED = 2**35, 20


class Observed(NamedTuple):
    started: float | None = None
    seconds: float | None = None
    usage: Usage = Usage()
    dollars: float | None = None
    error: str = ""
    finish_reason: str = ""


def read_times(start: object, end: object) -> tuple[float | None, float | None]:
    """Return when something began and how long it took. Each is ISO 8601 or Unix nanoseconds."""
    started, ended = _moment(start), _moment(end)
    return started, round(ended - started, 6) if started and ended and ended >= started else None


def first_number(given: Mapping[str, Any], *names: str) -> Any:
    """Return the first of some fields that holds a count or a price, perhaps as text."""
    for name in names:
        with suppress(TypeError, ValueError, OverflowError):
            if not isinstance(given.get(name), bool) and 0 <= float(given.get(name, "")) < math.inf:
                return float(given[name])
    return None


def finish_reason_in(output: object) -> str:
    """Return the first reason for a reply's end that a logged output names, in any protocol."""
    waiting = [decoded(output)]
    for each in islice(waiting, _MOST_SEARCHED):
        if isinstance(each, dict):
            if isinstance(found := each.get("finish_reason") or each.get("stop_reason"), str):
                return found
            waiting += (each.get(name) for name in ("choices", "response_metadata"))
        waiting += each[:1] if isinstance(each, list) else ()
    return ""


def _moment(given: object) -> float | None:
    with suppress(ValueError, OverflowError):
        if str(given).isdecimal():
            seconds = int(str(given)) / 1e9
        else:
            moment = datetime.fromisoformat(str(given))
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return seconds if 0 < seconds < _LATEST else None
    return None
