"""The table of a trace's steps, with the chosen one in full under it."""

from collections.abc import Sequence

from rich.cells import cell_len
from textual import events

from playground.runs.calls.report import format_call_cost, format_token_counts
from playground.runs.trace.steps import Origin, Step
from playground.runs.trace.summary import (
    faults,
    format_action,
    format_agent,
    format_probability,
    format_seconds,
    marks,
)
from playground.tui.bar import Span, padded
from playground.tui.open_trace import OpenTrace
from playground.tui.state import AppState
from playground.tui.trace.detail import detail_lines
from playground.tui.widgets.row_table import RowTable

_LEAST_ROWS, _WIDE = 3, 110


class StepTable(RowTable):
    def __init__(self, state: AppState, shown: OpenTrace) -> None:
        super().__init__(state)
        self._shown = shown

    def draw(self) -> None:
        (width, height), shown = self.size, self._shown
        steps, chosen = shown.trace.steps, shown.chosen
        if not width:
            return
        if chosen is None:
            self.show_lines([[], [Span("  This trace has no steps.", self._state.styles.muted)]])
            return
        room = max(1, min(len(steps), max(_LEAST_ROWS, height // 2 - 1), height))
        self._keep_in_view(shown.place, room, len(steps))
        detail = detail_lines(self._state, shown, chosen, width, height - room - 1)
        rule = [Span("─" * width, self._state.styles.border)]
        self.show_lines(
            [*self._rows(steps[self._in_view.start : self._in_view.stop]), rule, *detail]
        )

    def action_step(self, rows: int) -> None:
        self._shown.choose(self._shown.place + rows)
        self.draw()

    async def on_click(self, event: events.Click) -> None:
        if (place := self._in_view.start + event.y) in self._in_view:
            self._shown.choose(place)
            self.draw()
            if event.chain == 2:
                await self.run_action("screen.perform('open_step')")

    def _rows(self, steps: Sequence[Step]) -> list[list[Span]]:
        styles, shown, width = self._state.styles, self._shown, self.size.width
        digits = len(str(shown.trace.steps[-1].number))
        agents = _column([format_agent(step) * (shown.trace.agents > 1) for step in steps])
        chances = _column([format_probability(step.calls) for step in steps])
        figures = [
            _column(own) for own in zip(*map(_figures, steps), strict=True) if width >= _WIDE
        ]
        room = width - digits - 4 - sum(cell_len(each[0]) for each in (agents, chances, *figures))
        actions, outcomes = [*map(format_action, steps)], [*map(self._outcome, steps)]
        wanted = max(cell_len(span.text) for span in outcomes)
        share = min(max(map(cell_len, actions)) + 2, max(room // 2, room - wanted - 1))
        rows = []
        for at, step in enumerate(steps):
            lead = "●" if shown.stop_at(step) else "▸" if step is shown.chosen else " "
            outcome = outcomes[at]
            spans = [
                Span(f"{lead} {step.number:>{digits}}  ", styles.primary),
                Span(agents[at], styles.muted),
                Span(padded(actions[at], share), styles.error if step.reply.error else styles.text),
                Span(chances[at], styles.text),
                outcome._replace(text=padded(outcome.text, room - share, 1)),
                *(Span(column[at], styles.muted) for column in figures),
            ]
            is_chosen = step is shown.chosen
            rows.append(
                [span._replace(style=styles.selected) for span in spans] if is_chosen else spans
            )
        return rows

    def _outcome(self, step: Step) -> Span:
        """Return what is suspect or unusual about a step, and then the result that came back."""
        styles = self._state.styles
        own = [mark for mark in marks(step, self._shown.trace) if mark != Origin.REPLAYED]
        flags = [f"! {fault}" for fault in faults(step)] + own
        results = [" ".join(text[:300].split()) for _, text in sorted(step.results.items())]
        words = [*flags, f"← {', '.join(results)}"] if results else flags
        return Span(" · ".join(words), styles.warning if flags else styles.muted)


def _figures(step: Step) -> tuple[str, str, str]:
    usage, is_replayed = step.usage, step.origin is Origin.REPLAYED
    return (
        format_token_counts(usage.prompt_tokens, usage.completion_tokens),
        "replayed" if is_replayed else format_seconds(step.seconds),
        format_call_cost(step.dollars),
    )


def _column(cells: Sequence[str]) -> list[str]:
    """Return cells of one width, aligned to the right. An empty column takes no room."""
    width = max(map(cell_len, cells))
    return [f"{cell:>{width}}  " if width else "" for cell in cells]
