"""A row's checks: the task's with their templates filled in, and those in the row's own cells."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from playground.checks import Check, Match
from playground.checks.table import BLANK, JUDGE, KINDS, PYTHON, parse_check
from playground.checks.text import plain
from playground.core.errors import UsageError
from playground.core.text import excerpt
from playground.importers.data.cells import cell_of, listed
from playground.importers.data.columns import DataError, Row, find_column, no_column
from playground.importers.data.huggingface import check_expected
from playground.importers.data.promptfoo import read_assertions
from playground.runs.eval.record import Case, Task
from playground.runs.eval.templates import RowTemplate, cell_text, is_template

MOST_CHECKS = 100
_COLUMN = "checks"
_MATCHES = frozenset(Match)
_UNQUOTED_LIST = re.compile(r"\[([^][{}\"',]+(?:,[^][{}\"',]+)+)\]")
_PLAIN_COLUMN = re.compile(r"\{\{\s*+([^\W\d]\w*+)\s*+\}\}")
_RUN_TOGETHER = re.compile(rf"(?:[;,|&]| and) *(?:not|{'|'.join(KINDS)}):", re.IGNORECASE)
_LABELS = {
    **dict.fromkeys(("yes", "y", "true", "1", "1.0", "pass", "passed", "✓"), True),
    **dict.fromkeys(("no", "n", "false", "0", "0.0", "fail", "failed", "✗"), False),
    "": None,
}


def with_checks(task: Task, written: Iterable[str]) -> Task:
    """Return a task with these checks in place of its own, or raise `UsageError`."""
    checks = [parse_check(text) for text in dict.fromkeys(written)]
    if len(checks) > MOST_CHECKS:
        raise UsageError(f"A set takes at most {MOST_CHECKS} checks. Leave some out.")
    bare = sorted((Match(c.kind) for c in checks if _is_bare(c)), key=Match.JSON.__eq__)
    names = tuple(check.name for check in checks)
    return replace(task, check=next(iter(bare), None), checks=() if [*names] == bare[:1] else names)


def functions_of(task: Task) -> list[str]:
    """Return what follows "python:" in each of a task's Python checks."""
    return [check.texts[0] for check in map(parse_check, task.checks) if check.kind == PYTHON]


def checks_of(case: Case, task: Task) -> tuple[Check, ...]:
    """Return what a row's reply must pass. An earlier release stored only what it expects."""
    if case.checks or task.checks or task.scores:
        return case.checks
    match = task.check or Match.EQUALS
    check = Check(match.value, match.value, exact=task.exact)
    if case.answers:
        return (Expected(case.expected or "", case.answers).given_to(check),)
    return (check,) if match is Match.JSON and not task.expect else ()


def main_check(task: Task) -> Check:
    """Return the check whose text is the expected answer, from which a set has its labels."""
    matches = (c for c in task_checks(task) if c.kind in _MATCHES and not c.negated)
    given = [check for check in matches if check.texts or check.kind == (task.check or check.kind)]
    return min(given, key=lambda check: bool(check.texts), default=parse_check(Match.EQUALS.value))


class Expected(NamedTuple):
    """What a row expects: a text, and the answers that it allows, which are several for a list."""

    text: str = ""
    answers: tuple[str, ...] = ()

    @classmethod
    def of(cls, text: str, kind: str | None, choices: Collection[str] = ()) -> "Expected":
        is_list = text.lstrip().startswith(("[", "{")) and text not in choices
        items = _accepted(text, kind) if is_list else None
        # As a pattern, [1, 2] is a class of characters.
        types = str if kind == Match.REGEX else str | int | float | None
        if items is None or not all(isinstance(item, types) for item in items):
            items = [text]
        answers = tuple(each for each in map(cell_text, items) if each.strip())
        return cls(text if len(answers) > 1 else "".join(answers), answers)

    @classmethod
    def any_of(cls, answers: Sequence[str]) -> "Expected":
        return cls(cell_text([*answers]) if len(answers) > 1 else "".join(answers), (*answers,))

    @classmethod
    def for_row(
        cls, template: RowTemplate, row: Row, kind: str | None, choices: Collection[str] = ()
    ) -> "Expected":
        """Fill a template in. A number that a workbook shows rounded is also right in full."""
        text, answers = cls.of(template.render(row.cells), kind, choices)
        if row.in_full and len(answers) == 1 and not choices:
            answers = (*dict.fromkeys([*answers, template.render({**row.cells, **row.in_full})]),)
        return cls(text, answers)

    def given_to(self, check: Check) -> Check:
        return replace(check, texts=self.answers, as_list=self.text * (len(self.answers) > 1))


class CheckReader:
    """Reads each row's checks. An invalid row raises `DataError`."""

    def __init__(self, task: Task, is_example: bool = False) -> None:
        self._task, self._is_example = task, is_example
        self._checks = [*map(_with_its_list, task_checks(task))]
        self._main = main_check(task).name
        self.names = [check.name for check in self._checks]
        self._templates = {
            check.name: RowTemplate(_flag(check), check.texts[0])
            for check in self._checks
            if check.texts and check.kind != PYTHON and is_template(check.texts[0])
        }
        for check in self._checks:
            if check.name not in self._templates and (why := _why_unusable(check)):
                raise UsageError(f"In {_flag(check)}, {why}.")

    @property
    def columns(self) -> list[str]:
        """The columns that every row needs."""
        task, named = self._task, (n for each in self._templates.values() for n in each.columns)
        return [*named, *task.judge_labels, *filter(None, [task.labelled_reply])]

    @property
    def plain_texts(self) -> list[tuple[str, str]]:
        """Each check that could be meant to name a column, though it is no template."""
        kinds = _MATCHES - {Match.REGEX} | {JUDGE}
        return [(_flag(c), c.texts[0]) for c in self._checks if c.texts and c.kind in kinds]

    def read(
        self, row: Row, expected: Expected, has_targets: bool, used: Collection[str]
    ) -> tuple[Check, ...]:
        """Return a row's checks. `used` are the columns that templates use."""
        own = [] if self._is_example else self._own_checks(row.cells, used)
        if self._task.scores:
            if own:
                raise DataError(
                    "it has checks of its own, which are for written replies. Leave out the "
                    "choices or the target, or remove that column"
                )
            return ()
        if has_targets and not self._checks and not any(map(_is_bare, own)):
            own.insert(0, parse_check(Match.EQUALS.value, self._task.exact))
        filled = [(each, self._filled(each, row, expected)) for each in self._checks]
        filled += ((each, self._with_answers(each, expected)) for each in own)
        if not any(check for _, check in filled):
            return ()
        checks = [
            check or Check(written.name, BLANK)
            for written, check in filled
            if check or not self._is_optional(written)
        ]
        for check in checks:
            if why := _why_unusable(check):
                raise DataError(why if ":" not in check.name else f"in {_flag(check)}, {why}")
            if check.kind == JUDGE and not self._task.judge:
                raise DataError(f"{_flag(check)} needs a judge. Add --judge MODEL")
        return tuple(dict.fromkeys(checks))

    def judge_labels(
        self, cells: Mapping[str, Any], checks: Sequence[Check]
    ) -> tuple[bool | None, ...]:
        labels = tuple(_read_label(cells, column) for column in self._task.judge_labels)
        if all(label is None for label in labels):
            return ()
        if (count := sum(check.kind == JUDGE for check in checks)) != len(labels):
            raise DataError(
                f"the judge has {count} of its checks, and --judge-labels names {len(labels)} of "
                "its columns. Give a column for each of the judge's checks, in their order"
            )
        if not self.labelled_reply(cells).strip():
            raise DataError("it has a label, and no reply that the label is about. Fill one in")
        return labels

    def labelled_reply(self, cells: Mapping[str, Any]) -> str:
        column = self._task.labelled_reply
        return cell_text(cell_of(cells, column)) if column else ""

    def _filled(self, check: Check, row: Row, expected: Expected) -> Check | None:
        """Return one of the task's checks for a row, or None if the row leaves its text blank."""
        if not (template := self._templates.get(check.name)):
            return self._with_answers(check, expected)
        check_expected(check.texts[0] if check.kind in _MATCHES else "", row)
        text = template.render(row.cells)
        named = _PLAIN_COLUMN.findall(template.source) if "{%" not in template.source else []
        cells = (cell_of(row.cells, name) for name in named if name in template.columns)
        if not all(cell_text(each).strip() for each in (text, *cells)):
            return None
        if check.kind not in _MATCHES:
            return replace(check, texts=(text,))
        own = (
            Expected.for_row(template, row, check.kind)
            if row.in_full
            else Expected.of(text, check.kind)
        )
        return own.given_to(check) if own.answers else None

    def _is_optional(self, check: Check) -> bool:
        """Return whether a check asks nothing of a row that leaves its text blank."""
        is_search = check.kind in (Match.CONTAINS, Match.REGEX) and check.name != self._main
        return is_search or (check.negated and check.kind != JUDGE)

    def _with_answers(self, check: Check, expected: Expected) -> Check | None:
        """Give the expected answers to a check with no text. `json` can do without them."""
        task, is_json = self._task, check.kind == Match.JSON
        if not _is_bare(check) or (is_json and task.check is not Match.JSON):
            return check
        if expected.answers:
            return expected.given_to(check)
        if not (task.expect or is_json or self._is_example):
            raise DataError(f"--check {check.name} needs something to expect. Add --expect")
        return check if is_json and not task.expect else None

    def _own_checks(self, cells: Mapping[str, Any], used: Collection[str]) -> list[Check]:
        written = [] if _COLUMN in used else _written_in(cell_of(cells, _COLUMN))
        try:
            checks = [_with_cells(parse_check(text, self._task.exact), cells) for text in written]
            for name, text, exact in read_assertions(cells):
                checks.append(replace(parse_check(text, exact), name=name))
        except UsageError as error:
            cure = f'If the column "{_COLUMN}" holds something else, rename it' if written else ""
            raise DataError(f"{error} {cure}".strip()) from None
        if len(checks) > MOST_CHECKS:
            raise DataError(f"it has over {MOST_CHECKS} checks. Leave some out")
        if code := next((check for check in checks if check.kind == PYTHON), None):
            raise DataError(
                f'its check "{excerpt(code.name, 40)}" would run code, which a cell never does. '
                "Name it with --check or in the suite"
            )
        return checks


def task_checks(task: Task) -> list[Check]:
    """Return a task's checks, with `equals` first if no other takes what it expects."""
    implied = [Match.EQUALS.value] if task.expect and not (task.check or task.scores) else []
    return [parse_check(text, task.exact) for text in (*implied, *task.written_checks)]


def _with_its_list(check: Check) -> Check:
    """Let a check whose plain text is a list hold for any item, as `--expect` does."""
    if check.kind not in _MATCHES or not check.texts or is_template(check.texts[0]):
        return check
    expected = Expected.of(check.texts[0], check.kind)
    return expected.given_to(check) if expected.answers else check


def _is_bare(check: Check) -> bool:
    return check.kind in _MATCHES and not check.texts


def _flag(check: Check) -> str:
    return f'the check "{excerpt(check.name, 60)}"'


def _why_unusable(check: Check) -> str:
    for text in check.texts:
        if why := KINDS[check.kind].why_unusable(text):
            return f'"{excerpt(text, 40)}" {why}'
    return ""


def _written_in(cell: object) -> list[str]:
    """Return the checks in a cell, which holds a list of them or has one on each line."""
    if (items := listed(cell)) is not None:
        return [text for text in map(cell_text, items) if text.strip()]
    lines = [line.strip() for line in cell_text(cell).split("\n") if line.strip()]
    if joined := next(filter(_RUN_TOGETHER.search, lines), None):
        raise DataError(
            f'"{excerpt(joined, 60)}" looks like several checks. Put each on a line of its own, '
            'or write a list such as ["contains:a", "not:contains:b"]'
        )
    return lines


def _with_cells(check: Check, cells: Mapping[str, Any]) -> Check:
    """Fill in each plain {{ column }} of a cell's check. A cell is never run as a template."""

    def cell(found: re.Match[str]) -> str:
        if (column := find_column(found[1], cells)) is None:
            raise DataError(f"{_flag(check)} has {found[0]}, but {no_column(found[1], cells)}")
        return cell_text(cells[column])

    if any(is_template(_PLAIN_COLUMN.sub("", text)) for text in check.texts):
        raise DataError(
            f"{_flag(check)} has template code. A cell takes only a plain {{{{ name }}}}"
        )
    texts = tuple(_PLAIN_COLUMN.sub(cell, text) for text in check.texts)
    if not all(map(str.strip, texts)):
        raise DataError(f"{_flag(check)} is blank once it is filled in. Fill that cell in")
    return _with_its_list(replace(check, texts=texts))


def _read_label(cells: Mapping[str, Any], column: str) -> bool | None:
    if (text := cell_text(cell_of(cells, column)).strip().lower()) not in _LABELS:
        raise DataError(
            f'"{excerpt(text, 30)}" in the column "{column}" is no answer to the judge\'s '
            "question. Write yes or no, or leave it empty"
        )
    return _LABELS[text]


def _accepted(text: str, kind: str | None) -> list[Any] | None:
    """Return the answers in a cell's list, which people also type with curly quotes or none."""
    items = listed(text)
    if kind == Match.JSON:  # a list is the answer, unless it only wraps the text of one
        is_wrapper = items and len(items) == 1 and isinstance(items[0], str) and listed(items[0])
        return items if is_wrapper else None
    if items is not None or kind == Match.REGEX:
        return items
    if unquoted := _UNQUOTED_LIST.fullmatch(text.strip()):
        return [item.strip() for item in plain(unquoted[1]).replace('"', "").split(",")]
    return None
