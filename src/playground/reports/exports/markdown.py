"""Markdown. Whatever a user or a model wrote is in a fence, where nothing is markup."""

import re
from collections.abc import Iterator

from playground.core.comparison import Comparison
from playground.core.text import one_line, printable
from playground.reports.exports.layout import Section, columns, score_line
from playground.reports.summary import format_end


def write_markdown(comparison: Comparison) -> str:
    blocks = [f"# {_span(comparison.title or 'playground')}"]
    for column in columns(comparison):
        blocks.append(f"## {column.number}. {_span(column.title)}")
        before: Section | None = None
        for section in column.sections:
            blocks += _blocks(section, before)
            before = section
    return "\n\n".join(blocks) + "\n"


def _blocks(section: Section, before: Section | None) -> Iterator[str]:
    reply = section.turn.reply
    yield f"### {_span(section.heading)}"
    for label, text in (
        ("System", "" if before and before.system == section.system else section.system),
        *(each for each in section.definitions if not (before and each in before.definitions)),
        *((f"Earlier, {role}", text) for role, text in section.earlier),
        ("Tool result" if section.turn.message.role == "tool" else "Prompt", section.prompt),
        ("Going on from", section.lead),
        ("Reasoning", reply.reasoning_text),
        ("Reply", reply.text),
        *((f"Call to {_span(call.name)}", call.text or "{}") for call in reply.tool_calls),
    ):
        if text:
            fence = _ticks(text, least=3)
            yield f"{label}:\n\n{fence}text\n{printable(text)}\n{fence}"
    lines = [section.facts]
    if ended := format_end(reply):
        lines.append(f"Ended by: {ended} {reply.end_token.text if reply.end_token else ''}".strip())
    lines += (f"{call.name}: {each}" for call in reply.tool_calls for each in call.problems or ())
    lines += (f"Field {path} = {value}: {chance}" for path, value, chance in section.fields)
    lines += [*section.remarks, *map(score_line, section.turn.scores.values())]
    yield "\n".join(f"- {_span(line)}" for line in lines)
    for study in section.studies:
        yield _span(study.heading)
        rows = [row for table in study.tables[:1] for row in table.rows]
        yield "\n".join(f"- {_span(line)}" for line in (*map(" · ".join, rows), *study.notes))


def _span(text: str) -> str:
    """Return `text` bare if it is harmless, or else as code: even an address may become a link."""
    text = one_line(text)
    if re.fullmatch(r"[^\W\d_](?:[^\W_]|[ ·,;?%()\"'-]|\.(?![^\W\d])|:(?= )|(?<=\w)/)*", text):
        return text
    return f"{(ticks := _ticks(text, least=1))} {text} {ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))
