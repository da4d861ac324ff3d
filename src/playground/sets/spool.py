"""Reading and checking all of a set's rows before any is sent, in a temporary file."""

import hashlib
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice

import msgspec

from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.limits import MOST_ROWS
from playground.core.prompt_set import Case, Check, DataFile, Task
from playground.core.request import Mode
from playground.sets.cases import CaseMaker
from playground.sets.checks import folded
from playground.sets.files.columns import DataError, Row, Wanted, variable_name
from playground.sets.files.reading import PIPE, read_rows
from playground.sets.filling import Filler
from playground.storage.set_store import SavedCase

RowSource = Callable[[Wanted, list[str]], Generator[Row, None, None]]
"""Yields rows, given the columns that are wanted and a list to add notices to."""

_MOST_LABELS, _LONGEST_LABEL, _MOST_NOTICES = 200, 80, 20


class Spool:
    """A set's cases. Making it raises `UsageError` for the first row that will not do."""

    def __init__(
        self, task: Task, lineup: Lineup | Mode, data: DataFile, rows: RowSource | None = None
    ) -> None:
        lineup = Lineup(mode=lineup) if isinstance(lineup, Mode) else lineup
        if data.limit is not None and data.limit < 1:
            raise UsageError("--limit takes a count of rows, from 1.")
        self.task, self.data, self.count = task, data, 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._hash = hashlib.sha256()
        self._labels: dict[str, str] = {}
        self._unjudged = 0
        maker, notices, line = CaseMaker(task, lineup.mode), list[str](), None
        running = [pane for pane in lineup.panes if pane.enabled and not pane.closed]
        filler = Filler(replace(lineup, panes=running), task)
        source = rows(maker.wanted, notices) if rows else read_rows(data, maker.wanted, notices)
        try:
            with closing(source):
                for row in islice(source, data.limit):
                    line = row.line
                    self._add(filler.fill(maker.case(row)))
                    line = None
            if not self.count:
                raise DataError("it has no rows")
        except DataError as error:
            self.close()
            raise UsageError(located(error, data, error.line or line)) from None
        if self._unjudged:
            notices.append(f"{self._unjudged:,} of the rows expect nothing, and are not judged.")
        self.notices = (*maker.notices, *notices)[:_MOST_NOTICES]

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    @property
    def labels(self) -> tuple[str, ...]:
        """The answers to tabulate, if the rows expect few that recur."""
        task, labels = self.task, tuple(self._labels.values())
        suits = task.ranks or (task.expect and task.check in (None, Check.EQUALS, Check.CONTAINS))
        recur = len(labels) <= max(self.count // 2, len(task.choice))
        short = all(len(label) < _LONGEST_LABEL for label in labels)
        return labels if suits and recur and short and 2 <= len(labels) <= _MOST_LABELS else ()

    def __iter__(self) -> Iterator[SavedCase]:
        self._file.seek(0)
        for line in self._file:
            key, _, record = line.partition(b" ")
            yield SavedCase(int(key), record.rstrip())

    def close(self) -> None:
        self._file.close()

    def _add(self, case: Case) -> None:
        if self.count == MOST_ROWS:
            raise DataError(f"it has over {MOST_ROWS:,} rows. Use --limit, or a part of it")
        cells = sorted((variable_name(name), name, value) for name, value in case.cells.items())
        digest = hashlib.sha256(msgspec.json.encode([(name, v) for name, _, v in cells])).digest()
        self._hash.update(digest)
        self._file.write(b"%d %b\n" % (int.from_bytes(digest[:7]), msgspec.json.encode(case)))
        self.count += 1
        self._unjudged += case.expected is None and bool(self.task.expect or self.task.expect_index)
        for label in case.choices or filter(None, [case.expected]):
            if len(self._labels) <= _MOST_LABELS:
                short = label[:_LONGEST_LABEL]
                self._labels.setdefault(folded(short, self.task.exact), short.strip())


def located(error: DataError, data: DataFile, line: int | None) -> str:
    source = {PIPE: "standard input", "": "the data"}.get(data.path, data.path)
    place = f", {'line' if data.path else 'row'} {line}" if line else ""
    problem = str(error)
    return f"Cannot use {source}{place}: {problem}{'' if problem.endswith(('.', '?')) else '.'}"
