"""One step in full: why it is held, what is suspect about it, what was new, and what it did."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.style import Style

from playground.analysis.confidence import format_percent
from playground.core.text import one_line
from playground.reports.summary import format_message
from playground.runs.trace.steps import Step
from playground.runs.trace.summary import faults, format_call, format_facts, format_reply, marks
from playground.tui.bar import Span
from playground.tui.open_trace import OpenTrace
from playground.tui.state import AppState
from playground.tui.transcript.wrap import Wrapped

_LABEL_CELLS = 11
_MOST_NEW = 6


class _Line(NamedTuple):
    label: str
    text: str
    style: Style


def detail_lines(
    state: AppState, shown: OpenTrace, step: Step, width: int, height: int
) -> list[list[Span]]:
    """Return at most `height` rows. Long texts share whatever rows the short ones leave."""
    lines, cells = [*_lines(state, shown, step)], max(1, width - _LABEL_CELLS - 2)
    texts = [Wrapped(cells, one_line(each.text[: cells * height])).rows for each in lines]
    most = max(1, height)
    while most > 1 and sum(min(len(rows), most) for rows in texts) > height:
        most -= 1
    drawn = []
    for line, rows in zip(lines, texts, strict=True):
        kept = [*rows[: most - 1], rows[most - 1][:-2] + "…"] if len(rows) > most else rows
        for at, row in enumerate(kept):
            label = f" {'' if at else line.label:{_LABEL_CELLS}}"
            drawn.append([Span(label, state.styles.muted), Span(row, line.style)])
    return drawn[: max(0, height)]


def _lines(state: AppState, shown: OpenTrace, step: Step) -> Iterator[_Line]:
    styles, trace = state.styles, shown.trace
    yield _Line(
        f"step {step.number}", " · ".join([format_facts(step), *marks(step, trace)]), styles.muted
    )
    if stop := shown.stop_at(step):
        gone = "" if stop.is_awaited else ". The program has stopped waiting, and may ask again"
        yield _Line("stopped at", stop.reason + gone, styles.primary)
        if edit := shown.edits.get(step):
            yield _Line("to release", f"{format_reply(edit)} (edited)", styles.primary)
    if trace.parting and trace.parting.step == step.number:
        yield _Line("old run", trace.parting.description, styles.warning)
    yield from (_Line("!", fault, styles.warning) for fault in faults(step))
    if change := step.change:
        yield _Line("  was", change.before, styles.text)
        yield _Line("  is now", change.after, styles.text)
    new = step.new_messages()
    if hidden := len(new[:-_MOST_NEW]):
        yield _Line("new", f"{hidden:,} earlier messages, and then:", styles.muted)
    for message in new[-_MOST_NEW:]:
        yield _Line(f"+ {message.role}", format_message(message), styles.text)
    yield from _reply_lines(state, step)


def _reply_lines(state: AppState, step: Step) -> Iterator[_Line]:
    styles, reply = state.styles, step.reply
    if reply.has_reasoning:
        yield _Line("reasoning", reply.reasoning_text.strip(), styles.reasoning)
    if text := (reply.text or reply.refusal).strip():
        yield _Line("reply", text, styles.strong)
    for call in step.calls:
        chance = "" if call.probability is None else f"  {format_percent(call.probability)}"
        yield _Line("call", format_call(call.part) + chance, styles.strong)
        if call.result is not None:
            yield _Line("  result", call.result, styles.text)
    if reply.error:
        yield _Line("error", reply.error.message, styles.error)
    if step.withheld:
        yield _Line("withheld", format_reply(step.withheld), styles.muted)
    yield from (_Line("notice", notice, styles.muted) for notice in reply.notices)
