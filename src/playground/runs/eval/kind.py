"""Prompt sets as a kind of run."""

from playground.history.entries import History
from playground.reports.quantities import format_count, percent
from playground.runs import Kind
from playground.runs.eval.document import read_set
from playground.runs.eval.reports.records import SetReport
from playground.runs.eval.reports.text import format_range, with_agreement
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.store import SetStore
from playground.runs.eval.summary import summarise

_PIECE = 2**16


class SetKind(Kind[SetRun]):
    screen = "sets:open_saved"

    def load(self, history: History, number: int) -> SetRun:
        return SetRun.open(number, history.database)

    def read(self, text: str) -> SetRun:
        return read_set((text[at : at + _PIECE] for at in range(0, len(text), _PIECE)), "the file")

    def headline(self, history: History, number: int) -> str:
        """Give each variant's accuracy, or the range of it that unjudged rows leave open."""
        run = SetRun(SetStore(history.database, number))
        board, variants = run.board, (summary := summarise(run)).variants
        if all(variant.accuracy is None for variant in variants):
            return f"{board.answered:,} of {format_count(board.states.size, 'request')} answered"
        figures = (
            "–" if each.accuracy is None else format_range(each) or percent(each.accuracy)
            for each in variants
        )
        return with_agreement(f"accuracy {', '.join(figures)}", summary)

    def report(self, record: SetRun, number: int | None) -> SetReport:
        return SetReport(record, summarise(record))


KIND = SetKind()
