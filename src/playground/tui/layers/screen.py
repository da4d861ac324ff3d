"""The layers screen: the finding, and then the lens, its map, or the map of patches."""

from enum import StrEnum
from typing import ClassVar

from rich.cells import cell_len
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from playground.core.steering import format_vectors
from playground.core.text import spell_out
from playground.reports.formats import Report
from playground.runs.layers import wording
from playground.runs.layers.job import LayersJob
from playground.runs.layers.record import KIND, Layers, Lens
from playground.runs.layers.report import LayersReport, plots_of
from playground.tui.actions import Task, Where
from playground.tui.bar import Lines, Span, clip, padded, paragraph
from playground.tui.screens.job_screen import JobScreen
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import HintTable, screen_bindings

_BARS = " ▁▂▃▄▅▆▇█"
_LABEL, _NARROWEST, _WIDEST = 7, 6, 14
_FAR = 10**9


class View(StrEnum):
    LENS = "lens"
    MAP = "map"
    PATCHING = "patching"


class LayersScreen(JobScreen[None]):
    WHERE, TASK, KIND, STOP = Where.LAYERS, Task.LAYERS, KIND, "stop_layers"
    BINDINGS: ClassVar[list[BindingType]] = [
        *screen_bindings(Where.LAYERS),
        Binding("pageup", "move(-10, 0)", priority=True),
        Binding("pagedown", "move(10, 0)", priority=True),
        Binding("home", f"move(0, -{_FAR})", priority=True),
        Binding("end", f"move(0, {_FAR})", priority=True),
    ]

    def __init__(self, main: MainScreen, source: Layers | LayersJob, number: int | None) -> None:
        self.source = source if isinstance(source, LayersJob) else None
        super().__init__(main, self.source, number)
        self.record = source.record if isinstance(source, LayersJob) else source
        asked = self.source and self.source.asked
        patched = [at for at, each in enumerate(self.record.lenses) if each.patching]
        self._place = 1 if asked and asked.from_first else next(iter(patched), 0)
        is_patching = patched or (asked and (asked.source or asked.from_first))
        self._view = View.PATCHING if is_patching else View.LENS
        self._cursor: tuple[int, int] | None = None
        """The layer and the place that the user moved to. Until then, it is the finding's."""
        self._top = self._left = 0
        self._body = Lines(self.state, self._draw_body)

    @property
    def lens(self) -> Lens:
        return self.record.lenses[self._place]

    @property
    def views(self) -> list[View]:
        has_map = self.lens.columns or self.is_working
        return [View.LENS, *[View.MAP] * bool(has_map), *[View.PATCHING] * bool(self.lens.patching)]

    @property
    def view(self) -> View:
        return self._view if self._view in self.views else View.LENS

    @property
    def cursor(self) -> tuple[int, int]:
        lens, layer, place = self.lens, _FAR, _FAR
        if self._cursor:
            layer, place = self._cursor
        elif self.view is View.PATCHING and (found := next(wording.carriers(lens), None)):
            place, layer = found[:2]
        elif (first := wording.leads_from(lens)) is not None:
            layer = first
        return max(0, min(layer, self._count - 1)), max(0, min(place, len(lens.tokens) - 1))

    def compose(self) -> ComposeResult:
        yield from (self._bars[0], self._body, self._bars[1])

    def report(self) -> Report:
        return LayersReport(self.record, self.number)

    def sync(self) -> None:
        for drawn in (self._body, *self._bars):
            drawn.sync()

    def action_move(self, down: int, right: int) -> None:
        layer, place = self.cursor
        self.action_choose(layer + down, place + right)

    def action_choose(self, layer: int, place: int) -> None:
        self._cursor = layer, place
        self.sync()

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1, 0)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1, 0)

    def action_layers_view(self, name: str = "") -> None:
        views = self.views * 2
        self._view = View(name) if name else views[views.index(self.view) + 1]
        self.sync()

    def action_layers_model(self) -> None:
        self._place = (self._place + 1) % len(self.record.lenses)
        self.sync()

    @property
    def _count(self) -> int:
        return len(self.lens.layers) - (self.view is View.PATCHING)

    def _draw_body(self, width: int) -> list[list[Span]]:
        styles, lens, height = self.state.styles, self.lens, max(0, self.app.size.height - 2)
        said = wording.sentences_of(lens, self.record.lenses[0])
        if not lens.layers and self.is_working and not lens.error:
            said = ["Reading the layers."]
        elif lens.patching and self.view is not View.PATCHING:
            del said[0]
        elif lens.patching:
            said.remove(wording.format_finding(lens))
        for other in self.record.lenses[1:] if self._place == 0 else ():
            if (at := wording.parts_at(other)) is not None:
                name = self.title_of(other.model, other.label)
                said.append(f"{name} parts from it at layer {at}.")
        rows: list[list[Span]] = []
        for at, text in enumerate(said):
            tone = styles.error if text == lens.error else styles.text if at else styles.strong
            rows += paragraph(text, tone, width)
        rows = rows[: height // 3]
        if lens.layers:
            tabs = (
                Span(
                    f" {each} ",
                    styles.selected if each is self.view else styles.muted,
                    f"screen.layers_view('{each}')",
                )
                for each in self.views
            )
            rows.append([Span(" ", styles.text), *tabs])
            draw = self._draw_lens if self.view is View.LENS else self._draw_map
            rows += draw(width, height - len(rows) - 1)
            rows += [[]] * (height - len(rows) - 1)
            rows.append([Span(f" {clip(self._footnote(width), width - 2)}", styles.muted)])
        return (rows + [[]] * height)[:height]

    def _footnote(self, width: int) -> str:
        if self.view is View.LENS:
            fits = len(wording.CAUTION) < width - 2
            return (
                wording.CAUTION
                if fits
                else "Early layers are a projection, not the model's belief."
            )
        layer, place = self.cursor
        token = wording.quoted(self.lens.tokens[place])
        return f"layer {layer} · {token} (token {place}) · {self._cell(layer, place).words}"

    def _cell(self, layer: int, place: int) -> wording.Cell:
        draw = wording.patch_cell if self.view is View.PATCHING else wording.lens_cell
        return draw(self.lens, layer, place)

    def _layers_in(self, room: int) -> range:
        room, (layer, _) = max(1, room), self.cursor
        margin = min(2, room // 3)
        top = min(max(self._top, layer + margin - room + 1), layer - margin)
        self._top = max(0, min(top, self._count - room))
        return range(self._top, min(self._top + room, self._count))

    def _draw_plots(self, width: int, height: int) -> list[list[Span]]:
        """Draw the plots side by side. A rival's bars stand beside the target's."""
        styles, lens, plots = self.state.styles, self.lens, [*plots_of(self.lens)]
        count, chosen = len(lens.layers), self.cursor[0]
        fitting = max(1, (width - 1) // (count * len(plots[0][3]) + _LABEL + 1))
        plots, rows = plots[:fitting], [[Span(" ", styles.text)] for _ in range(height + 1)]
        for name, top, bottom, lines in plots:
            cells = max(1, ((width - 1) // len(plots) - _LABEL - 1) // (count * len(lines)))
            size = cells * count * len(lines)
            title = Span(padded(f"{name}, layers 0 to {count - 1}", size + 1), styles.muted)
            rows[0] += [Span(" " * _LABEL, styles.text), title]
            for y, row in enumerate(rows[1:]):
                label = top if not y else bottom if y == height - 1 else ""
                row.append(Span(f"{label:>{_LABEL - 1}}▕", styles.muted))
                for at in range(count):
                    for tone, line in zip((styles.primary, styles.warning), lines, strict=False):
                        level = round(8 * (line[at] * height - (height - 1 - y)))
                        style = styles.strong if at == chosen and line is lines[0] else tone
                        bar = _BARS[max(y == height - 1, min(8, level))] * cells
                        row.append(Span(bar, style, f"screen.choose({at}, {_FAR})"))
                row.append(Span(" ", styles.text))
        return rows

    def _draw_lens(self, width: int, height: int) -> list[list[Span]]:
        styles, table = self.state.styles, wording.lens_table(self.lens, 5)
        rows = self._draw_plots(width, max(3, min(10, height - self._count - 2)))
        sizes = [
            min(_WIDEST, max(cell_len(row[at]) for row in (table.header, *table.rows))) + 2
            for at in range(len(table.header) - 1)
        ]

        def line(cells: list[str], style: Style, action: str = "") -> list[Span]:
            texts = [clip(text, size - 2) for text, size in zip(cells, sizes, strict=False)]
            figures = (" " * (size - cell_len(t)) + t for t, size in zip(texts, sizes, strict=True))
            likeliest = "  ".join(clip(each, width) for each in cells[-1].split("  "))
            return [Span(f"{''.join(figures)}   {likeliest}", style, action)]

        rows.append([Span(" ", styles.text), *line(table.header, styles.muted)])
        for at in self._layers_in(height - len(rows)):
            is_chosen, leads = at == self.cursor[0], self.lens.layers[at].rank == 1
            style = styles.strong if is_chosen else styles.primary if leads else styles.text
            drawn = line(table.rows[at], style, f"screen.choose({at}, {_FAR})")
            rows.append([Span("▸" if is_chosen else " ", styles.primary), *drawn])
        return rows

    def _draw_map(self, width: int, height: int) -> list[list[Span]]:
        styles, tokens, cursor = self.state.styles, self.lens.tokens, self.cursor
        least = _NARROWEST + 2 * (self.view is View.MAP)
        size = max(least, min(_WIDEST, (width - _LABEL) // len(tokens)))
        room = max(1, (width - _LABEL) // size)
        left = min(max(self._left, cursor[1] - room + 1), cursor[1])
        self._left = max(0, min(left, len(tokens) - room))
        places = range(self._left, min(self._left + room, len(tokens)))
        more = "‹" if self._left else " ", "›" * (places.stop < len(tokens))
        heads = (
            Span(
                padded(spell_out(tokens[at]), size, 1),
                styles.strong if at == cursor[1] else styles.muted,
            )
            for at in places
        )
        rows = [[Span(f" layer{more[0]}", styles.muted), *heads, Span(more[1], styles.muted)]]
        tints: dict[int | None, Style] = {None: styles.muted, -1: styles.lowered}
        tints.update(enumerate(styles.ramp))
        for layer in self._layers_in(height - 1):
            row = [Span(f"{layer:>{_LABEL - 1}} ", styles.muted)]
            for at in places:
                cell = self._cell(layer, at)
                style = styles.cursor if (layer, at) == cursor else tints[cell.step]
                row.append(Span(padded(cell.text, size, 1), style, f"screen.choose({layer}, {at})"))
            rows.append(row)
        return rows

    def _draw_top(self, width: int) -> list[Span]:
        lens = self.lens
        name = self.title_of(lens.model, lens.label)
        steered = f" · steered by {format_vectors(lens.text.vectors)}" * bool(lens.text.vectors)
        # The end of the context is what tells two places apart, so its start is cut.
        room = max(1, width - cell_len(f" playground  {self.KIND}  {name}{steered} · after … "))
        before = f" · after …{spell_out(''.join(lens.tokens[-8:]))[-room:]}" * bool(lens.tokens)
        return self.top_bar(name + steered + before, width)

    def _hints(self) -> HintTable:
        has_others = len(self.record.lenses) > 1
        return {
            ("stop_layers", "stop"): self.is_working,
            ("go_on_patched", "go on with it"): self.view is View.PATCHING,
            ("layers_view", "view"): len(self.views) > 1,
            ("layers_model", "model"): has_others,
            ("layers_patch", "patch"): self.source,
            ("layers_versus", "versus"): self.source,
            ("export", "export"): not self.is_working,
        }
