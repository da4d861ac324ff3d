"""`eval` as a job: every row of a set under every variant."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from playground.checks import Match
from playground.core.comparison import Lineup
from playground.core.errors import ErrorKind, UsageError
from playground.core.limits import MOST_PANES
from playground.core.shell import command_line
from playground.core.text import one_line
from playground.importers.data import DataFile
from playground.importers.data.python_rows import GivenRows
from playground.importers.data.reading import READERS
from playground.reports.quantities import format_count
from playground.runs.eval.cases import check_jobs, check_threshold, task_for
from playground.runs.eval.preflight import check_unchanged, start_run
from playground.runs.eval.reports.records import SetReport
from playground.runs.eval.reports.tables import findings, summary_view
from playground.runs.eval.reports.text import format_activity, format_run, format_shortfall
from playground.runs.eval.runner import GivenUpError, SetRunner, format_halt
from playground.runs.eval.scoreboard import State
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.spool import Spool
from playground.runs.eval.summary import summarise
from playground.runs.job import Context, Input, Job, Option, Outcome, Progress, Spec
from playground.runs.options import OptionReader, base_lineup, with_options

_REFUSED_KEY = (ErrorKind.AUTH, ErrorKind.PERMISSION)


class SetJob(Job):
    INPUT, SAVES_AS_IT_GOES, OPEN_HINT = Input.ROWS, True, "To see its rows and tokens"
    DESCRIPTION = (
        "Run every row of a file under each model, judge the answers, and sum them up.\n"
        "Templates name a row's columns, as in '{{ text }}'. Without --expect, --check, --choice\n"
        "or --target, the replies are only collected."
    )
    EPILOG = """\
examples:
  playground eval -m ollama:qwen3:4b tickets.csv --prompt 'Which team? {{ text }}' \\
    --check contains --expect '{{ team }}' -o report.html
  playground eval -m llama:./model.gguf tickets.csv --prompt 'Which team? {{ text }}' \\
    --choice billing --choice account --choice technical --expect '{{ team }}'
  playground eval --resume 7

exit status: 0 all answered, 1 a request failed or no reply got a verdict, 2 bad usage or data,
3 not sure to reach --fail-under, 130 interrupted"""
    OPTIONS = (
        Option(
            "prompt",
            "default: the column prompt, or messages; may differ by model",
            "TEMPLATE",
            per_model=True,
        ),
        Option("limit", "only the first rows", "N", int),
        Option("data_format", "default: by the file's ending", choices=[*READERS]),
        Option("encoding", "of a file that is not UTF-8, such as windows-1252", "NAME"),
        Option("sheet", "of a workbook", "NAME"),
        Option("expect", "the right answer, or a list of them", "TEMPLATE"),
        Option("expect_index", "the right choice's place, from 0", "TEMPLATE"),
        Option("check", "how a reply is checked; default: equals", choices=[*map(str, Match)]),
        Option("exact", "forgive nothing, not even case", type=bool),
        Option("choice", "answers to rank by logprob; repeatable", "TEXT", list),
        Option("choices", "holds each row's list of them", "COLUMN"),
        Option("target", "a continuation to score", "TEMPLATE"),
        Option("repeat", "ask each row so many times", "N", int),
        Option("jobs", "the most requests in flight; default: 8", "N", int),
        Option("resume", "send only what that run lacks", "ID", int),
        Option("baseline", "show what was fixed or broke since that run", "ID", int),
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
        for name in ("prompt", "expect", "expect_index", "choices", "target"):
            if any(each.get(name) == "" for each in (flags, *flags["own"].values())):
                raise UsageError(
                    f"--{name.replace('_', '-')} is empty. Fill it in, or leave it out"
                )
        if flags["resume"] is None:
            super().check_flags(flags)
            if not flags["path"]:
                raise UsageError("Name the file of rows, before any --choice")
        elif flags["baseline"] is not None:
            raise UsageError("A resumed run keeps its own baseline, so leave out --baseline")
        elif flags["no_history"]:
            raise UsageError("--resume adds to a run in history, so leave out --no-history")

    def prepare(self) -> None:
        options, given = self.spec.options, self.spec.rows
        resume, baseline = options.get("resume"), options.get("baseline")
        check_jobs(options.get("jobs"))
        if resume is not None and baseline is not None:
            raise UsageError("A resumed run keeps its own baseline, so leave out baseline.")
        if resume is not None and self.spec.name:
            raise UsageError("A resumed run keeps its name. Change it with history --rename.")
        if resume is None and given is None and options.get("path") is None:
            raise UsageError("There are no rows. Give the path of a file, or a list of them.")
        if isinstance(given, Mapping):
            raise TypeError("The rows are a list, with a mapping of columns for each.")
        earlier = baseline if resume is None else resume
        self._earlier = None if earlier is None else self._closing(SetRun.open(earlier))
        resumed = None if resume is None else self._earlier
        self._lineup = lineup = self._line_up(resumed)
        task = task_for(lineup, options, resumed.outline.task if resumed else None)
        data = with_options(resumed.outline.data if resumed else DataFile(), options)
        if given is not None and (data.sheet or data.encoding or data.data_format):
            raise UsageError(
                "data_format, sheet and encoding are for a file. Leave them out, or give its path."
            )
        check_threshold(options.get("fail_under"), task)
        rows = None if given is None else GivenRows(given)
        self.input_path, self.sequential = data.path, lineup.sequential
        if resumed:
            check_unchanged(resumed, lineup, task, data, rows)
            self.set_run = resumed
        else:
            self._spool = self._files.enter_context(closing(Spool(task, lineup, data, rows)))

    def _line_up(self, resumed: SetRun | None) -> Lineup:
        """Return the variants that the spec names. A resumed run supplies what it leaves out."""
        spec, config, saved = self.spec, self.context.config, self.spec.options.get("lineup")
        if resumed and spec.options.get("sweep") and not spec.panes and saved is None:
            raise UsageError("Leave out --sweep, or give the run's models with -m too.")
        base = base_lineup(config, saved, spec.panes, resumed.lineup if resumed else None)
        if not 1 <= len(base.panes) <= MOST_PANES:
            raise UsageError(f"Name 1 to {MOST_PANES} variants, such as demo:bigram.")
        reader = OptionReader(config, spec.options, spec.own, for_set=True)
        for notice in reader.notices:
            self.context.notify(notice)
        return reader.lineup(base)

    def _closing(self, run: SetRun) -> SetRun:
        return self._files.enter_context(closing(run))

    async def work(self) -> None:
        client, options, saves = self.context.client, self.spec.options, bool(self.context.save)
        if spool := self._spool:
            how = saves, self._earlier, options.get("fail_under"), self.spec.name
            self.set_run = self._closing(await start_run(client, self._lineup, spool, *how))
        run = self.set_run
        self.number, self.threshold = run.number, run.threshold(options.get("fail_under"))
        for notice in run.outline.notices:
            self.context.notify(notice)
        self._runner = SetRunner(run, client, options.get("jobs"))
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
        return bool(board.answered or (board.failed and not self.cancelled))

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
        if self.summary.under(self.threshold):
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

    def findings(self, with_view: bool) -> Iterator[str]:
        yield from map(format_halt, self.set_run.halts)
        yield from findings(self.set_run, self.summary)
        if self.number and (unsaved := self._unsaved_answers):
            yield f"History could not take {format_count(unsaved, 'answer')} of these."
        for variant in self.summary.under(self.threshold) if self._is_whole else ():
            yield format_shortfall(variant, self.threshold or 0)

    def next_step(self, reports: Sequence[Path]) -> str:
        if self._is_whole or not self.number:
            return ""
        board = self.set_run.board
        lacking = board.states.size - board.answered + self._unsaved_answers
        words = ["playground", "eval", "--resume", str(self.number)]
        words += ["--force"] if any(path.expanduser().exists() for path in reports) else []
        words += [word for path in reports for word in ("-o", str(path))]
        return f"To send the {lacking:,} that it lacks: {one_line(command_line(words))}"


JOB = SetJob
