"""A run as JSON, JSONL and CSV. Scripts depend on these fields: add to them, but change none."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

import msgspec

from playground.reports.exports.table import inert
from playground.runs.eval.record import Cell, Result
from playground.runs.eval.reports.settings import settings_record
from playground.runs.eval.set_run import RowResults, SetRun
from playground.runs.eval.summary import Summary
from playground.runs.eval.templates import cell_text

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
    return plain


def result_records(run: SetRun) -> Iterator[dict[str, Any]]:
    """Yield a record for each row, variant and repeat, whether it has a result or not."""
    for read in run.rows():
        for variant in range(len(run.variants)):
            for repeat in range(run.outline.task.repeat):
                yield _record(run, read, Cell(read.row, variant, repeat))


def write_json(run: SetRun, summary: Summary) -> Iterator[str]:
    yield _json(summary_record(run, summary)).removesuffix("}") + ', "rows": ['
    for at, record in enumerate(result_records(run)):
        yield (",\n" if at else "\n") + _json(record)
    yield "\n]}\n"


def write_jsonl(run: SetRun, summary: Summary) -> Iterator[str]:
    settings = [*map(settings_record, run.variants)]
    for record in result_records(run):
        line = {"version": VERSION, "id": run.number, **record, **settings[record["variant"]]}
        yield _json(line) + "\n"


def write_csv(run: SetRun, summary: Summary) -> Iterator[str]:
    cases = (case for rows in run.pages() for case in run.store.cases(rows))
    own = [*dict.fromkeys(name for case in cases for name in case.cells)]
    settings = [*map(settings_record, run.variants)]
    columns = [*_COLUMNS, *settings[0]]
    yield _csv_line([*columns, *(f"data.{name}" for name in own)])
    for record in result_records(run):
        record |= {"error": record["error"] and record["error"]["message"]}
        record |= {"choices": record["choices"] or None} | settings[record["variant"]]
        yield _csv_line([*(record[name] for name in columns), *map(record["data"].get, own)])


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
        "prompt": case.prompt,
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
        "notices": list(result.notices),
        "data": case.cells,
    }


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _csv_line(values: list[Any]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(
        value if type(value) in (int, float) else inert(cell_text(value)) for value in values
    )
    return line.getvalue()
