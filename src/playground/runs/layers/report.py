"""The report of `layers`. Scripts depend on the fields of its JSON: add, but change none."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Group, RenderableType
from rich.style import Style
from rich.text import Text

from playground.config.themes import bundled_theme
from playground.core.events import Alternative
from playground.core.steering import format_vectors
from playground.core.text import one_line, spell_out
from playground.reports.formats import Block, Heading, Report
from playground.reports.page import fill_page
from playground.reports.tables import tables_view
from playground.runs import EXPORT_VERSION
from playground.runs.layers import wording
from playground.runs.layers.record import KIND, Layers, Lens
from playground.runs.layers.wording import Cell
from playground.runs.outlines import write_record

Draw = Callable[[Lens, int, int], Cell]
_MOST_PRINTED, _CELL = 10, 7


def layers_json(record: Layers, number: int | None) -> dict[str, Any]:
    results = [_lens_json(each, record.lenses[0]) for each in record.lenses]
    head = {"version": EXPORT_VERSION, "kind": KIND, "id": number, "status": record.status.value}
    return head | {"results": results}


def _lens_json(lens: Lens, first: Lens) -> dict[str, Any]:
    places, layers, patching = range(len(lens.tokens)), range(len(lens.layers)), lens.patching

    def grid(columns: dict[int, Any], count: int) -> list[list[Any]]:
        return [[columns[at][n] if at in columns else None for at in places] for n in range(count)]

    named = {at: [*map(_alternative, own)] for at, own in lens.columns.items()}
    return {
        "model": lens.model,
        "label": lens.label or None,
        "steer": format_vectors(lens.text.vectors) or None,
        "target": lens.target if lens.layers else None,
        "versus": lens.versus,
        "finding": wording.sentences_of(lens, first)[0],
        "leads_from": wording.leads_from(lens),
        "parts_at": wording.parts_at(lens),
        "tokens": lens.tokens,
        "layers": [
            {"layer": at, **msgspec.structs.asdict(each)}
            | {"top": [*map(_alternative, each.top)]}
            | {"distance": lens.distances[at] if lens.distances else None}
            for at, each in enumerate(lens.layers)
        ],
        "map": grid(named, len(layers)) if named else None,
        "patching": patching
        and {
            "own": patching.own,
            "source": patching.source,
            "tokens": lens.tokens,
            "source_tokens": [
                (at is not None and patching.tokens[at]) or None for at in patching.places
            ],
            "effects": grid(patching.columns, len(layers) - 1),
        },
        "notices": lens.notices,
        "error": lens.error or None,
    }


def _alternative(each: Alternative) -> dict[str, Any]:
    return {"text": each.text, "logprob": each.logprob}


def maps_of(lens: Lens) -> Iterator[tuple[str, Draw, int]]:
    """Yield each map's title, what draws its cells, and how many layers it has."""
    if lens.patching:
        yield "How much of the gap each state restores", wording.patch_cell, len(lens.layers) - 1
    if lens.columns:
        yield "Each layer's likeliest next token", wording.lens_cell, len(lens.layers)


def layers_view(record: Layers) -> Group:
    parts: list[RenderableType] = []
    for lens in (each for each in record.lenses if each.layers):
        finding, *others = wording.sentences_of(lens, record.lenses[0])
        parts += [Text(), Text(one_line(wording.name_of(lens)), "dim")]
        parts += [Text(one_line(finding), "bold"), *(Text(one_line(each)) for each in others)]
        parts += [tables_view([wording.lens_table(lens)]), Text(wording.CAUTION, "dim")]
        for title, draw, count in maps_of(lens):
            parts += [Text(), Text(title, "bold"), *_printed(lens, draw, count)]
    return Group(*parts[1:])


def _printed(lens: Lens, draw: Draw, count: int) -> Iterator[Text]:
    """Yield the rows of a map. Of a long prompt, they have the last place and the strongest."""

    def strength(at: int) -> tuple[bool, int, int]:
        steps = (abs(draw(lens, layer, at).step or 0) for layer in range(count))
        return at == len(lens.tokens) - 1, max(steps) * (draw is wording.patch_cell), at

    def fitted(text: str, style: Style | str = "") -> Text:
        cell = Text(one_line(text), style)
        cell.truncate(_CELL - 1, overflow="ellipsis")
        cell.align("right", _CELL)
        return cell

    theme = bundled_theme("dark")
    tints = [Style(color=theme.colours["foreground"], bgcolor=each) for each in theme.ramp]
    styles: dict[int | None, Style | str] = {-1: "italic red", **dict(enumerate(tints, 1))}
    places = sorted(sorted(range(len(lens.tokens)), key=strength)[-_MOST_PRINTED:])
    for head, texts in (("token", map(str, places)), ("layer", (lens.tokens[at] for at in places))):
        yield Text.assemble(*map(fitted, [head, *map(spell_out, texts)]), style="dim")
    for layer in range(count):
        cells = (draw(lens, layer, at) for at in places)
        drawn = (fitted(each.text, styles.get(each.step, "")) for each in cells)
        yield Text.assemble(fitted(str(layer), "dim"), *drawn)


def plots_of(lens: Lens) -> Iterator[tuple[str, str, str, list[list[float]]]]:
    """Yield each plot's title, its top and bottom labels, and its lines, from 0 to 1."""
    sides = [[(each.logprob, each.rank) for each in lens.layers]]
    if lens.versus is not None:
        sides.append([(each.versus_logprob, each.versus_rank or 1) for each in lens.layers])
    chances = [[0 if value is None else math.exp(value) for value, _ in each] for each in sides]
    yield "probability", "100%", "0", chances
    worst = max(10, *(rank for each in sides for _, rank in each))
    ranks = [[1 - math.log(max(1, rank), worst) for _, rank in each] for each in sides]
    yield "rank", "1", f"{worst:,}", ranks
    if top := max(lens.distances, default=0):
        yield "gap", f"{top:.1%}", "0", [[each / top for each in lens.distances]]


class LayersReport(Report):
    def __init__(self, record: Layers, number: int | None) -> None:
        self.title = record.name or f"Layers · {wording.quoted(record.lenses[0].target)}"
        self._record, self._number = record, number

    def document(self) -> Iterator[str]:
        yield write_record(layers_json(self._record, self._number), self._record)

    def page(self) -> Iterator[str]:
        return fill_page(
            Path(__file__).with_name("page.html"),
            title=self.title,
            lenses=self._record.lenses,
            wording=wording,
            maps_of=maps_of,
            plots_of=plots_of,
            spell_out=spell_out,
        )

    def blocks(self) -> Iterator[Block]:
        for lens in self._record.lenses:
            yield Heading(2, wording.name_of(lens))
            yield wording.sentences_of(lens, self._record.lenses[0])
            yield from (wording.lens_table(lens), wording.CAUTION) if lens.layers else ()

    def columns(self) -> Sequence[str]:
        figures = "logprob", "rank", "versus_logprob", "versus_rank", "distance"
        return "model", "steer", "target", "layer", *figures, "top", "top_logprob"

    def records(self) -> Iterator[dict[str, Any]]:
        for result in layers_json(self._record, None)["results"]:
            for layer in result["layers"]:
                top = layer["top"][0]
                own = {"top": top["text"], "top_logprob": top["logprob"]}
                yield {name: (result | layer | own)[name] for name in self.columns()}
