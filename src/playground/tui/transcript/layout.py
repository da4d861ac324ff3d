"""A pane's conversation, laid out turn by turn as a column of blocks."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, zip_longest
from typing import NamedTuple, TypeAlias

from playground.client.abilities import why_no_probabilities
from playground.core.conversation_tree import Turn
from playground.core.events import EndCause, Status, Token
from playground.core.prompt_tokens import PromptTokens
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.core.text import excerpt, format_bytes, one_line
from playground.core.token_place import REASONING, TokenPlace
from playground.reports.quantities import format_count
from playground.reports.summary import (
    differing_settings,
    format_download,
    format_end,
    format_forced,
    format_message,
    format_origin,
    format_score,
    format_status,
)
from playground.session.conversation import can_truncate
from playground.session.pane import Pane
from playground.tui.bar import Span, clip, width_of
from playground.tui.state import AppState
from playground.tui.transcript.blocks import (
    END_MARKER,
    Block,
    StyledBlock,
    TokenBlock,
    TokenBlocks,
    Tone,
)

_ECHO_CHARACTERS, _ECHO_LINES, _ECHO_MESSAGES = 240, 4, 3
_BAR_CELLS = 40


class Paragraph(NamedTuple):
    """Text in one style, from which a plain block is made."""

    text: str = ""
    tone: Tone = "muted"
    marker: str = ""


Element: TypeAlias = Block | Paragraph | list[Span]


class BlockCache:
    """Turns elements into blocks. An unchanged element keeps its block, to avoid a repaint."""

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
    """The blocks that show one turn: its prompt, reasoning, answer, tool calls, end and remarks."""

    def __init__(self, pane: Pane, turn: Turn, state: AppState, width: int) -> None:
        self.turn = turn
        self.blocks: list[Block] = []
        self.rendered: tuple[object, StyledBlock] | None = None
        """The width and styles that the reply's Markdown was rendered for, and the result."""
        self.prompt_tokens: PromptTokens | None = None
        """The prompt as the model read it, while the user has it displayed."""
        self.reading_prompt = False
        self._pane = pane
        self._state = state
        self._width = width
        self._block_cache = BlockCache()
        self._token_blocks = TokenBlocks(turn)
        self._signature: object = None
        self._unfolded: bool | None = None
        """Whether the user unfolded the reasoning. If None, it shows until the answer begins."""
        if turn.source and turn.section == REASONING:
            self._unfolded = True  # the branch point is in the reasoning

    @property
    def source(self) -> str:
        return "".join(self._lead) + self.turn.reply.text

    @property
    def growing(self) -> Block | None:
        """The block that the next token will most likely join."""
        return next((b for b in reversed(self.blocks) if isinstance(b, TokenBlock)), None)

    def sync(self, width: int, markdown: bool) -> None:
        turn, tree = self.turn, self._pane.tree
        rendered = self.rendered[1] if markdown and self.rendered else None
        signature = (
            (width, self._state.styles, rendered, self._unfolded, len(tree.attempts(turn))),
            (turn.reply.status, turn.tint, turn.tint and turn.tint.status, len(turn.reply.parts)),
            (self._pane.capabilities, self._is_last, id(self.prompt_tokens), self.reading_prompt),
        )
        if signature == self._signature and not (turn.tint or turn.reply).running:
            return
        self._width = width
        self.blocks = self._block_cache.blocks(self._elements(rendered), width)
        if signature != self._signature:
            self._token_blocks.mark_branch_points(tree)
        self._signature = signature

    def toggle_reasoning(self) -> None:
        self._unfolded = not self._shows_reasoning

    @property
    def _is_last(self) -> bool:
        return self.turn is self._pane.tree.current

    @property
    def _shows_reasoning(self) -> bool:
        answering = self.turn.reply.tokens or self.turn.reply.tool_calls
        return not answering if self._unfolded is None else self._unfolded

    @property
    def _lead(self) -> tuple[str, str]:
        """The text that the reply continues: a completion's prompt, and the prefill."""
        request, capabilities = self.turn.reply.request, self._pane.capabilities
        continues = capabilities is None or capabilities.continues_prompt
        joined = request.mode is Mode.COMPLETION and continues
        return self.turn.prompt if joined else "", request.prefill

    def _elements(self, rendered: Block | None) -> Iterator[Element]:
        turn, reply = self.turn, self.turn.reply
        if turn.parent:
            yield Paragraph()
        if self.reading_prompt:
            yield Paragraph("reading the prompt", "muted", "◌ ")
        yield from (
            self._prompt_as_read(self.prompt_tokens) if self.prompt_tokens else self._prompt()
        )
        if caption := self._caption():
            yield caption
        if reply.has_reasoning:
            key, shown = self._state.keymap.label("fold"), self._shows_reasoning
            heading = (
                f"{'▾' if shown else '▸'} reasoning · {key} {'folds' if shown else 'shows'} it"
            )
            yield [Span(heading, self._state.styles.muted, "fold")]
            if shown:
                yield self._token_blocks.reasoning(self._width)
        if (tint := turn.tint) is turn.shown:
            yield Paragraph(
                f"scored by {self._name(turn.shown)} · {format_score(turn.shown)}", "warning", "◆ "
            )
        elif tint:
            state = "not yet scored" if tint.running else "not scored"
            yield Paragraph(f"{state} by {self._name(tint)} · {format_status(tint)}", "muted", "◇ ")
        lead = "".join(self._lead)
        thinking = reply.running and reply.has_reasoning and self._shows_reasoning
        if lead or turn.shown.tokens or not (reply.tool_calls or thinking):
            yield rendered or self._token_blocks.answer(lead, self._width)
        yield from self._calls()
        if reply.refusal:
            yield Paragraph(f"Refused: {reply.refusal}", "warning", "! ")
        yield from self._ending()
        yield from self._remarks(reply)
        yield from self._remarks(tint) if tint else ()

    def _prompt(self) -> Iterator[Element]:
        earlier, styles = self.turn.earlier_messages, self._state.styles
        if hidden := len(earlier[:-_ECHO_MESSAGES]):
            words = f"  {format_count(hidden, 'earlier message')} …"
            yield [Span(words, styles.muted, "conversation")]
        for message in earlier[-_ECHO_MESSAGES:]:
            who, marker = ("", "← ") if message.role == "tool" else (f"{message.role}: ", "  ")
            words = excerpt(who + format_message(message), 2 * self._width - 8)
            yield Paragraph(words, "muted", marker)
        if not self._lead[0] and (prompt := format_message(self.turn.message)):
            yield Paragraph(
                _shorten(prompt), "primary", "← " if self.turn.message.role == "tool" else "› "
            )

    def _prompt_as_read(self, prompt: PromptTokens) -> Iterator[Element]:
        styles, key = self._state.styles, self._state.keymap.label("prompt_tokens")
        block = self._token_blocks.prompt(prompt, self._width)
        most = f" of {prompt.context_length:,}" if prompt.context_length else ""
        step = "hides them" if prompt.measured else "adds probabilities"
        yield [
            Span(
                f"▾ prompt · {prompt.count:,}{most} tokens · {key} {step}",
                styles.muted,
                "prompt_tokens",
            )
        ]
        yield from (Paragraph(notice, "warning", "! ") for notice in prompt.notices)
        yield block
        yield Paragraph()

    def _calls(self) -> Iterator[Element]:
        styles, turn = self._state.styles, self.turn
        reply = turn.shown if turn.shown.tool_calls else turn.reply
        for section, call in enumerate(reply.tool_calls, 1):
            verdict = [Span(" ✓ valid", styles.success)] if call.problems == () else []
            yield [Span(f"→ {one_line(call.name)}", styles.primary), *verdict]
            if call.token_count:
                yield self._token_blocks.call(reply, section, self._width)
            for problem in call.problems or ():
                if call.unchecked:
                    yield Paragraph(problem, "warning", "? ")
                else:
                    yield Paragraph(problem, "error", "✗ ")

    def _ending(self) -> Iterator[Element]:
        reply = self.turn.reply
        if reply.end_token and self.turn.shown is reply:
            yield self._token_blocks.end(f"{format_end(reply)} ", self._width)
        elif reply.end_cause not in (None, EndCause.END_TOKEN):  # the title says "stop" already
            yield Paragraph(format_end(reply), "muted", END_MARKER)
        if not reply.running and (forced := format_forced(reply)):
            muted = self._state.styles.muted
            count, _, rest = forced.partition(" forced ")
            yield [
                Span(f"  {count} ", muted),
                Span("forced", muted + self._state.styles.forced),
                Span(f" {rest}", muted),
            ]

    def _caption(self) -> list[Span]:
        """Return the row that numbers this attempt and says how it was made, if one is needed."""
        styles, turn = self._state.styles, self.turn
        attempts, foreign = self._pane.tree.attempts(turn), turn.reply.model != self._pane.model
        words = [format_origin(turn)]
        if foreign:
            words.append(f"from {self._name(turn.reply)}")
        if turn.reply.is_score and not turn.reply.running:
            words.append(format_score(turn.reply))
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
            yield Paragraph(format_download(reply))
        elif reply.is_score and reply.running:
            yield self._bar(reply.share_scored)
        elif reply.status is Status.CANCELLED and not self._is_last:  # else the title says so
            yield Paragraph("cancelled", "muted", "■ ")
        if (reply.notices or reply.error) and reply.tokens:
            yield Paragraph()
        yield from (Paragraph(notice, "warning", "! ") for notice in reply.notices)
        if reply.error:
            yield Paragraph(reply.error.copy(how_to_truncate="").message, "error", "✗ ")
            if reply is self.turn.reply and can_truncate(reply):
                key = self._state.keymap.label("truncate")
                cure = f"Press {key} in this pane to cut the prompt's start and run it again."
                yield Paragraph(cure, "text", "  ")
            elif reply.error.can_truncate:
                yield Paragraph("Shorten the prompt, and run it again.", "text", "  ")

    def _bar(self, share: float) -> Paragraph:
        cells = min(self._width, _BAR_CELLS)
        filled = int(cells * share)
        return Paragraph("█" * filled + "░" * (cells - filled), "primary")

    def _name(self, reply: Reply) -> str:
        return self._state.workbench.title_of(reply.model)


def _shorten(prompt: str) -> str:
    """Return a prompt's first lines. Every pane repeats it, so it is kept short."""
    start = "\n".join(prompt[:_ECHO_CHARACTERS].split("\n")[:_ECHO_LINES])
    return start.rstrip() + (" …" if len(start) < len(prompt) else "")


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
