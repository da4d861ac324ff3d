"""The why screen: the prompt, tinted by each source's effect on the reply's selected tokens."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import ClassVar

from rich.style import Style
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical

from playground.analysis.confidence import ramp_step
from playground.analysis.sources import spans_of
from playground.core.attribution import Attribution, Cut, Rival, Source, Unit
from playground.core.conversation_tree import Turn
from playground.core.errors import UsageError
from playground.core.events import Status
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.core.text import excerpt
from playground.core.token_place import TokenPlace
from playground.reports.quantities import format_count
from playground.runs.why.focus import Excerpt
from playground.runs.why.picture import pictures_of
from playground.runs.why.report import (
    format_chance,
    format_effect,
    format_finding,
    format_selection,
    lay_out,
)
from playground.runs.why.search import (
    can_search,
    most_searched,
    note_together,
    search,
    split_group,
    unmeasured,
)
from playground.runs.why.work import NEEDS_THE_PROMPT, Attributor, attribution_for
from playground.session.scoring import local_models, scorers
from playground.tui.actions import Task, Where
from playground.tui.background import REQUESTS, start_latest
from playground.tui.bar import Lines, Span, clip, wrap_line
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.dialogs.edit import EditDialog
from playground.tui.errors import logged
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import (
    PAGING,
    HintTable,
    ToolScreen,
    progress_spans,
    screen_bindings,
    study_bar,
)
from playground.tui.why import drawing
from playground.tui.why.picture_view import PictureView
from playground.tui.why.selection import Selection
from playground.tui.widgets.tinted_text import TintedText

_FRAME_S, _WIDE, _FINDING_ROWS = 0.05, 140, 2


class WhyScreen(ToolScreen[list[Source]]):
    """Its result is what to cut out of the prompt, for a rerun."""

    WHERE, TASK = Where.WHY, Task.WHY
    BINDINGS: ClassVar[list[BindingType]] = [*screen_bindings(Where.WHY), *PAGING]

    def __init__(
        self,
        main: MainScreen,
        turn: Turn,
        attribution: Attribution,
        wanted: Excerpt | None,
        measures: bool = True,
    ) -> None:
        """Without `measures`, an unfinished attribution waits until the user resumes it."""
        super().__init__(main)
        self._turn, self._measures = turn, measures
        self._wanted: Excerpt | str | None = wanted
        self._selection = Selection(attribution)
        self._attributor: Attributor | None = None
        """The attributor that is measuring now, if any."""
        self._is_stale = self._has_tokens = False
        self._followed: Cut = ()
        self._prompt = TintedText(self.state, self._source_style, self._point_at_source)
        self._reply = TintedText(self.state, self._token_style, self._point_at_token)
        self._finding = Lines(self.state, self._draw_finding)
        self._ranking = Lines(self.state, self._draw_ranking)
        self._prompt.id = "prompt"
        self._picture = PictureView(self.state, self._point_at_source)

    def compose(self) -> ComposeResult:
        figures = Vertical(self._reply, self._ranking, id="figures")
        yield from (self._bars[0], self._finding)
        yield from (Vertical(self._prompt, self._picture, figures, id="findings"), self._bars[1])

    async def on_mount(self) -> None:
        await self._show(self._selection.attribution, self._measures)

    def on_resize(self) -> None:
        self.sync()

    def sync(self) -> None:
        selection, attribution = self._selection, self._selection.attribution
        if attribution.tokens and not self._has_tokens:
            self._has_tokens = True
            self._reply.show_pieces([token.text for token in attribution.tokens])
            selection.select(
                self._wanted.among(attribution.tokens)
                if isinstance(self._wanted, Excerpt)
                else attribution.span
            )
            self._reply.reveal(selection.cursor)
        selection.update()
        self._is_stale, span = False, selection.span
        if selection.chosen != self._followed:
            self._followed = selection.chosen
            self._prompt.reveal(selection.chosen[0])
        self._prompt.heading, self._prompt.legend = (
            "prompt",
            drawing.legend(selection, self.state.styles),
        )
        what = (
            "the whole reply"
            if span is None
            else f"{format_count(len(span), 'token')} of the reply"
        )
        logprob = attribution.logprob(span)
        figures = "" if logprob is None else f" · {format_chance(logprob)} · logprob {logprob:.2f}"
        if (gap := attribution.gap(span)) is not None:
            what, figures = format_selection(attribution, span), f" · gap {format_effect(gap)} nats"
        self._reply.heading = what + figures
        self.set_class(self.size.width >= _WIDE, "wide")
        self._reply.styles.height = 2 + min(
            len(self._reply.wrapped.rows), max(1, self.size.height // 6)
        )
        self._picture.show(selection.effects, selection.chosen)
        for part in (self._prompt, self._reply):
            part.refresh()
        for drawn in (self._finding, self._ranking, *self._bars):
            drawn.sync()

    @property
    def rival(self) -> Rival | None:
        """The text that the selection is weighed against."""
        return self._selection.attribution.rival_at(self._selection.span)

    def selected_place(self) -> tuple[Reply, TokenPlace]:
        """Return where the selection starts among the tokens of the model that wrote it."""
        reply, wanted = self._turn.reply, self._selection.excerpt if self._has_tokens else None
        if self._selection.attribution.partial:
            raise UsageError(NEEDS_THE_PROMPT)
        if wanted is None or (place := wanted.start_in(reply)) is None:
            raise UsageError("Select a token of the reply first, with the arrows.")
        return reply, place

    def action_step(self, by: int, extends: bool = False) -> None:
        selection = self._selection
        edge = 0 if by > 0 else len(selection.attribution.tokens)
        self._point_at_token(selection.cursor + by if selection.span else edge, extends)

    def action_why_all(self) -> None:
        self._select(None)

    def action_why_versus(self) -> None:
        own = self._selection.attribution

        async def weigh(text: str) -> None:
            if text.strip():
                await self._change(ModelRef.parse(own.model), own.by, Rival(text))

        if own.span is None or not self._has_tokens:
            self.warn("Select some of the reply first, to weigh another text against it.")
        elif self._has_prompt():
            title = f"Why {format_selection(own, own.span).partition(' over ')[0]}, and not"
            self.main.ask(EditDialog(self.state, title, "", str, "measure"), weigh)

    def action_why_field(self) -> None:
        attribution = self._selection.attribution

        def option(name: str, start: int, end: int) -> tuple[Item, range]:
            value = "".join(token.text for token in attribution.tokens[start:end])
            chance = format_chance(attribution.logprob(span := range(start, end)))
            return Item(f"{excerpt(name, 60)} = {excerpt(value, 100)}", chance), span

        if attribution.fields:
            self.main.ask(
                Menu("Explain a field", [option(*each) for each in attribution.fields]),
                self._select,
            )
        else:
            self.warn("This reply has no fields: it is not JSON, and calls no tool with any.")

    def action_rank(self, by: int) -> None:
        self.action_choose(self._selection.ranking.index(self._selection.chosen) + by)

    def action_choose(self, place: int) -> None:
        ranking = self._selection.ranking
        self._selection.choose(ranking[max(0, min(place, len(ranking) - 1))])
        self.sync()

    def action_page(self, by: int) -> None:
        self._prompt.scroll_rows(by * self._prompt.room)

    def action_mark_source(self) -> None:
        self._selection.toggle_mark()
        self.sync()

    def action_rerun_without(self) -> None:
        if self._has_prompt():
            self.dismiss(spans_of(self._selection.attribution.sources, self._selection.to_cut))

    async def action_cut_together(self) -> None:
        selection, attribution = self._selection, self._selection.attribution
        if not self._is_idle():
            return
        if selection.marked:
            note_together(attribution, cut := selection.to_cut)
            selection.choose(cut)
            await self._measure([unmeasured(attribution, [cut])], 1)
        elif can_search(attribution):
            await self._measure(search(attribution, selection.span), most_searched(attribution))
        else:
            self.warn(f"Mark some sources first, with {self.state.keymap.label('mark_source')}.")

    async def action_finer(self) -> None:
        attribution, group = self._selection.attribution, self._selection.chosen
        if len(group) == 1 or group not in attribution.groups:
            self.warn("This is not a group of sources that can be split.")
        elif self._is_idle():
            split_group(attribution, group)
            await self._measure([cuts := unmeasured(attribution, attribution.groups)], len(cuts))

    def action_why_unit(self) -> None:
        own = self._selection.attribution
        menu = Menu(
            "Cut the prompt by", [(Item(unit), unit) for unit in Unit], [*Unit].index(own.by)
        )
        self.main.ask(menu, partial(self._change, ModelRef.parse(own.model)))

    def action_why_model(self) -> None:
        workbench, by = self.state.workbench, self._selection.attribution.by
        models = [
            *(pane.model for pane in scorers(workbench)),
            *(ModelRef.parse(each.model) for each in self._turn.attributions),
        ]
        options = [(Item(workbench.title_of(model)), model) for model in dict.fromkeys(models)]
        self.main.ask(Menu("Examine it under", options), lambda model: self._change(model, by))

    def action_stop_why(self) -> None:
        self.workers.cancel_group(self, REQUESTS)
        self._attributor = None
        self.sync()

    async def action_resume_why(self) -> None:
        if self._attributor is None and self._has_prompt():
            await self._measure(None, 0)

    async def action_export(self) -> None:
        await self.action_command("history:export")

    async def _change(self, model: ModelRef, by: Unit, rival: Rival | None = None) -> None:
        own, client = self._selection.attribution, self.state.workbench.client
        if kept := own.rival_at(own.span) if self._has_tokens else own.rival:
            rival = rival or Rival(kept.text)
        try:
            attribution = await attribution_for(client, self._turn, model, by, rival=rival)
        except UsageError as error:
            self.warn(logged(error))
            return
        self._wanted = (self._selection.excerpt or "") if self._has_tokens else self._wanted
        await self._show(attribution)

    async def _show(self, attribution: Attribution, measures: bool = True) -> None:
        others = [
            each for each in self._turn.attributions if each is not attribution and each.tokens
        ]
        pictures = []
        if attribution.by is Unit.REGION:
            try:
                pictures = await asyncio.to_thread(
                    pictures_of, self._turn.reply.request, attribution
                )
            except UsageError as error:
                self.warn(logged(error))
        self._picture.pictures = pictures
        self._picture.display = bool(pictures) and self.state.styles.tinted
        self._prompt.display = not self._picture.display
        self._turn.attributions = [*others, attribution]
        self._selection, self._has_tokens, self._followed = Selection(attribution), False, ()
        self._prompt.show(*lay_out(self._turn.reply.request, attribution))
        self._reply.show(self._turn.reply.text, [])
        self.action_stop_why()
        if measures and attribution.status is not Status.COMPLETED:
            await self._measure(None, 0)

    def _has_prompt(self) -> bool:
        if is_partial := self._selection.attribution.partial:
            self.warn(NEEDS_THE_PROMPT)
        return not is_partial

    def _is_idle(self) -> bool:
        if is_busy := self._attributor is not None or not self._has_tokens:
            self.warn("Wait until the sources have been measured.")
        return not is_busy and self._has_prompt()

    async def _measure(self, steps: Iterable[Sequence[Cut]] | None, requests: int) -> None:
        """Measure some rounds of cuts, or all. Ask first if that sends requests to a server."""
        client, attribution = self.state.workbench.client, self._selection.attribution
        attributor = Attributor(client, self._turn.reply, attribution, self._wanted)
        requests = attributor.most_requests if steps is None else requests

        async def run() -> None:
            await attributor.run(steps)
            self._attributor = None
            self.sync()

        def start() -> None:
            self._attributor, attributor.on_change = attributor, self._sync_soon
            start_latest(self, REQUESTS, run)
            self.sync()

        if requests < 2 or await attributor.is_free():
            start()
            return
        workbench, own = self.state.workbench, ModelRef.parse(attribution.model)
        local = {model: workbench.title_of(model) for model in await local_models(workbench)}
        self.main.ask(
            ConfirmRequests(own, requests, local),
            lambda model: start() if model == own else self._change(model, attribution.by),
        )

    def _sync_soon(self) -> None:
        self.state.touch()
        if not self._is_stale and self.is_attached:
            self._is_stale = True
            self.set_timer(_FRAME_S, self.sync)

    def _select(self, span: range | None) -> None:
        self._selection.select(span)
        if span:
            self._reply.reveal(span[0])
        self.sync()

    def _point_at_token(self, token: int, extends: bool) -> None:
        if self._has_tokens:
            self._selection.go_to(token, extends)
            self._reply.reveal(self._selection.cursor)
            self.sync()

    def _point_at_source(self, source: int, dragged: bool) -> None:
        self._selection.choose(group := self._selection.group_of[source])
        self._followed = group
        self.sync()

    def _source_style(self, source: int) -> Style:
        selection, styles = self._selection, self.state.styles
        effect = selection.effects.get(selection.group_of[source])
        style = drawing.effect_style(effect, selection.floors, styles)
        style += styles.chosen if source in self._followed else None
        return style + Style(strike=True) if source in selection.marked else style

    def _token_style(self, at: int) -> Style:
        selection, styles = self._selection, self.state.styles
        if selection.span and at in selection.span:
            return styles.selected
        logprob = selection.attribution.tokens[at].logprob
        return styles.reasoning if logprob is None else styles.ramp[ramp_step(logprob)]

    def _finding_lines(self, width: int) -> list[str]:
        finding = format_finding(self._turn.reply.request, self._selection.attribution)
        lines = wrap_line(finding, width - 2)
        rows = _FINDING_ROWS - (width >= _WIDE and len(lines) < 2)  # fixed, so that nothing jumps
        return [*[*lines, ""][: rows - 1], clip(" ".join(lines[rows - 1 :]), width - 2)]

    def _draw_finding(self, width: int) -> list[list[Span]]:
        return [[Span(f" {line}", self.state.styles.strong)] for line in self._finding_lines(width)]

    def _draw_ranking(self, width: int) -> list[list[Span]]:
        """The ranking has all the height beside the prompt, or what a short one leaves under it."""
        is_wide, height = width >= _WIDE, self.size.height
        taken = (
            len(self._finding_lines(width))
            + 3
            + 2
            + min(len(self._reply.wrapped.rows), max(1, height // 6))
        )
        taken += (
            0
            if is_wide
            else height
            if self._picture.display
            else len(self._prompt.wrapped.rows) + 2
        )
        width //= 2 if is_wide else 1
        notes = drawing.notes(self.state, self._selection, bool(self._attributor), width)
        rows = max(1, height // 6, height - taken - len(notes))
        request, styles = self._turn.reply.request, self.state.styles
        return drawing.ranking(request, self._selection, rows, width, styles) + notes

    def _draw_top(self, width: int) -> list[Span]:
        styles, reply, title_of = self.state.styles, self._turn.reply, self.state.workbench.title_of
        model = ModelRef.parse(self._selection.attribution.model)
        right = []
        if running := self._attributor:
            right = [Span(f"{running.progress_text} ", styles.text)]
            right += progress_spans(self.state, running.done / max(1, running.total))
        is_own = reply.is_score or model == reply.model
        words = title_of(model) + (
            "" if is_own else f"'s view of a reply by {title_of(reply.model)}"
        )
        tone = styles.muted if is_own else styles.warning
        return study_bar(self.state, "why", Span(words, tone), right, width)

    def _hints(self) -> HintTable:
        selection, attribution = self._selection, self._selection.attribution
        return {
            ("stop_why", "stop"): self._attributor,
            ("why_left why_right", "token"): True,
            ("stronger_source weaker_source", "source"): True,
            ("rerun_without", "rerun without"): True,
            ("finer", "finer"): len(selection.chosen) > 1
            and selection.chosen in attribution.groups,
            ("cut_together", "cut together"): selection.marked,
            ("mark_source", "mark"): True,
            ("why_all", "all"): selection.span,
            ("why_versus", "versus"): selection.span and not attribution.partial,
            ("why_layers", "layers"): selection.span
            and not (attribution.partial or attribution.has_image),
            ("why_field", "field"): attribution.fields,
            ("why_unit", f"by {attribution.by}"): not attribution.partial,
            ("why_model", "model"): True,
            ("export", "export"): True,
        }


class ConfirmRequests(Menu[ModelRef]):
    """Asks whether to send a server this many requests, or to use a local model instead."""

    def __init__(self, model: ModelRef, count: int, local: Mapping[ModelRef, str]) -> None:
        send = Item(f"Send up to {count:,} requests to score", "a server may charge for them")
        others = [
            (Item(f"Examine it under {title}", "free"), each) for each, title in local.items()
        ]
        super().__init__(f"Ask {model}", [(send, model), *others])
