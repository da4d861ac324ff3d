"""A shrink's report. Scripts depend on the fields of its JSON: add, but change none."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from playground.core.text import excerpt
from playground.reports.formats import Block, Passage, Report
from playground.reports.page import fill_page
from playground.reports.tables import Table
from playground.runs import EXPORT_VERSION
from playground.runs.outlines import write_record
from playground.runs.shrink.evidence import Tally
from playground.runs.shrink.record import Mark, Shrink
from playground.runs.shrink.wording import format_finding, format_headline, format_rates


def shrink_json(shrink: Shrink, number: int | None) -> dict[str, Any]:
    before, after = shrink.characters
    return {
        "version": EXPORT_VERSION,
        "id": number,
        "model": shrink.model,
        "checks": shrink.checks,
        "status": shrink.status.value,
        "error": shrink.error or None,
        "finding": format_finding(shrink),
        "requests": shrink.requests,
        "dollars": shrink.dollars,
        "minimal": shrink.minimal,
        "whole": _rate(shrink.whole),
        "reproduced": _rate(shrink.reproduced if shrink.is_shown else shrink.whole),
        "without": _rate(shrink.without),
        "cured": shrink.cured,
        "causes": msgspec.to_builtins(shrink.causes),
        "characters": {"before": before, "after": after},
        "request": json.loads(shrink.request),
        "rest": json.loads(shrink.rest or "null"),
        "notices": shrink.notices,
    }


def _rate(tally: Tally) -> dict[str, int] | None:
    return {"count": tally.shown, "of": tally.sent - tally.unclear} if tally.sent else None


def causes_table(shrink: Shrink) -> Table:
    rows = [[each.where, excerpt(each.text, 300)] for each in shrink.causes or ()]
    return Table("", ["in", "cause"], rows, (0, 1))


def format_request(shrink: Shrink) -> str:
    return json.dumps(json.loads(shrink.request), indent=2, ensure_ascii=False)


class ShrinkReport(Report):
    def __init__(self, shrink: Shrink, number: int | None) -> None:
        self.title = shrink.name or f"Shrink · {shrink.model} · {' and '.join(shrink.checks)}"
        self._shrink, self._number = shrink, number

    def document(self) -> Iterator[str]:
        yield write_record(shrink_json(self._shrink, self._number), self._shrink)

    def page(self) -> Iterator[str]:
        shrink = self._shrink
        return fill_page(
            Path(__file__).with_name("page.html"),
            title=self.title,
            finding=format_finding(shrink),
            lines=[*format_rates(shrink), format_headline(shrink), *shrink.notices],
            layout=shrink.layout,
            request=format_request(shrink),
            reply=shrink.example,
            marks=[Mark.KEPT, Mark.PINNED, Mark.CUT],
        )

    def blocks(self) -> Iterator[Block]:
        shrink = self._shrink
        yield format_finding(shrink)
        yield from [causes_table(shrink)] * bool(shrink.causes)
        yield [*format_rates(shrink), format_headline(shrink), *shrink.notices]
        yield Passage("request", format_request(shrink))

    def columns(self) -> Sequence[str]:
        return "kind", "where", "text"

    def records(self) -> list[dict[str, Any]]:
        return [*map(msgspec.structs.asdict, self._shrink.causes or ())]


class RequestReport(ShrinkReport):
    """A report whose JSON is the smallest request itself, as `--request` takes it."""

    def document(self) -> Iterator[str]:
        yield format_request(self._shrink) + "\n"
