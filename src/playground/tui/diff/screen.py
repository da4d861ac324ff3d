"""The diff screen: a text tinted by divergence, with both distributions at the chosen token."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import ClassVar

import numpy as np
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import BindingType

from playground.core.diff import Compared, Diff
from playground.core.text import spell_out
from playground.reports.formats import Report
from playground.runs.diff.job import DiffJob
from playground.runs.diff.kl import floats, token_spans, worst_first
from playground.runs.diff.report import (
    findings,
    format_diff,
    format_finding,
    format_kl,
    input_differences,
    kl_step,
    prompt_of,
)
from playground.runs.diff.views import DiffReport, diff_view
from playground.tui.actions import Task, Where
from playground.tui.bar import Lines, Span, paragraph
from playground.tui.dialogs.summary import SummaryDialog
from playground.tui.diff import drawing
from playground.tui.screens.job_screen import JobScreen
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import PAGING, HintTable, screen_bindings
from playground.tui.widgets.tinted_text import TintedText

_MOST_NOTE_ROWS, _MOST_DIFFERENCE_ROWS = 3, 4


class DiffScreen(JobScreen[list[str]]):
    """Its result is what each model had read before the chosen token, the reference first."""

    WHERE, TASK, KIND, STOP = Where.DIFF, Task.DIFF, "diff", "stop_diff"
    BINDINGS: ClassVar[list[BindingType]] = [*screen_bindings(Where.DIFF), *PAGING]

    def __init__(self, main: MainScreen, source: Diff | DiffJob, number: int | None) -> None:
        super().__init__(main, source if isinstance(source, DiffJob) else None, number)
        self._diff = source.diff if isinstance(source, DiffJob) else source
        self._place = 0
        self._shown_prompt: str | None = None
        self._cursor: int | None = None
        """The token that the user moved to. Until they move, the worst token is chosen."""
        self._chosen: int | None = None
        self._is_new_model = False
        """Whether the token was chosen under another model, so that ranks begin again."""
        self._text = TintedText(self.state, self._token_style, lambda at, _: self._go_to(at))
        self._figures = Lines(self.state, self._draw_figures)
        self._distributions = Lines(self.state, self._draw_distributions)
        self._read_figures()

    @property
    def _model(self) -> Compared:
        return self._diff.models[self._place]

    @property
    def _token(self) -> int | None:
        if not len(self._ranking):
            return None
        return (
            int(self._ranking[0]) if self._cursor is None else min(self._cursor, len(self._kl) - 1)
        )

    def compose(self) -> ComposeResult:
        yield from (self._bars[0], self._figures, self._text, self._distributions, self._bars[1])

    def report(self) -> Report:
        return DiffReport(self._diff, self.number)

    def sync(self) -> None:
        diff, before = self._diff, self._token
        if diff.spans and (prompt := prompt_of(diff, self._model)) != self._shown_prompt:
            self._shown_prompt = prompt
            self._text.show(prompt + diff.text, token_spans(diff)[:, :2] + len(prompt))
            before = None
        self._read_figures()
        self._figures.sync()
        self._show_token(before)

    def action_step(self, by: int) -> None:
        self._go_to((self._token or 0) + by)

    def action_climb(self, by: int) -> None:
        if self._token is not None:
            self._go_to(self._text.span_beside(self._token, by))

    def action_page(self, by: int) -> None:
        self.action_climb(by * self._text.room)

    def action_rank(self, by: int) -> None:
        if self._token is not None:
            rank = 0 if self._is_new_model and self._rank() else self._rank() + by
            self._go_to(int(self._ranking[max(0, min(rank, len(self._ranking) - 1))]))

    def action_diff_model(self) -> None:
        self.action_choose((self._place + 1) % len(self._diff.models))

    def action_choose(self, place: int) -> None:
        self._is_new_model, self._place = place != self._place, place
        self.sync()

    def action_open_token(self) -> None:
        if self._diff.positions is not None:
            self.warn("The file did not hold the text before this token. Run the diff again.")
        elif self._token is not None:
            diff = self._diff
            start, _, opened = token_spans(diff)[self._token]
            prompts = [prompt_of(diff, each) for each in (diff.reference, *diff.models)]
            self.dismiss([("" if opened else each) + diff.text[opened:start] for each in prompts])

    def action_diff_summary(self) -> None:
        self.app.push_screen(SummaryDialog(diff_view(self._diff), [*findings(self._diff)]))

    def _read_figures(self) -> None:
        self._kl, self._ranking = floats(self._model.kl), worst_first(self._model)

    def _rank(self) -> int:
        """Return the chosen token's rank. One that was not compared comes after all others."""
        return int(next(iter(np.flatnonzero(self._ranking == self._token)), len(self._ranking)))

    def _go_to(self, token: int) -> None:
        before, self._cursor, self._is_new_model = self._token, max(0, token), False
        self._show_token(before)

    def _show_token(self, before: int | None) -> None:
        text, diff = self._text, self._diff
        self._chosen = self._token
        text.heading, text.legend = "text", drawing.legend(self.state.styles)
        if (at := self._token) is not None:
            start, end, _ = token_spans(diff)[at]
            place = f"{self._rank() + 1:,} of {len(self._ranking):,}, worst first"
            if diff.positions:
                place = f"character {diff.positions[at]:,} of a text that is not known"
            elif math.isnan(self._kl[at]):
                place = "this model predicts no token that begins here"
            text.heading = (
                f"{spell_out(diff.text[start:end])} · KL {format_kl(float(self._kl[at]))} · {place}"
            )
            if at != before or self._cursor is None:
                text.reveal(at)
        text.refresh()
        for drawn in (self._distributions, *self._bars):
            drawn.sync()

    def _token_style(self, at: int) -> Style:
        styles = self.state.styles
        if at == self._chosen:
            return styles.cursor
        if at >= len(self._kl) or math.isnan(self._kl[at]):
            return styles.muted
        return styles.ramp[kl_step(float(self._kl[at]))]

    def _draw_figures(self, width: int) -> list[list[Span]]:
        styles, rows = self.state.styles, max(1, self.size.height // 8)

        def notes(texts: Iterable[str], most: int) -> list[list[Span]]:
            lines = (line for text in texts for line in paragraph(text, styles.warning, width))
            return [*islice(lines, most)]

        differences = input_differences(self._diff, [self._model]) or input_differences(self._diff)
        later = [self.refusal, *([] if self.is_working else findings(self._diff))]
        finding = "" if differences or self.is_working else format_finding(self._diff, self._model)
        return [
            *notes(differences, _MOST_DIFFERENCE_ROWS),
            *([[Span(f" {finding}", styles.strong)]] if finding else []),
            *drawing.figures(self._diff, self._place, rows, width, styles),
            *notes(later, _MOST_NOTE_ROWS),
        ]

    def _draw_distributions(self, width: int) -> list[list[Span]]:
        if (at := self._token) is None or math.isnan(self._kl[at]):
            return []
        diff, model, rows = self._diff, self._model, max(2, min(10, self.size.height // 5))
        logprobs = float(floats(diff.reference.logprobs)[at]), float(floats(model.logprobs)[at])
        return drawing.distributions(diff, model, at, logprobs, rows, width, self.state.styles)

    def _draw_top(self, width: int) -> list[Span]:
        return self.top_bar(format_diff(self._diff), width)

    def _hints(self) -> HintTable:
        return {
            ("stop_diff", "stop"): self.is_working,
            ("next_worst", "worst token"): True,
            ("diff_left diff_right", "token"): True,
            ("diff_model", "model"): len(self._diff.models) > 1,
            ("diff_summary", "summary"): True,
            ("open_token", "open in panes"): True,
            ("export", "export"): not self.is_working,
        }
