"""Markdown. Whatever a user or a model wrote is in a fence, where nothing is markup."""

import re
from collections.abc import Iterator

from playground.core.comparison import Comparison
from playground.core.text import one_line, printable
from playground.formatting.exports.layout import Section, columns, score_line


def write_markdown(comparison: Comparison) -> str:
    blocks = [f"# {_span(comparison.title or 'playground')}"]
    for column in columns(comparison):
        blocks.append(f"## {column.number}. {_span(column.title)}")
        system = ""
        for section in column.sections:
            blocks += _blocks(section, section.system != system)
            system = section.system
    return "\n\n".join(blocks) + "\n"


def _blocks(section: Section, new_system: bool) -> Iterator[str]:
    reply = section.turn.reply
    yield f"### {_span(section.heading)}"
    for label, text in (
        ("System", section.system if new_system else ""),
        *((f"Earlier, {role}", text) for role, text in section.earlier),
        ("Prompt", section.prompt),
        ("Going on from", section.lead),
        ("Reasoning", reply.reasoning_text),
        ("Reply", reply.text),
    ):
        if text:
            fence = _ticks(text, least=3)
            yield f"{label}:\n\n{fence}text\n{printable(text)}\n{fence}"
    lines = [section.facts, *section.remarks, *map(score_line, section.turn.scores.values())]
    yield "\n".join(f"- {_span(line)}" for line in lines)


def _span(text: str) -> str:
    """Return `text` bare if it is harmless, or else as code: even an address may become a link."""
    text = one_line(text)
    if re.fullmatch(r"[^\W\d_](?:[^\W_]|[ ·,;?%()\"'-]|\.(?![^\W\d])|:(?= )|(?<=\w)/)*", text):
        return text
    return f"{(ticks := _ticks(text, least=1))} {text} {ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))
