"""Finds where an answer begins: after the generation prompt, and any header or reasoning.

A template may render a finished turn differently from its generation prompt. A model only ever
writes after the generation prompt, so a prefill or a scored text follows that prompt unchanged.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from playground.core.markers import Markers

THOUGHT, ANSWER = "StandInThought7c1e", "StandInAnswer7c1e"
"""Texts that are given to a template, to see where it puts the reasoning and the answer."""
_LAST_TAG = re.compile(r"(<[^<>\s]+>|\[[^\[\]\s]+\])\w*$")


class Headers(NamedTuple):
    """What a finished turn has between the end of the generation prompt and its answer."""

    plain: str = ""
    thinking: str = ""
    """The same for a turn that has reasoning, which is `THOUGHT`."""


class AnswerPlace(NamedTuple):
    text: str
    """All that comes before the answer."""
    opened: Markers | None = None
    """The markers of a reasoning block that the answer's start leaves open, if any."""
    has_reasoning: bool = False
    """Whether `text` holds the reasoning that was given."""


def answer_place(
    prompt: str, headers: Headers, markers: Sequence[Markers], start: str, reasoning: str = ""
) -> AnswerPlace:
    """Return what comes before an answer that begins with `start`, after any `reasoning`."""
    opened, header = opened_by(prompt, markers), headers.plain
    if typed := begun_by(start, markers):
        # The text begins the reasoning, so the template must not begin it as well.
        text = prompt.rstrip().removesuffix(typed.opening) if opened else prompt
        return AnswerPlace(text, None if closes(typed, start) else typed)
    if opened and closes(opened, start):
        return AnswerPlace(prompt)
    if reasoning and THOUGHT in headers.thinking:
        return AnswerPlace(prompt + headers.thinking.replace(THOUGHT, reasoning), None, True)
    if reasoning and not opened and (opened := begun_by(header, markers)):  # an empty thought
        before, opening, after = header.partition(opened.opening)
        prompt += before + opening + "\n" * after.startswith("\n")
    if opened and (reasoning or not closes(opened, header)):
        line = "\n" if prompt.endswith("\n") else ""
        return AnswerPlace(f"{prompt}{reasoning}{line}{opened.closings[0]}{line * 2}", None, True)
    return AnswerPlace(prompt + header if _is_lacking(header, start) else prompt)


def header_between(asking: str, answering: str) -> str:
    """Return what a finished turn adds to the generation prompt, if it keeps all of that."""
    return answering[len(asking) :] if answering.startswith(asking) else ""


def opened_by(prompt: str, markers: Sequence[Markers]) -> Markers | None:
    return next((m for m in markers if m.closings and prompt.rstrip().endswith(m.opening)), None)


def begun_by(text: str, markers: Sequence[Markers]) -> Markers | None:
    return next((m for m in markers if m.closings and text.lstrip().startswith(m.opening)), None)


def closes(markers: Markers, text: str) -> bool:
    return any(closing in text for closing in markers.closings)


def last_tag(text: str) -> str:
    match = _LAST_TAG.search(text.rstrip()[-80:])
    return match[0] if match else ""


def _is_lacking(header: str, start: str) -> bool:
    """Return whether an answer lacks its header. A header of plain words is already in a reply."""
    if header.isspace():
        return not start[:1].isspace()
    return bool(last_tag(header)) and not start.lstrip().startswith(header.strip())
