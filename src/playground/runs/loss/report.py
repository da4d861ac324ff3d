"""A loss's report. Scripts depend on the fields of its JSON: add, but change none."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from playground.reports.formats import Block, Report
from playground.reports.notebook import Tinted
from playground.reports.page import fill_page
from playground.runs import EXPORT_VERSION
from playground.runs.loss.filters import OF_A_ROW, worst_first
from playground.runs.loss.record import KIND, SPECIAL, TRAINED, Loss, LossRun, Reading, problems_in
from playground.runs.loss.wording import (
    LOSS_FLOORS,
    count_of,
    format_finding,
    format_loss,
    format_problem,
    loss_step,
    name_of,
    sentences_of,
    tables_of,
)

_MOST_KEPT, _ROWS_ON_A_PAGE = 64 * 2**20, 100


def summary_json(loss: Loss, number: int | None) -> dict[str, Any]:
    return {
        "version": EXPORT_VERSION,
        "kind": KIND,
        "id": number,
        "data": loss.data.path or None,
        "status": loss.status.value,
        "error": loss.error or None,
        "finding": format_finding(loss),
        "variants": [
            {
                "model": each.model,
                "label": each.label or None,
                "loss": each.loss,
                "tokens": each.tokens,
                "problems": [
                    {"code": p.value, "rows": count_of(each, p), "message": format_problem(each, p)}
                    for p in each.examples
                ],
                "learnt": msgspec.to_builtins(each.learnt),
                "forgot": msgspec.to_builtins(each.forgot),
            }
            for each in loss.variants
        ],
        "notices": loss.notices,
    }


def rows_json(loss: Loss) -> Iterator[dict[str, Any]]:
    tables = [each.table for each in loss.variants]
    for row in range(loss.count):
        for variant, table in enumerate(tables):
            value, kl, tokens, bits = table[row].item()
            yield {
                "row": row,
                "variant": variant,
                "loss": _finite(value),
                "tokens": tokens,
                "kl": _finite(kl),
                "problems": [each.value for each in problems_in(bits & OF_A_ROW)],
            }


def token_records(run: LossRun, rows: Sequence[int]) -> Iterator[dict[str, Any]]:
    for row, record in run.rows(rows):
        for variant, reading in enumerate(record.readings if record else ()):
            losses, kl = reading.losses, dict(zip(reading.trained, reading.kl, strict=False))
            for at, (span, flag) in enumerate(zip(reading.spans, reading.flags, strict=True)):
                yield {
                    "row": row,
                    "variant": variant,
                    "model": run.loss.variants[variant].model,
                    "at": at,
                    "text": reading.text[slice(*span)],
                    "trained": bool(flag & TRAINED),
                    "special": bool(flag & SPECIAL),
                    "loss": _finite(losses.get(at, math.nan)),
                    "kl": kl.get(at),
                }


def _finite(value: float) -> float | None:
    return float(f"{value:.7g}") if math.isfinite(value) else None


def tinted_tokens(reading: Reading) -> Iterator[Tinted]:
    """Yield each token's text, its step of the ramp unless it is untrained, and its figure."""
    losses = reading.losses
    for at, span in enumerate(reading.spans):
        text, loss = reading.text[slice(*span)], losses.get(at)
        if loss is None:
            yield Tinted(text, None, "not trained")
        else:
            yield Tinted(text, loss_step(loss), f"loss {format_loss(loss)}")


def worst_readings(run: LossRun, count: int) -> Iterator[tuple[str, Reading]]:
    """Yield the worst rows under each model, each with a heading."""
    loss = run.loss
    tables = [each.table for each in loss.variants]
    for row, record in run.rows([*worst_first(loss)[:count]]):
        for variant, table, reading in zip(
            loss.variants, tables, record.readings if record else (), strict=False
        ):
            model = f" · {name_of(variant)}" * (len(tables) > 1)
            problems = "".join(
                f" · {each}" for each in problems_in(int(table["problems"][row]) & OF_A_ROW)
            )
            yield f"row {row} · loss {format_loss(table['loss'][row])}{model}{problems}", reading


class LossReport(Report):
    def __init__(self, run: LossRun, number: int | None) -> None:
        self.title = run.loss.name or f"Loss · {run.loss.data.path or 'rows'}"
        self.input_path, self._run, self._number = run.loss.data.path, run, number

    def document(self) -> Iterator[str]:
        loss, encode = self._run.loss, msgspec.json.encode
        yield encode(summary_json(loss, self._number)).decode().removesuffix("}") + ',"rows":['
        yield from ("," * bool(at) + encode(row).decode() for at, row in enumerate(rows_json(loss)))
        yield f'],"record":{{"loss":{encode(loss).decode()},"rows":['
        size = 0
        for row in range(loss.count):
            (data,) = self._run.store.read([row])
            if data is None or (size := size + len(data)) > _MOST_KEPT:
                break
            yield "," * bool(row) + encode(data).decode()
        yield "]}}\n"

    def page(self) -> Iterator[str]:
        return fill_page(
            Path(__file__).with_name("page.html"),
            title=self.title,
            sentences=sentences_of(self._run.loss),
            tables=tables_of(self._run),
            floors=LOSS_FLOORS,
            readings=worst_readings(self._run, _ROWS_ON_A_PAGE),
            tinted=tinted_tokens,
        )

    def blocks(self) -> Iterator[Block]:
        finding, *others = sentences_of(self._run.loss)
        yield from (finding, others)
        yield from tables_of(self._run)
        yield self._run.loss.notices

    def columns(self) -> Sequence[str]:
        return (
            "row",
            "variant",
            "loss",
            "tokens",
            "kl",
            "problems",
            "model",
            "line",
            "prompt",
            "answer",
        )

    def records(self) -> Iterator[dict[str, Any]]:
        loss, figures = self._run.loss, rows_json(self._run.loss)
        for _, record in self._run.rows(range(loss.count)):
            for variant in loss.variants:
                words = {name: getattr(record, name, None) for name in ("line", "prompt", "answer")}
                yield {**next(figures), "model": variant.model, **words}
