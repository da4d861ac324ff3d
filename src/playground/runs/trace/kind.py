"""Traces as a kind of run. A listing imports this module, so the rest is imported late."""

from typing import TYPE_CHECKING

from playground.core.errors import UsageError
from playground.history.entries import History
from playground.runs import Kind, declared_kind

if TYPE_CHECKING:
    from playground.core.reply import Reply
    from playground.reports.formats import Report
    from playground.runs.trace.steps import Trace


class TraceKind(Kind["Trace"]):
    screen = "traces:open_saved"

    def load(self, history: History, number: int) -> "Trace":
        from playground.runs.trace.store import load_trace

        return load_trace(history.database, number)

    def read(self, text: str) -> "Trace":
        from playground.runs.trace import document, recording

        if declared_kind(text) == recording.KIND:
            return recording.read_recording(text, "a recording")
        return document.read_document(text)

    def headline(self, history: History, number: int) -> str:
        from playground.runs.trace.store import saved_headline

        return saved_headline(history.database, number)

    def report(self, record: "Trace", number: int | None) -> "Report":
        from playground.runs.trace.report import TraceReport

        return TraceReport(record, number)

    def served_replies(self, record: "Trace", entry: int | None) -> "dict[int, Reply]":
        from playground.wire.routes import EMBEDDINGS

        steps = [step for step in record.steps if step.body.route != EMBEDDINGS]
        if entry is not None and record.steps:
            number = entry if entry > 0 else record.steps[-1].number + 1 + entry
            if not (steps := [step for step in record.steps if step.number == number]):
                last = record.steps[-1].number
                raise UsageError(f"The trace has no step {entry}. Choose from 1 to {last}.")
        return {step.number: step.whole_reply() for step in steps}


KIND = TraceKind()
