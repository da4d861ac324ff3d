"""The blocks that hold a turn's tokens. Each is kept, so that its text is wrapped only once."""

from collections.abc import Callable
from dataclasses import replace

from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.events import Token
from playground.core.prompt_tokens import PromptTokens
from playground.core.reply import Reply
from playground.core.token_list import TokenList
from playground.core.token_place import ANSWER, REASONING, TokenPlace, end_place, section_tokens
from playground.tui.transcript.blocks import PromptBlock, TokenBlock, TokenSource, Tone

END_MARKER = "∎ "


class TokenBlocks:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._kept: dict[object, tuple[object, int, TokenBlock]] = {}
        """Under each name: what the block was made of, its width, and the block."""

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
            tokens = TokenList(prompt.tokens if prompt.measured else map(_unasked, prompt.tokens))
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


def _unasked(token: Token) -> Token:
    return replace(token, note="Its probability was not asked for.")
