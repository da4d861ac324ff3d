"""Where a traced program is to stop: at a step's number, or at a reply for which a check holds."""

from collections.abc import Sequence

from playground.analysis.validation import UncheckedError
from playground.checks import Check
from playground.checks.checklist import Checklist
from playground.checks.judge import Judge
from playground.checks.table import (
    CALLS,
    ERROR,
    JUDGE,
    PYTHON,
)
from playground.core.errors import UsageError, did_you_mean
from playground.core.reply import Reply
from playground.runs.trace.answers import other_choices
from playground.runs.trace.steps import Step, Trace
from playground.wire.routes import ROUTES


class Breakpoints:
    def __init__(self, written: Sequence[str], judge: Judge | None) -> None:
        """Read each step's number or check, and load any Python check. This may block."""
        self.stops_next = False
        """Whether the next reply is to be held, whatever it is."""
        self._numbers = {_number(each) for each in written if _is_number(each)}
        self._checklist = Checklist([each for each in written if not _is_number(each)], judge)
        self._checks = self._checklist.checks
        self._met: set[Check | int] = set()

    def may_stop(self, step: Step) -> bool:
        """Return whether a reply has to be held back until it is whole."""
        return step.number > 0 and bool(
            self._checks or self.stops_next or step.number in self._numbers
        )

    async def reason_to_stop(self, step: Step) -> str:
        """Return why a step's reply is to be held, or nothing if it may go on."""
        checks = self._checks if step.body.route in ROUTES else ()
        reasons = [
            reason + f" (choice {number})" * (number > 1)
            for number, reply in enumerate([step.reply, *other_choices(step)], 1)
            for check in checks
            if (reason := await self._reason(check, step, reply))
        ]
        if step.number in self._numbers:
            self._met.add(step.number)
            reasons.append("a breakpoint at this step")
        if self.stops_next:
            reasons.append("the next step")
        self.stops_next = False
        return next(iter(reasons), "")

    def unmet(self, trace: Trace) -> list[str]:
        """Return a sentence for each breakpoint that never stopped the program."""
        settings = {id(step.body.settings): step.body.settings for step in trace.steps}.values()
        tools = {tool.name for each in settings if each for tool in each.functions}
        lines = [f"The program never reached step {n}." for n in sorted(self._numbers - self._met)]
        for check in (each for each in self._checks if each not in self._met):
            line = f"No reply met the breakpoint {check.name}."
            if (
                check.kind == CALLS
                and (name := check.texts[0].partition("(")[0].strip()) not in tools
            ):
                line += f' No request had a tool "{name}". {did_you_mean(name, tools)}'
            lines.append(line.strip())
        return lines

    def close(self) -> None:
        self._checklist.close()

    async def _reason(self, check: Check, step: Step, reply: Reply) -> str:
        """A check without a verdict stops the program too, since it may be that it holds."""
        if reply.error and check.kind != ERROR:
            return ""
        try:
            reply = step.whole_reply(reply) if check.kind in (JUDGE, PYTHON) else reply
            verdict = await self._checklist.verdict(check, reply, {"step": step.number})
            passed, why = (
                verdict.passed,
                verdict.reason or (verdict.no_verdict or "").replace("_", " "),
            )
        except (UncheckedError, UsageError) as error:
            passed, why = None, str(error)
        if passed is False:
            return ""
        self._met.add(check)
        if passed or check.kind == ERROR:
            return check.name
        return f"{check.name} has no verdict ({why.rstrip('.')})"


def _is_number(written: str) -> bool:
    return written.strip().removeprefix("-").isdecimal()


def _number(written: str) -> int:
    if len(written) > 12 or int(written) < 1:
        raise UsageError(f"Steps count from 1, so there is no step {written[:20]} to stop at.")
    return int(written)
