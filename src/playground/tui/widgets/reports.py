"""The drawer's tables: the matrix of scores, and the first disagreement."""

import math
from collections.abc import Callable, Sequence

from rich.cells import cell_len, set_cell_size

from playground.analysis.confidence import format_percent, ramp_step
from playground.analysis.divergence import Divergence, Side, first_difference
from playground.core.conversation_tree import Turn
from playground.core.events import Status
from playground.core.pane_names import full_name
from playground.core.reply import Reply
from playground.core.text import spell_out
from playground.reports.summary import MIN_SCORE_COVERAGE, format_status
from playground.session.pane import Pane
from playground.tui.bar import Span, clip, wrap_line
from playground.tui.state import AppState


def table(rows: Sequence[Sequence[Span]], width: int) -> list[list[Span]]:
    """Lay cells out in columns, narrowing the widest ones until the table fits."""
    widths = [max(cell_len(cell.text) for cell in column) for column in zip(*rows, strict=True)]
    while sum(widths) + 2 * (len(widths) - 1) > width and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1
    lines = []
    for row in rows:
        line: list[Span] = []
        for column, (cell, room) in enumerate(zip(row, widths, strict=True)):
            text = clip(cell.text, room)
            is_last = column == len(row) - 1
            gap = set_cell_size(text, room if is_last else room + 2)[len(text) :]
            line += [cell._replace(text=text), Span(gap, rows[0][0].style, cell.action)]
        lines.append(line)
    return lines


def pane_label(state: AppState, pane: Pane, turn: Turn) -> Span:
    workbench = state.workbench
    name = full_name(pane.setup, workbench.setups, workbench.title_of(turn.reply.model))
    return Span(f"{workbench.panes.index(pane) + 1} {name}", state.styles.text)


def _choice(side: Side) -> str:
    return spell_out(side.token.text) if side.token else "the end"


def note_lines(state: AppState, text: str, width: int) -> list[list[Span]]:
    return [[Span(line, state.styles.muted)] for line in wrap_line(text, width)]


class Matrix:
    """A report of every reply's bits per byte under every model."""

    title = "Bits per byte: lower is likelier"

    def __init__(self, state: AppState, rows: list[tuple[Pane, Turn]], scorers: list[Pane]) -> None:
        self._state = state
        self._rows = rows
        self._models = [scorer.model for scorer in scorers]

    def lines(self, width: int) -> list[list[Span]]:
        styles, workbench = self._state.styles, self._state.workbench
        shown = [(p, t) for p, t in self._rows if p in workbench.panes and t is p.tree.current]
        if not shown:
            key = self._state.keymap.label("matrix")
            return note_lines(
                self._state, f"These replies are no longer shown. {key} closes this.", width
            )
        heads = [Span(workbench.title_of(model), styles.text) for model in self._models]
        rows = [[Span("reply of ↓  scored by →", styles.muted), *heads]]
        for pane, turn in shown:
            cells = (self._cell(pane, turn, number) for number in range(len(self._models)))
            rows.append([pane_label(self._state, pane, turn), *cells])
        scores = [turn.scores[model] for _, turn in shown for model in self._models]
        key = self._state.keymap.label("cross_score")
        remarks = [f"✗ {score.error.message}" for score in scores if score.error]
        if any(score.bits_per_byte and score.coverage < MIN_SCORE_COVERAGE for score in scores):
            remarks.append("A figure over only part of a text cannot be compared with others.")
        remarks.append(f"Click a figure, or press {key} in a pane, to colour by that model.")
        notes = (note_lines(self._state, text, width) for text in dict.fromkeys(remarks))
        return table(rows, width) + [line for note in notes for line in note]

    def close(self) -> None:
        """Do nothing, since the scores belong to their turns."""

    def _cell(self, pane: Pane, turn: Turn, number: int) -> Span:
        styles, score = self._state.styles, turn.scores[self._models[number]]
        if score.status is not Status.COMPLETED or score.bits_per_byte is None:
            return Span("✗" if score.error else format_status(score), styles.muted)
        part = f" ({score.coverage:.0%} rated)" if score.coverage < MIN_SCORE_COVERAGE else ""
        text = f"{score.bits_per_byte:.3f}{part}"
        place = self._state.workbench.panes.index(pane)
        click = f"screen.command('analysis:tint', [{place}, {[*turn.scores].index(score.model)}])"
        return Span(text, styles.selected if turn.shown is score else styles.strong, click)


class Disagreement:
    """A report of the first token at which the replies differ, and its probabilities."""

    title = "First disagreement"

    def __init__(self, state: AppState, marks_moved: Callable[[], object]) -> None:
        self._state = state
        self._marks_moved = marks_moved
        self._signature: object = None
        self._divergence: Divergence | None = None

    def compared(self) -> list[tuple[Pane, Turn]]:
        turns = ((pane, pane.tree.current) for pane in self._state.workbench.enabled)
        return [(pane, turn) for pane, turn in turns if turn and turn.shown.tokens]

    def lines(self, width: int) -> list[list[Span]]:
        styles, compared = self._state.styles, self.compared()
        found = self._find([turn.shown for _, turn in compared])
        if found is None:
            self.title = Disagreement.title
            running = self._state.workbench.running
            same = "The replies are the same" + (" so far." if running else ".")
            return note_lines(
                self._state,
                same if len(compared) > 1 else "This needs two enabled panes with replies.",
                width,
            )
        self.title = f"{Disagreement.title}, at byte {found.offset + 1:,}"
        panes = self._state.workbench.panes
        heads = [
            Span(
                f"pane {panes.index(pane) + 1}: {_choice(side)}",
                styles.strong,
            )
            for (pane, _), side in zip(compared, found.sides, strict=True)
        ]
        rows = [[Span("each model's probability of →", styles.muted), *heads]]
        for (pane, turn), side in zip(compared, found.sides, strict=True):
            label = pane_label(self._state, pane, turn)
            if turn.shown is not turn.reply:
                scorer = self._state.workbench.title_of(turn.shown.model)
                label = label._replace(text=f"{panes.index(pane) + 1} scored by {scorer}")
            cells = (self._cell(side, other, n) for n, other in enumerate(found.sides))
            rows.append([label, *cells])
        lines = table(rows, width)
        if len({turn.reply.request.messages for _, turn in compared}) > 1:
            lines += note_lines(self._state, "The conversations before them differ too.", width)
        return lines

    def close(self) -> None:
        self._mark({})

    def _find(self, replies: list[Reply]) -> Divergence | None:
        final = self._divergence and all(side.token for side in self._divergence.sides)
        signature = [
            (reply, reply.revision, reply.running, 0 if final else len(reply.tokens))
            for reply in replies
        ]
        if signature != self._signature:
            self._signature, found = (
                signature,
                first_difference([reply.tokens for reply in replies]),
            )
            pairs = list(zip(replies, found.sides, strict=True)) if found else []
            if any(reply.running and side.token is None for reply, side in pairs):
                found, pairs = None, []  # a running reply has not got this far yet
            self._divergence = found
            self._mark({reply: side.at for reply, side in pairs})
        return self._divergence

    def _mark(self, first_differences: dict[Reply, int]) -> None:
        if first_differences != self._state.first_differences:
            self._state.first_differences = first_differences
            self._marks_moved()

    def _cell(self, side: Side, other: Side, number: int) -> Span:
        styles, candidate = self._state.styles, side.offers[number]
        if side.token is None or other.token is None:
            return Span("–", styles.muted)
        if candidate is None:
            listed = len(side.token.top)
            return Span(f"outside its top {listed}" if listed else "unknown", styles.muted)
        own_words = (
            f" for {spell_out(candidate.text)}" if candidate.text != other.token.text else ""
        )
        text = format_percent(math.exp(candidate.logprob)) + own_words
        return Span(text, styles.ramp[ramp_step(candidate.logprob)])
