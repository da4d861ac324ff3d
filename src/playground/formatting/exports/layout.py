"""What the readable formats all say about a pane and its turns."""

from collections.abc import Iterator
from typing import NamedTuple

from playground.core.comparison import Comparison
from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.params import describe_params
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.formatting.summary import (
    call_words,
    figures,
    place_words,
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
    prompt: str
    lead: str
    """What the reply goes on from."""
    facts: str
    remarks: list[str]


class Column(NamedTuple):
    number: int
    title: str
    sections: list[Section]


def columns(comparison: Comparison) -> Iterator[Column]:
    pairs = zip(comparison.lineup.panes, comparison.trees, strict=True)
    for number, (pane, tree) in enumerate(pairs, 1):
        words = [str(pane.model), *describe_params(pane.overrides), *["closed"] * pane.closed]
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
    facts = [status_words(reply), figures(reply, 0), *settings_words(reply)]
    remarks = [f"Tool call: {call_words(call)}" for call in list(reply.tool_calls.values())]
    remarks += [f"Refused: {reply.refusal}"] * bool(reply.refusal) + reply.notices
    return Section(
        turn,
        place_words(tree, turn) + f" · from {reply.model}" * other_model,
        turn in tree.path,
        request.messages[0].text if request.messages[0].role == "system" else "",
        turn.prompt * chat,
        turn.prompt * (not chat) + request.prefill,
        " · ".join(filter(None, facts)),
        remarks + ([reply.error.message] if reply.error else []),
    )
