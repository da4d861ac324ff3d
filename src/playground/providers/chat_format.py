"""From a request to the text that a model reads, where no server does it for us."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from playground.core.call_format import COMMON_FORMAT, CallFormat
from playground.core.errors import ModelError
from playground.core.events import ReasoningFormat
from playground.core.markers import KNOWN_MARKERS, Markers
from playground.core.messages import Message, PartKind, ToolCallPart
from playground.core.params import EFFORT
from playground.core.request import BaseRequest, Mode, ScoreRequest
from playground.providers.chat_renderer import ANSWER, Renderer, no_place_for
from playground.providers.chat_template import Template
from playground.providers.scored_calls import scored_calls
from playground.providers.tool_calls.learning import format_asked_for
from playground.providers.tool_calls.prompting import (
    after_text,
    history_forms,
    with_tools_described,
    written_calls,
)

__all__ = ["ANSWER", "TEMPLATE_PARTS", "Rendered", "efforts_of", "render", "still_open"]

TEMPLATE_PARTS = frozenset(PartKind) - {PartKind.IMAGE}
"""The kinds of part that a chat template can be given."""

_THINKING_SWITCH, _LEVELS = "enable_thinking", ("low", "medium", "high")
_SAME_AT_EVERY_LEVEL = "The chat template writes the same prompt for a low, medium or high effort."
_NO_TEMPLATE = "This model has no chat template, so it was given the plain text."
_DESCRIBED = (
    "This model has no chat template with a place for tools, so they were described in the "
    "system prompt. It may not have been trained to call them."
)
_UNREADABLE = (
    "The chat template shows no form of tool call that can be read, so calls stay as text."
)


class Rendered(NamedTuple):
    text: str
    """The prompt, without the prefill."""
    templated: bool
    """Whether a template wrote it, special tokens and all, so that the tokenizer must add none."""
    notices: tuple[str, ...] = ()
    reasoning: ReasoningFormat = ReasoningFormat()
    calls: CallFormat | None = None
    """How the reply writes its calls, if there are tools and that is known."""
    scored_calls: str = ""
    """The calls of a request to score, as the text that follows its own."""


def render(request: BaseRequest, template: Template | None, answering: bool = False) -> Rendered:
    """Return a request's prompt.

    With a prefill, or if `answering`, it ends where the template puts an answer. That can be past
    a header or an empty block of reasoning, or short of a tag that would open one.
    """
    if request.mode is Mode.COMPLETION:
        if _to_score(request) or any(each.parts_of(ToolCallPart) for each in request.messages):
            raise no_place_for("tool calls")
        return Rendered(_plain(request.messages), False)
    if template is None:
        return _without_template(request)

    effort = request.params.get("reasoning_effort")
    renderer = Renderer(template, _effort_variables(effort))
    messages, notices, calls = _fit(request, renderer)
    text, own, prefill = renderer.for_generation(messages), renderer.own_markers(), request.prefill
    notices += (*renderer.changes(messages, text), *_about_effort(template, effort))
    markers = [each for each in (*own, *KNOWN_MARKERS) if each.closings]
    opened = next((each for each in markers if text.rstrip().endswith(each.opening)), None)
    if typed := next((each for each in markers if prefill.lstrip().startswith(each.opening)), None):
        # The user begins the reasoning, so the template must not begin it as well.
        text, opened = text.rstrip().removesuffix(typed.opening) if opened else text, typed
    elif (prefill or answering) and not (opened and _closes(opened, prefill)):
        closed = f"{text}{opened.closings[0]}\n\n" if opened else text
        text, opened = renderer.up_to_answer(messages) or closed, None
    if opened and _closes(opened, prefill):
        opened = None
    if isinstance(request, ScoreRequest) and request.calls:
        scored = scored_calls(request, renderer, messages, calls)
        text, notices = scored.prompt or text, notices + scored.notices
        return Rendered(text, True, notices, ReasoningFormat(own), scored.form, scored.text)
    return Rendered(text, True, notices, ReasoningFormat(own, opened), calls)


def still_open(reasoning: ReasoningFormat, written: str) -> ReasoningFormat:
    """Return the state of the reasoning after the model has gone on with `written`."""
    begun = (m for m in (*reasoning.own, *KNOWN_MARKERS) if written.lstrip().startswith(m.opening))
    opened = reasoning.opened or next(begun, None)
    unclosed = opened and opened.closings and not _closes(opened, written)
    return ReasoningFormat(reasoning.own, opened if unclosed else None)


def efforts_of(template: str) -> tuple[str, ...]:
    """Return the reasoning efforts that a template's source has a variable for."""
    switch = ("none", "on") if _THINKING_SWITCH in template else ()
    return (*switch, *_LEVELS) if EFFORT in template else switch


def _effort_variables(effort: str | None) -> dict[str, Any]:
    switch: dict[str, Any] = {_THINKING_SWITCH: effort != "none"} if effort else {}
    return switch | {EFFORT: effort} if effort in _LEVELS else switch


def _about_effort(template: Template, effort: str | None) -> list[str]:
    """Return a notice if the template has other words for its levels, and so ignores ours."""
    if effort not in _LEVELS:
        return []
    prompts = set()
    for level in _LEVELS:
        with suppress(ModelError):
            renderer = Renderer(template, _effort_variables(level))
            prompts.add(renderer.for_generation([{"role": "user", "content": "Hi"}]))
    return [_SAME_AT_EVERY_LEVEL] if len(prompts) == 1 else []


def _fit(
    request: BaseRequest, renderer: Renderer
) -> tuple[list[dict[str, Any]], tuple[str, ...], CallFormat | None]:
    """Return the messages for the template, the notices, and the form of the reply's calls."""
    messages, tools = list(request.messages), request.tools
    reads_calls = bool(tools or _to_score(request))
    if not reads_calls and not any(m.role == "tool" or m.parts_of(ToolCallPart) for m in messages):
        return *renderer.fit([(messages, ())]), None
    # A template may say how to call a tool only in a system prompt of its own.
    asked_for = format_asked_for(renderer.text_with_tools(Message.of("user", "")))
    described = not renderer.text_with_tools(messages[0])
    native, form = renderer.learn_calls()
    fallback = replace(COMMON_FORMAT, in_content=not native)
    if not native:
        form = asked_for or (fallback if described or _to_score(request) else None)
    notices: tuple[str, ...] = ()
    if tools and described:
        form = form or fallback
        messages, notices = with_tools_described(messages, tools, form), (_DESCRIBED,)
    else:
        renderer.tools = tools
        notices = (_UNREADABLE,) if reads_calls and not form else ()
    form = form and replace(form, tools=tools)
    chat, changes = renderer.fit(history_forms(messages, form or fallback, described))
    return chat, notices + changes, form if reads_calls else None


def _without_template(request: BaseRequest) -> Rendered:
    messages, calls = list(request.messages), _to_score(request)
    form = replace(COMMON_FORMAT, tools=request.tools)
    notices: tuple[str, ...] = (_NO_TEMPLATE,)
    if request.tools:
        messages = with_tools_described(messages, request.tools, form)
        notices += (_DESCRIBED,)
    plain, changes = next(history_forms(messages, COMMON_FORMAT, described=True))
    rendered = Rendered(_plain(plain), False, notices + changes)
    if isinstance(request, ScoreRequest) and calls:
        written = after_text(
            rendered.text + request.prefill + request.text, written_calls(calls, form)
        )
        return rendered._replace(calls=form, scored_calls=written)
    return rendered._replace(calls=form if request.tools else None)


def _to_score(request: BaseRequest) -> tuple[ToolCallPart, ...]:
    return request.calls if isinstance(request, ScoreRequest) else ()


def _plain(messages: Sequence[Message]) -> str:
    return "\n\n".join(each.text for each in messages if each.text or each.role != "system")


def _closes(markers: Markers, text: str) -> bool:
    return any(closing in text for closing in markers.closings)
