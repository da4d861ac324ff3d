"""Reading and checking all of a set's rows before any is sent, in a temporary file."""

import hashlib
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import msgspec
from msgspec import structs

from playground.checks import Match
from playground.checks.expected_calls import parse_calls
from playground.checks.table import CALLS, JUDGE
from playground.checks.verdicts import folded
from playground.core.comparison import Lineup
from playground.core.errors import UsageError, suggest
from playground.core.limits import LARGEST_DATA, MOST_CELLS, MOST_ROWS
from playground.core.request import Mode
from playground.importers.data import DataFile
from playground.importers.data.columns import (
    DataError,
    Row,
    TooManyRowsError,
    Wanted,
    variable_name,
)
from playground.importers.data.images import with_images
from playground.importers.data.python_rows import GivenRows
from playground.importers.data.reading import located, read_rows, temporary_room
from playground.runs.eval.cases import CaseMaker
from playground.runs.eval.examples import with_examples
from playground.runs.eval.record import Case, Task
from playground.runs.eval.row_checks import main_check
from playground.runs.eval.store import SavedCase
from playground.runs.eval.templates import Filler, filled

RowSource = Callable[[Wanted, list[str]], Generator[Row, None, None]]
"""Yields rows, given the columns that are wanted and a list to add notices to."""

_LARGEST_FILLED = 4 * LARGEST_DATA
_MOST_LABELS, _LONGEST_LABEL, _MOST_NOTICES = 200, 80, 20
_FEW_LABELS = 5
_MOST_OWN_CHECKS, _MOST_TOOLS = 20, 10_000


class Spool:
    """A set's cases. Making it raises `UsageError` for the first invalid row."""

    def __init__(
        self, task: Task, lineup: Lineup, data: DataFile, rows: RowSource | None = None
    ) -> None:
        if data.limit is not None and data.limit < 1:
            raise UsageError("--limit takes a count of rows, from 1.")
        self.data, self.count = data, 0
        self._hash = hashlib.sha256()
        self._labels: dict[str, str] = {}
        self._unjudged = self._size = 0
        self._own_checks: dict[str, None] = {}
        self._asks_the_judge = False
        self._called: dict[str, None] = {}
        running = [pane for pane in lineup.panes if pane.enabled and not pane.closed]
        self._tools = {t.name for pane in running for t in lineup.settings_for(pane).tools or ()}
        # The rows have to suit every variant, and completion mode is the stricter.
        modes = {pane.mode or lineup.mode for pane in running} or {lineup.mode}
        mode = Mode.COMPLETION if Mode.COMPLETION in modes else Mode.CHAT
        prompts = [*dict.fromkeys(pane.edits.prompt for pane in running if pane.edits.prompt)]
        maker, notices, line = CaseMaker(task, mode, prompts), list[str](), None
        self._task_checks = maker.checks.names
        self.task = structs.replace(task, rows_have_checks=False)
        self.lineup = with_examples(replace(lineup, panes=running), task, data)
        """The variants that run, each with its examples."""
        filler = Filler.of(self.lineup, task)
        self._most = min(MOST_ROWS, MOST_CELLS // (max(1, len(running)) * task.repeat))
        most = None if data.limit and data.limit <= self._most else self._most
        if most and isinstance(rows, GivenRows) and rows.count > most:
            raise UsageError(located(self._too_many(), data, None))
        with temporary_room():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        source = (rows or partial(read_rows, data, most=most))(maker.wanted, notices)
        shown = 0
        with ExitStack() as unless_it_ends:
            unless_it_ends.callback(self.close)
            try:
                with closing(source):
                    first = islice(source, data.limit)
                    for row in with_images(first, task.image_column, data, maker.skipped_media):
                        line, shown = row.line, shown + bool(row.images)
                        case = filler.fill(maker.case(row))
                        for prompt in prompts:
                            maker.check_own_prompt(filled(case, "prompt", prompt), case)
                        self._add(case)
                        line = None
                if not self.count:
                    raise DataError("it has no rows")
                if task.image_column and not shown:
                    raise DataError(
                        f'no row has an image in "{task.image_column}". Give each as a path or a '
                        "URL, since a workbook's own pictures are not read"
                    )
            except TooManyRowsError:
                raise UsageError(located(self._too_many(), data, None)) from None
            except DataError as error:
                raise UsageError(located(error, data, error.line or line)) from None
            self._check_whole()
            with temporary_room():
                self._file.flush()
            unless_it_ends.pop_all()
        if 0 < shown < self.count:
            notices.append(f"{self.count - shown:,} of the rows have no image, and get none.")
        if self._unjudged and self.task.judges:
            notices.append(f"{self._unjudged:,} of the rows expect nothing, and are not judged.")
        self.notices = (*maker.notices, *notices)[:_MOST_NOTICES]

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    @property
    def labels(self) -> tuple[str, ...]:
        """The answers to tabulate, if the rows expect few that recur."""
        task, labels = self.task, tuple(self._labels.values())
        suits = task.ranks or (
            not task.target and main_check(task).kind in (Match.EQUALS, Match.CONTAINS)
        )
        few = max(self.count // 2, min(self.count - 1, _FEW_LABELS), len(task.choice))
        recur = len(labels) <= few
        short = all(len(label) < _LONGEST_LABEL for label in labels)
        return labels if suits and recur and short and 2 <= len(labels) <= _MOST_LABELS else ()

    @property
    def checks(self) -> tuple[str, ...]:
        """The checks that get a pass rate of their own: the task's, and the rows' if few."""
        is_few = len(self._own_checks) <= _MOST_OWN_CHECKS
        return (*self._task_checks, *(self._own_checks if is_few else ()))

    def cases(self) -> Iterator[Case]:
        return (msgspec.json.decode(saved.record, type=Case) for saved in self)

    def __iter__(self) -> Iterator[SavedCase]:
        self._file.seek(0)
        for line in self._file:
            key, _, record = line.partition(b" ")
            yield SavedCase(int(key), record.rstrip())

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, what is left of it cannot be written
            self._file.close()

    def _check_whole(self) -> None:
        """Refuse options that none of the rows has turned out to suit."""
        task = self.task
        if task.exact and (task.expect_index or not task.judges):
            raise UsageError(
                "--exact is about how texts are compared. Add --expect, or leave it out."
            )
        if task.judge and not self._asks_the_judge:
            raise UsageError("--judge has nothing to answer. Add --check 'judge:QUESTION'.")
        if self._tools and len(self._tools) <= _MOST_TOOLS:
            for name in self._called.keys() - self._tools:
                raise UsageError(
                    f'A check is about calls to "{name}", which is none of the tools. '
                    + suggest(name, sorted(self._tools)[:_MOST_NOTICES])
                )

    def _note_checks(self, case: Case) -> None:
        own = [check.name for check in case.checks if check.name not in self._task_checks]
        has_targets = case.answers and case.choices and not self.task.judges
        if (own or has_targets) and not self.task.rows_have_checks:
            self.task = structs.replace(self.task, rows_have_checks=True)
        if len(self._own_checks) <= _MOST_OWN_CHECKS:
            self._own_checks |= dict.fromkeys(own)
        self._unjudged += case.expected is None and not case.checks
        self._asks_the_judge |= any(check.kind == JUDGE for check in case.checks)
        if len(self._tools) <= _MOST_TOOLS and len(self._called) <= _MOST_TOOLS:
            self._tools.update(tool.name for tool in case.tools)
            calls = (check.texts[0] for check in case.checks if check.kind == CALLS)
            self._called |= dict.fromkeys(text.partition("(")[0].strip() for text in calls)

    def _too_many(self) -> DataError:
        why = f", and a run has at most {MOST_CELLS:,} requests" if self._most < MOST_ROWS else ""
        return DataError(f"it has over {self._most:,} rows{why}. Use --limit, or a part of it")

    def _add(self, case: Case) -> None:
        if self.count == self._most:
            raise TooManyRowsError
        cells = sorted((variable_name(name), name, value) for name, value in case.cells.items())
        digest = hashlib.sha256(msgspec.json.encode([(name, v) for name, _, v in cells])).digest()
        self._hash.update(digest)
        record = b"%d %b\n" % (int.from_bytes(digest[:7]), msgspec.json.encode(case))
        self._size += len(record)
        if self._size > _LARGEST_FILLED:
            raise DataError(
                f"with their templates filled in, the rows are over {_LARGEST_FILLED >> 30} GiB. "
                "Use --limit, or shorter prompts"
            )
        with temporary_room():
            self._file.write(record)
        self.count += 1
        self._note_checks(case)
        expected = None if parse_calls(case.expected or "") else case.expected  # a call is no label
        for label in case.choices or filter(None, [expected]):
            if len(self._labels) <= _MOST_LABELS:
                short = label[:_LONGEST_LABEL]
                self._labels.setdefault(folded(short, self.task.exact), short.strip())
