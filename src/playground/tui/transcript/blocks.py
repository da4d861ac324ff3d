"""The paragraphs of a pane: fixed text, styled text, and tokens."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Container, Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple, TypeAlias

from rich.style import Style

from playground.core.conversation_tree import Turn
from playground.core.reply import Reply
from playground.core.text import escape_invisible
from playground.core.token_list import TokenList
from playground.core.token_place import TokenPlace
from playground.reports.token_card import marker_text
from playground.tui.transcript.wrap import Glyphs, Wrapped, glyphs
from playground.tui.widgets.bar import Span

Tone: TypeAlias = Literal["text", "strong", "muted", "reasoning", "primary", "warning", "error"]
"""The name of a style of `Styles`."""
# A single space between two words shows by itself.
_UNSEEN_SPACE = re.compile(r"[\t\n]|(?<!\S) | (?!\S)")
_SYMBOLS = {"\t": "⇥", "\n": "↵", " ": "·"}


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
    """Some tokens of a turn: those of its reply, of a score of that, or of its prompt."""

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
    """A prompt's tokens, with a mark for everything in them that could not be seen."""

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
