"""Where a traced program is to stop: at a step's number, or at a reply for which a check holds."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from playground.analysis.validation import UncheckedError
from playground.checks import Check, Match, Opinion
from playground.checks.functions import Functions
from playground.checks.judge import Judge, Question, opinion_of
from playground.checks.table import (
    CALLS,
    ERROR,
    JUDGE,
    KINDS,
    PYTHON,
    Subject,
    parse_check,
    verdict_of,
)
from playground.core.errors import UsageError, did_you_mean
from playground.core.reply import Reply
from playground.core.samples import answer_text
from playground.runs.trace.steps import Step, Trace
from playground.wire.routes import ROUTES


class Breakpoints:
    def __init__(self, written: Sequence[str], judge: Judge | None) -> None:
        """Read each step's number or check, and load any Python check. This may block."""
        self.stops_next = False
        """Whether the next reply is to be held, whatever it is."""
        self._numbers = {_number(each) for each in written if _is_number(each)}
        self._checks = [_check(each) for each in written if not _is_number(each)]
        self._judge, self._functions = judge, Functions()
        self._met: set[Check | int] = set()
        if judge is None and any(check.kind == JUDGE for check in self._checks):
            raise UsageError("A judge: check needs a model to ask. Name one with --judge.")
        self._functions.load([c.texts[0] for c in self._checks if c.kind == PYTHON], Path.cwd())

    def may_stop(self, step: Step) -> bool:
        """Return whether a reply has to be held back until it is whole."""
        return step.number > 0 and bool(
            self._checks or self.stops_next or step.number in self._numbers
        )

    async def reason_to_stop(self, step: Step) -> str:
        """Return why a step's reply is to be held, or nothing if it may go on."""
        checks = self._checks if step.body.route in ROUTES else ()
        reasons = [reason for check in checks if (reason := await self._reason(check, step))]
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
        self._functions.close()

    async def _reason(self, check: Check, step: Step) -> str:
        """A check without a verdict stops the program too, since it may be that it holds."""
        if step.reply.error and check.kind != ERROR:
            return ""
        try:
            reply = step.whole_reply() if check.kind in (JUDGE, PYTHON) else step.reply
            opinions = (
                {check.texts[0]: await self._ask(reply, check)} if check.kind == JUDGE else {}
            )
            subject = Subject(reply, {"step": step.number}, (), self._functions, opinions)
            verdict = await asyncio.wrap_future(
                self._functions.submit(lambda: verdict_of(check, subject))
            )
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

    async def _ask(self, reply: Reply, check: Check) -> Opinion:
        assert self._judge
        question = Question.about(reply.request.messages, answer_text(reply), check.texts[0])
        if error := (answer := await self._judge.ask(question)).error:
            raise UncheckedError(f"the judge failed: {error.cause}")
        return opinion_of(question, answer)


def _is_number(written: str) -> bool:
    return written.strip().removeprefix("-").isdecimal()


def _number(written: str) -> int:
    if len(written) > 12 or int(written) < 1:
        raise UsageError(f"Steps count from 1, so there is no step {written[:20]} to stop at.")
    return int(written)


def _check(written: str) -> Check:
    check = parse_check(written)
    if not check.texts and check.kind not in (ERROR, Match.JSON):
        raise UsageError(
            f'The check "{written}" lacks its text. Write it as {KINDS[check.kind].form}.'
        )
    if check.texts and (why := KINDS[check.kind].why_unusable(check.texts[0])):
        raise UsageError(f'The text of the check "{written}" {why}.')
    return check
