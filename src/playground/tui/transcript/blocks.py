"""The blocks of a transcript (plain text, styled text and tokens), and the painting of a row."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import Literal, NamedTuple, TypeAlias

from rich.segment import Segment
from rich.style import Style

from playground.analysis.confidence import Measure
from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.events import Token
from playground.core.prompt_tokens import PromptTokens
from playground.core.reply import Reply
from playground.core.text import escape_invisible
from playground.core.token_list import TokenList
from playground.core.token_place import ANSWER, REASONING, TokenPlace, end_place, section_tokens
from playground.reports.token_card import marker_text
from playground.tui.bar import Span
from playground.tui.themes import Styles
from playground.tui.transcript.wrap import Glyphs, Wrapped, glyphs

Tone: TypeAlias = Literal["text", "strong", "muted", "reasoning", "primary", "warning", "error"]
"""The name of a style of `Styles`."""
# A single space between two words needs no symbol.
_UNSEEN_SPACE = re.compile(r"[\t\n]|(?<!\S) | (?!\S)")
_SYMBOLS = {"\t": "⇥", "\n": "↵", " ": "·"}
END_MARKER = "∎ "


class Block:
    """A paragraph of wrapped text in one style."""

    def __init__(self, text: str, tone: Tone, width: int, marker: str = "") -> None:
        self.tone = tone
        self.marker = marker
        """The prefix of the first row. The other rows are indented to match."""
        self.wrapped = Wrapped(width - len(marker), text)

    @property
    def height(self) -> int:
        return len(self.wrapped.rows)

    def resize(self, width: int) -> None:
        self.wrapped = Wrapped(width - len(self.marker), "".join(self.wrapped.rows))

    def catch_up(self) -> int | None:
        """Append any new text, and return the first row that changed."""
        return None

    def glyphs(self, row: int) -> Glyphs:
        return glyphs(self.wrapped.rows[row], self.wrapped.width)

    def text_between(self, start: int, end: int) -> str:
        return self.wrapped.slice(start, end)

    def offset_at(self, row: int, column: int) -> tuple[int, bool]:
        """Return the text offset nearest to a cell, and whether a character is in that cell."""
        start, edge = self.wrapped.starts[row], len(self.marker)
        widths = self.glyphs(row).widths
        for index, cells in enumerate(widths):
            edge += cells
            if column < edge:
                return start + index, column >= len(self.marker)
        return start + len(widths), False

    def cells(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Yield the row, first column and width that these characters take up on each row."""
        wrapped = self.wrapped
        for row in range(wrapped.row_at(start), wrapped.row_at(max(start, end - 1)) + 1):
            shown, widths = self.glyphs(row)
            first = cluster_start(shown, max(0, start - wrapped.starts[row]))
            column = len(self.marker) + sum(widths[:first])
            yield row, column, max(1, sum(widths[first : end - wrapped.starts[row]]))


class StyledBlock(Block):
    """A block of styled spans, some of which can be clicked."""

    def __init__(self, spans: Sequence[Span], width: int) -> None:
        super().__init__("".join(span.text for span in spans), "text", width)
        self.spans = spans
        self.bounds = list(accumulate((len(span.text) for span in spans), initial=0))

    def style_runs(self, start: int, end: int) -> Iterator[tuple[int, int, Style]]:
        for index in range(bisect_right(self.bounds, start) - 1, len(self.spans)):
            begins, ends = self.bounds[index : index + 2]
            if begins >= end:
                return
            yield max(begins, start), min(ends, end), self.spans[index].style

    def action_at(self, offset: int) -> str:
        index = bisect_right(self.bounds, offset) - 1
        return self.spans[index].action if index < len(self.spans) else ""


class TokenSource(NamedTuple):
    """A run of tokens from a turn's reply, from a score of the reply, or from the prompt."""

    turn: Turn
    reply: Reply
    tokens: TokenList
    start: TokenPlace | None
    """The place in the reply of the first token, or None for the prompt's."""


class TokenBlock(Block):
    """A block of tokens, after the text that they continue."""

    def __init__(
        self,
        source: TokenSource,
        width: int,
        lead: str = "",
        marker: str = "",
        tone: Tone = "text",
    ) -> None:
        super().__init__(lead, "muted", width, marker)
        self.turn, self.reply, self.tokens, self.start = source
        self.revision = self.reply.revision
        self.plain_tone = tone
        """The tone of its tokens where they have no tint."""
        self.bounds = array("q", [len(lead)])
        """Token number `i` runs from `bounds[i]` to `bounds[i + 1]`."""
        self.branch_points: set[int] = set()
        self.special: Container[int] = ()
        self.has_figures = False

    @property
    def count(self) -> int:
        return len(self.bounds) - 1

    @property
    def is_answer(self) -> bool:
        return self.tokens is self.reply.tokens

    def catch_up(self) -> int | None:
        tokens, first = self.tokens, self.count
        fresh = tokens.texts[first:]
        for index, text in enumerate(fresh):
            text = fresh[index] = self._shown(first + index, text)
            self.bounds.append(self.bounds[-1] + len(text))
            self.has_figures = self.has_figures or tokens.logprob(first + index) is not None
        return self.wrapped.append("".join(fresh)) if fresh else None

    def _shown(self, index: int, text: str) -> str:
        raw = None if self.is_answer else self.tokens.raw(index)
        return text if raw is None else marker_text(raw, text)

    def token_at(self, offset: int) -> int | None:
        index = bisect_right(self.bounds, offset) - 1
        return index if 0 <= index < self.count else None

    def span(self, index: int) -> tuple[int, int]:
        return self.bounds[index], self.bounds[index + 1]

    def word_span(self, index: int) -> tuple[int, int]:
        """Return a token's offsets, without its leading space if that hangs on the row before."""
        start, end = self.span(index)
        text = self.tokens.texts[index]
        if (
            text[:1] == " "
            and text[1:]
            and self.wrapped.row_at(start) < self.wrapped.row_at(start + 1)
        ):
            start += 1
        return start, end


class PromptBlock(TokenBlock):
    """A prompt's tokens, with symbols for whitespace and invisible characters."""

    def glyphs(self, row: int) -> Glyphs:
        rows, (plain, widths) = self.wrapped.rows, super().glyphs(row)
        before, after = rows[row - 1][-1:] if row else "", "".join(rows[row + 1 : row + 2])[:1]
        shown = list(plain)
        for found in _UNSEEN_SPACE.finditer(before + rows[row] + after):
            if 0 <= (at := found.start() - len(before)) < len(shown):
                shown[at] = shown[at].replace(" ", _SYMBOLS[found[0]], 1)
        return Glyphs(shown, widths)

    def text_between(self, start: int, end: int) -> str:
        """Return the prompt's own characters. A token with an escape is taken whole."""
        pieces = []
        for index in range(bisect_right(self.bounds, start) - 1, self.count):
            (begins, ends), text = self.span(index), self.tokens.texts[index]
            if begins >= end:
                break
            is_plain = ends - begins == len(text)
            pieces.append(text[max(0, start - begins) : end - begins] if is_plain else text)
        return "".join(pieces)

    def _shown(self, index: int, text: str) -> str:
        return escape_invisible(super()._shown(index, text))


def cluster_start(shown: Sequence[str], index: int) -> int:
    """Return the index at which the grapheme cluster that contains `index` starts."""
    while 0 < index < len(shown) and not shown[index]:
        index -= 1
    return index


class TokenBlocks:
    """The blocks that hold a turn's tokens. They are cached, so text is wrapped only once."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._kept: dict[object, tuple[object, int, TokenBlock]] = {}
        """For each name, the inputs that its block was built from, its width and the block."""

    def answer(self, lead: str, width: int) -> TokenBlock:
        return self._section(self._turn.shown, ANSWER, width, lead=lead)

    def reasoning(self, width: int) -> TokenBlock:
        return self._section(self._turn.reply, REASONING, width, marker="┊ ", tone="reasoning")

    def call(self, reply: Reply, section: int, width: int) -> TokenBlock:
        return self._section(reply, section, width, marker="  ")

    def end(self, lead: str, width: int) -> TokenBlock:
        reply = self._turn.reply
        assert reply.end_token
        token = reply.end_token.with_text("")  # as a marker, so that a line break is a symbol

        def make() -> TokenBlock:
            source = TokenSource(self._turn, reply, TokenList([token]), end_place(reply))
            return TokenBlock(source, width, lead, END_MARKER, "muted")

        return self._block("end", lead, width, make)

    def prompt(self, prompt: PromptTokens, width: int) -> TokenBlock:
        def make() -> TokenBlock:
            tokens = TokenList(
                prompt.tokens if prompt.measured else map(_unmeasured, prompt.tokens)
            )
            block = PromptBlock(TokenSource(self._turn, self._turn.reply, tokens, None), width)
            block.special = prompt.special
            return block

        return self._block("prompt", id(prompt), width, make)

    def mark_branch_points(self, tree: ConversationTree) -> None:
        for _, _, block in self._kept.values():
            if block.start and block.reply is self._turn.reply:
                points = tree.branch_points(self._turn, block.start.section)
                block.branch_points = {at - block.start.at for at in points if at >= block.start.at}

    def _section(
        self,
        reply: Reply,
        section: int,
        width: int,
        lead: str = "",
        marker: str = "",
        tone: Tone = "text",
    ) -> TokenBlock:
        def make() -> TokenBlock:
            tokens = section_tokens(reply, section)
            source = TokenSource(self._turn, reply, tokens, TokenPlace(section, 0))
            return TokenBlock(source, width, lead, marker, tone)

        return self._block(section, (reply, reply.revision, lead), width, make)

    def _block(
        self, name: object, made_of: object, width: int, make: Callable[[], TokenBlock]
    ) -> TokenBlock:
        kept = self._kept.get(name)
        block = kept[2] if kept and kept[0] == made_of else make()
        if kept and block is kept[2] and kept[1] != width:
            block.resize(width)
        self._kept[name] = made_of, width, block
        return block


def _unmeasured(token: Token) -> Token:
    return replace(token, note="Its probability was not asked for.")


class Mark(NamedTuple):
    """Characters of a block that are drawn in another style: the cursor, or a selection."""

    start: int
    end: int
    style: Style
    over: bool = False
    """Whether it adds to the tint instead of hiding it."""


def paint_row(
    block: Block, row: int, styles: Styles, measure: Measure | None, marks: Sequence[Mark]
) -> list[Segment]:
    """Return one row of a block, tinted by `measure`, with `marks` drawn over it."""
    text, base = block.wrapped.rows[row], block.wrapped.starts[row]
    shown = list(block.glyphs(row).shown)
    tone: Style = getattr(styles, block.tone)
    cell_styles = [tone] * len(text)
    runs: Iterable[tuple[int, int, Style]] = ()
    if isinstance(block, TokenBlock):
        runs = _tints(block, base, base + len(text), styles, measure)
    elif isinstance(block, StyledBlock):
        runs = block.style_runs(base, base + len(text))
    for start, end, style in runs:
        cell_styles[start - base : end - base] = [style] * (end - start)
    for mark in marks:
        start, end = max(0, mark.start - base), min(len(text), mark.end - base)
        if start < end:
            start = cluster_start(shown, start)
            style = cell_styles[end - 1] + mark.style if mark.over else mark.style
            cell_styles[start:end] = [style] * (end - start)
    if text.endswith("\n") and cell_styles[-1] not in (tone, styles.ramp[0], styles.reasoning):
        shown[-1] = "↵"  # or a line break's tint would be invisible

    marker = " " * len(block.marker) if row else block.marker
    segments = [Segment(marker, tone)] if marker else []
    at = 0
    for _, run in groupby(cell_styles, id):
        end = at + len(list(run))
        segments.append(Segment("".join(shown[at:end]), cell_styles[at]))
        at = end
    return segments


def _tints(
    block: TokenBlock, start: int, end: int, styles: Styles, measure: Measure | None
) -> Iterator[tuple[int, int, Style]]:
    first, tokens = block.token_at(max(start, block.bounds[0])), block.tokens
    plain = styles.ramp[0] if block.plain_tone == "text" else getattr(styles, block.plain_tone)
    for index in range(block.count if first is None else first, block.count):
        begins, ends = block.span(index)
        if begins >= end:
            return
        step = measure.step(tokens, index) if measure else None
        if ends > end and block.word_span(index)[0] >= end:  # only its space is on this row
            style = plain
        elif step is not None:
            style = styles.ramp[step] if step else plain
        elif measure and (block.has_figures or (block.is_answer and block.reply.is_score)):
            # Next to tinted tokens, a plain one would be read as certain.
            style = styles.reasoning if tokens.logprob(index) is None else plain
        elif block.start is None and index % 2 and not block.has_figures:
            style = styles.raised.text  # stripes tell a prompt's tokens apart
        else:
            style = plain
        if tokens.is_forced(index):
            style += styles.forced
        elif index in block.special:
            style += styles.special
        yield max(begins, start), min(ends, end), style
