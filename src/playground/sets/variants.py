"""The variants of a set, each of which is anything that a pane can be, and their requests."""

from dataclasses import dataclass, replace
from typing import Any, cast

from playground.core.comparison import Lineup
from playground.core.messages import Message
from playground.core.pane_names import full_name, label_of
from playground.core.params import Params, nth_params
from playground.core.prompt_set import Case
from playground.core.reply import Reply
from playground.core.request import BaseRequest, Mode, ModelRef


@dataclass(frozen=True)
class Variant:
    model: ModelRef
    title: str
    """The model's name, without its provider and its folder if that tells it from the others."""
    label: str
    """The user's name for it, and how it differs from others on its model. It may be empty."""
    name: str
    """Its label, its model and its own settings."""
    system: str
    settings: BaseRequest
    """Its request, with no messages."""

    def asked(self, case: Case) -> BaseRequest:
        """Return a row's request. The variant's system prompt and tools replace the row's."""
        messages, settings = case.messages, self.settings
        if self.system:
            own = messages[messages[0].role == "system" :]
            messages = (Message.of("system", self.system), *own)
        return replace(settings, messages=messages, tools=settings.tools or case.tools)

    def empty_replies(self, case: Case, repeat: int) -> list[Reply]:
        """Return the reply to write for a row, or a score for its target or for each choice."""
        asked = self.asked(case)
        if texts := _scored_texts(case, asked.mode):
            asked, moved = _without_last_spaces(asked)
            replies = [Reply(self.model, asked.scoring(moved + text)) for text in texts]
        else:
            params = nth_params(asked.params, repeat)
            replies = [Reply(self.model, replace(asked, params=params).continuing(None))]
        for reply in replies:
            reply.label = self.label
        return replies


def variants_of(lineup: Lineup) -> list[Variant]:
    variants = []
    for pane in lineup.panes:
        merged: dict[str, Any] = {**lineup.params, **pane.overrides}
        settings = BaseRequest(
            pane.model.name,
            (),
            lineup.mode,
            lineup.prefill if pane.prefill is None else pane.prefill,
            cast(Params, {name: value for name, value in merged.items() if value is not None}),
            tools=lineup.tools,
            tool_choice=lineup.tool_choice,
            schema=lineup.schema,
            may_be_cut=lineup.truncate,
        )
        system = lineup.system if pane.system is None else pane.system
        title = _title(pane.model, lineup)
        label, name = label_of(pane, lineup.panes), full_name(pane, lineup.panes, title)
        variants.append(Variant(pane.model, title, label, name, system, settings))
    return variants


def _title(model: ModelRef, lineup: Lineup) -> str:
    titles = {pane.model: str(pane.model).rpartition("/")[2] for pane in lineup.panes}
    is_clear = titles[model] and list(titles.values()).count(titles[model]) == 1
    return titles[model] if is_clear else str(model)


def _scored_texts(case: Case, mode: Mode) -> list[str]:
    gap = " " if mode is Mode.COMPLETION else ""
    return [case.target] if case.target else [gap + choice for choice in case.choices]


def _without_last_spaces(asked: BaseRequest) -> tuple[BaseRequest, str]:
    """Cut off the whitespace that ends a completion, since a word's token begins with its space."""
    if asked.mode is not Mode.COMPLETION or asked.prefill:
        return asked, ""
    text = asked.messages[-1].text
    kept = Message.of("user", text.rstrip())
    return replace(asked, messages=(*asked.messages[:-1], kept)), text[len(kept.text) :]
