"""`shrink` as a job: the smallest request that still goes wrong, and whether that is the cause."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from playground.checks.checklist import Checklist, written_checks
from playground.checks.functions import Function
from playground.checks.judge import Judge
from playground.core.errors import ModelError, UsageError
from playground.core.events import Status
from playground.core.request import BaseRequest
from playground.core.shell import command_line
from playground.history.entries import History, history_path
from playground.importers.reading import looks_like_request, read_requests
from playground.importers.request import as_request, choose_entry
from playground.reports.tables import tables_view
from playground.runs import find_run
from playground.runs.compare.requests import find_requests
from playground.runs.job import Input, Job, Option, Outcome, Progress
from playground.runs.options import OptionReader, read_text
from playground.runs.shrink.kind import REST, WHOLE, WORKING, unsent_reply
from playground.runs.shrink.layout import what_is_left
from playground.runs.shrink.record import Shrink, save_shrink
from playground.runs.shrink.report import RequestReport, ShrinkReport, causes_table
from playground.runs.shrink.wording import format_finding, format_rates, format_spent
from playground.runs.shrink.work import DEFAULT_BUDGET, Goal, Shrinker, format_cost

_MOST_REQUESTS = 1_000_000


class ShrinkJob(Job):
    INPUT = Input.REQUEST
    DESCRIPTION = (
        "Cut a request down for as long as its reply passes a check, and then take what is left\n"
        "out of the whole request, to see whether that cures it. -o FILE.json writes the request."
    )
    EPILOG = (
        "example:\n"
        "  playground shrink -m openai:gpt-5.4 --request failed.json --while calls:issue_refund\n\n"
        "exit status: 0 shrunk, 3 the whole request does not show it, 1 the model failed,\n"
        "2 bad usage or config, 130 interrupted"
    )
    OPEN_HINT = "To see what was cut"
    OPTIONS = (
        Option("while", "what the reply does wrong; repeatable", "CHECK", repeatable=True),
        Option("budget", f"the most requests to send; default: {DEFAULT_BUDGET}", "REQUESTS", int),
        Option(
            "keep", "never cut this text, tool or parameter; repeatable", "TEXT", repeatable=True
        ),
        Option("keep_question", "never cut the user's last message", type=bool),
        Option("works", "a request that works; find the change that breaks it", "FILE|ID"),
        Option("by", "the finest cut of a text; default: word", choices=["sentence", "word"]),
        Option("reuse", "send nothing again that this earlier shrink has sent", "ID|FILE"),
        Option("judge", "answers the questions of judge: checks", "MODEL"),
        Option("exact", "compare texts as they are written", type=bool),
    )

    @classmethod
    def check_flags(cls, flags: dict[str, Any]) -> None:
        super().check_flags(flags)
        if not flags["while"]:
            raise UsageError("Say what goes wrong with --while, such as --while calls:issue_refund")

    def prepare(self) -> None:
        assert self.spec.comparison
        options, client = self.spec.options, self.context.client
        asked, *others = self.spec.comparison.replies()
        if others:
            raise UsageError("shrink takes one model, with one set of parameters.")
        budget = DEFAULT_BUDGET if options.get("budget") is None else options["budget"]
        if type(budget) is not int or not 2 <= budget <= _MOST_REQUESTS:
            raise UsageError(f"The budget is a number of requests from 2 to {_MOST_REQUESTS:,}.")
        functions: dict[str, Function] = {}
        if not (written := written_checks(options.get("while") or (), functions)):
            raise UsageError("Say what goes wrong with a check, such as calls:issue_refund.")
        judge = client.registry.resolve(options["judge"]) if options.get("judge") else None
        exact, keep = bool(options.get("exact")), options.get("keep") or ()
        self._checklist = Checklist(
            written, Judge(client, judge) if judge else None, functions, exact
        )
        earlier = _read_earlier(options.get("reuse"))
        given = str(asked.model), written, exact, str(judge or "")
        if earlier and (earlier.model, earlier.checks, earlier.exact, earlier.judge) != given:
            raise UsageError(
                f"That shrink was of {' and '.join(earlier.checks)} on {earlier.model}. To reuse "
                "it, give the same model, checks and judge."
            )
        self._goal = goal = Goal(
            asked.model,
            asked.request,
            self._checklist,
            unsent_reply(earlier, WORKING).request
            if earlier and earlier.working
            else self._read_works(asked.request),
            [read_text("keep", each) for each in ([keep] if isinstance(keep, str) else keep)],
            bool(options.get("keep_question")),
            budget,
            options.get("by") != "sentence",
            earlier.tallies if earlier else {},
        )
        self.shrinker = Shrinker(client, goal)
        self.shrink = shrink = self.shrinker.shrink
        shrink.name, shrink.label, shrink.exact = self.spec.name, asked.label, exact
        shrink.judge = str(judge or "")

    async def work(self) -> None:
        goal = self._goal
        if cost := await format_cost(self.context.client, goal.model, goal.request, goal.budget):
            self.context.notify(cost + " The judge's requests are extra." * bool(self.shrink.judge))
        try:
            await self.shrinker.run()
        except (ModelError, UsageError) as error:
            self.error = error
        finally:
            self._checklist.close()

    async def save(self) -> None:
        if self.shrink.whole.judged:
            await self.add_entry(lambda to: save_shrink(to.database, self.shrink))

    @property
    def progress(self) -> Progress:
        before, after = self.shrink.characters
        text = f"{self.shrinker.activity} · {after:,} characters left · {format_spent(self.shrink)}"
        return Progress(1 - after / max(1, before), text)

    @property
    def has_results(self) -> bool:
        return self.shrink.is_shown and not self._has_only_failed

    @property
    def outcome(self) -> Outcome:
        is_absent = self.shrink.status is Status.COMPLETED and not self.shrink.is_shown
        return Outcome.TOO_LOW if is_absent else super().outcome

    @property
    def _has_only_failed(self) -> bool:
        return self.error is not None and self.shrink.request == self.shrink.original

    def report(self) -> ShrinkReport:
        return ShrinkReport(self.shrink, self.number)

    def output(self) -> RequestReport:
        return RequestReport(self.shrink, self.number)

    def view(self) -> Iterator[RenderableType]:
        shrink = self.shrink
        if self._has_only_failed:
            return
        yield format_finding(shrink)
        yield from [tables_view([causes_table(shrink)])] * bool(shrink.causes)
        if shrink.is_shown:
            if shrink.causes is not None and shrink.works is None:
                yield from ("", "".join(each.text for each in what_is_left(shrink)).rstrip())
            yield from ("", *format_rates(shrink), f"It took {format_spent(shrink)}.")

    def findings(self, with_view: bool) -> Iterator[str]:
        if not with_view or self._has_only_failed:
            yield format_finding(self.shrink)
        yield from (*self._checklist.functions.tracebacks.values(), *self.shrink.notices)

    def next_step(self, reports: Sequence[Path]) -> str:
        shrink = self.shrink
        if not (self.number and shrink.is_shown) or self.error:
            return ""
        words = ["playground", "shrink", "-m", shrink.model, "--request", str(self.number)]
        words += (word for check in shrink.checks for word in ("--while", check))
        words += (word for text in shrink.keep for word in ("--keep", text))
        words += ["--keep-question"] * shrink.keep_question + ["--exact"] * shrink.exact
        words += ["--by", shrink.by] * (shrink.by != "word")
        words += ["--judge", shrink.judge] * bool(shrink.judge)
        words += ["--config", str(config)] if (config := self.spec.options.get("config")) else []
        if shrink.cured is False and shrink.works is None:
            return f"To find the second cause: {command_line([*words, '--entry', str(REST)])}"
        words += ["--entry", str(WHOLE), "--reuse", str(self.number)]
        return f"To go on: {command_line(words)}" if shrink.causes is None else ""

    def _read_works(self, fails: BaseRequest) -> BaseRequest | None:
        """Read the request that works, and give it the parameters that flags gave the other."""
        if (given := self.spec.options.get("works")) is None or isinstance(given, BaseRequest):
            return given
        if isinstance(given, int | Path) or (
            isinstance(given, str) and not looks_like_request(given)
        ):
            found = find_requests(given)
        else:
            text = given if isinstance(given, str) else json.dumps(given)
            found = read_requests(text, "the request that works")
        if len(found) > 1:
            raise UsageError(f"{len(found):,} requests were given as the one that works. Give one.")
        works = as_request(choose_entry(found, None, ""), fails.model)
        flags = OptionReader(self.context.config, self.spec.options).shared.request("").params
        return replace(works, params=works.params | flags, logged=found[0].body)


def _read_earlier(source: Shrink | int | str | Path | None) -> Shrink | None:
    if source is None or isinstance(source, Shrink):
        return source
    with closing((history := History(history_path())).database):
        record = find_run(str(source), history).load()
    if not isinstance(record, Shrink):
        raise UsageError(f"{source} is not a shrink, so it cannot be reused here.")
    return record


JOB = ShrinkJob
