"""A verification's report. Scripts depend on the fields of its JSON: add, but change none."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from playground.core.text import one_line, printable
from playground.reports.formats import Block, Heading, Passage, Report
from playground.reports.page import fill_page
from playground.reports.tables import Table
from playground.runs import EXPORT_VERSION
from playground.runs.diff.report import KL_FLOORS, format_kl, kl_step
from playground.runs.outlines import write_record
from playground.runs.verify.record import KIND, Exhibit, Mark, StageResult, Verification, Verified
from playground.runs.verify.wording import (
    SIGNS,
    format_finding,
    format_stage,
    overall_verdict,
    state_of,
)

_COLOURS = {"passed": "green", "differs": "bold red", "unchecked": "yellow"}
_MARKS = {Mark.MUTED: "dim", Mark.REFERENCE: "green", Mark.MODEL: "red"}
_INDENT, _MOST_LINES = 4, 16


def verify_json(verification: Verification, number: int | None) -> dict[str, Any]:
    return {
        "version": EXPORT_VERSION,
        "kind": KIND,
        "id": number,
        "reference": verification.reference,
        "verdict": overall_verdict(verification).value,
        "versions": verification.versions,
        "results": [*map(_model_json, verification.models)],
    }


def _model_json(model: Verified) -> dict[str, Any]:
    findings = [
        {
            "stage": each.stage.value,
            "message": each.message,
            "evidence": [{"title": e.title, "text": e.text} for e in each.evidence],
            "request": json.loads(each.request or "null"),
        }
        for each in model.findings
    ]
    stages = model.stages
    return {
        "model": model.model,
        "label": model.label or None,
        "verdict": model.verdict.value,
        "summary": format_finding(model),
        "findings": findings,
        "unchecked": [
            {"stage": s.stage.value, "reason": s.unchecked} for s in stages if s.unchecked
        ],
        "passed": [each.stage.value for each in stages if state_of(each) == "passed"],
        "divergence": msgspec.to_builtins(model.divergence),
        "notes": [*model.notes, *(note for each in stages for note in each.notes)],
        "status": model.status.value,
        "error": model.error or None,
    }


def exhibits_of(stage: StageResult) -> list[Exhibit]:
    every = [*(exhibit for each in stage.findings for exhibit in each.evidence), *stage.evidence]
    return [each for at, each in enumerate(every) if each not in every[:at]]


def verify_view(verification: Verification) -> Group:
    """Return each model's verdict and root cause, its evidence, and then every stage."""
    parts: list[RenderableType] = []
    for model in verification.models:
        name = Text(f"{one_line(model.label or model.model)}: ")
        parts += [Text(), name + Text(model.verdict, "bold"), Text(one_line(format_finding(model)))]
        parts += (Text(one_line(note)) for note in model.notes)
        if not model.results:
            continue
        for exhibit in [each for finding in model.findings[:1] for each in finding.evidence][:1]:
            parts += [Text(), Padding(_drawn(exhibit), (0, 0, 0, _INDENT))]
        parts += [Text(), _stages(model)]
    return Group(*parts[1:])


def _drawn(exhibit: Exhibit) -> Text:
    text = Text.assemble(
        *((printable(each.text), _MARKS.get(each.mark, "")) for each in exhibit.stretches)
    )
    return Text("\n").join([Text(one_line(exhibit.title), "bold"), *text.split()[:_MOST_LINES]])


def _stages(model: Verified) -> Grid:
    grid = Grid.grid(padding=(0, 1))
    for no_wrap in (True, True, False):
        grid.add_column(no_wrap=no_wrap, overflow="fold")
    for stage in model.stages:
        state, said = state_of(stage), format_stage(stage)
        if model.findings[:1] == stage.findings[:1] != []:
            said = " ".join(["See above.", *(each.message for each in stage.findings[1:])])
        text = Text(one_line(said), "" if stage.findings else "dim")
        lines = Text("\n").join([text, *(Text(one_line(note), "dim") for note in stage.notes)])
        grid.add_row(Text(f"  {SIGNS[state]}", _COLOURS[state]), Text(stage.stage), lines)
    return grid


class VerifyReport(Report):
    def __init__(self, verification: Verification, number: int | None) -> None:
        self.title = verification.name or f"Verify · against {verification.reference}"
        self._verification, self._number = verification, number

    def document(self) -> Iterator[str]:
        yield write_record(verify_json(self._verification, self._number), self._verification)

    def page(self) -> Iterator[str]:
        return fill_page(
            Path(__file__).with_name("page.html"),
            title=self.title,
            models=self._verification.models,
            versions=self._versions,
            floors=KL_FLOORS,
            signs=SIGNS,
            finding_of=format_finding,
            said_of=format_stage,
            state_of=state_of,
            exhibits_of=exhibits_of,
            step_of=kl_step,
            format_kl=format_kl,
        )

    def blocks(self) -> Iterator[Block]:
        for model in self._verification.models:
            yield Heading(2, f"{model.label or model.model}: {model.verdict}")
            yield from (format_finding(model), model.notes)
            rows = [[each.stage, state_of(each), format_stage(each)] for each in model.stages]
            yield Table("", ["stage", "result", "what was found"], rows, (0, 1, 2))
            yield [note for each in model.stages for note in each.notes]
            for stage in model.stages:
                exhibits = [each for each in exhibits_of(stage) if not each.is_tinted]
                requests = dict.fromkeys(each.request for each in stage.findings if each.request)
                if exhibits or requests:
                    yield Heading(3, f"Evidence: {stage.stage}")
                yield from (Passage(each.title, each.text.rstrip("\n")) for each in exhibits)
                yield from (Passage("A request that shows it", each) for each in requests)
        yield self._versions

    def columns(self) -> Sequence[str]:
        return "model", "verdict", "stage", "result", "message"

    def records(self) -> Iterator[dict[str, Any]]:
        for model in self._verification.models:
            for each in model.stages:
                values = (
                    model.model,
                    model.verdict,
                    each.stage,
                    state_of(each),
                    format_stage(each),
                )
                yield dict(zip(self.columns(), map(str, values), strict=True))

    @property
    def _versions(self) -> str:
        versions = self._verification.versions.items()
        return f"Checked with {', '.join(f'{name} {version}' for name, version in versions)}."
