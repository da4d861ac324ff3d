"""What the readable formats all say about a pane and its turns."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from playground.core.comparison import Comparison
from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.pane_names import full_name
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.formatting.exports.studies import Study, studies
from playground.formatting.fields import field_words, least_sure_first
from playground.formatting.summary import (
    figures,
    forced_words,
    message_words,
    place_words,
    score_words,
    settings_words,
    status_words,
    warnings,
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
    """The refusal, the notices and the error."""
    definitions: list[tuple[str, str]]
    """The heading and the JSON of the tools and of the schema."""
    fields: list[tuple[str, str, str]]
    """The pointer, the value and the probability of each field, the least sure first."""
    studies: list[Study]


class Column(NamedTuple):
    number: int
    title: str
    sections: list[Section]


def columns(comparison: Comparison) -> Iterator[Column]:
    pairs = zip(comparison.lineup.panes, comparison.trees, strict=True)
    for number, (pane, tree) in enumerate(pairs, 1):
        words = [full_name(pane, comparison.lineup.panes)]
        if pane.closed:
            words.append("closed")
        turns = sorted(tree.turns, key=lambda turn: len(turn.lineage))
        if turns:
            sections = [_section(tree, turn, turn.reply.model != pane.model) for turn in turns]
            yield Column(number, " · ".join(words), sections)


def score_line(score: Reply) -> str:
    outcome = score.error.message if score.error else score_words(score) or status_words(score)
    return f"Scored by {score.model}: {outcome}"


def _earlier(turn: Turn) -> list[tuple[str, str]]:
    rows = [(str(message.role), message_words(message)) for message in turn.earlier_messages]
    for place, message in reversed(turn.muted):
        rows.insert(max(0, place), (f"{message.role} (muted)", message_words(message)))
    return rows


def _section(tree: ConversationTree, turn: Turn, other_model: bool) -> Section:
    reply, request = turn.reply, turn.reply.request
    chat = request.mode is Mode.CHAT
    heading = place_words(tree, turn)
    facts = [status_words(reply), figures(reply, 0), forced_words(reply), *settings_words(reply)]
    return Section(
        turn,
        f"{heading} · from {reply.model}" if other_model else heading,
        turn in tree.path,
        request.system,
        _earlier(turn),
        message_words(turn.message) if chat else "",
        request.prefill if chat else turn.prompt + request.prefill,
        " · ".join(filter(None, facts)),
        warnings(reply),
        [
            (heading, msgspec.json.format(msgspec.json.encode(value)).decode())
            for heading, value in (("Tools", request.tools), ("Schema", request.schema))
            if value
        ],
        [field_words(reply, field) for field in least_sure_first(reply)],
        list(studies(turn)),
    )
