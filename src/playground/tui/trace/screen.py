"""The trace screen: its table of steps, with the run's state above and the keys below."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from playground.runs.trace.report import TraceReport
from playground.runs.trace.summary import faults, format_headline
from playground.tui.actions import Task, Where
from playground.tui.bar import Span, clip, spread, width_of
from playground.tui.dialogs.export import ExportDialog
from playground.tui.open_trace import OpenTrace
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import (
    SHARED,
    HintTable,
    ToolScreen,
    own_tab,
    screen_bindings,
)
from playground.tui.trace.table import StepTable

_SHARED = {"trace": "dismiss", **SHARED}
_POLL_S = 0.25
_LEAST_TITLE = 12


class TraceScreen(ToolScreen[None]):
    WHERE, TASK, SHARED = Where.TRACE, Task.TRACE, _SHARED
    BINDINGS: ClassVar[list[BindingType]] = screen_bindings(Where.TRACE, _SHARED)

    def __init__(self, main: MainScreen, shown: OpenTrace) -> None:
        super().__init__(main)
        self.shown = shown
        self._table = StepTable(self.state, shown)

    def compose(self) -> ComposeResult:
        yield from (self._bars[0], self._table, self._bars[1])

    def on_mount(self) -> None:
        if self.shown.program:  # whose other agents go on while one is held
            self.set_interval(_POLL_S, self.sync)

    def on_screen_resume(self) -> None:
        self.sync()

    def sync(self) -> None:
        self._table.draw()
        for bar in self._bars:
            bar.sync()

    def action_suspect_step(self) -> None:
        shown, steps = self.shown, self.shown.trace.steps
        parting = shown.trace.parting.step if shown.trace.parting else None
        for at in (*range(shown.place + 1, len(steps)), *range(min(shown.place + 1, len(steps)))):
            if faults(steps[at]) or steps[at].reply.error or steps[at].number == parting:
                shown.choose(at)
                self.sync()
                return
        self.warn("No step has failed, repeated a call, broken a schema or changed its prompt.")

    def action_export(self) -> None:
        report = TraceReport(self.shown.trace, self.shown.number)
        self.app.push_screen(ExportDialog(report.title, lambda: report))

    def _draw_top(self, width: int) -> list[Span]:
        styles, trace, program = self.state.styles, self.shown.trace, self.shown.program
        left, right = own_tab(self.state, "trace"), list[Span]()
        if stops := self.shown.stops:
            numbers = ", ".join(str(stop.step.number) for stop in stops[:3])
            right.append(Span(f" ● stopped at step {numbers} ", styles.primary))
        elif program:
            right.append(
                Span(" ■ ended " if program.exited.done() else " ● running ", styles.muted)
            )
        room, headline = width - width_of([*left, *right]) - 2, format_headline(trace)
        if (spare := room - len(headline) - 3) >= _LEAST_TITLE:
            headline = f"{clip(trace.name or trace.title, spare)} · {headline}"
        left.append(Span(f"  {clip(headline, room)}", styles.text))
        return spread(left, Span(" ", styles.text), right, width)

    def _hints(self) -> HintTable:
        stops, steps = self.shown.stops, self.shown.trace.steps
        return {
            ("open_step", "open in panes"): steps,
            ("continue_program", "continue"): stops,
            ("next_step", "next step"): stops,
            ("edit_step", "edit"): stops,
            ("why_step", "why"): steps,
            ("shrink_step", "shrink"): steps,
            ("suspect_step", "next suspect"): steps,
            ("export", "export"): steps,
            ("trace", "panes"): True,
            ("quit", "end the program" if stops else "quit"): True,
        }
