"""A trace's report: what is suspect, then each step with what was new in it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from playground.core.text import excerpt
from playground.reports.formats import Block, Heading, Passage, Report
from playground.reports.page import fill_page
from playground.reports.summary import format_message, warnings
from playground.reports.tables import Table
from playground.runs.trace.document import step_summary, write_document
from playground.runs.trace.steps import Step, Trace
from playground.runs.trace.summary import (
    faults,
    findings,
    format_action,
    format_agent,
    format_facts,
    format_headline,
    format_probability,
    marks,
)

_COLUMNS = (
    "step", "api", "model", "agent", "follows", "called_by", "origin", "edited", "status", "text",
    "calls", "changed", "prompt_tokens", "completion_tokens", "seconds", "dollars", "error",
)  # fmt: skip


class TraceReport(Report):
    def __init__(self, trace: Trace, number: int | None) -> None:
        self.title = trace.name or trace.title
        self._trace, self._number = trace, number

    def document(self) -> Iterator[str]:
        return write_document(self._trace, self._number)

    def page(self) -> Iterator[str]:
        return fill_page(
            Path(__file__).with_name("page.html"),
            title=self.title,
            headline=format_headline(self._trace),
            findings=[*findings(self._trace), *self._trace.notices],
            steps=self._trace.steps,
            facts=format_facts,
            remarks=self._remarks,
            format_message=format_message,
        )

    def blocks(self) -> Iterator[Block]:
        trace = self._trace
        yield format_headline(trace)
        yield [*findings(trace), *trace.notices]
        rows = [
            [
                str(s.number),
                format_agent(s),
                excerpt(format_action(s), 80),
                format_probability(s.calls),
            ]
            for s in trace.steps
        ]
        yield Table("", ["step", "agent", "did", "probability"], rows, (1, 2))
        for step in trace.steps:
            yield Heading(2, format_facts(step), step.number)
            yield self._remarks(step)
            yield from (Passage(each.role, format_message(each)) for each in step.new_messages())
            if step.reply.parts:
                yield Passage("reply", format_message(step.reply.message))

    def columns(self) -> Sequence[str]:
        return _COLUMNS

    def records(self) -> Iterator[dict[str, Any]]:
        for step in self._trace.steps:
            reply, usage = step.reply, step.usage
            yield step_summary(step) | {
                "status": reply.status.value,
                "text": reply.text,
                "prompt_tokens": usage.prompt_tokens,
                "completion_tokens": usage.completion_tokens,
                "error": reply.error and reply.error.message,
            }

    def _remarks(self, step: Step) -> list[str]:
        change = step.change
        quoted = [f'It was "{change.before}", and is "{change.after}".'] if change else []
        return [*marks(step, self._trace), *faults(step), *quoted, *warnings(step.reply)]
