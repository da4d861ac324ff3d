"""What history and the JSON export both keep of a trace and of a step, apart from the replies.

Every later version must read these, so add fields with defaults and change none.
"""

from typing import Any

from msgspec import Struct

from playground.core.notices import codes_of, read_notices, texts_of
from playground.core.reply import Reply
from playground.core.request import Api, ModelRef
from playground.history import records
from playground.history.records import Moment
from playground.runs.trace.answers import empty_reply
from playground.runs.trace.bodies import Body
from playground.runs.trace.steps import ROUTES_BY_NAME, Failure, Origin, Parting, Step, Trace


class TraceRecord(Struct, kw_only=True):
    title: str
    created: Moment
    exit_status: int | None = None
    ignore: list[str] = []
    parting: Parting | None = None
    notices: list[str] = []
    notice_codes: list[str] = []

    @staticmethod
    def fields_of(trace: Trace) -> dict[str, Any]:
        return {
            "title": trace.title,
            "created": trace.created,
            "exit_status": trace.exit_status,
            "ignore": [*trace.ignored],
            "parting": trace.parting,
            "notices": texts_of(trace.notices),
            "notice_codes": codes_of(trace.notices),
        }

    def empty_trace(self, name: str) -> Trace:
        notices = read_notices(self.notices, self.notice_codes)
        return Trace(
            self.title, name, self.created, self.exit_status, self.ignore, self.parting, notices
        )


class StepRecord(Struct, kw_only=True):
    step: int
    api: str
    protocol: Api
    headers: tuple[tuple[str, str], ...] = ()
    origin: Origin
    created: Moment | None
    seconds: float | None
    dollars: float | None
    cut_off: bool = False
    extends: int | None = None
    """The step that `$same` and `$items` in the request refer to."""
    error: Failure | None = None

    @staticmethod
    def fields_of(step: Step) -> dict[str, Any]:
        return {
            "step": step.number,
            "api": step.api,
            "protocol": step.body.api,
            "headers": step.body.headers,
            "origin": step.origin,
            "created": step.created,
            "seconds": step.seconds,
            "dollars": step.dollars,
            "cut_off": step.is_cut_off,
            "extends": step.base and step.base.number,
            "error": step.answer if isinstance(step.answer, Failure) else None,
        }

    def read_body(
        self, trace: Trace, delta: dict[str, Any], bodies: dict[int | None, Body]
    ) -> Body:
        """Return the step's body, and add it to `bodies`, which has those of the earlier steps."""
        if self.api not in ROUTES_BY_NAME or not self.step or self.step in bodies:
            raise ValueError(f"step {self.step} has an unknown API, or a number that is taken")
        route, base = ROUTES_BY_NAME[self.api], bodies.get(self.extends)
        bodies[self.step] = trace.bodies.read_delta(route, self.protocol, delta, base, self.headers)
        return bodies[self.step]

    def read_step(self, body: Body, replies: list[Reply], response: dict[str, Any] | None) -> Step:
        """`replies` has the one that the program got, and then any that was withheld."""
        return Step(
            self.step,
            body,
            replies[0],
            self.origin,
            self.created,
            self.seconds,
            self.dollars,
            self.error or response,
            self.cut_off,
            replies[1] if replies[1:] else None,
        )


def read_step_reply(body: Body, outcome: records.Outcome, parts: Any) -> Reply:
    """Return a saved reply, with the request that its step's body gives."""
    blank = empty_reply(body, ModelRef.parse(outcome.model))
    return records.read_reply(records.request_of(blank), blank.request.messages, outcome, parts)
