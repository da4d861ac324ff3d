"""Comparisons as a kind of run. A listing imports this module, so the rest is imported late."""

from typing import TYPE_CHECKING

from playground.history.entries import History
from playground.history.search import span_of
from playground.reports.quantities import format_count
from playground.runs import Kind

if TYPE_CHECKING:
    from playground.core.comparison import Comparison
    from playground.reports.formats import Report

_COUNTS = """SELECT count(*), sum(CASE WHEN json_valid(text)
    THEN json_extract(text, '$.outcome.status') = 'failed' END)
    FROM (SELECT CAST(outcome AS TEXT) AS text FROM replies WHERE id BETWEEN ? AND ?)"""


class ComparisonKind(Kind["Comparison"]):
    opens_in_panes = True
    caches_headline = False

    def load(self, history: History, number: int) -> "Comparison":
        return history.load(number)[0]

    def read(self, text: str) -> "Comparison":
        from playground.runs.compare.document import read_document

        return read_document(text)

    def headline(self, history: History, number: int) -> str:
        with history.database.transaction() as db:
            count, failed = db.execute(_COUNTS, span_of(number)).fetchone()
        return format_count(count, "result") + (f", {failed:,} failed" if failed else "")

    def report(self, record: "Comparison", number: int | None) -> "Report":
        from playground.runs.compare.report import ComparisonReport

        return ComparisonReport(record)

    def listed_as(self, record: "Comparison") -> str:
        from playground.history.outline import listed_as

        return listed_as(record)


KIND = ComparisonKind()
