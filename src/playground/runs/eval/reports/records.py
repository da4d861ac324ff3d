"""A set's report and its JSON. Scripts depend on these fields: add to them, but change none."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from playground.checks import Verdict
from playground.core.notices import notice_fields, read_notices
from playground.reports.formats import VERDICT_FORMATS, Block, Format, Report
from playground.reports.quantities import format_count
from playground.runs import EXPORT_VERSION
from playground.runs.eval.document import json_list, write_record
from playground.runs.eval.record import Cell, Result
from playground.runs.eval.reports.failures import broken_rows, shortfalls, wrong_rows
from playground.runs.eval.reports.junit import write_junit
from playground.runs.eval.reports.page import write_page
from playground.runs.eval.reports.tables import (
    findings,
    settings_record,
    settings_table,
    summary_tables,
)
from playground.runs.eval.reports.text import format_finding, format_run, reason_of
from playground.runs.eval.scoreboard import State, state_of
from playground.runs.eval.set_run import RowResults, SetRun
from playground.runs.eval.summary import Summary

_COLUMNS = (
    "row", "variant", "repeat", "label", "model", "line", "prompt", "expected", "status", "answer",
    "correct", "logprob", "confidence", "choices", "change", "cut_off", "seconds", "prompt_tokens",
    "completion_tokens", "dollars", "error", "no_verdict",
)  # fmt: skip
# These come after the settings and the data, so that the columns before them keep their places.
_LAST_COLUMNS = ("examples", "checks", "reused")
_STATUSES = {State.PENDING: "pending", State.FAILED: "failed"}


def summary_record(run: SetRun, summary: Summary) -> dict[str, Any]:
    """Return all of the JSON but its rows."""
    outline = run.outline
    record = {
        "version": EXPORT_VERSION,
        "id": run.number,
        "baseline": outline.baseline,
        "baseline_file": outline.baseline_file or None,
        "data": outline.data.path or None,
        "mode": run.lineup.mode,
        "task": outline.task,
        "notices": outline.notices,
        "tracebacks": outline.tracebacks,
        **msgspec.structs.asdict(summary),
    }
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(record))
    for figures, variant in zip(plain["variants"], run.variants, strict=True):
        figures |= settings_record(variant)
    for figures, stated in zip(plain["variants"], run.stated, strict=False):
        figures |= stated
    return plain


def result_records(run: SetRun) -> Iterator[dict[str, Any]]:
    """Yield a record for each row, variant and repeat, whether it has a result or not."""
    for read in run.rows():
        for variant in range(len(run.variants)):
            for repeat in range(run.outline.task.repeat):
                yield _record(run, read, Cell(read.row, variant, repeat))


class SetReport(Report):
    """Its records are the results: one for each row, variant and repeat."""

    def __init__(self, run: SetRun, summary: Summary) -> None:
        self.title, self.input_path = format_run(run), run.outline.data.path
        self._run, self._summary = run, summary
        self._settings = [*map(settings_record, run.variants)]

    @property
    def formats(self) -> Mapping[str, Format]:
        return VERDICT_FORMATS

    def junit(self) -> Iterator[str]:
        return write_junit(self._run, self._summary)

    def document(self) -> Iterator[str]:
        yield _json(summary_record(self._run, self._summary)).removesuffix("}") + ', "rows": '
        yield from json_list(map(_json, result_records(self._run)))
        yield ', "record": '
        yield from write_record(self._run)
        yield "}\n"

    def page(self) -> Iterator[str]:
        return write_page(self._run, self._summary)

    def blocks(self) -> Iterator[Block]:
        run, summary = self._run, self._summary
        yield from _outcome(run, summary)
        yield format_finding(run, summary)
        accuracy, *others = summary_tables(run, summary)
        tables = accuracy, broken_rows(run), *others, wrong_rows(run), settings_table(run)
        yield from (table for table in tables if table.rows)
        yield [*run.outline.notices, *findings(run, summary)]

    def columns(self) -> list[str]:
        own = dict.fromkeys(f"data.{name}" for case in self._run.cases() for name in case.cells)
        settings = (name for name in self._settings[0] if name not in _LAST_COLUMNS)
        return [*_COLUMNS, *settings, *own, *_LAST_COLUMNS]

    def records(self) -> Iterator[dict[str, Any]]:
        for record in result_records(self._run):
            settings = self._settings[record["variant"]]
            yield {"version": EXPORT_VERSION, "id": self._run.number, **record, **settings}

    def rows(self) -> Iterator[dict[str, Any]]:
        for record in self.records():
            record["error"] = record["error"] and record["error"]["message"]
            record["choices"] = record["choices"] or None
            record["checks"] = record["checks"] or None
            yield record | {f"data.{name}": value for name, value in record["data"].items()}


def _record(run: SetRun, read: RowResults, cell: Cell) -> dict[str, Any]:
    found, case, variant = read.results.get(cell), read.case, run.variants[cell.variant]
    result = found or Result()
    status = _STATUSES.get(state_of(found), "completed")
    logprobs = result.logprobs or [None] * len(case.choices)
    return {
        **cell._asdict(),
        "label": variant.reported_label,
        "model": str(variant.model),
        "line": case.line,
        "prompt": variant.prompt(case),
        "expected": case.expected,
        "accepted": list(case.answers),
        "status": status,
        "answer": result.answer if status == "completed" else None,
        "correct": result.correct,
        "no_verdict": result.no_verdict and result.no_verdict.value,
        "checks": [*map(_verdict_record, result.checks)],
        "reused": result.reused,
        "logprob": result.logprob,
        "confidence": result.confidence,
        "choices": [
            {"text": text, "logprob": logprob}
            for text, logprob in zip(case.choices, logprobs, strict=True)
        ],
        "change": run.change(cell.row, cell.variant) or None,
        "cut_off": result.cut_off,
        "seconds": result.seconds,
        "prompt_tokens": result.prompt_tokens,
        "completion_tokens": result.completion_tokens,
        "dollars": result.dollars,
        "error": result.error
        and {"kind": result.error.kind.value, "message": result.error.message},
        **notice_fields(read_notices(result.notices, result.notice_codes)),
        "data": case.cells,
    }


def _verdict_record(verdict: Verdict) -> dict[str, Any]:
    record = {
        "check": verdict.check,
        "passed": verdict.passed,
        "reason": reason_of(verdict) or None,
    }
    if opinion := verdict.opinion:
        return {**record, "share": opinion.share, "unsure": opinion.unsure}
    return record


def _outcome(run: SetRun, summary: Summary) -> Iterator[Block]:
    """Yield whether a run meets its thresholds, if it has any."""
    outline, board = run.outline, run.board
    if outline.fail_under is None and not outline.fail_on_regression:
        return
    problems = [*shortfalls(run, summary)]
    if lacking := board.states.size - board.answered:
        problems.append(f"It lacks {format_count(lacking, 'result')}.")
    if summary.lacks_an_accuracy:
        problems.append("A variant or a check has no verdict at all.")
    yield from ("Failed.", problems) if problems else ("Passed.",)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
