"""What a pane shows, as blocks laid one under another."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, zip_longest
from typing import NamedTuple

from playground.core.events import Status
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.core.text import format_bytes
from playground.engine.fitting import why_no_probabilities
from playground.engine.pane import Pane
from playground.engine.summary import call_words, download_words
from playground.tui.blocks import Block, GrowingBlock, TokenBlock, Tone
from playground.tui.context import Context

_ECHO_CHARACTERS, _ECHO_LINES = 240, 4
_BAR_CELLS = 40
_FOLD_MARKERS = ("▸ ", "▾ ")


class Fixed(NamedTuple):
    text: str = ""
    tone: Tone = "muted"
    marker: str = ""


class Point(NamedTuple):
    block: Block
    offset: int


class Transcript:
    def __init__(self, pane: Pane, context: Context) -> None:
        self._shared = context
        self._pane = pane
        self._width = 0
        self._fixed: dict[tuple[int, Fixed], Block] = {}
        self._reasoning: GrowingBlock | None = None
        self._tops = [0]
        self._lead = ("", "")
        self._unfolded: bool | None = None
        """None until the user chooses: reasoning then shows until the answer begins."""
        self.reply: Reply | None = None
        self.answer: TokenBlock | None = None
        self.blocks: list[Block] = []

    @property
    def height(self) -> int:
        return self._tops[-1]

    def sync(self, width: int) -> int | None:
        """Catch up with the pane, and return the first row that changed."""
        if reply := self._pane.reply:
            self._follow(reply, width)
        resized, self._width = width != self._width, width
        if resized:
            self._fixed.clear()
            for growing in filter(None, (self._reasoning, self.answer)):
                growing.resize(width)

        before, self.blocks = self.blocks, self._arrange()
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

    def toggle_reasoning(self) -> None:
        self._unfolded = not self._shows_reasoning

    def folds_reasoning(self, block: Block) -> bool:
        return block.marker in _FOLD_MARKERS

    @property
    def _shows_reasoning(self) -> bool:
        answering = bool(self.reply and self.reply.tokens)
        return not answering if self._unfolded is None else self._unfolded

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

    def token_at(self, row: int, column: int) -> int | None:
        match self.locate(row):
            case (TokenBlock() as block, own_row):
                offset, exact = block.offset_at(own_row, column)
                return block.token_at(offset) if exact else None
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

    def _follow(self, reply: Reply, width: int) -> None:
        # What leads into a reply is settled only as the model is described: a prefill may go.
        request, capabilities = reply.request, self._pane.capabilities
        continues = capabilities is None or capabilities.continues_prompt
        prompt = request.messages[-1].text if request.mode is Mode.COMPLETION and continues else ""
        if reply is self.reply and (prompt, request.prefill) == self._lead:
            return
        self.reply, self._lead, self._unfolded = reply, (prompt, request.prefill), None
        self._reasoning = GrowingBlock("", reply.reasoning, "reasoning", width, "┊ ")
        self.answer = TokenBlock(prompt + request.prefill, reply.tokens, width)

    def _arrange(self) -> list[Block]:
        parts = self._reply_parts(self.reply) if self.reply else self._welcome()
        known, self._fixed = self._fixed, {}
        blocks = []
        for place, part in enumerate(parts):
            if isinstance(part, Fixed):
                block = known.get((place, part)) or Block(*part[:2], self._width, part.marker)
                part = self._fixed[place, part] = block
            blocks.append(part)
        return blocks

    def _welcome(self) -> Iterator[Fixed]:
        pane = self._pane
        yield from (Fixed(), Fixed(pane.model.name, "strong"))
        if pane.problem:
            yield from (Fixed(), Fixed(pane.problem.message, "error", "✗ "))
        elif pane.capabilities:
            yield Fixed(pane.capabilities.summary)
            params = self._shared.workbench.params_for(pane)
            if why := why_no_probabilities(params, pane.capabilities):
                yield from (Fixed(), Fixed(why, "warning", "! "))
            if size := pane.capabilities.download_bytes:
                text = f"The first run will download {format_bytes(size)} from huggingface.co."
                yield from (Fixed(), Fixed(text, "warning", "↓ "))

    def _reply_parts(self, reply: Reply) -> Iterator[Block | Fixed]:
        if not self._lead[0]:
            yield Fixed(_shorten(reply.request.messages[-1].text), "primary", "› ")
        if reply.reasoning and self._reasoning:
            key, shown = self._shared.keymap.label("fold"), self._shows_reasoning
            heading = f"reasoning · {key} {'folds' if shown else 'shows'} it"
            yield Fixed(heading, "muted", _FOLD_MARKERS[shown])
            yield from [self._reasoning] * shown
        if self.answer:
            yield self.answer
        yield from (Fixed(call_words(call), "primary", "→ ") for call in reply.tool_calls.values())
        if reply.refusal:
            yield Fixed(f"Refused: {reply.refusal}", "warning", "! ")
        if reply.status is Status.DOWNLOADING and reply.progress.total:
            cells = min(self._width, _BAR_CELLS)
            filled = cells * reply.progress.done // reply.progress.total
            yield Fixed("█" * filled + "░" * (cells - filled), "primary")
            yield Fixed(download_words(reply))
        if (reply.notices or reply.error) and reply.tokens:
            yield Fixed()
        yield from (Fixed(notice, "warning", "! ") for notice in reply.notices)
        if reply.error:
            yield Fixed(reply.error.message, "error", "✗ ")


def _shorten(prompt: str) -> str:
    """Every pane repeats the prompt, and the room is for the replies."""
    start = "\n".join(prompt[:_ECHO_CHARACTERS].split("\n")[:_ECHO_LINES])
    return start.rstrip() + (" …" if len(start) < len(prompt) else "")
