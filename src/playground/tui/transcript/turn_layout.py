"""One turn of a pane, as blocks."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, TypeAlias

from playground.analysis.validation import is_unchecked
from playground.core.conversation_tree import Turn
from playground.core.events import EndCause, Status
from playground.core.prompt_tokens import PromptTokens
from playground.core.reply import Reply
from playground.core.request import HOW_TO_TRUNCATE, Mode
from playground.core.text import excerpt, one_line
from playground.core.token_place import REASONING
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
from playground.tui.state import AppState
from playground.tui.transcript.blocks import Block, StyledBlock, TokenBlock, Tone
from playground.tui.transcript.token_blocks import END_MARKER, TokenBlocks
from playground.tui.widgets.bar import Span, clip, width_of

_ECHO_CHARACTERS, _ECHO_LINES, _ECHO_MESSAGES = 240, 4, 3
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
    """The blocks that show one turn: its prompt, reasoning, answer, tool calls, end and remarks."""

    def __init__(self, pane: Pane, turn: Turn, state: AppState, width: int) -> None:
        self.turn = turn
        self.blocks: list[Block] = []
        self.rendered: tuple[object, StyledBlock] | None = None
        """The width and styles that the reply's Markdown was rendered for, and the result."""
        self.prompt_tokens: PromptTokens | None = None
        """The prompt as the model read it, while that is on show."""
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
            self._unfolded = True  # what was changed is in there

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
        """The prompt and the prefill that lead into the reply. Fitting may yet drop a prefill."""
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
            words = f"  {hidden:,} earlier message{'s' * (hidden > 1)} …"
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
                if is_unchecked([problem]):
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
        """Return the row that says which attempt this is and what made it, if that is needed."""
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
        elif reply.status is Status.CANCELLED and not self._is_last:  # the title speaks of that
            yield Paragraph("cancelled", "muted", "■ ")
        if (reply.notices or reply.error) and reply.tokens:
            yield Paragraph()
        yield from (Paragraph(notice, "warning", "! ") for notice in reply.notices)
        if reply.error:
            # The advice about a flag is for the command line. Here a key does the same.
            cause = reply.error.message.replace(f" {HOW_TO_TRUNCATE}", "")
            yield Paragraph(cause, "error", "✗ ")
            if reply is self.turn.reply and can_truncate(reply):
                key = self._state.keymap.label("truncate")
                cure = f"Press {key} in this pane to cut the prompt's start and run it again."
                yield Paragraph(cure, "text", "  ")
            elif cause != reply.error.message:
                yield Paragraph("Shorten the prompt, and run it again.", "text", "  ")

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
