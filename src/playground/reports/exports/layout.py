"""What the readable formats all say about a pane and its turns."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from playground.core.comparison import Comparison
from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.pane_names import full_name
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.reports.exports.studies import Study, studies
from playground.reports.fields import format_field, least_sure_first
from playground.reports.summary import (
    figures,
    format_forced,
    format_message,
    format_place,
    format_score,
    format_settings,
    format_status,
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
    outcome = score.error.message if score.error else format_score(score) or format_status(score)
    return f"Scored by {score.model}: {outcome}"


def _earlier(turn: Turn) -> list[tuple[str, str]]:
    rows = [(str(message.role), format_message(message)) for message in turn.earlier_messages]
    for place, message in reversed(turn.muted):
        rows.insert(max(0, place), (f"{message.role} (muted)", format_message(message)))
    return rows


def _section(tree: ConversationTree, turn: Turn, other_model: bool) -> Section:
    reply, request = turn.reply, turn.reply.request
    chat = request.mode is Mode.CHAT
    heading = format_place(tree, turn)
    facts = [format_status(reply), figures(reply, 0), format_forced(reply), *format_settings(reply)]
    return Section(
        turn,
        f"{heading} · from {reply.model}" if other_model else heading,
        turn in tree.path,
        request.system,
        _earlier(turn),
        format_message(turn.message) if chat else "",
        request.prefill if chat else turn.prompt + request.prefill,
        " · ".join(filter(None, facts)),
        warnings(reply),
        [
            (heading, msgspec.json.format(msgspec.json.encode(value)).decode())
            for heading, value in (("Tools", request.tools), ("Schema", request.schema))
            if value
        ],
        [format_field(reply, field) for field in least_sure_first(reply)],
        list(studies(turn)),
    )
