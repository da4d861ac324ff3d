"""From a request to the text that a model reads, where no server does it for us.

Nothing here knows a family of models. A template is rendered with stand-ins for the messages, the
reasoning and the answer, and what it does with those shows what it would do with the real ones.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import ReasoningFormat
from playground.core.markers import KNOWN_MARKERS, Markers
from playground.core.messages import Message, PartKind, ToolCallPart
from playground.core.request import BaseRequest, Mode
from playground.providers.chat_messages import chat_message, parsed_arguments, reasoning_of
from playground.providers.chat_template import Template

THINKING_SWITCH = "enable_thinking"
TEMPLATE_PARTS = frozenset(PartKind) - {PartKind.IMAGE}
"""The kinds of part that a chat template can be given."""
ANSWER = "StandInAnswer7c1e"

_THOUGHT, _MESSAGE = "StandInThought7c1e", "StandInMessage{}x7c1e"
_LAST_TAG = re.compile(r"(<[^<>\s]+>|\[[^\[\]\s]+\])\w*$")
_REASONING_TAG = re.compile(r"[<\[](?![/|]).*(think|thought|reason).*", re.IGNORECASE)
_MOVED_SYSTEM = "The chat template takes no system prompt, so it was put before the first message."


class Rendered(NamedTuple):
    text: str
    """The prompt, without the prefill."""
    templated: bool
    """Whether a template wrote it, special tokens and all, so that the tokenizer must add none."""
    notices: tuple[str, ...] = ()
    reasoning: ReasoningFormat = ReasoningFormat()


def render(request: BaseRequest, template: Template | None, answering: bool = False) -> Rendered:
    """Return a request's prompt.

    With a prefill, or if `answering`, it ends where the template puts an answer. That can be past
    a header or an empty block of reasoning, or short of a tag that would open one.
    """
    if request.mode is Mode.COMPLETION or template is None:
        if any(message.parts_of(ToolCallPart) for message in request.messages):
            raise _no_place_for("tool calls")
        text = "\n\n".join(message.text for message in request.messages)
        notice = "This model has no chat template, so it was given the plain text."
        return Rendered(text, False, (notice,) if request.mode is Mode.CHAT else ())

    effort = request.params.get("reasoning_effort")
    renderer = _Renderer(template, {THINKING_SWITCH: effort != "none"} if effort else {})
    messages, notices = renderer.fit(request.messages)
    text, own, prefill = renderer.for_generation(messages), renderer.own_markers(), request.prefill
    markers = [each for each in (*own, *KNOWN_MARKERS) if each.closings]
    opened = next((each for each in markers if text.rstrip().endswith(each.opening)), None)
    if typed := next((each for each in markers if prefill.lstrip().startswith(each.opening)), None):
        # The user begins the reasoning, so the template must not begin it as well.
        text, opened = text.rstrip().removesuffix(typed.opening) if opened else text, typed
    elif (prefill or answering) and not (opened and _closes(opened, prefill)):
        closed = f"{text}{opened.closings[0]}\n\n" if opened else text
        text, opened = renderer.for_answer(messages) or closed, None
    if opened and _closes(opened, prefill):
        opened = None
    return Rendered(text, True, notices, ReasoningFormat(own, opened))


def still_open(reasoning: ReasoningFormat, written: str) -> ReasoningFormat:
    """Return the state of the reasoning after the model has gone on with `written`."""
    begun = (m for m in (*reasoning.own, *KNOWN_MARKERS) if written.lstrip().startswith(m.opening))
    opened = reasoning.opened or next(begun, None)
    unclosed = opened and opened.closings and not _closes(opened, written)
    return ReasoningFormat(reasoning.own, opened if unclosed else None)


class _Renderer:
    def __init__(self, template: Template, variables: dict[str, bool]) -> None:
        self._template = template
        self._variables = variables
        self._as_lists = False
        """Whether the template reads a message's content only as a list of typed parts."""

    def fit(self, messages: Sequence[Message]) -> tuple[list[dict[str, Any]], tuple[str, ...]]:
        """Return the messages in a form in which the template shows every one, or raise."""
        forms: list[tuple[Sequence[Message], tuple[str, ...]]] = [(messages, ())]
        if any(message.role == "system" for message in messages):
            forms.append((_without_system(messages), (_MOVED_SYSTEM,)))
        failures = []
        for form, notices in forms:
            chat = [_for_template(message) for message in form]
            for as_lists in (False, True):
                self._as_lists = as_lists
                try:
                    self._check_shows_all(chat)
                except ModelError as error:
                    failures.append(error)
                else:
                    return chat, notices
        raise failures[-2]  # the last form, as plain text

    def for_generation(self, chat: list[dict[str, Any]]) -> str:
        return self._render(chat, add_generation_prompt=True)

    def for_answer(self, chat: list[dict[str, Any]], **fields: str) -> str:
        """Return the text up to where the template puts an answer, or nothing if it does not."""
        with suppress(ModelError):
            reply = {"role": "assistant", "content": ANSWER, **fields}
            return self._render([*chat, reply], add_generation_prompt=False).rpartition(ANSWER)[0]
        return ""

    def own_markers(self) -> tuple[Markers, ...]:
        """Return the markers around the template's reasoning and before its answer, if unknown."""
        chat = [{"role": "user", "content": _MESSAGE.format(0)}]
        try:
            asking = self.for_generation(chat).rstrip()
        except ModelError:
            return ()
        answering = self.for_answer(chat).rstrip()
        fields = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
        found = [*_reasoning_markers(asking, answering, self.for_answer(chat, **fields))]
        header = answering.removeprefix(asking).strip() if answering.startswith(asking) else ""
        if _last_tag(header) and not any(header.startswith(each.opening) for each in found):
            found.append(Markers(header))
        known = tuple(each.opening for each in KNOWN_MARKERS)
        return tuple(markers for markers in found if not markers.opening.startswith(known))

    def _check_shows_all(self, chat: list[dict[str, Any]]) -> None:
        stand_ins = [
            {**message, "content": _MESSAGE.format(number) if message["content"] else ""}
            for number, message in enumerate(chat)
        ]
        text = self.for_generation(stand_ins)
        shown = set(re.findall(_MESSAGE.format(r"\d+"), text))
        for message in stand_ins:
            if message["content"] and message["content"] not in shown:
                raise _no_place_for(f"{message['role']} messages at this place in the conversation")
            if any(call["function"]["name"] not in text for call in message.get("tool_calls", ())):
                raise _no_place_for("tool calls")

    def _render(self, chat: list[dict[str, Any]], add_generation_prompt: bool) -> str:
        if self._as_lists:
            chat = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in chat]
        try:
            return self._template(
                chat, add_generation_prompt=add_generation_prompt, **self._variables
            )
        except Exception as error:  # a template is a program, and may raise anything
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"The model's chat template failed: {error}. Completion mode needs no template.",
            ) from None


def _closes(markers: Markers, text: str) -> bool:
    return any(closing in text for closing in markers.closings)


def _last_tag(text: str) -> str:
    match = _LAST_TAG.search(text.rstrip()[-80:])
    return match[0] if match else ""


def _reasoning_markers(asking: str, answering: str, thinking: str) -> Iterator[Markers]:
    """Yield a template's reasoning markers, given its text before a reply and before an answer.

    `thinking` is the text before an answer that has reasoning, which a template may leave out.
    """
    before, has_thought, closing = thinking.partition(_THOUGHT)
    if has_thought and before.startswith(asking) and _last_tag(closing):
        # If nothing stands between the prompt and the thought, the prompt's own tag opened it.
        if opening := before.removeprefix(asking).strip() or _last_tag(asking):
            yield Markers(opening, (closing.strip(),))
    elif _REASONING_TAG.fullmatch(tag := _last_tag(asking)) and not answering.endswith(tag):
        yield Markers(tag, (f"{tag[0]}/{tag[1:]}",))


def _without_system(messages: Sequence[Message]) -> list[Message]:
    """Return the messages with each system message put at the start of the user's next."""
    moved, waiting = [], []
    for message in messages:
        if message.role == "system":
            waiting.append(message.text)
        elif message.role == "user" and waiting:
            moved.append(Message.of("user", "\n\n".join([*waiting, message.text])))
            waiting = []
        else:
            moved.append(message)
    return moved + [Message.of("system", text) for text in waiting]


def _for_template(message: Message) -> dict[str, Any]:
    """Return a message as transformers gives it to a template: its arguments are objects."""
    fields = chat_message(message)
    fields["content"] = message.text
    calls = zip(fields.get("tool_calls", ()), message.parts_of(ToolCallPart), strict=True)
    for call, part in calls:
        call["function"]["arguments"] = parsed_arguments(part)
    if reasoning := reasoning_of(message):
        fields |= {"reasoning_content": reasoning, "thinking": reasoning}
    return fields


def _no_place_for(what: str) -> ModelError:
    problem = f"This model has no chat template with a place for {what}."
    return ModelError(
        ErrorKind.INVALID_REQUEST, f"{problem} Leave them out, or choose another model."
    )
