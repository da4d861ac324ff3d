"""Checks that are given outside a set, for one reply at a time: breakpoints, and `shrink`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from playground.analysis.validation import UncheckedError
from playground.checks import Check, Match, Opinion, Verdict
from playground.checks.functions import Function, Functions
from playground.checks.judge import Judge, Question, opinion_of
from playground.checks.table import (
    ERROR,
    JUDGE,
    KINDS,
    PYTHON,
    Subject,
    parse_check,
    verdict_of,
    why_unfinished,
)
from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.core.text import well_formed


class Checklist:
    def __init__(
        self,
        written: Sequence[str],
        judge: Judge | None,
        functions: Mapping[str, Function] | None = None,
        exact: bool = False,
    ) -> None:
        """Read each check, and load any Python check, or raise `UsageError`. This may block."""
        self.checks = [read_check(each, exact) for each in written]
        self.functions = Functions(functions)
        self.on_judged: Callable[[Reply], Awaitable[None]] | None = None
        """Is given each reply of the judge's, to count its cost."""
        self._judge = judge
        if judge is None and any(check.kind == JUDGE for check in self.checks):
            raise UsageError("A judge: check needs a model to ask. Name one with --judge.")
        self.functions.load([c.texts[0] for c in self.checks if c.kind == PYTHON], Path.cwd())

    async def verdict(self, check: Check, reply: Reply, row: Mapping[str, Any]) -> Verdict:
        """Return a check's verdict, or raise `UncheckedError` if it could not be finished."""
        is_asked = check.kind == JUDGE and not why_unfinished(reply)
        opinions = {check.texts[0]: await self._ask(reply, check)} if is_asked else {}
        subject = Subject(reply, row, (), self.functions, opinions)
        return await asyncio.wrap_future(self.functions.submit(lambda: verdict_of(check, subject)))

    def close(self) -> None:
        self.functions.close()

    async def _ask(self, reply: Reply, check: Check) -> Opinion:
        assert self._judge
        question = Question.about_reply(reply.request.messages, reply, check.texts[0])
        if error := (answer := await self._judge.ask(question)).error:
            raise UncheckedError(f"the judge failed: {error.cause}")
        if self.on_judged:
            await self.on_judged(answer)
        return opinion_of(question, answer)


def read_check(written: str, exact: bool = False) -> Check:
    """Read a check that has no row to take its text from."""
    check = parse_check(written, exact)
    if not check.texts and check.kind not in (ERROR, Match.JSON):
        raise UsageError(
            f'The check "{written}" lacks its text. Write it as {KINDS[check.kind].form}.'
        )
    if check.texts and (why := KINDS[check.kind].why_unusable(check.texts[0])):
        raise UsageError(f'The text of the check "{written}" {why}.')
    return check


def written_checks(given: Any, functions: dict[str, Function]) -> list[str]:
    """Return some checks as text. A function is added to `functions`, under a name of its own."""
    written = []
    for check in [given] if isinstance(given, str) or callable(given) else given:
        if callable(check):
            name = getattr(check, "__name__", type(check).__name__)
            name += f" #{len(functions) + 1}" if name in functions else ""
            functions[name], check = check, f"{PYTHON}:{name}"
        if not isinstance(check, str):
            raise TypeError(f"A check must be text, or a function, not {type(check).__name__}.")
        written.append(well_formed(check))
    return written
