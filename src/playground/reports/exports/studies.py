"""What the readable formats say of a turn's attributions and samples."""

from collections.abc import Iterator
from typing import NamedTuple

from playground.core.attribution import Attribution
from playground.core.conversation_tree import Turn
from playground.reports import answer_counts as samples
from playground.reports.tables import Table
from playground.runs.why import report as why


class Study(NamedTuple):
    heading: str
    tables: list[Table]
    notes: list[str]
    prompt: list[tuple[str, int | None, str]]
    """Pieces of the prompt, each with its step of the ramp if it is a source, and its effect."""


def studies(turn: Turn) -> Iterator[Study]:
    for each in turn.attributions:
        table = why.ranking_table(turn.reply, each)
        prompt = list(_lit_prompt(turn, each))
        yield Study(f"Why: {table.title}", [table._replace(title="")], why.findings(each), prompt)
    if turn.samples:
        first, *others = samples.samples_tables(turn.samples)
        tables = [first._replace(title=""), *others]
        yield Study(f"Samples: {first.title}", tables, samples.findings(turn.samples), [])


def _lit_prompt(turn: Turn, attribution: Attribution) -> Iterator[tuple[str, int | None, str]]:
    (text, spans), effects = why.lay_out(turn.reply.request, attribution), attribution.effects()
    floors, done = why.step_floors(attribution, effects), 0
    for group in attribution.groups:
        start, end, effect = spans[group[0]][0], spans[group[-1]][1], effects.get(group)
        yield text[done:start], None, ""
        step = None if effect is None else why.effect_step(effect, floors)
        yield text[start:end], step, why.format_effect(effect)
        done = end
    yield text[done:], None, ""
