"""The shrink screen: the request, whose cut parts fade as the search goes on, and the finding."""

from typing import ClassVar

from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from playground.reports.formats import Report
from playground.runs.shrink.job import ShrinkJob
from playground.runs.shrink.layout import what_is_left
from playground.runs.shrink.record import Mark, Shrink, Stretch
from playground.runs.shrink.report import ShrinkReport
from playground.runs.shrink.wording import format_finding, format_rates, format_spent
from playground.tui.actions import Task, Where
from playground.tui.bar import Lines, Span, clip, paragraph, width_of
from playground.tui.screens.job_screen import JobScreen
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import (
    PAGING,
    HintTable,
    progress_spans,
    screen_bindings,
    study_bar,
)
from playground.tui.widgets.tinted_text import TintedText

_MOST_FINDING_ROWS = 4


class ShrinkScreen(JobScreen[None]):
    WHERE, TASK, KIND, STOP, FRAME_S = Where.SHRINK, Task.SHRINK, "shrink", "stop_shrink", 0.1
    BINDINGS: ClassVar[list[BindingType]] = [
        *screen_bindings(Where.SHRINK),
        Binding("up", "scroll_text(-1)", priority=True),
        Binding("down", "scroll_text(1)", priority=True),
        *PAGING,
    ]

    def __init__(self, main: MainScreen, source: Shrink | ShrinkJob, number: int | None) -> None:
        super().__init__(main, source if isinstance(source, ShrinkJob) else None, number)
        self.record = source.shrink if isinstance(source, ShrinkJob) else source
        self._shown: list[Stretch] = []
        self._laid_out: tuple[object, bool] | None = None
        self._hides_cuts, self._place = False, 0
        self._text = TintedText(self.state, self._style_of, lambda *_: None)
        self._finding = Lines(self.state, self._draw_finding)

    def compose(self) -> ComposeResult:
        yield from (self._bars[0], self._finding, self._text, self._bars[1])

    def report(self) -> Report:
        return ShrinkReport(self.record, self.number)

    def sync(self) -> None:
        styles, layout = self.state.styles, self.record.layout
        if self._laid_out != (layout, self._hides_cuts):
            self._laid_out = layout, self._hides_cuts
            self._shown = what_is_left(self.record) if self._hides_cuts else layout
            self._text.show_pieces([each.text for each in self._shown])
            self._place = -1
            self.action_next_kept()
        before, after = self.record.characters
        self._text.heading = f"request · {after:,} of {before:,} characters"
        marks = (Mark.KEPT, Mark.PINNED, Mark.CUT)
        self._text.legend = [
            *(Span(f" {m} ", self._style_for(m)) for m in marks),
            Span(" ", styles.text),
        ]
        for drawn in (self._finding, *self._bars):
            drawn.sync()

    def action_scroll_text(self, by: int) -> None:
        self._text.scroll_rows(by)

    def action_page(self, by: int) -> None:
        self._text.scroll_rows(by * self._text.room)

    def action_next_kept(self) -> None:
        if kept := [at for at, each in enumerate(self._shown) if each.mark is Mark.KEPT]:
            self._place = next((at for at in kept if at > self._place), kept[0])
            self._text.reveal(self._place)

    def action_hide_cuts(self) -> None:
        self._hides_cuts = not self._hides_cuts
        self.sync()

    def _style_of(self, at: int) -> Style:
        return self._style_for(self._shown[at].mark)

    def _style_for(self, mark: Mark) -> Style:
        styles = self.state.styles
        return {
            Mark.KEPT: styles.strong if self.is_working else styles.selected,
            Mark.PINNED: styles.text + Style(underline=True),
            Mark.FRAME: styles.muted,
            Mark.CUT: styles.border,
        }[mark]

    def _draw_finding(self, width: int) -> list[list[Span]]:
        shrink, styles = self.record, self.state.styles
        if self.is_working:
            said, tone = f"Cutting for as long as replies {shrink.behaviour}.", styles.text
        else:
            said, tone = format_finding(shrink), styles.strong if shrink.cured else styles.warning
        rows = paragraph(said, tone, width)[:_MOST_FINDING_ROWS]
        room = max(0, self.size.height // 4 - 2)
        for cause in (shrink.causes or [])[:room]:
            where = Span(f"   {clip(cause.where, width // 3)}: ", styles.muted)
            rows.append([where, Span(clip(cause.text, width - width_of([where]) - 1), styles.text)])
        for text in format_rates(shrink)[: 1 if self.is_working else None]:
            rows += paragraph(text, styles.muted, width)[:2]
        return rows

    def _draw_top(self, width: int) -> list[Span]:
        styles, spent = self.state.styles, format_spent(self.record)
        right = [Span(f"{spent} ", styles.text)]
        if isinstance(job := self.running_job, ShrinkJob):
            right[:0] = [Span(f"{job.shrinker.activity} · ", styles.muted)]
            right += progress_spans(self.state, job.progress.share)
        name = Span(self.title_of(self.record.model, self.record.label), styles.muted)
        return study_bar(self.state, self.KIND, name, right, width)

    def _hints(self) -> HintTable:
        shrink = self.record
        has_result = shrink.is_shown and not self.is_working
        return {
            ("stop_shrink", "stop"): self.is_working,
            ("shrink_further", "second cause" if shrink.rest else "resume"): has_result
            and (shrink.causes is None or (shrink.cured is False and shrink.works is None)),
            ("open_shrunk", "open in panes"): has_result,
            ("copy_shrunk", "curl"): has_result,
            ("shrunk_to_set", "add to a set"): has_result,
            ("hide_cuts", "show cuts" if self._hides_cuts else "hide cuts"): True,
            ("next_kept", "next kept"): True,
            ("export", "export"): has_result,
        }
