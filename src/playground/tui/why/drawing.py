"""The legend, the ranking and the notes of the why screen."""

from rich.style import Style

from playground.core.attribution import Unit
from playground.core.events import Status
from playground.core.request import BaseRequest
from playground.runs.why.report import (
    effect_step,
    format_cut,
    format_effect,
    format_overlap,
    format_without,
)
from playground.tui.bar import Span, clip, wrap_line
from playground.tui.state import AppState
from playground.tui.themes import Styles
from playground.tui.why.selection import Selection
from playground.tui.widgets.legend import floor_swatches

_MOST_NOTE_ROWS = 3


def effect_style(effect: float | None, floors: list[float], styles: Styles) -> Style:
    if effect is None:
        return styles.muted
    step = effect_step(effect, floors)
    return styles.lowered if step < 0 else styles.ramp[step]


def legend(selection: Selection, styles: Styles) -> list[Span]:
    floors = (f"{floor:.2g}" if floor < 10 else f"{floor:.0f}" for floor in selection.floors)
    return [
        Span(" raised by ", styles.muted),
        *floor_swatches(floors, styles),
        Span(" nats ", styles.muted),
        Span(" lowered ", styles.lowered),
    ]


def ranking(
    request: BaseRequest, selection: Selection, rows: int, width: int, styles: Styles
) -> list[list[Span]]:
    """Return a heading, and the rows of the ranking around the chosen one."""
    attribution, place = selection.attribution, selection.ranking.index(selection.chosen)
    top = max(0, place - rows + 1)
    position = f"{attribution.unit} {place + 1:,} of {len(selection.ranking):,}"
    heading = f"   effect  without it  {position}, strongest first"
    lines = [[Span(heading, styles.muted)]]
    for at, cut in enumerate(selection.ranking[top : top + rows], top):
        effect, click = selection.effects.get(cut), f"screen.choose({at})"
        where, text = format_cut(request, attribution, cut)
        mark = "◆" if selection.marked.issuperset(cut) else " "
        lines.append(
            [
                Span(f"{'▸' if at == place else ' '}{mark}", styles.primary, click),
                Span(
                    f"{format_effect(effect):>7}",
                    effect_style(effect, selection.floors, styles),
                    click,
                ),
                Span(
                    f"{format_without(attribution, selection.span, effect):>12}  {where}: ",
                    styles.muted,
                    click,
                ),
                Span(
                    clip(text, width - len(where) - 26),
                    styles.strong if at == place else styles.text,
                    click,
                ),
            ]
        )
    return lines


def notes(state: AppState, selection: Selection, running: bool, width: int) -> list[list[Span]]:
    attribution, label = selection.attribution, state.keymap.label
    texts = [attribution.error and f"{attribution.error} {label('why_model')} tries another model."]
    if attribution.status is Status.CANCELLED and not running:
        texts.append(f"Some sources are not measured yet. {label('resume_why')} resumes.")
    if overlap := format_overlap(attribution, selection.span):
        is_found = any(selection.effects.get(cut) for cut in attribution.together)
        texts.append(
            overlap if is_found or running else f"{overlap} {label('cut_together')} finds them."
        )
    if attribution.has_image and not (
        attribution.by is Unit.REGION or attribution.partial or running
    ):
        texts.append(
            f"To see which part of the image, press {label('why_unit')} and choose region."
        )
    warning = state.styles.warning
    lines = [line for text in (*texts, *attribution.notices) for line in wrap_line(text, width - 2)]
    if rest := " ".join(lines[_MOST_NOTE_ROWS - 1 :]):
        lines[_MOST_NOTE_ROWS - 1 :] = [clip(rest, width - 2)]
    return [[Span(f" {line}", warning)] for line in lines]
