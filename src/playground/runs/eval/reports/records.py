"""A set's report and its JSON. Scripts depend on these fields: add to them, but change none."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from playground.core.notices import notice_fields, read_notices
from playground.reports.formats import Block, Report
from playground.runs.eval.document import json_list, write_record
from playground.runs.eval.record import Cell, Result
from playground.runs.eval.reports.page import write_page
from playground.runs.eval.reports.tables import (
    findings,
    settings_record,
    settings_table,
    summary_tables,
)
from playground.runs.eval.reports.text import format_run
from playground.runs.eval.set_run import RowResults, SetRun
from playground.runs.eval.summary import Summary

VERSION = 1
_COLUMNS = (
    "row", "variant", "repeat", "label", "model", "line", "prompt", "expected", "status", "answer",
    "correct", "logprob", "confidence", "choices", "change", "cut_off", "seconds", "prompt_tokens",
    "completion_tokens", "dollars", "error", "no_verdict",
)  # fmt: skip


def summary_record(run: SetRun, summary: Summary) -> dict[str, Any]:
    """Return all of the JSON but its rows."""
    outline = run.outline
    record = {
        "version": VERSION,
        "id": run.number,
        "baseline": outline.baseline,
        "data": outline.data.path or None,
        "mode": run.lineup.mode,
        "task": outline.task,
        "notices": outline.notices,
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
        yield from summary_tables(run, summary)
        yield from (table for table in [settings_table(run)] if table.rows)
        yield [*run.outline.notices, *findings(run, summary)]

    def columns(self) -> list[str]:
        cases = (case for rows in self._run.pages() for case in self._run.store.cases(rows))
        own = dict.fromkeys(f"data.{name}" for case in cases for name in case.cells)
        return [*_COLUMNS, *self._settings[0], *own]

    def records(self) -> Iterator[dict[str, Any]]:
        for record in result_records(self._run):
            settings = self._settings[record["variant"]]
            yield {"version": VERSION, "id": self._run.number, **record, **settings}

    def rows(self) -> Iterator[dict[str, Any]]:
        for record in self.records():
            record["error"] = record["error"] and record["error"]["message"]
            record["choices"] = record["choices"] or None
            yield record | {f"data.{name}": value for name, value in record["data"].items()}


def _record(run: SetRun, read: RowResults, cell: Cell) -> dict[str, Any]:
    found, case, variant = read.results.get(cell), read.case, run.variants[cell.variant]
    result = found or Result()
    status = "pending" if found is None else "failed" if result.error else "completed"
    logprobs = result.logprobs or [None] * len(case.choices)
    return {
        **cell._asdict(),
        "label": variant.label or str(variant.model),
        "model": str(variant.model),
        "line": case.line,
        "prompt": variant.prompt(case),
        "expected": case.expected,
        "accepted": list(case.answers),
        "status": status,
        "answer": result.answer if status == "completed" else None,
        "correct": result.correct,
        "no_verdict": result.no_verdict and result.no_verdict.value,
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


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
