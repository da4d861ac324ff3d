"""The table of calls, with the chosen one in full under it."""

import time
from collections.abc import Sequence

from rich.cells import cell_len
from textual import events

from playground.core.events import Status
from playground.runs.calls.report import format_call_cost, format_call_status, format_token_counts
from playground.runs.calls.store import ListedCall
from playground.tui.bar import Span, clip, padded
from playground.tui.call_list import CallList
from playground.tui.state import AppState
from playground.tui.widgets.reports import note_lines
from playground.tui.widgets.row_table import RowTable

_HEADINGS = ("when", "model", "status", "took", "tokens", "cost")
_HEADING_ROWS, _DETAIL_ROWS, _LEAST_ROWS = 2, 4, 4

_TONES = {Status.STREAMING: "primary", Status.COMPLETED: "success", Status.FAILED: "error"}


class CallTable(RowTable):
    def __init__(self, state: AppState, calls: CallList) -> None:
        super().__init__(state)
        self.problem = ""
        self._list = calls

    def draw(self) -> None:
        chosen = None if self.problem else self._list.chosen
        self.show_lines(self._table(chosen) if chosen else self._advice())

    def action_step(self, rows: int) -> None:
        self._list.choose(self._list.place + rows)
        self.draw()

    async def on_click(self, event: events.Click) -> None:
        place = self._in_view.start + event.y - _HEADING_ROWS
        if place in self._in_view and place < len(self._list.calls):
            self._list.choose(place, follows=False)
            self.draw()
            if event.chain == 2:
                await self.run_action("screen.open_call")

    def _table(self, chosen: ListedCall) -> list[list[Span]]:
        (width, height), styles, calls = self.size, self._state.styles, self._list.calls
        room, place = max(1, height - _HEADING_ROWS), self._list.place
        has_detail = room > _LEAST_ROWS + _DETAIL_ROWS
        room -= _DETAIL_ROWS if has_detail else 0
        self._keep_in_view(place, room, len(calls))
        shown = calls[self._in_view.start : self._in_view.stop]
        cells = [_cells(call, width) for call in shown]
        widths = [
            max(map(cell_len, (heading, *column))) + 2 if any(column) else 0
            for heading, column in zip(_HEADINGS, zip(*cells, strict=True), strict=True)
        ]
        rule = [Span("─" * width, styles.border)]
        heading = "".join(map(padded, _HEADINGS, widths))
        lines = [[Span(f"   {heading}last message", styles.muted)], rule]
        lines += (
            self._row(call, own, widths, call is chosen)
            for call, own in zip(shown, cells, strict=True)
        )
        if has_detail:
            lines += [*([] for _ in range(room - len(shown))), rule, *self._detail(chosen)]
        return lines

    def _row(
        self, call: ListedCall, cells: Sequence[str], widths: Sequence[int], is_chosen: bool
    ) -> list[Span]:
        styles, room = self._state.styles, self.size.width - sum(widths) - 3
        tone = getattr(styles, _TONES.get(Status(call.summary.status), "warning"))
        tones = [styles.muted, styles.text, tone, *[styles.muted] * 3]
        lead = f"{'▸' if is_chosen else ' '}{'◆' if call.id in self._list.marked else ' '} "
        spans = [Span(lead, styles.primary), *map(Span, map(padded, cells, widths), tones)]
        share = (room // 2 if room > 60 else room) if call.title else 0
        spans.append(Span(padded(call.title, share, 1), styles.text))
        if share < room:
            answer = f"→ {call.summary.answer}" if call.summary.answer else ""
            spans.append(Span(padded(answer, room - share, 1), styles.muted))
        return [span._replace(style=styles.selected) for span in spans] if is_chosen else spans

    def _detail(self, call: ListedCall) -> list[list[Span]]:
        styles, summary = self._state.styles, call.summary
        lines = {
            f"call {call.id}": f"/v1/{summary.route} · {summary.model}".rstrip(" ·"),
            "message": call.title,
            "error" if summary.status == Status.FAILED else "answer": summary.answer,
        }
        return [
            [
                Span(f" {name:10} ", styles.muted),
                Span(clip(text, self.size.width - 13), styles.text),
            ]
            for name, text in lines.items()
        ]

    def _advice(self) -> list[list[Span]]:
        calls, key = self._list, self._state.keymap.label("serve")
        if self.problem or calls.query or calls.only_failed:
            texts = [self.problem or "No call is of this kind. Press esc to see them all."]
        elif server := calls.server:
            names = ", ".join(server.models.names)
            texts = [
                "Run your program with",
                f"OPENAI_BASE_URL={server.url}",
                f"or ANTHROPIC_BASE_URL={server.url.removesuffix('/v1')}",
                f"It may ask for: {names}",
            ]
        else:
            texts = [
                "The calls of any program that uses OpenAI's or Anthropic's API can be caught "
                "here, and opened in the panes.",
                f"Press {key} to serve the panes' models, or run playground serve -m MODEL.",
            ]
        indent, width = Span("  ", self._state.styles.text), self.size.width - 4
        wrapped = (line for text in texts for line in ([], *note_lines(self._state, text, width)))
        return [[indent, *line] for line in wrapped]


def _cells(call: ListedCall, width: int) -> tuple[str, ...]:
    summary, created = call.summary, time.localtime(call.created)
    is_today = created[:3] == time.localtime()[:3]
    return (
        time.strftime("%H:%M:%S" if is_today else "%b %d", created),
        clip(summary.model.rpartition("/")[2], max(8, width // 6)),
        format_call_status(summary.status, summary.http_status),
        f"{summary.seconds:.{2 if summary.seconds < 10 else 0}f} s",
        format_token_counts(summary.prompt_tokens, summary.completion_tokens),
        format_call_cost(summary.dollars),
    )
