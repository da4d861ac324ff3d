"""What a pane shows, as blocks laid one under another."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, zip_longest
from typing import NamedTuple

from playground.client.fitting import why_no_probabilities
from playground.core.conversation_tree import Turn
from playground.core.text import format_bytes
from playground.session.pane import Pane
from playground.tui.state import AppState
from playground.tui.transcript.blocks import Block, TokenBlock
from playground.tui.transcript.turn_layout import BlockCache, Paragraph, TurnLayout


class Point(NamedTuple):
    block: Block
    offset: int


class TokenPosition(NamedTuple):
    """A token on show."""

    block: TokenBlock
    at: int

    @property
    def span(self) -> tuple[int, int]:
        return self.block.word_span(self.at)


class Transcript:
    def __init__(self, pane: Pane, state: AppState) -> None:
        self._state = state
        self._pane = pane
        self._greeting = BlockCache()
        self._tops = [0]
        self.width = 0
        self.markdown = False
        self.passages: dict[Turn, TurnLayout] = {}
        self.blocks: list[Block] = []

    @property
    def height(self) -> int:
        return self._tops[-1]

    @property
    def answers(self) -> list[TokenBlock]:
        """Those that have a token to point at."""
        return [block for block in self.blocks if isinstance(block, TokenBlock) and block.count]

    def sync(self, width: int) -> int | None:
        """Catch up with the pane, and return the first row that changed."""
        resized, self.width = width != self.width, width
        self.passages = {
            turn: self.passages.get(turn) or TurnLayout(self._pane, turn, self._state, width)
            for turn in self._pane.tree.path
        }
        for passage in self.passages.values():
            passage.sync(width, self.markdown)
        before, self.blocks = self.blocks, [b for p in self.passages.values() for b in p.blocks]
        self.blocks = self.blocks or self._greeting.blocks(self._welcome(), width)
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

    def passage_of(self, block: Block) -> TurnLayout | None:
        return next((each for each in self.passages.values() if block in each.blocks), None)

    def row_of(self, position: TokenPosition) -> int:
        return self.top_of(position.block) + position.block.wrapped.row_at(position.span[0])

    def onward(self, position: TokenPosition, by: int) -> Iterator[TokenPosition]:
        """The tokens after it, or before it, through every turn."""
        answers = self.answers[::by]
        for block in answers[answers.index(position.block) :]:
            first, end = (0, block.count) if by > 0 else (block.count - 1, -1)
            first = position.at + by if block is position.block else first
            yield from (TokenPosition(block, at) for at in range(first, end, by))

    def locate(self, row: int) -> tuple[Block, int] | None:
        """The block on a row of the transcript, and its own number for that row."""
        if not 0 <= row < self.height:
            return None
        index = bisect_right(self._tops, row) - 1
        return self.blocks[index], row - self._tops[index]

    def top_of(self, block: Block) -> int:
        return self._tops[self.blocks.index(block)]

    def point_at(self, row: int, column: int) -> Point | None:
        """The place in the text nearest to a cell."""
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
        """The stretch of each block that lies between two points."""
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
