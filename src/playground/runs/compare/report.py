"""A comparison's report: every attempt, branch and score in each pane."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from playground.core.comparison import Comparison
from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.pane_names import full_name, label_of
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.reports import answer_counts as samples
from playground.reports.fields import format_field, least_sure_first
from playground.reports.formats import Block, Heading, Passage, Report
from playground.reports.page import fill_page
from playground.reports.results import end_json, fields_json, part_json
from playground.reports.summary import (
    figures,
    format_end,
    format_forced,
    format_message,
    format_place,
    format_score,
    format_settings,
    format_status,
    warnings,
)
from playground.reports.tables import Table
from playground.runs.compare.document import write_document
from playground.runs.why import report as why


class Study(NamedTuple):
    """An attribution of a turn, or its samples."""

    heading: str
    tables: list[Table]
    notes: list[str]
    prompt: list[tuple[str, int | None, str]]
    """Pieces of the prompt, each with its step of the ramp if it is a source, and its effect."""


def _studies(turn: Turn) -> Iterator[Study]:
    for each in turn.attributions:
        table = why.ranking_table(turn.reply, each)
        prompt = list(why.tinted_prompt(turn, each))
        notes = [*filter(None, [why.format_finding(turn.reply.request, each)]), *why.findings(each)]
        yield Study(f"Why: {table.title}", [table._replace(title="")], notes, prompt)
    if turn.samples:
        first, *others = samples.samples_tables(turn.samples)
        tables = [first._replace(title=""), *others]
        yield Study(f"Samples: {first.title}", tables, [*samples.findings(turn.samples)], [])


class Section(NamedTuple):
    """What the page and the Markdown both say about one turn."""

    turn: Turn
    heading: str
    shown: bool
    """Whether it is on the path that the pane showed."""
    system: str
    earlier: list[tuple[str, str]]
    """The role and the text of each message that came with the prompt, before it."""
    prompt: str
    lead: str
    """The text that the reply continues: a prefill, or a completion's prompt."""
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


def _columns(comparison: Comparison) -> Iterator[Column]:
    pairs = zip(comparison.lineup.panes, comparison.trees, strict=True)
    for number, (pane, tree) in enumerate(pairs, 1):
        words = [full_name(pane, comparison.lineup.panes)]
        if pane.closed:
            words.append("closed")
        turns = sorted(tree.turns, key=lambda turn: len(turn.lineage))
        if turns:
            sections = [_section(tree, turn, turn.reply.model != pane.model) for turn in turns]
            yield Column(number, " · ".join(words), sections)


def _score_line(score: Reply) -> str:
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
        list(_studies(turn)),
    )


_PLACE = ("pane", "model", "turn", "attempt", "origin", "shown", "scored_by")
_TOKEN = ("position", "text", "logprob", "probability", "rank", "entropy", "id", "span", "top")
_ADDED = ("forced", "label", "reasoning", "tool_calls", "fields", "end")


class ComparisonReport(Report):
    """Its records are the tokens of every reply and score."""

    def __init__(self, comparison: Comparison) -> None:
        self.title = comparison.title or "playground"
        self._comparison = comparison

    def document(self) -> list[str]:
        return [write_document(self._comparison)]

    def page(self) -> list[str]:
        template, panes = Path(__file__).with_name("page.html"), [*_columns(self._comparison)]
        return [
            "".join(fill_page(template, title=self.title, columns=panes, score_line=_score_line))
        ]

    def blocks(self) -> Iterator[Block]:
        for column in _columns(self._comparison):
            yield Heading(2, column.title, column.number)
            for before, section in zip([None, *column.sections], column.sections, strict=False):
                yield from _blocks(section, before)

    def columns(self) -> Sequence[str]:
        return (*_PLACE, *_TOKEN, *_ADDED)

    def records(self) -> Iterator[dict[str, Any]]:
        panes = self._comparison.lineup.panes
        for number, (pane, tree) in enumerate(zip(panes, self._comparison.trees, strict=True), 1):
            label = label_of(pane, panes) or None
            for turn in tree.turns:
                attempt, shown = tree.attempts(turn).index(turn) + 1, int(turn in tree.path)
                where = (number, str(turn.reply.model), len(turn.lineage), attempt, turn.origin)
                for reply in (turn.reply, *turn.scores.values()):
                    scorer = None if reply is turn.reply else str(reply.model)
                    place = dict(zip(_PLACE, (*where, shown, scorer), strict=True), label=label)
                    yield from (place | record for record in _token_records(reply))


def _token_records(reply: Reply) -> Iterator[dict[str, Any]]:
    """Yield a record for each token of the answer. The first has the reply's other parts too.

    Those get no records of their own, since scripts join a reply's records to get its answer.
    """
    calls = [part_json(call, lambda t: (t.as_written, t.logprob)) for call in reply.tool_calls]
    others: dict[str, Any] = {
        "reasoning": reply.reasoning_text or None,
        "tool_calls": calls or None,
        "fields": fields_json(reply) or None,
        "end": end_json(reply) if reply.end_cause else None,
    }
    for at, t in enumerate(reply.tokens):
        probability = None if t.logprob is None else math.exp(t.logprob)
        values = (at, t.text, t.logprob, probability, t.rank, t.entropy, t.id, t.span, t.top)
        yield dict(zip(_TOKEN, values, strict=True), forced=int(t.forced)) | others
        others = {}
    if any(others.values()):
        yield others


def _blocks(section: Section, before: Section | None) -> Iterator[Block]:
    reply = section.turn.reply
    yield Heading(3, section.heading)
    for label, text in (
        ("System", "" if before and before.system == section.system else section.system),
        *(each for each in section.definitions if not (before and each in before.definitions)),
        *((f"Earlier, {role}", text) for role, text in section.earlier),
        ("Tool result" if section.turn.message.role == "tool" else "Prompt", section.prompt),
        ("Continuing from", section.lead),
        ("Reasoning", reply.reasoning_text),
        ("Reply", reply.text),
        *((f"Call to {call.name}", call.text or "{}") for call in reply.tool_calls),
    ):
        if text:
            yield Passage(label, text)
    lines = [section.facts]
    if ended := format_end(reply):
        lines.append(f"Ended by: {ended} {reply.end_token.text if reply.end_token else ''}".strip())
    lines += (f"{call.name}: {each}" for call in reply.tool_calls for each in call.problems or ())
    lines += (f"Field {path} = {value}: {chance}" for path, value, chance in section.fields)
    lines += [*section.remarks, *map(_score_line, section.turn.scores.values())]
    yield lines
    for study in section.studies:
        yield study.heading
        yield from (study.tables[0], study.notes)
