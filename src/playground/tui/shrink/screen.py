"""The shrink screen: the request, whose cut parts fade as the search goes on, and the finding."""

from functools import partial
from itertools import accumulate, pairwise
from typing import ClassVar

from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from playground.core.request import ModelRef
from playground.runs.shrink.job import ShrinkJob
from playground.runs.shrink.layout import what_is_left
from playground.runs.shrink.record import Mark, Shrink, Stretch
from playground.runs.shrink.report import ShrinkReport
from playground.runs.shrink.wording import format_finding, format_rates, format_spent
from playground.tui.actions import Task, Where
from playground.tui.background import REQUESTS
from playground.tui.bar import Lines, Span, clip, spread, width_of
from playground.tui.dialogs.export import ExportDialog
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import (
    DrawnBar,
    ToolScreen,
    hints_row,
    product_name,
    progress_spans,
    screen_bindings,
)
from playground.tui.widgets.reports import note_lines
from playground.tui.widgets.tinted_text import TintedText

_FRAME_S, _MOST_FINDING_ROWS = 0.1, 4


class ShrinkScreen(ToolScreen[None]):
    WHERE, TASK = Where.SHRINK, Task.SHRINK
    BINDINGS: ClassVar[list[BindingType]] = [
        *screen_bindings(Where.SHRINK),
        Binding("up", "scroll_text(-1)", priority=True),
        Binding("down", "scroll_text(1)", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(self, main: MainScreen, source: Shrink | ShrinkJob, number: int | None) -> None:
        super().__init__(main)
        self.job = self._running_job = source if isinstance(source, ShrinkJob) else None
        self.record = source.shrink if isinstance(source, ShrinkJob) else source
        self._number = number
        self._shown: list[Stretch] = []
        self._laid_out: tuple[object, bool] | None = None
        self._hides_cuts, self._place = False, 0
        self._text = TintedText(self.state, self._style_of, lambda *_: None)
        self._finding = Lines(self.state, self._draw_finding)
        self._bars = DrawnBar(self.state, self._draw_top), DrawnBar(self.state, self._draw_hints)

    @property
    def is_working(self) -> bool:
        return self._running_job is not None

    def compose(self) -> ComposeResult:
        yield from (self._bars[0], self._finding, self._text, self._bars[1])

    def on_mount(self) -> None:
        if self.job:
            self.run_worker(self._run(self.job), group=REQUESTS)
            self._frames = self.set_interval(_FRAME_S, self.sync)
        self.sync()

    async def on_unmount(self) -> None:
        await self._save()

    def on_resize(self) -> None:
        self.sync()

    def sync(self) -> None:
        styles, layout = self.state.styles, self.record.layout
        if self._laid_out != (layout, self._hides_cuts):
            self._laid_out = layout, self._hides_cuts
            self._shown = what_is_left(self.record) if self._hides_cuts else layout
            texts = [each.text for each in self._shown]
            self._text.show("".join(texts), [*pairwise(accumulate(map(len, texts), initial=0))])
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

    async def action_stop_shrink(self) -> None:
        self.workers.cancel_group(self, REQUESTS)
        await self._end()

    def action_export(self) -> None:
        if self.is_working:
            key = self.state.keymap.label("stop_shrink")
            self.warn(f"Wait for it to end, or stop it with {key}.")
        else:
            report = partial(ShrinkReport, self.record, self._number)
            self.app.push_screen(ExportDialog("shrink", report))

    async def _run(self, job: ShrinkJob) -> None:
        await job.run()
        await self._end()

    async def _end(self) -> None:
        if self._running_job:
            await self._save()
            self._running_job = None
            self._frames.stop()
            self.sync()

    async def _save(self) -> None:
        if self.job:
            await self.job.keep()
            self._number = self.job.number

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
        said = f"Cutting for as long as replies {shrink.behaviour}."
        tone = styles.strong if shrink.cured else styles.warning
        if not self.is_working:
            said = format_finding(shrink)
        rows = [
            [Span(f" {line[0].text}", styles.text if self.is_working else tone)]
            for line in note_lines(self.state, said, width - 2)[:_MOST_FINDING_ROWS]
        ]
        room = max(0, self.size.height // 4 - 2)
        for cause in (shrink.causes or [])[:room]:
            where = Span(f"   {clip(cause.where, width // 3)}: ", styles.muted)
            rows.append([where, Span(clip(cause.text, width - width_of([where]) - 1), styles.text)])
        rates = format_rates(shrink)[: 1 if self.is_working else None]
        lines = (line for text in rates for line in note_lines(self.state, text, width - 2)[:2])
        return rows + [[Span(" ", styles.text), *line] for line in lines]

    def _draw_top(self, width: int) -> list[Span]:
        styles, spent = self.state.styles, format_spent(self.record)
        left = [product_name(self.state), Span(" shrink ", styles.selected)]
        right = [Span(f"{spent} ", styles.text)]
        if job := self._running_job:
            right[:0] = [Span(f"{job.shrinker.stage} · ", styles.muted)]
            right += [*progress_spans(self.state, job.progress.share), Span(" ", styles.text)]
        name = self.record.label or self.state.workbench.title_of(ModelRef.parse(self.record.model))
        model = clip(name, width - width_of([*left, *right]) - 2)
        return spread(
            [*left, Span(f" {model}", styles.muted)], Span(" ", styles.text), right, width
        )

    def _draw_hints(self, width: int) -> list[Span]:
        shrink = self.record
        has_result = shrink.is_shown and not self.is_working
        hints = {
            ("stop_shrink", "stop"): self.is_working,
            ("shrink_further", "second cause" if shrink.rest else "go on"): has_result
            and (shrink.causes is None or (shrink.cured is False and shrink.works is None)),
            ("open_shrunk", "open in panes"): has_result,
            ("copy_shrunk", "curl"): has_result,
            ("shrunk_to_set", "add to a set"): has_result,
            ("hide_cuts", "show cuts" if self._hides_cuts else "hide cuts"): True,
            ("next_kept", "next kept"): True,
            ("export", "export"): has_result,
        }
        return hints_row(self.state, hints, width)
