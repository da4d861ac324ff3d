"""What a pane shows, as blocks laid one under another."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, zip_longest
from typing import NamedTuple

from playground.client.abilities import why_no_probabilities
from playground.core.conversation_tree import Turn
from playground.core.events import Token
from playground.core.text import format_bytes
from playground.core.token_place import TokenPlace
from playground.session.pane import Pane
from playground.tui.state import AppState
from playground.tui.transcript.blocks import Block, TokenBlock
from playground.tui.transcript.turn_layout import BlockCache, Paragraph, TurnLayout


class Point(NamedTuple):
    """A place in a transcript's text: a block, and a character offset in it."""

    block: Block
    offset: int


class TokenPosition(NamedTuple):
    """A token in a transcript: its block, and its index in that block."""

    block: TokenBlock
    at: int

    @property
    def span(self) -> tuple[int, int]:
        return self.block.word_span(self.at)

    @property
    def token(self) -> Token:
        return self.block.tokens[self.at]

    @property
    def place(self) -> TokenPlace | None:
        """The token's place in its reply, or None for a token of the prompt."""
        start = self.block.start
        return start and TokenPlace(start.section, start.at + self.at)

    @property
    def is_current(self) -> bool:
        """Whether the token is still where it was. An answer may turn out to be reasoning."""
        return self.block.revision == self.block.reply.revision


class Transcript:
    """A pane's conversation as a column of blocks, with lookups between rows and tokens."""

    def __init__(self, pane: Pane, state: AppState) -> None:
        self._state = state
        self._pane = pane
        self._welcome_blocks = BlockCache()
        self._tops = [0]
        self.width = 0
        self.markdown = False
        self.turn_layouts: dict[Turn, TurnLayout] = {}
        self.blocks: list[Block] = []

    @property
    def height(self) -> int:
        return self._tops[-1]

    @property
    def token_blocks(self) -> list[TokenBlock]:
        """The token blocks that have at least one token."""
        return [block for block in self.blocks if isinstance(block, TokenBlock) and block.count]

    def sync(self, width: int) -> int | None:
        """Update the blocks from the pane, and return the first row that changed."""
        resized, self.width = width != self.width, width
        self.turn_layouts = {
            turn: self.turn_layouts.get(turn) or TurnLayout(self._pane, turn, self._state, width)
            for turn in self._pane.tree.path
        }
        for layout in self.turn_layouts.values():
            layout.sync(width, self.markdown)
        before, self.blocks = (
            self.blocks,
            [block for layout in self.turn_layouts.values() for block in layout.blocks],
        )
        self.blocks = self.blocks or self._welcome_blocks.blocks(self._welcome(), width)
        grown = [block.catch_up() for block in self.blocks]
        self._tops = list(accumulate((block.height for block in self.blocks), initial=0))
        if resized:
            return 0
        for top, old, new, row in zip_longest(self._tops, before, self.blocks, grown):
            if old is not new:
                return self.height if top is None else int(top)
            if row is not None:
                return int(top + row)
        return None

    def turn_layout_of(self, block: Block) -> TurnLayout | None:
        return next((each for each in self.turn_layouts.values() if block in each.blocks), None)

    def row_of(self, position: TokenPosition) -> int:
        return self.top_of(position.block) + position.block.wrapped.row_at(position.span[0])

    def tokens_from(self, position: TokenPosition, by: int) -> Iterator[TokenPosition]:
        """Yield the tokens after `position` (`by` is 1) or before it (-1), across all turns."""
        token_blocks = self.token_blocks[::by]
        for block in token_blocks[token_blocks.index(position.block) :]:
            first, end = (0, block.count) if by > 0 else (block.count - 1, -1)
            first = position.at + by if block is position.block else first
            shown = (at for at in range(first, end, by) if block.bounds[at] < block.bounds[at + 1])
            yield from (TokenPosition(block, at) for at in shown)

    def locate(self, row: int) -> tuple[Block, int] | None:
        """Return the block on a row of the transcript, and the row's index within that block."""
        if not 0 <= row < self.height:
            return None
        index = bisect_right(self._tops, row) - 1
        return self.blocks[index], row - self._tops[index]

    def top_of(self, block: Block) -> int:
        return self._tops[self.blocks.index(block)]

    def point_at(self, row: int, column: int) -> Point | None:
        """Return the place in the text that is nearest to a cell."""
        if row >= self.height and self.blocks:
            return Point(self.blocks[-1], len(self.blocks[-1].wrapped))
        found = self.locate(max(0, row))
        return found and Point(found[0], found[0].offset_at(found[1], column)[0])

    def position_at(self, row: int, column: int) -> TokenPosition | None:
        match self.locate(row):
            case (TokenBlock() as block, own_row):
                offset, exact = block.offset_at(own_row, column)
                if exact and (at := block.token_at(offset)) is not None:
                    return TokenPosition(block, at)
        return None

    def between(self, one: Point, other: Point) -> dict[Block, tuple[int, int]]:
        """Return, for each block, the start and end offsets that lie between two points."""
        if one.block not in self.blocks or other.block not in self.blocks:
            return {}
        (first, start), (last, end) = sorted((self.blocks.index(b), at) for b, at in (one, other))
        return {
            block: (start if index == first else 0, end if index == last else len(block.wrapped))
            for index, block in enumerate(self.blocks)
            if first <= index <= last
        }

    def _welcome(self) -> Iterator[Paragraph]:
        pane = self._pane
        yield from (Paragraph(), Paragraph(pane.model.name, "strong"))
        if pane.problem:
            yield from (Paragraph(), Paragraph(pane.problem.message, "error", "✗ "))
        elif pane.capabilities:
            yield Paragraph(pane.capabilities.summary)
            params = self._state.workbench.params_for(pane)
            if why := why_no_probabilities(params, pane.capabilities):
                yield from (Paragraph(), Paragraph(why, "warning", "! "))
            if size := pane.capabilities.download_bytes:
                text = f"The first run will download {format_bytes(size)} from huggingface.co."
                yield from (Paragraph(), Paragraph(text, "warning", "↓ "))
