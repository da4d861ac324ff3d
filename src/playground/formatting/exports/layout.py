"""What the readable formats all say about a pane and its turns."""

from collections.abc import Iterator
from typing import NamedTuple

from playground.core.comparison import Comparison
from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.params import describe_params
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.formatting.summary import (
    figures,
    message_words,
    place_words,
    remarks,
    score_words,
    settings_words,
    status_words,
)


class Section(NamedTuple):
    turn: Turn
    heading: str
    shown: bool
    """Whether it is on the path that the pane showed."""
    system: str
    earlier: list[tuple[str, str]]
    """The role and the text of each message that came with the prompt, before it."""
    prompt: str
    lead: str
    """The text that the reply goes on from: a prefill, or a completion's prompt."""
    facts: str
    remarks: list[str]


class Column(NamedTuple):
    number: int
    title: str
    sections: list[Section]


def columns(comparison: Comparison) -> Iterator[Column]:
    pairs = zip(comparison.lineup.panes, comparison.trees, strict=True)
    for number, (pane, tree) in enumerate(pairs, 1):
        words = [str(pane.model), *describe_params(pane.overrides)]
        if pane.closed:
            words.append("closed")
        turns = sorted(tree.turns, key=lambda turn: len(turn.lineage))
        if turns:
            sections = [_section(tree, turn, turn.reply.model != pane.model) for turn in turns]
            yield Column(number, " · ".join(words), sections)


def score_line(score: Reply) -> str:
    outcome = score.error.message if score.error else score_words(score) or status_words(score)
    return f"Scored by {score.model}: {outcome}"


def _section(tree: ConversationTree, turn: Turn, other_model: bool) -> Section:
    reply, request = turn.reply, turn.reply.request
    chat = request.mode is Mode.CHAT
    heading = place_words(tree, turn)
    facts = [status_words(reply), figures(reply, 0), *settings_words(reply)]
    return Section(
        turn,
        f"{heading} · from {reply.model}" if other_model else heading,
        turn in tree.path,
        request.system,
        [(message.role, message_words(message)) for message in turn.earlier_messages],
        message_words(turn.message) if chat else "",
        request.prefill if chat else turn.prompt + request.prefill,
        " · ".join(filter(None, facts)),
        remarks(reply),
    )
