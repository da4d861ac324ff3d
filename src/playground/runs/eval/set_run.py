"""An open run of a prompt set. Its outline and figures are in memory, and the rest is on disk."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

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
from playground.history.entries import history_path
from playground.importers.data.reading import PIPE
from playground.runs.eval.record import Case, Cell, Result, SetOutline
from playground.runs.eval.scoreboard import RowFilter, Scoreboard
from playground.runs.eval.spool import Spool
from playground.runs.eval.store import SetStore
from playground.runs.eval.variants import counterpart, earlier_scores, sure_changes, variants_of

Value = TypeVar("Value")

_ROWS_AT_ONCE = 256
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


class SetRun:
    """Its methods read the disk, and only one thread at a time may use them: see `on_thread`."""

    def __init__(self, store: SetStore, saved: bool = True) -> None:
        self.store = store
        self.number = store.number if saved else None
        """Its ID in history, if it is kept there."""
        self.title, self.outline = store.outline()
        self.lineup = read_lineup(Section(self.outline.lineup, Location("its line-up")))
        self.variants = variants_of(self.lineup, store.cases(range(1)))
        self.board = Scoreboard(self.outline.rows, len(self.variants), self.outline.task.repeat)
        for rows in self.pages():
            for cell, result in store.results(rows):
                self.board.add(cell, result)
        self.votes = store.votes()
        self.before: NDArray[np.float64] | None = None
        """The baseline's `row_ranges`, for this run's rows and variants."""
        self.names_before: dict[int, str] = {}
        """The name of the baseline's variant with which each of these is compared."""
        self.stated: list[dict[str, Any]] = []
        """Each variant's figures as a file stated them, if it lacks what some of them came from."""
        self.halts: list[Exception] = []
        """Why a variant was given up, or the whole run, when it was last sent."""
        self._thread = ThreadPoolExecutor(1, "set")
        self._closed = False

    @classmethod
    def create(
        cls,
        lineup: Lineup,
        spool: Spool,
        saves: bool,
        baseline: Self | None = None,
        fail_under: float | None = None,
        name: str = "",
    ) -> Self:
        """Begin a run of a line-up's enabled panes. Unless it `saves`, its file is temporary."""
        lineup = running_part(lineup)
        if (cells := spool.count * len(lineup.panes) * spool.task.repeat) > MOST_CELLS:
            raise UsageError(f"That is {cells:,} requests, and a run has at most {MOST_CELLS:,}.")
        data = spool.data
        path = "" if data.path in ("", PIPE) else str(Path(data.path).expanduser().absolute())
        outline = SetOutline(
            lineup_table(lineup),
            spool.task,
            structs.replace(data, path=path),
            spool.count,
            spool.digest,
            spool.labels,
            spool.notices,
            baseline.number if baseline else None,
            fail_under,
        )
        database = Database(history_path()) if saves else TemporaryDatabase()
        title = Path(path).name or (baseline.title if baseline else f"{spool.count:,} rows")
        models = [*dict.fromkeys(str(pane.model) for pane in lineup.panes)]
        run = cls(SetStore.create(database, title, models, outline, spool, name), saves)
        if baseline:
            run.compare_with(baseline)
        return run

    @classmethod
    def open(cls, number: int, database: Database | None = None) -> Self:
        """Open a run from history, with its baseline if that is still there."""
        run = cls(SetStore(database or Database(history_path()), number))
        if run.outline.baseline:
            store = SetStore(Database(history_path()), run.outline.baseline)
            with suppress(UsageError), closing(store.database):
                run.compare_with(cls(store))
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

    def threshold(self, given: float | None) -> float | None:
        """Return the accuracy to reach: the one given now, or else the one that it began with."""
        return self.outline.fail_under if given is None else given

    def compare_with(self, baseline: "SetRun") -> None:
        keys, old_keys = (np.fromiter(run.store.keys(), np.int64) for run in (self, baseline))
        earlier = baseline.variants
        places = [counterpart(at, self.variants, earlier) for at in range(len(self.variants))]
        self.before = earlier_scores(keys, old_keys, places, baseline.board.row_ranges())
        self.names_before = {
            at: earlier[old].name for at, old in enumerate(places) if old is not None
        }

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

    def rows(self) -> Iterator[RowResults]:
        """Yield every row, holding only a few at a time."""
        for rows in self.pages():
            yield from self.read(rows)

    def replies(self, cell: Cell, case: Case) -> list[Reply]:
        """Return a cell's reply with its tokens, or the score of each of its choices."""
        replies = self.store.replies(cell, self.variants[cell.variant].asked(case))
        return (
            self._without_tokens(cell, case) if self.store.is_from_file and not replies else replies
        )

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


def running_part(lineup: Lineup) -> Lineup:
    if panes := [pane for pane in lineup.panes if pane.enabled and not pane.closed]:
        return replace(lineup, panes=panes)
    raise UsageError("Every pane is disabled. Enable one, or add a model.")
