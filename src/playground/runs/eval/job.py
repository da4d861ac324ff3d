"""`eval` as a job: every row of a set under every variant."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from playground.checks.table import KINDS
from playground.core.errors import ErrorKind, UsageError
from playground.core.shell import command_line
from playground.core.text import one_line
from playground.importers.data.python_rows import GivenRows
from playground.importers.data.reading import READERS
from playground.reports.formats import VERDICT_FORMATS
from playground.reports.quantities import format_count
from playground.reports.tables import tables_view
from playground.runs.eval.checking import check_named
from playground.runs.eval.document import open_set
from playground.runs.eval.plan import read_plan
from playground.runs.eval.preflight import check_unchanged, start_run
from playground.runs.eval.reports.failures import broken_rows, format_regressions, shortfalls
from playground.runs.eval.reports.records import SetReport
from playground.runs.eval.reports.tables import findings, summary_view
from playground.runs.eval.reports.text import format_activity, format_run
from playground.runs.eval.row_checks import functions_of
from playground.runs.eval.runner import GivenUpError, SetRunner, format_halt
from playground.runs.eval.scoreboard import State
from playground.runs.eval.set_run import SetRun, Start
from playground.runs.eval.spool import Spool
from playground.runs.eval.suite import is_suite
from playground.runs.eval.summary import summarise
from playground.runs.job import Context, Input, Job, Option, Outcome, Progress, Spec

_REFUSED_KEY = (ErrorKind.AUTH, ErrorKind.PERMISSION)
_MAY_BE_EMPTY = ("sheet", "encoding")


class SetJob(Job):
    INPUT, SAVES_AS_IT_GOES, OPEN_HINT = Input.ROWS, True, "To see its rows and tokens"
    FORMATS = VERDICT_FORMATS
    DESCRIPTION = (
        "Run every row of a file under each model, judge the answers, and sum them up.\n"
        "Templates name a row's columns, as in '{{ text }}'. Without --expect, --check, --choice\n"
        "or --target, the replies are only collected. A suite keeps all of this in one file.\n\n"
        f"checks: {', '.join(kind.form for kind in KINDS.values())}, not:CHECK".replace(
            ", calls", ",\n  calls"
        )
    )
    EPILOG = """\
examples:
  playground eval -m ollama:qwen3:4b tickets.csv --prompt 'Which team? {{ text }}' \\
    --check contains --expect '{{ team }}' -o report.html
  playground eval -m llama:./model.gguf tickets.csv --prompt 'Which team? {{ text }}' \\
    --choice billing --choice account --choice technical --expect '{{ team }}'
  playground eval suite.toml --reuse report.json --baseline report.json --fail-on-regression
  playground eval --resume 7

exit status: 0 all answered, 1 a request failed or no reply got a verdict, 2 bad usage or data,
3 not sure to reach --fail-under or to have no regression, 130 interrupted"""
    OPTIONS = (
        Option(
            "prompt",
            "default: a column such as prompt or messages; may differ by model",
            "TEMPLATE",
            per_model=True,
        ),
        Option("image_column", "holds each row's images, or their files", "COLUMN"),
        Option(
            "skip_media", "holds images or the like that are not sent", "COLUMN", repeatable=True
        ),
        Option("suite", "a suite to run, on DATA in place of its own", "FILE"),
        Option("limit", "only the first rows", "N", int),
        Option("data_format", "default: by the file's ending", choices=[*READERS]),
        Option("encoding", "of a file that is not UTF-8, such as windows-1252", "NAME"),
        Option("sheet", "of a workbook", "NAME"),
        Option("expect", "the right answer, or a list of them", "TEMPLATE"),
        Option("expect_index", "the right choice's place, from 0", "TEMPLATE"),
        Option("check", "what a reply must do; repeatable; default: equals", repeatable=True),
        Option("judge", "answers the questions of judge: checks", "MODEL"),
        Option("judge_labels", "has the right answers, to measure it", "COLUMN", repeatable=True),
        Option("labelled_reply", "has the replies that those labels are about", "COLUMN"),
        Option("exact", "forgive nothing, not even case", type=bool),
        Option("choice", "answers to rank by logprob; repeatable", "TEXT", list),
        Option("choices", "holds each row's list of them", "COLUMN"),
        Option("target", "a continuation to score", "TEMPLATE"),
        Option("examples", "rows to show the model first", "FILE"),
        Option("example_count", "how many of them; default: all", "N", int),
        Option("example_reply", "default: what the row expects", "TEMPLATE"),
        Option("example_seed", "draw them by this; default: the first", "N", int),
        Option("repeat", "ask each row so many times", "N", int),
        Option("jobs", "the most requests in flight; default: 8", "N", int),
        Option("resume", "send only what that run lacks", "ID", int),
        Option("reuse", "take the replies to identical requests from that run", "ID|FILE"),
        Option("baseline", "show what was fixed or broke since that run", "ID|FILE"),
        Option("fail_on_regression", "exit with 3 if any row broke", type=bool),
        Option("fail_under", "exit with 3 below it, such as 0.8", "ACCURACY", float),
    )
    set_run: SetRun

    def __init__(self, spec: Spec, context: Context) -> None:
        super().__init__(spec, context)
        self._files = ExitStack()
        self._spool: Spool | None = None
        self._runner: SetRunner | None = None

    @classmethod
    def check_flags(cls, flags: dict[str, Any]) -> None:
        if flags["path"] is None and flags["choice"] and flags["resume"] is None:
            # --choice takes every word after it, and so the file too if that comes last.
            last = flags["choice"][-1]
            if last == "-" or Path(last).suffix or os.path.lexists(last):
                flags["path"] = flags["choice"].pop()
        # A shell variable that is not set gives an empty text.
        for name in (option.name for option in cls.OPTIONS if option.name not in _MAY_BE_EMPTY):
            if any(each.get(name) == "" for each in (flags, *flags["own"].values())):
                raise UsageError(
                    f"--{name.replace('_', '-')} is empty. Fill it in, or leave it out"
                )
        if flags["resume"] is None:
            if not (flags["suite"] or is_suite(flags["path"])):
                super().check_flags(flags)
            if not (flags["path"] or flags["suite"]):
                raise UsageError("Name the file of rows, before any --choice")
        elif flags["baseline"] is not None:
            raise UsageError("A resumed run keeps its own baseline, so leave out --baseline")
        elif flags["no_history"]:
            raise UsageError("--resume adds to a run in history, so leave out --no-history")

    def prepare(self) -> None:
        spec, resume = self.spec, self.spec.options.get("resume")
        if resume is not None and spec.options.get("baseline") is not None:
            raise UsageError("A resumed run keeps its own baseline, so leave out baseline.")
        if resume is not None and spec.name:
            raise UsageError("A resumed run keeps its name. Change it with history --rename.")
        rows = None if spec.rows is None else GivenRows(spec.rows)
        resumed = None if resume is None else self._closing(SetRun.open(resume))
        plan = self._plan = read_plan(spec, self.context, resumed)
        self._files.callback(plan.functions.close)
        self.input_path, self.sequential = plan.data.path, plan.lineup.sequential
        baseline, reuse = (
            None if resumed else plan.options.get("baseline"),
            plan.options.get("reuse"),
        )
        self._baseline = self._earlier(baseline)
        self._reused = self._baseline if reuse == baseline else self._earlier(reuse)
        if resumed:
            check_named(plan.task, plan.functions)
            check_unchanged(resumed, plan.lineup, plan.task, plan.data, rows)
            self.set_run = resumed
        else:
            spool = Spool(plan.task, plan.lineup, plan.data, rows)
            self._spool = self._files.enter_context(closing(spool))

    def _earlier(self, source: SetRun | int | str | os.PathLike[str] | None) -> SetRun | None:
        return source if isinstance(source, SetRun | None) else self._closing(open_set(source))

    def _closing(self, run: SetRun) -> SetRun:
        return self._files.enter_context(closing(run))

    async def work(self) -> None:
        client, options = self.context.client, self._plan.options
        goals = options.get("fail_under"), bool(options.get("fail_on_regression"))
        if spool := self._spool:
            saves = bool(self.context.save)
            start = Start(
                saves,
                self.spec.name,
                self._baseline,
                self._reused,
                *goals,
                self._plan.functions.folder,
            )
            self.set_run = self._closing(await start_run(client, spool, start))
        else:
            await self.set_run.on_thread(partial(self.set_run.hold_to, *goals))
        run = self.set_run
        self.number = run.number
        for notice in run.outline.notices:
            self.context.notify(notice)
        functions, jobs = self._plan.functions, options.get("jobs")
        self._runner = SetRunner(run, client, jobs, functions, self._reused)
        self._runner.on_notice = self.context.notify
        try:
            await self._runner.run()
        except UsageError:
            self._runner = None
            raise
        fatal = (h for h in run.halts if not isinstance(h, GivenUpError) or h.kind in _REFUSED_KEY)
        self.error = None if run.board.answered else next(fatal, None)

    async def save(self) -> None:
        """Each result was saved as it came, so only the summary is left to work out."""
        if self._runner:
            self.summary = await asyncio.to_thread(summarise, self.set_run)

    def close(self) -> None:
        self._files.close()

    @property
    def progress(self) -> Progress:
        if not (runner := self._runner):
            return Progress()
        run, board = self.set_run, self.set_run.board
        done, total = board.answered + board.failed, board.states.size
        failed = f"{board.failed:,} failed" if board.failed else ""
        text = " · ".join(filter(None, [f"{done:,} of {total:,}", failed, format_activity(runner)]))
        heading = f"{format_run(run)} · {format_count(len(run.variants), 'variant')}"
        return Progress(done / total, text, heading, runner.unsaved_because)

    @property
    def has_begun(self) -> bool:
        return self._runner is not None

    @property
    def has_results(self) -> bool:
        board = self.set_run.board
        return bool(
            board.answered or board.unchecked.any() or (board.failed and not self.cancelled)
        )

    @property
    def is_in_history(self) -> bool:
        return super().is_in_history and not self.set_run.store.unsaved

    @property
    def _is_whole(self) -> bool:
        run = self.set_run
        return run.board.answered == run.board.states.size and not run.store.unsaved

    @property
    def _unsaved_answers(self) -> int:
        run = self.set_run
        return int(sum(run.board.states[cell] > State.FAILED for cell in run.store.unsaved))

    @property
    def outcome(self) -> Outcome:
        if not self._is_whole:
            return Outcome.CANCELLED if self.cancelled else Outcome.FAILED
        if any(shortfalls(self.set_run, self.summary)):
            return Outcome.TOO_LOW
        return Outcome.FAILED if self.summary.lacks_an_accuracy else Outcome.COMPLETED

    def report(self) -> SetReport:
        return SetReport(self.set_run, self.summary)

    def view(self) -> Iterator[RenderableType]:
        run = self.set_run
        for read in () if run.outline.task.judges else run.rows():
            for cell, result in read.results.items():
                if not result.error:
                    name = f" · {run.variants[cell.variant].name}" if len(run.variants) > 1 else ""
                    yield one_line(f"── {read.row} · {read.case.gist[:60]}{name} ──")
                    yield result.answer + "\n"
        yield summary_view(run, self.summary)
        if (broken := broken_rows(run)).rows:
            yield from ("", tables_view([broken]))

    def findings(self, with_view: bool) -> Iterator[str]:
        yield from map(format_halt, self.set_run.halts)
        yield from findings(self.set_run, self.summary)
        if self.number and (unsaved := self._unsaved_answers):
            yield f"History could not take {format_count(unsaved, 'answer')} of these."
        if self.set_run.outline.fail_on_regression and not with_view:
            yield from format_regressions(self.set_run)
        yield from shortfalls(self.set_run, self.summary) if self._is_whole else ()

    def next_step(self, reports: Sequence[Path]) -> str:
        if self._is_whole or not self.number:
            return ""
        board = self.set_run.board
        lacking = board.states.size - board.answered + self._unsaved_answers
        words = ["playground", "eval", *self._words_for_code(), "--resume", str(self.number)]
        words += ["--reuse", str(reuse)] if (reuse := self._plan.options.get("reuse")) else []
        words += ["--force"] if any(path.expanduser().exists() for path in reports) else []
        words += [word for path in reports for word in ("-o", str(path))]
        return f"To send the {lacking:,} that it lacks: {one_line(command_line(words))}"

    def _words_for_code(self) -> list[str]:
        """Return the words that name the Python checks again, since history never runs them."""
        task, suite = self._plan.task, self._plan.suite
        if not functions_of(task):
            return []
        if suite and self.spec.options.get("check") is None:
            return ["--suite", suite]
        return [word for check in task.checks for word in ("--check", check)]


JOB = SetJob
