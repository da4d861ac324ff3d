"""Telling panes apart: by their labels, or else by the settings in which they differ."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from playground.core.comparison import PaneSetup
from playground.core.conversation_edits import ConversationEdits, Examples
from playground.core.limits import MOST_PANES
from playground.core.params import PARAMS
from playground.core.settings import NO_SCHEMA
from playground.core.text import excerpt, shared_length, spell_out
from playground.core.tools import OutputSchema, Tool

_EXCERPT_LENGTH = 24


class Setting(NamedTuple):
    name: str
    value: str
    differs: bool
    """Whether another pane with the same model and label has something else."""

    def __str__(self) -> str:
        return f"{self.name} {self.value}".removeprefix(" ")


def own_settings(pane: PaneSetup, panes: Sequence[PaneSetup]) -> list[Setting]:
    """Return the settings that a pane does not share with all of `panes`."""
    twins = [other for other in panes if (other.model, other.label) == (pane.model, pane.label)]
    settings = [
        Setting(
            PARAMS[name].label,
            "unset" if value is None else PARAMS[name].format(value),
            any(twin.params.get(name, ...) != value for twin in twins),
        )
        for name, value in pane.params.items()
    ]
    for name in ("system", "prefill"):
        if (text := getattr(pane, name)) is not None:
            others = {getattr(twin, name) for twin in twins} - {text}
            settings.append(
                Setting(
                    name, _distinguishing_excerpt(text, frozenset(others - {None})), bool(others)
                )
            )
    for name in ("mode", "tools", "tool_choice", "schema"):
        if (value := getattr(pane, name)) is not None:
            rivals = [getattr(twin, name) for twin in twins if getattr(twin, name) != value]
            words = _summary(value)
            if any(rival is not None and _summary(rival) == words for rival in rivals):
                words += f" #{zlib.crc32(msgspec.json.encode(value)):08x}"
            settings.append(Setting(name.replace("_", " "), words, bool(rivals)))
    if examples := pane.edits.examples:
        rivals = [twin.edits.examples for twin in twins if twin.edits.examples != examples]
        settings.append(Setting("examples", _format_examples(examples, rivals), bool(rivals)))
    edits, *of_twins = (replace(each.edits, examples=None) for each in (pane, *twins))
    if (prompt := edits.prompt) and edits == ConversationEdits(prompt=prompt):
        prompts = frozenset(each.prompt for each in of_twins if each != edits)
        settings.append(
            Setting(
                "prompt", _distinguishing_excerpt(prompt, prompts - {"", prompt}), bool(prompts)
            )
        )
    elif edits:
        others = {_edited_text(each) for each in of_twins if each != edits}
        settings.append(Setting("with", _format_edits(edits, others), bool(others)))
    return settings


def label_of(pane: PaneSetup, panes: Sequence[PaneSetup]) -> str:
    """Return a pane's label, with whatever else it takes to tell it from others on its model."""
    differences = (str(setting) for setting in own_settings(pane, panes) if setting.differs)
    return " · ".join(filter(None, [pane.label, *differences]))


def full_name(pane: PaneSetup, panes: Sequence[PaneSetup], model: str = "") -> str:
    """Return a pane's label, its model, or `model` in place of that, and all its own settings."""
    settings = map(str, own_settings(pane, panes))
    return " · ".join(filter(None, [pane.label, model or str(pane.model), *settings]))


def _summary(value: str | tuple[Tool, ...] | OutputSchema) -> str:
    """Name tools by their names, and a schema by its title or its properties."""
    if isinstance(value, str):
        return str(value) or "unset"
    if isinstance(value, tuple):
        return excerpt(", ".join(tool.name for tool in value), _EXCERPT_LENGTH) or "none"
    if value == NO_SCHEMA:
        return "none"
    schema = value.schema or {}
    properties = schema.get("properties")
    listed = ", ".join(properties) if isinstance(properties, dict) else ""
    title = schema.get("title") if value.name == OutputSchema().name else value.name
    return excerpt(str(title or listed or schema.get("type") or "JSON"), _EXCERPT_LENGTH)


def _format_examples(examples: Examples, rivals: Sequence[Examples | None]) -> str:
    """Count a pane's examples, and name whatever else tells them from its twins'."""
    words, others = [str(examples.count or len(examples.shots) or "all")], [*filter(None, rivals)]
    if any(each.data != examples.data for each in others):
        words.append(f"of {PurePath(examples.data).name}")
    if any(each.seed != examples.seed for each in others):
        words.append("first" if examples.seed is None else f"by seed {examples.seed}")
    if any(each.reply != examples.reply for each in others):
        words.append(f'as "{excerpt(examples.reply, _EXCERPT_LENGTH)}"')
    return " ".join(words)


def _format_edits(edits: ConversationEdits, others: set[str]) -> str:
    """Count a pane's edits, and quote them where the count does not tell it from its twins."""
    counts = {"added turn": edits.added, "changed turn": edits.replaced, "image": edits.images}
    words = [f"{len(each)} {noun}{'s' * (len(each) > 1)}" for noun, each in counts.items() if each]
    counted = ", ".join([*words, *["its own prompt"] * bool(edits.prompt)])
    if others - {""} and (text := _edited_text(edits)):
        return f"{counted} {_distinguishing_excerpt(text, frozenset(others - {'', text}))}"
    return counted


def _edited_text(edits: ConversationEdits) -> str:
    replaced = (message for each in edits.replaced for message in each.new or [each.old])
    texts = [message.text for message in (*edits.added, *replaced)]
    digests = [f"{zlib.crc32(image.url.encode()):08x}" for image in edits.images]
    return " ".join(filter(None, [*texts, edits.prompt, *digests]))


@lru_cache(MOST_PANES * 2)  # titles are painted often, and a system prompt can be long
def _distinguishing_excerpt(text: str, others: frozenset[str]) -> str:
    """Quote a few words of `text`, from where it parts from `others` if they all begin alike."""
    if not text:
        return "none"
    shared = max((shared_length(text, other) for other in others), default=0)
    words = text.split()
    if alike := [other for other in others if other.split() == words]:  # but for white space
        start = max(0, min(shared_length(text, other) for other in alike) - _EXCERPT_LENGTH // 2)
        spelt = f'"{"…" * bool(start)}{spell_out(text[start : start + _EXCERPT_LENGTH])}"'
        unlike = others.difference(alike)
        return f"{_distinguishing_excerpt(text, unlike)} {spelt}" if unlike and start else spelt
    if shared < _EXCERPT_LENGTH - 4:
        return f'"{excerpt(text, _EXCERPT_LENGTH)}"'
    word_start = max(shared - 8, text.rfind(" ", 0, shared) + 1)
    return f'"…{excerpt(text[word_start:], _EXCERPT_LENGTH)}"'
