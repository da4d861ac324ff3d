"""An open run of a prompt set. Its outline and figures are in memory, and the rest is on disk."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from playground.checks import Verdict
from playground.config.lineups import lineup_table, read_lineup
from playground.config.validation import Location, Section
from playground.core.comparison import Lineup
from playground.core.errors import ModelError, UsageError
from playground.core.events import Progress, Status, Token
from playground.core.limits import MOST_CELLS
from playground.core.messages import PartKind
from playground.core.notices import Code, Notice
from playground.core.reply import Reply
from playground.history.database import Database, TemporaryDatabase
from playground.history.entries import decoding, history_path
from playground.importers.data.reading import PIPE
from playground.reports.quantities import format_count
from playground.runs.eval.baseline import (
    Side,
    earlier_scores,
    pack_scores,
    regressions,
    sure_changes,
    unpack_scores,
)
from playground.runs.eval.cases import check_threshold
from playground.runs.eval.packing import Kept
from playground.runs.eval.record import Case, Cell, Result, SetOutline
from playground.runs.eval.scoreboard import RowFilter, Scoreboard
from playground.runs.eval.spool import Spool
from playground.runs.eval.store import SetStore
from playground.runs.eval.variants import variants_of

Value = TypeVar("Value")

_ROWS_AT_ONCE = 256
_LAST_RUN = "the last run"
_NO_TOKENS = Notice(
    Code.REPLY_INCOMPLETE,
    "The file did not hold this reply's tokens, so their probabilities are not known.",
)
_ONLY_THE_PROMPT = Notice(
    Code.REPLY_INCOMPLETE, f"{_NO_TOKENS} Nor are any messages before its prompt."
)


class RowResults(NamedTuple):
    row: int
    case: Case
    results: dict[Cell, Result]
    """The cells that have a result, in the order of variants and repeats."""

    def repeats(self, variant: int, count: int) -> list[Result | None]:
        return [self.results.get(Cell(self.row, variant, repeat)) for repeat in range(count)]


class Start(NamedTuple):
    """How a new run is kept, and what it is held against."""

    saves: bool
    """Whether it goes in history. Otherwise its file is temporary."""
    name: str = ""
    baseline: "SetRun | None" = None
    reused: "SetRun | None" = None
    fail_under: float | None = None
    fail_on_regression: bool = False
    code_folder: Path | None = None


class SetRun:
    """Its methods read the disk, and only one thread at a time may use them: see `on_thread`."""

    def __init__(self, store: SetStore, saved: bool = True) -> None:
        self.store = store
        self.number = store.number if saved else None
        """Its ID in history, if it is kept there."""
        self.title, self.outline = store.outline()
        self.lineup = read_lineup(Section(self.outline.lineup, Location("its line-up")))
        self.variants = variants_of(self.lineup, store.cases(range(1)))
        outline, count = self.outline, len(self.variants)
        shape = outline.rows, count, outline.task.repeat
        self.board = Scoreboard(shape, outline.checks, outline.marks)
        for rows in self.pages():
            for cell, result in store.results(rows):
                self.board.add(cell, result)
        self.votes = store.votes()
        self.before: NDArray[np.float64] | None = None
        """The baseline's `row_ranges`, for this run's rows and variants."""
        with decoding(store.file or store.number):
            if outline.before:
                self.before = unpack_scores(outline.before, outline.rows, count)
        self.names_before = outline.names_before
        """The name of the baseline's variant with which each of these is compared."""
        self.stated: list[dict[str, Any]] = []
        """Each variant's figures as a file stated them, if it lacks what some of them came from."""
        self.halts: list[Exception] = []
        """Why a variant was given up, or the whole run, when it was last sent."""
        self._thread = ThreadPoolExecutor(1, "set")
        self._closed = False

    @classmethod
    def create(cls, spool: Spool, start: Start) -> Self:
        """Begin a run of a spool's variants, or raise `UsageError`."""
        lineup, data, baseline = spool.lineup, spool.data, start.baseline
        if (cells := spool.count * len(lineup.panes) * spool.task.repeat) > MOST_CELLS:
            raise UsageError(f"That is {cells:,} requests, and a run has at most {MOST_CELLS:,}.")
        path = "" if data.path in ("", PIPE) else str(Path(data.path).expanduser().absolute())
        earlier = filter(None, [start.reused, baseline])
        outline = SetOutline(
            lineup_table(lineup),
            spool.task,
            structs.replace(data, path=path),
            spool.count,
            spool.digest,
            spool.labels,
            spool.notices,
            fail_under=start.fail_under,
            fail_on_regression=start.fail_on_regression,
            checks=spool.checks,
            code_folder=str(start.code_folder.absolute()) if start.code_folder else "",
            marks={key: mark for run in earlier for key, mark in run.outline.marks.items()},
        )
        if baseline:
            outline = _with_baseline(outline, spool, baseline)
        database = Database(history_path()) if start.saves else TemporaryDatabase()
        title = Path(path).name or (
            baseline.title if baseline else format_count(spool.count, "row")
        )
        models = [*dict.fromkeys(str(pane.model) for pane in lineup.panes)]
        return cls(
            SetStore.create(database, title, models, outline, spool, start.name), start.saves
        )

    @classmethod
    def open(cls, number: int, database: Database | None = None) -> Self:
        """Open a run from history, with its baseline's scores."""
        run = cls(SetStore(database or Database(history_path()), number))
        if run.outline.baseline and run.before is None:  # an earlier release kept only its ID
            store = SetStore(Database(history_path()), run.outline.baseline)
            with suppress(UsageError), closing(store.database):
                old = cls(store)
                run.before, run.names_before, *_ = earlier_scores(
                    run.side, old.side, old.board.row_ranges()
                )
        return run

    async def on_thread(self, work: Callable[[], Value]) -> Value:
        """Call `work`, which may use this run's methods, on the run's own thread and in order."""
        if self._closed:
            raise UsageError("This set has been closed.")
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown()
        self.store.database.close()

    def change_outline(self, **fields: Any) -> None:
        self.outline = structs.replace(self.outline, **fields)
        self.store.change_outline(self.outline)

    def allow_truncation(self) -> None:
        """Let prompts be cut from here on, which changes only the rows that were too long."""
        self.lineup = replace(self.lineup, truncate=True)
        self.variants = variants_of(self.lineup, self.store.cases(range(1)))
        self.change_outline(lineup=lineup_table(self.lineup))

    def hold_to(self, fail_under: float | None, fail_on_regression: bool) -> None:
        """Give a resumed run these thresholds. It keeps any of its own that they leave out."""
        if fail_on_regression and self.before is None:
            raise UsageError("This run has no baseline, so leave out --fail-on-regression.")
        check_threshold(fail_under, self.outline.task)
        self.change_outline(
            fail_under=self.outline.fail_under if fail_under is None else fail_under,
            fail_on_regression=fail_on_regression or self.outline.fail_on_regression,
        )

    def mark(self, verdict: Verdict, yes: bool | None) -> None:
        """Save the user's own answer to one of the judge's questions, or withdraw it."""
        assert verdict.opinion
        marks = {
            key: mark for key, mark in self.outline.marks.items() if key != verdict.opinion.key
        }
        marks |= {} if yes is None else {verdict.opinion.key: yes}
        self.change_outline(marks=marks)
        self.store.save([])
        self.board.judge.marks = marks
        self.board.judge.add(self.board.counted_as(verdict.check), verdict.opinion)

    @property
    def name(self) -> str:
        """What another run calls this one."""
        return self.store.file or (f"set {self.number}" if self.number else _LAST_RUN)

    @property
    def baseline_name(self) -> str:
        outline = self.outline
        return outline.baseline_file or (
            f"set {outline.baseline}" if outline.baseline else _LAST_RUN
        )

    @property
    def side(self) -> Side:
        keys = np.fromiter(self.store.keys(), np.int64)
        return Side(self.outline.task, self.variants, keys, self.cases)

    def regressed(self, board: Scoreboard | None = None) -> NDArray[np.bool_]:
        """Return whether each row broke under each variant, or may have."""
        now = (board or self.board).row_ranges()
        return regressions(now, now if self.before is None else self.before, self.outline.doubtful)

    def change(self, row: int, variant: int) -> str:
        """Return "fixed" or "broke" if a variant is sure to have done better or worse on a row."""
        if self.before is None:
            return ""
        now = self.board.row_ranges(slice(row, row + 1))[0, variant]
        return {1: "fixed", -1: "broke", 0: ""}[int(sure_changes(now, self.before[row, variant]))]

    def rows_where(self, which: RowFilter) -> NDArray[np.bool_]:
        if which is not RowFilter.CHANGED:
            return self.board.rows_where(which)
        now = self.board.row_ranges()
        before = now if self.before is None else self.before
        return np.asarray(sure_changes(now, before).any(axis=1))

    def pages(self) -> Iterator[range]:
        count = self.outline.rows
        return (range(at, min(count, at + _ROWS_AT_ONCE)) for at in range(0, count, _ROWS_AT_ONCE))

    def read(self, rows: range) -> list[RowResults]:
        cases = zip(rows, self.store.cases(rows), strict=False)
        read = [RowResults(row, case, {}) for row, case in cases]
        for cell, result in self.store.results(rows):
            if read:  # unless the set has been deleted
                read[cell.row - rows.start].results[cell] = result
        return read

    def read_row(self, row: int) -> RowResults:
        (read,) = self.read(range(row, row + 1))
        return read

    def cases(self) -> Iterator[Case]:
        for rows in self.pages():
            yield from self.store.cases(rows)

    def rows(self) -> Iterator[RowResults]:
        """Yield every row, holding only a few at a time."""
        for rows in self.pages():
            yield from self.read(rows)

    def replies(self, cell: Cell, case: Case) -> list[Reply]:
        """Return a cell's reply with its tokens, or the score of each of its choices."""
        return self.kept(cell, case).replies

    def kept(self, cell: Cell, case: Case) -> Kept:
        """Return a cell's replies, and the judge's replies about them."""
        kept = self.store.kept(cell, self.variants[cell.variant].asked(case))
        if len(kept.replies) > max(1, len(case.choices)):
            raise UsageError(f"Row {cell.row} of {self.name} is damaged: it has too many replies.")
        for reply in kept.replies:  # a reused reply has the label of its first variant
            reply.label = self.variants[cell.variant].label
        if self.store.file and not kept.replies:
            return Kept(self._without_tokens(cell, case), [])
        return kept

    def _without_tokens(self, cell: Cell, case: Case) -> list[Reply]:
        """Return the replies of a cell whose export had only its result. They have no figures."""
        if not (result := dict(self.store.results(range(cell.row, cell.row + 1))).get(cell)):
            return []
        replies = self.variants[cell.variant].empty_replies(case, cell.repeat)
        for reply, text in zip(replies, case.choices or [result.answer], strict=False):
            reply.notices.append(_ONLY_THE_PROMPT if self.stated else _NO_TOKENS)
            if result.error:
                reply.fail(ModelError(result.error.kind, result.error.message))
            else:
                reply.add_token(reply.add_part(PartKind.TEXT), Token(text))
                reply.progress = Progress(Status.COMPLETED)
        return replies


def _with_baseline(outline: SetOutline, spool: Spool, baseline: SetRun) -> SetOutline:
    keys = np.fromiter((saved.key for saved in spool), np.int64)
    variants = variants_of(spool.lineup, [*islice(spool.cases(), 1)])
    now = Side(spool.task, variants, keys, spool.cases)
    before, names, notices, doubtful = earlier_scores(
        now, baseline.side, baseline.board.row_ranges()
    )
    if outline.fail_on_regression and not (before[..., 1] - before[..., 0] < 1).any():
        raise UsageError(
            f"No regression could be found: {baseline.name} has no verdict on any of these rows "
            "under these variants. Name another baseline, give the rows an id column, or give "
            "the variants the labels that they had."
        )
    return structs.replace(
        outline,
        baseline=baseline.number,
        baseline_file=baseline.store.file,
        before=pack_scores(before),
        names_before=names,
        doubtful=doubtful,
        notices=(*outline.notices, *notices),
    )


def running_part(lineup: Lineup) -> Lineup:
    if panes := [pane for pane in lineup.panes if pane.enabled and not pane.closed]:
        return replace(lineup, panes=panes)
    raise UsageError("Every pane is disabled. Enable one, or add a model.")
