"""The loss screen: what is wrong with the file, its rows by their loss, and one row's tokens."""

import asyncio
from typing import ClassVar

from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from playground.core.errors import UsageError
from playground.core.text import spell_out
from playground.core.training import Problem
from playground.reports.formats import Report
from playground.reports.quantities import format_count
from playground.reports.tables import tables_view
from playground.runs.loss import wording
from playground.runs.loss.filters import FILTERS, passing, select
from playground.runs.loss.job import LossJob
from playground.runs.loss.record import KIND, SPECIAL, LossRun, Reading, RowRecord
from playground.runs.loss.report import LossReport
from playground.runs.loss.wording import format_loss, loss_step
from playground.tui.actions import Task, Where
from playground.tui.bar import Lines, Span, clip, padded, paragraph
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.dialogs.summary import SummaryDialog
from playground.tui.errors import logged
from playground.tui.loss.form import WriteRowsDialog
from playground.tui.loss.selection import Selection
from playground.tui.screens.job_screen import JobScreen
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import (
    PAGING,
    HintTable,
    screen_bindings,
)
from playground.tui.widgets.legend import floor_swatches
from playground.tui.widgets.tinted_text import TintedText

_MOST_BINS, _MOST_KEPT = 60, 400


class LossScreen(JobScreen[None]):
    WHERE, TASK, KIND, STOP = Where.LOSS, Task.LOSS, KIND, "stop_loss"
    BINDINGS: ClassVar[list[BindingType]] = [
        *screen_bindings(Where.LOSS),
        *PAGING,
        Binding("home", "choose(0)", priority=True),
        Binding("end", "choose(1000000000)", priority=True),
    ]

    def __init__(self, main: MainScreen, source: LossRun | LossJob, number: int | None) -> None:
        super().__init__(main, source if isinstance(source, LossJob) else None, number)
        self.run = source.meter.run if isinstance(source, LossJob) else source
        self.loss, self.selection = self.run.loss, Selection(self.run.loss)
        self.reading: Reading | None = None
        self.token: int | None = None
        self._records: dict[int, RowRecord | None] = {}
        self._losses: dict[int, float] = {}
        self._before: dict[int, float] = {}
        """The first model's loss at each token, if it read the same ones."""
        self._shows_change = self._is_reading = False
        self._top = 0
        self._text = TintedText(self.state, self._style_of, lambda at, _: self._point_at(at))
        self._findings, self._grid = (
            Lines(self.state, self._draw_findings),
            Lines(self.state, self._draw_grid),
        )
        self._problems = Lines(self.state, self._draw_problems)

    def compose(self) -> ComposeResult:
        yield from (
            self._bars[0],
            self._findings,
            self._grid,
            self._text,
            self._problems,
            self._bars[1],
        )

    def report(self) -> Report:
        return LossReport(self.run, self.number)

    def sync(self) -> None:
        if len(self.selection.table) != self.loss.count:
            self.selection.update()
        self._findings.sync()
        self._bars[0].sync()
        self._draw()

    def action_move(self, by: int) -> None:
        self.action_choose(self.selection.place + by)

    def action_page(self, by: int) -> None:
        self.action_move(by * self._room)

    def action_choose(self, place: int) -> None:
        self.selection.choose(place)
        self._draw()

    def action_step(self, by: int) -> None:
        if self.reading and self.reading.flags:
            at = min(self._losses, default=0) if self.token is None else self.token + by
            self._point_at(max(0, min(at, len(self.reading.flags) - 1)))

    def action_rank(self, by: int) -> None:
        if ranking := sorted(self._losses, key=lambda at: -abs(self._figure(at))):
            rank = ranking.index(self.token) + by if self.token in ranking else 0
            self._point_at(ranking[rank % len(ranking)])

    def action_loss_model(self) -> None:
        self.selection.next_variant()
        self.sync()

    def action_tint_change(self) -> None:
        if len(self.loss.variants) < 2:
            self.warn("A change needs two models: the base, and then the fine-tune.")
        else:
            self._shows_change = not self._shows_change
            self._draw()

    def action_mark_row(self) -> None:
        if (row := self.selection.row) is not None:
            self.selection.marked ^= {row}
            self.action_move(1)

    def action_filter_rows(self) -> None:
        def sift(name: str) -> None:
            self.selection.sift(name if name != "all" else "")
            self.sync()

        variant = self.selection.variant
        names = [name for name in FILTERS if variant or name not in ("learnt", "forgot")]
        counts = {"all": self.loss.count} | {
            n: int(passing(self.loss, n, variant).sum()) for n in names
        }
        options = [(Item(name, format_count(n, "row")), name) for name, n in counts.items() if n]
        self.main.ask(Menu("Show the rows", options), sift)

    def action_write_rows(self) -> None:
        selection = self.selection
        if self.is_working:
            self.warn(self.still_working)
        elif selection.marked:
            self.app.push_screen(
                WriteRowsDialog(self.loss, sorted(selection.marked), "marked rows")
            )
        elif selection.filter:
            self.app.push_screen(
                WriteRowsDialog(self.loss, [*map(int, selection.rows)], "listed rows")
            )
        else:
            clean = [*map(int, select(self.loss, ["clean"]))]
            self.app.push_screen(WriteRowsDialog(self.loss, clean, "clean rows"))

    def action_loss_summary(self) -> None:
        models = tables_view([wording.models_table(self.loss)])
        self.app.push_screen(
            SummaryDialog(models, [*wording.sentences_of(self.loss), *self.loss.notices])
        )

    @property
    def _room(self) -> int:
        return max(1, self.app.size.height // 3 - 1)

    @property
    def _in_view(self) -> list[int]:
        return [*map(int, self.selection.rows[self._top : self._top + self._room])]

    def _draw(self) -> None:
        selection, text = self.selection, self._text
        self._top = min(max(self._top, selection.place - self._room + 1), selection.place)
        record = None if selection.row is None else self._records.get(selection.row)
        reading = record.readings[selection.variant] if record else None
        if reading is not self.reading:
            self.reading, self.token = reading, None
            self._losses = reading.losses if reading else {}
            self._before = record.readings[0].losses if record and reading and reading.kl else {}
            text.show(reading.text if reading else "", reading.spans if reading else [])
            if self._losses:
                text.reveal(max(self._losses, key=self._losses.__getitem__))
        text.heading = "" if record is None else f"row {selection.row} · line {record.line:,}"
        if selection.row in self._records and record is None:
            text.heading = "This row's tokens were not kept."
        if reading and self.token is not None:
            text.heading += (
                f" · {spell_out(reading.text[slice(*reading.spans[self.token])])} · "
                f"{self._format_token(self.token)}"
            )
        text.legend = self._legend()
        text.refresh()
        for drawn in (self._grid, self._problems, self._bars[1]):
            drawn.sync()
        if not self._is_reading and any(row not in self._records for row in self._in_view):
            self._is_reading = True
            self.run_worker(self._read_rows())

    async def _read_rows(self) -> None:
        wanted = [row for row in self._in_view if row not in self._records]
        read: dict[int, RowRecord | None] = dict.fromkeys(wanted)
        try:
            read = await asyncio.to_thread(lambda: dict(self.run.rows(wanted)))
        except UsageError as error:
            self.warn(logged(error))
        kept = self._records if len(self._records) < _MOST_KEPT else {}
        self._records, self._is_reading = kept | read, False
        self._draw()

    def _point_at(self, token: int) -> None:
        self.token = token
        self._text.reveal(token)
        self._draw()

    def _figure(self, at: int) -> float:
        """Return a trained token's loss, or how far that has fallen from the first model's."""
        return (
            self._before[at] - self._losses[at]
            if self._shows_change and self._before
            else self._losses[at]
        )

    def _format_token(self, at: int) -> str:
        if at not in self._losses:
            return "not trained"
        before = f"{format_loss(self._before[at])} → " if self._before else ""
        return f"loss {before}{format_loss(self._losses[at])}"

    def _style_of(self, at: int) -> Style:
        styles = self.state.styles
        assert self.reading
        special = Style(bold=True) if self.reading.flags[at] & SPECIAL else None
        if at == self.token:
            return styles.cursor
        if at not in self._losses:
            return styles.muted + special
        figure = self._figure(at)
        return (styles.lowered if loss_step(-figure) else styles.ramp[loss_step(figure)]) + special

    def _legend(self) -> list[Span]:
        styles, is_change = self.state.styles, self._shows_change and self._before
        swatches = floor_swatches(wording.LOSS_FLOORS, styles)
        last = Span(" forgot ", styles.lowered) if is_change else Span(" untrained ", styles.muted)
        return [Span(" learnt " if is_change else " loss ", styles.muted), *swatches, last]

    def _draw_findings(self, width: int) -> list[list[Span]]:
        styles, loss, variant = self.state.styles, self.loss, self.selection.variant
        said = (
            self.refusal
            or loss.error
            or (wording.format_finding(loss, variant, self.is_working) if loss.count else "")
        )
        tone = styles.error if self.refusal or loss.error else styles.strong
        rows = paragraph(said, tone, width)[:3]
        own = loss.variants[variant]
        others = [wording.format_learning(loss, variant)] * bool(variant and loss.count)
        others += (wording.format_problem(own, each) for each in Problem if each in own.examples)
        if len(others) > (room := max(1, self.app.size.height // 8)):
            key = self.state.keymap.label("loss_summary")
            others[room - 1 :] = [f"{len(others) - room + 1} more findings: press {key}."]
        rows += (
            [Span(f" {clip(each, width - 2)}", styles.warning, "screen.loss_summary")]
            for each in others
        )
        if loss.count:
            bars = wording.format_histogram(loss, variant, max(1, min(_MOST_BINS, width - 30)))
            rows.append([Span(" rows by their loss  ", styles.muted), Span(bars, styles.primary)])
        return rows

    def _draw_grid(self, width: int) -> list[list[Span]]:
        styles, selection = self.state.styles, self.selection
        change = "  change" * bool(selection.variant)
        listed = f"{selection.filter}: " * bool(selection.filter) + format_count(
            len(selection.rows), "row"
        )
        lines = [
            [Span(f"      row    loss{change}  tokens  prompt → answer · {listed}", styles.muted)]
        ]
        for place, row in enumerate(self._in_view, self._top):
            value, _, tokens, bits = selection.table[row].item()
            record, click = self._records.get(row), f"screen.choose({place})"
            tone = styles.strong if place == selection.place else styles.text
            marks = ("▸" if place == selection.place else " ") + (
                "◆" if row in selection.marked else " "
            )
            moved = f"{format_loss(selection.changes[row], True):>8}" * bool(change)
            codes = clip(wording.format_codes(bits), width // 3)
            room = width - 28 - len(moved) - len(codes) - bool(codes)
            words = (
                f"{clip(record.prompt, room // 2)} → {record.answer}".removeprefix(" → ")
                if record
                else ""
            )
            tint = styles.ramp[loss_step(value) if tokens else 0]
            lines.append([
                Span(marks, styles.primary, click),
                Span(f"{row:>7}  ", styles.muted, click),
                Span(format_loss(value).rjust(6), tint, click),
                Span(f"{moved}{tokens:>8,}  ", tone, click),
                Span(codes + " " * bool(codes), styles.warning, click),
                Span(padded(words, room, 0), tone, click),
            ])  # fmt: skip
        return lines + [[]] * (min(self._room, self.loss.total) + 1 - len(lines))

    def _draw_problems(self, width: int) -> list[list[Span]]:
        problems = self.reading.problems if self.reading else {}
        said = " ".join(
            f"This row {wording.format_row_problem(problem, detail)}"
            for problem, detail in problems.items()
            if problem is not Problem.END_IS_PADDING
        )
        return paragraph(said, self.state.styles.warning, width)[:2]

    def _draw_top(self, width: int) -> list[Span]:
        own = self.loss.variants[self.selection.variant]
        name = self.title_of(own.model, own.label)
        return self.top_bar(f"{self.loss.data.path or 'rows'} · {name}", width)

    def _hints(self) -> HintTable:
        return {
            ("stop_loss", "stop"): self.is_working,
            ("filter_rows", "filter"): True,
            ("mark_row", "mark"): True,
            ("write_rows", "write"): not self.is_working,
            ("loss_model", "model"): len(self.loss.variants) > 1,
            ("tint_change", "change"): self._before,
            ("worst_loss_token", "worst token"): self._losses,
            ("open_loss_token", "open in panes"): self._losses,
            ("loss_summary", "summary"): True,
            ("export", "export"): not self.is_working,
        }
