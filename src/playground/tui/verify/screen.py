"""The verify screen: the cause, the eight stages, and the evidence of the chosen one."""

from typing import ClassVar

from rich.style import Style
from textual.app import ComposeResult
from textual.binding import BindingType

from playground.core.text import spell_out
from playground.reports.formats import Report
from playground.runs.diff.report import format_kl, kl_step
from playground.runs.verify.job import VerifyJob
from playground.runs.verify.record import (
    KIND,
    Mark,
    Stage,
    StageResult,
    Stretch,
    Verdict,
    Verification,
    Verified,
)
from playground.runs.verify.report import VerifyReport, exhibits_of
from playground.runs.verify.wording import SIGNS, format_finding, format_stage, state_of
from playground.tui.actions import Task, Where
from playground.tui.bar import Lines, Span, clip, paragraph
from playground.tui.diff.drawing import legend
from playground.tui.screens.job_screen import JobScreen
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import PAGING, HintTable, screen_bindings
from playground.tui.widgets.tinted_text import TintedText

_MOST_FINDING_ROWS, _NAME_CELLS, _WIDEST_NAME = 4, 14, 32


class VerifyScreen(JobScreen[None]):
    WHERE, TASK, KIND, STOP = Where.VERIFY, Task.VERIFY, KIND, "stop_verify"
    BINDINGS: ClassVar[list[BindingType]] = [*screen_bindings(Where.VERIFY), *PAGING]

    def __init__(
        self, main: MainScreen, source: Verification | VerifyJob, number: int | None
    ) -> None:
        job = source if isinstance(source, VerifyJob) else None
        super().__init__(main, job, number)
        self.record = source.verification if isinstance(source, VerifyJob) else source
        self._verifier = job.verifier if job else None
        self._place = 0
        self._row: int | None = None
        """The stage that the user moved to. Until they move, it is that of the root cause."""
        self._stretches: list[Stretch] = []
        self._token: int | None = None
        self._text = TintedText(self.state, self._style_of, lambda at, _: self._point_at(at))
        self._stages = Lines(self.state, self._draw_stages)

    @property
    def model(self) -> Verified:
        return self.record.models[self._place]

    @property
    def stage(self) -> StageResult:
        stages = self.model.stages
        if self._row is not None:
            return stages[self._row]
        return next(
            (each for each in stages if each.findings), stages[[*Stage].index(Stage.NUMBERS)]
        )

    def compose(self) -> ComposeResult:
        yield from (self._bars[0], self._stages, self._text, self._bars[1])

    def report(self) -> Report:
        return VerifyReport(self.record, self.number)

    def sync(self) -> None:
        if (stretches := self._evidence()) != self._stretches:
            self._stretches, self._token = stretches, None
            self._text.show_pieces([each.text for each in stretches])
        self._text.heading = self.stage.stage.value
        if self._token is not None:
            token = self._stretches[self._token]
            self._text.heading += f" · {spell_out(token.text)} · KL {format_kl(token.kl)}"
        self._text.legend = legend(self.state.styles) if self._measured() else []
        self._text.refresh()
        for drawn in (self._stages, *self._bars):
            drawn.sync()

    def action_move(self, by: int) -> None:
        self.action_choose([*Stage].index(self.stage.stage) + by)

    def action_choose(self, row: int) -> None:
        self._row = max(0, min(row, len(Stage) - 1))
        self.sync()

    def action_verify_model(self, place: int | None = None) -> None:
        self._place = (self._place + 1 if place is None else place) % len(self.record.models)
        self._row = None
        self.sync()

    def action_page(self, by: int) -> None:
        self._text.scroll_rows(by * self._text.room)

    def action_rank(self, by: int) -> None:
        if ranking := sorted(self._measured(), key=lambda at: -(self._stretches[at].kl or 0)):
            rank = ranking.index(self._token) + by if self._token in ranking else 0
            self._point_at(ranking[rank % len(ranking)])
            self._text.reveal(ranking[rank % len(ranking)])

    def text_before_token(self) -> str:
        """Return the tinted text up to the chosen token, or nothing if none is chosen."""
        start = self._token or 0
        while start and self._stretches[start - 1].mark is not Mark.TITLE:
            start -= 1
        return "".join(each.text for each in self._stretches[start : self._token or 0])

    def _measured(self) -> list[int]:
        return [at for at, each in enumerate(self._stretches) if each.kl is not None]

    def _point_at(self, at: int) -> None:
        self._token = None if self._stretches[at].kl is None else at
        self.sync()

    def _is_pending(self, stage: StageResult) -> bool:
        return self.is_working and not self.model.error and stage not in self.model.results

    def _evidence(self) -> list[Stretch]:
        if self._is_pending(stage := self.stage):
            return [Stretch("This stage has not ended yet.", Mark.MUTED)]
        is_above = stage.findings[:1] == self.model.findings[:1] != []
        said = (
            [each.message for each in stage.findings[is_above:]]
            if stage.findings
            else [format_stage(stage)]
        )
        stretches = [Stretch(f"{text}\n\n") for text in (*said, *stage.notes)]
        for exhibit in exhibits_of(stage):
            stretches += [Stretch(f"{exhibit.title}\n", Mark.TITLE), *exhibit.stretches]
            stretches.append(Stretch("\n" if exhibit.text.endswith("\n") else "\n\n"))
        return stretches or [Stretch(format_stage(stage))]

    def _style_of(self, at: int) -> Style:
        styles, stretch = self.state.styles, self._stretches[at]
        if stretch.kl is not None:
            return styles.cursor if at == self._token else styles.ramp[kl_step(stretch.kl)]
        return {
            Mark.PLAIN: styles.text,
            Mark.MUTED: styles.muted,
            Mark.TITLE: styles.strong,
            Mark.REFERENCE: styles.success,
            Mark.MODEL: styles.error,
        }[stretch.mark]

    def _draw_stages(self, width: int) -> list[list[Span]]:
        styles, model = self.state.styles, self.model
        said, tone = format_finding(model), styles.strong
        if self.job and self.job.error:
            said, tone = str(self.job.error), styles.error
        elif self.is_working and not (
            model.findings or model.error or len(model.results) == len(Stage)
        ):
            said, tone = "Comparing each stage, with the earlier ones held equal.", styles.muted
        rows = [self._draw_models(width)] * (len(self.record.models) > 1)
        for text, style in ((said, tone), *((note, styles.warning) for note in model.notes)):
            rows += paragraph(text, style, width)[:_MOST_FINDING_ROWS]
        tones = {"passed": styles.success, "differs": styles.error, "unchecked": styles.warning}
        for at, stage in enumerate(model.stages):
            sign, words = Span(SIGNS[state_of(stage)], tones[state_of(stage)]), format_stage(stage)
            if self._is_pending(stage):
                is_current = self._verifier and self._verifier.current == (model, stage.stage)
                sign, words = Span("…" if is_current else "·", styles.muted), ""
            is_chosen, action = stage.stage is self.stage.stage, f"screen.choose({at})"
            name = f" {stage.stage:<{_NAME_CELLS}}"
            words, tone = (
                clip(words, width - len(name) - 5),
                styles.text if stage.findings else styles.muted,
            )
            rows.append([
                Span(" ▸ " if is_chosen else "   ", styles.primary), sign,
                Span(name, styles.strong if is_chosen else styles.text, action),
                Span(words, tone, action),
            ])  # fmt: skip
        return rows

    def _draw_models(self, width: int) -> list[Span]:
        styles, models = self.state.styles, self.record.models
        signs = {Verdict.SAME: "✓", Verdict.DIFFERS: "✗", Verdict.UNKNOWN: "?"}
        room = max(_NAME_CELLS, min(_WIDEST_NAME, (width - 1) // len(models) - 4))
        first = max(0, self._place - (width - 1) // (room + 4) + 1)
        spans = [Span(" ", styles.text)]
        for at, each in enumerate(models[first:], first):
            text = f" {signs[each.verdict]} {clip(self.title_of(each.model, each.label), room)} "
            style = styles.selected if at == self._place else styles.muted
            spans.append(Span(text, style, f"screen.verify_model({at})"))
        return spans

    def _draw_top(self, width: int) -> list[Span]:
        model, record = self.model, self.record
        reference = self.title_of(record.reference, record.label)
        names = f"{self.title_of(model.model, model.label)} against {reference}"
        return self.top_bar(names if self.is_working else f"{model.verdict} · {names}", width)

    def _hints(self) -> HintTable:
        has_request = self._token is not None or any(each.request for each in self.stage.findings)
        return {
            ("stop_verify", "stop"): self.is_working,
            ("previous_stage next_stage", "stage"): True,
            ("verify_model", "model"): len(self.record.models) > 1,
            ("worst_token", "worst token"): self._measured(),
            ("open_probe", "open in panes"): has_request and not self.is_working,
            ("export", "export"): not self.is_working,
        }
