"""One turn of a pane, as blocks."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, TypeAlias

from playground.core.conversation_tree import Turn
from playground.core.events import Status
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.formatting.summary import (
    call_words,
    differing_settings,
    download_words,
    message_words,
    origin_words,
    score_words,
    status_words,
)
from playground.session.pane import Pane
from playground.tui.state import AppState
from playground.tui.transcript.blocks import Block, GrowingBlock, StyledBlock, TokenBlock, Tone
from playground.tui.widgets.bar import Span, clip, width_of

FOLD_MARKERS = ("▸ ", "▾ ")
_ECHO_CHARACTERS, _ECHO_LINES = 240, 4
_BAR_CELLS = 40


class Paragraph(NamedTuple):
    text: str = ""
    tone: Tone = "muted"
    marker: str = ""


Element: TypeAlias = Block | Paragraph | list[Span]


class BlockCache:
    """Makes blocks of elements. One that has not changed keeps its block, and is not repainted."""

    def __init__(self) -> None:
        self._made: dict[object, Block] = {}

    def blocks(self, elements: Iterable[Element], width: int) -> list[Block]:
        known, self._made, blocks = self._made, {}, []
        for place, element in enumerate(elements):
            if isinstance(element, Block):
                blocks.append(element)
                continue
            key = (place, width, tuple(element))
            if key in known:
                block = known[key]
            elif isinstance(element, Paragraph):
                block = Block(element.text, element.tone, width, element.marker)
            else:
                block = StyledBlock(element, width)
            blocks.append(self._made.setdefault(key, block))
        return blocks


class TurnLayout:
    """The blocks that show one turn: its prompt, reasoning, answer and remarks."""

    def __init__(self, pane: Pane, turn: Turn, state: AppState, width: int) -> None:
        self.turn = turn
        self.blocks: list[Block] = []
        self.rendered: tuple[object, StyledBlock] | None = None
        """The width and styles that the reply's Markdown was rendered for, and the result."""
        self._pane = pane
        self._state = state
        self._width = width
        self._block_cache = BlockCache()
        self._signature: object = None
        self._unfolded: bool | None = None
        """Whether the user unfolded the reasoning. If None, it shows until the answer begins."""
        self._lead = self._find_lead()
        self._reasoning = GrowingBlock("", turn.reply.reasoning.texts, "reasoning", width, "┊ ")
        self.answer = TokenBlock("".join(self._lead), turn, width)

    @property
    def source(self) -> str:
        return "".join(self._lead) + self.turn.reply.text

    def sync(self, width: int, markdown: bool) -> None:
        turn, tree = self.turn, self._pane.tree
        rendered = self.rendered[1] if markdown and self.rendered else None
        signature = (
            (width, self._state.styles, rendered, self._unfolded, len(tree.attempts(turn))),
            (
                turn.reply.status,
                turn.tint,
                turn.tint and turn.tint.status,
                self._pane.capabilities,
                self._is_last,
            ),
        )
        if signature == self._signature and not (turn.tint or turn.reply).running:
            return
        # What leads into a reply is settled only as the model is described: a prefill may go.
        if (lead := self._find_lead()) != self._lead or self.answer.tokens is not turn.shown.tokens:
            self._lead, self.answer = lead, TokenBlock("".join(lead), turn, width)
        elif width != self._width:
            self.answer.resize(width)
        if width != self._width:
            self._reasoning.resize(width)
        if signature != self._signature:
            own = turn.shown is turn.reply
            self.answer.branch_points = tree.branch_points(turn) if own else set()
        self._width, self._signature = width, signature
        self.blocks = self._block_cache.blocks(self._elements(rendered), width)

    def toggle_reasoning(self) -> None:
        self._unfolded = not self._shows_reasoning

    @property
    def _is_last(self) -> bool:
        return self.turn is self._pane.tree.current

    @property
    def _shows_reasoning(self) -> bool:
        return not self.turn.reply.tokens if self._unfolded is None else self._unfolded

    def _find_lead(self) -> tuple[str, str]:
        request, capabilities = self.turn.reply.request, self._pane.capabilities
        continues = capabilities is None or capabilities.continues_prompt
        joined = request.mode is Mode.COMPLETION and continues
        return self.turn.prompt if joined else "", request.prefill

    def _elements(self, rendered: Block | None) -> Iterator[Element]:
        turn, reply = self.turn, self.turn.reply
        if turn.parent:
            yield Paragraph()
        yield from self._prompt()
        if caption := self._caption():
            yield caption
        if reply.has_reasoning:
            key, shown = self._state.keymap.label("fold"), self._shows_reasoning
            heading = f"reasoning · {key} {'folds' if shown else 'shows'} it"
            yield Paragraph(heading, "muted", FOLD_MARKERS[shown])
            if shown:
                yield self._reasoning
        if (tint := turn.tint) is turn.shown:
            yield Paragraph(
                f"scored by {self._name(turn.shown)} · {score_words(turn.shown)}", "warning", "◆ "
            )
        elif tint:
            state = "not yet scored" if tint.running else "not scored"
            yield Paragraph(f"{state} by {self._name(tint)} · {status_words(tint)}", "muted", "◇ ")
        yield rendered or self.answer
        yield from (Paragraph(call_words(call), "primary", "→ ") for call in reply.tool_calls)
        if reply.refusal:
            yield Paragraph(f"Refused: {reply.refusal}", "warning", "! ")
        yield from self._remarks(reply)
        yield from self._remarks(tint) if tint else ()

    def _prompt(self) -> Iterator[Paragraph]:
        for message in self.turn.earlier_messages:
            yield Paragraph(f"{message.role}: {_shorten(message_words(message))}", "muted", "  ")
        if not self._lead[0] and (prompt := message_words(self.turn.message)):
            yield Paragraph(_shorten(prompt), "primary", "› ")

    def _caption(self) -> list[Span]:
        """Return the row that says which attempt this is and what made it, if that is needed."""
        styles, turn = self._state.styles, self.turn
        attempts, foreign = self._pane.tree.attempts(turn), turn.reply.model != self._pane.model
        words = [origin_words(turn)]
        if foreign:
            words.append(f"from {self._name(turn.reply)}")
        if turn.reply.is_score and not turn.reply.running:
            words.append(score_words(turn.reply))
        arrows = []
        if len(attempts) > 1:
            words += chain(*differing_settings(self._pane.tree, turn))
            arrows = [
                Span("‹ ", styles.primary, "earlier_attempt"),
                Span(f"{attempts.index(turn) + 1}/{len(attempts)}", styles.text, "tree"),
                Span(" › ", styles.primary, "later_attempt"),
            ]
        text = clip(" · ".join(filter(None, words)), self._width - width_of(arrows))
        return [*arrows, Span(text, styles.muted, "details")] if text else arrows

    def _remarks(self, reply: Reply) -> Iterator[Paragraph]:
        if reply.status is Status.DOWNLOADING and reply.progress.total:
            yield self._bar(reply.progress.done / reply.progress.total)
            yield Paragraph(download_words(reply))
        elif reply.is_score and reply.running:
            yield self._bar(reply.share_scored)
        elif reply.status is Status.CANCELLED and not self._is_last:  # the title speaks of that
            yield Paragraph("cancelled", "muted", "■ ")
        if (reply.notices or reply.error) and reply.tokens:
            yield Paragraph()
        yield from (Paragraph(notice, "warning", "! ") for notice in reply.notices)
        if reply.error:
            yield Paragraph(reply.error.message, "error", "✗ ")

    def _bar(self, share: float) -> Paragraph:
        cells = min(self._width, _BAR_CELLS)
        filled = int(cells * share)
        return Paragraph("█" * filled + "░" * (cells - filled), "primary")

    def _name(self, reply: Reply) -> str:
        return self._state.workbench.title_of(reply.model)


def _shorten(prompt: str) -> str:
    """Return a prompt's first lines. Every pane repeats it, and the room is for the replies."""
    start = "\n".join(prompt[:_ECHO_CHARACTERS].split("\n")[:_ECHO_LINES])
    return start.rstrip() + (" …" if len(start) < len(prompt) else "")
