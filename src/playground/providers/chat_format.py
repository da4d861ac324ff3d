"""Turns a request into the prompt text that a model reads, when no server does that for us."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import structs

from playground.core.call_format import COMMON_FORMAT, CallFormat
from playground.core.errors import ModelError
from playground.core.events import ReasoningFormat
from playground.core.markers import KNOWN_MARKERS
from playground.core.messages import Message, Part, PartKind, ReasoningPart, TextPart, ToolCallPart
from playground.core.notices import Code, Notice
from playground.core.params import EFFORT
from playground.core.request import BaseRequest, Mode, ScoreRequest
from playground.providers.chat_answer import (
    ANSWER,
    THOUGHT,
    Headers,
    answer_place,
    begun_by,
    closes,
    opened_by,
)
from playground.providers.chat_renderer import Renderer, Template, no_place_for
from playground.providers.tool_calls.learning import before_calls, format_asked_for
from playground.providers.tool_calls.prompting import (
    after_text,
    call_id,
    history_forms,
    with_tools_described,
    written_calls,
)
from playground.providers.tool_calls.scanner import read_calls

TEMPLATE_PARTS = frozenset(PartKind) - {PartKind.IMAGE}
"""The kinds of part that a chat template can be given."""

_THINKING_SWITCH, _LEVELS = "enable_thinking", ("low", "medium", "high")
_SAME_AT_EVERY_LEVEL = Notice(
    Code.PARAMETER_LEFT_OUT,
    "The chat template writes the same prompt for a low, medium or high effort.",
)
_NO_TEMPLATE = Notice(
    Code.TEMPLATE, "This model has no chat template, so it was given the plain text."
)
_DESCRIBED = Notice(
    Code.TOOLS_CHANGED,
    "This model has no chat template with a place for tools, so they were described in the "
    "system prompt. It may not have been trained to call them.",
)
_NO_PLACE_FOR_REASONING = Notice(
    Code.REASONING_LEFT_OUT,
    "This model's prompt has no place for reasoning, so the answer was scored without it.",
)
_UNREADABLE = Notice(
    Code.CALL_NOT_READ,
    "The chat template's tool call format is not recognised, so calls stay as text.",
)
_IMITATED = Notice(
    Code.GUESSED,
    "The chat template cannot write this reply's tool calls, so their format was guessed.",
)
_AFTER_TEXT = Notice(
    Code.TOOLS_CHANGED,
    "The chat template takes no text beside a tool call, so the calls follow on a new line.",
)


class Rendered(NamedTuple):
    text: str
    """The prompt, without the prefill."""
    templated: bool
    """Whether a template wrote it, with its special tokens, so that the tokenizer must add none."""
    notices: tuple[Notice, ...] = ()
    reasoning: ReasoningFormat = ReasoningFormat()
    calls: CallFormat | None = None
    """The format of the reply's tool calls, if there are tools and it is known."""
    scored_calls: str = ""
    """The calls of a request to score, as the text that follows its own."""


def render(request: BaseRequest, template: Template | None, answering: bool = False) -> Rendered:
    """Return a request's prompt.

    With a prefill, or if `answering`, it ends where an answer begins. That is after the generation
    prompt, and can be past a header or a block of reasoning.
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
    text, own = renderer.for_generation(messages), renderer.own_markers()
    notices += (*renderer.changes(messages, text), *_effort_notices(template, effort))
    markers = (*own, *KNOWN_MARKERS)
    if not (request.prefill or answering or _to_score(request)):
        return Rendered(text, True, notices, ReasoningFormat(own, opened_by(text, markers)), calls)

    headers, start, reasoning, written = renderer.headers(messages), request.prefill, "", ""
    if isinstance(request, ScoreRequest):
        start, reasoning = start or request.text, request.reasoning
        if request.calls:
            scored = scored_calls(request, renderer, calls)
            headers, notices = scored.headers or headers, notices + scored.notices
            calls, written = scored.form, scored.text
        if not request.after_header:
            headers = headers._replace(plain="")
    place = answer_place(text, headers, markers, start, reasoning)
    if reasoning and not place.has_reasoning:
        notices += (_NO_PLACE_FOR_REASONING,)
    opened = place.opened if request.prefill else None  # a scored text is taken as one answer
    return Rendered(place.text, True, notices, ReasoningFormat(own, opened), calls, written)


def still_open(reasoning: ReasoningFormat, written: str) -> ReasoningFormat:
    """Return whether reasoning is still open once the model has written `written`."""
    opened = reasoning.opened or begun_by(written, (*reasoning.own, *KNOWN_MARKERS))
    return ReasoningFormat(reasoning.own, None if opened and closes(opened, written) else opened)


def efforts_of(template: str) -> tuple[str, ...]:
    """Return the reasoning efforts that a template's source has a variable for."""
    switch = ("none", "on") if _THINKING_SWITCH in template else ()
    return (*switch, *_LEVELS) if EFFORT in template else switch


def _effort_variables(effort: str | None) -> dict[str, Any]:
    switch: dict[str, Any] = {_THINKING_SWITCH: effort != "none"} if effort else {}
    return switch | {EFFORT: effort} if effort in _LEVELS else switch


def _effort_notices(template: Template, effort: str | None) -> list[Notice]:
    """Return a notice if the template renders low, medium and high effort identically."""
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
) -> tuple[list[dict[str, Any]], tuple[Notice, ...], CallFormat | None]:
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
    notices: tuple[Notice, ...] = ()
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
    notices: tuple[Notice, ...] = (_NO_TEMPLATE,)
    if isinstance(request, ScoreRequest) and request.reasoning:
        notices += (_NO_PLACE_FOR_REASONING,)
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


class ScoredCalls(NamedTuple):
    text: str
    """What follows the reply's text."""
    form: CallFormat | None
    headers: Headers | None = None
    """The headers to use if the reply has calls and no text before them."""
    notices: tuple[Notice, ...] = ()


def scored_calls(request: ScoreRequest, renderer: Renderer, form: CallFormat | None) -> ScoredCalls:
    """Return a request's calls as text. `form` is None if the template's own cannot be read."""
    said, calls = request.prefill + request.text, request.calls
    if form and form.in_content:
        return ScoredCalls(after_text(said, written_calls(calls, form)), form)
    if said and (text := _by_template(renderer, calls, form, [TextPart(ANSWER)], ANSWER)):
        return ScoredCalls(text, form)
    head = before_calls(renderer.write)
    notices: tuple[Notice, ...] = (_AFTER_TEXT,) if said else ()
    if not (text := _by_template(renderer, calls, form, [], head)):
        form = form if form and not form.tags else COMMON_FORMAT
        text, notices = written_calls(calls, form), (_IMITATED,)
    if said:
        return ScoredCalls(after_text(said, text), form, notices=notices)
    call = ToolCallPart("{}", calls[0].name, call_id(""))
    unkept, plain = renderer.replace_ending([call])
    unkept_with_thought, thinking = renderer.replace_ending([ReasoningPart(THOUGHT), call])
    before_call = thinking.removesuffix(plain.removeprefix(head))
    # A header fits only a generation prompt that the finished turn keeps whole.
    headers = Headers(
        "" if unkept else head,
        "" if unkept_with_thought or before_call == thinking else before_call,
    )
    return ScoredCalls(text, form, headers, notices)


def _by_template(
    renderer: Renderer,
    calls: Sequence[ToolCallPart],
    form: CallFormat | None,
    before: Sequence[Part],
    head: str,
) -> str:
    """Return what the template writes after `head`, or "" unless that is exactly the calls."""
    renamed = [structs.replace(call, id=call_id(call.id)) for call in calls]
    for each in (calls, renamed):
        written = renderer.write([*before, *each])
        text = written.partition(head)[2] if head else written
        if form is None and all(call.name in text for call in calls):
            return text.rstrip()
        if form:
            answer, read = read_calls(form, text)
            if not answer and [name for name, _ in read] == [call.name for call in calls]:
                return text.removesuffix(form.turn_end).rstrip()
    return ""
