"""Compiles and renders a chat template, and finds out how it behaves.

Nothing here is specific to a family of models. A template is rendered with stand-ins for the
messages, the tools, the reasoning and the answer, and the output shows where real ones would go.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise, product
from typing import Any, NamedTuple, TypeAlias

from playground.config.values import is_jinja
from playground.core.call_format import CallFormat
from playground.core.errors import ErrorKind, ModelError
from playground.core.markers import KNOWN_MARKERS, Markers
from playground.core.messages import Message, Part, ToolCallPart
from playground.core.notices import Code, Notice
from playground.core.text import excerpt
from playground.core.tools import Tool
from playground.providers.chat_answer import ANSWER, THOUGHT, Headers, header_between, last_tag
from playground.providers.tool_calls.learning import STAND_IN_TOOLS, learn_format, writes_calls
from playground.providers.tool_calls.patterns import shared_start
from playground.providers.tool_calls.prompting import Form, tool_definition
from playground.wire.chat_messages import chat_message
from playground.wire.messages import parsed_arguments, reasoning_of

Template: TypeAlias = Callable[..., str]
"""Takes the messages, then `add_generation_prompt` and any variables of its own as keywords."""

MARK_START, MARK_END = "\U0010fff0", "\U0010fff1"
_TRAINING_TAGS = re.compile(r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})")


def has_generation_marks(source: str) -> bool:
    return bool(_TRAINING_TAGS.search(source))


def make_template(source: str, bos: str = "", eos: str = "", marks: bool = False) -> Template:
    """Compile Jinja as in a tokenizer's config, or plain text with {prompt} and maybe {system}.

    With `marks`, it writes `MARK_START` and `MARK_END` at its `{% generation %}` tags.
    """
    if not is_jinja(source):
        return partial(_fill_slots, source)
    from playground.analysis.sandbox import BoundedEnvironment  # a model's file is not trusted

    environment = BoundedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _raise, "strftime_now": time.strftime}
    plain = _TRAINING_TAGS.sub(partial(_as_block, marks), source)
    compile_once = cache(lambda: environment.from_string(plain))
    return lambda messages, **variables: compile_once().render(
        {"bos_token": bos, "eos_token": eos, **variables}, messages=messages
    )


def _as_block(marks: bool, tag: re.Match[str]) -> str:
    """Replace a `{% generation %}` tag, which only training uses, with one that does nothing."""
    if tag[2]:
        return f"{tag[1]} endif %}}{MARK_END * marks}{{% if true %}}{{% endif {tag[3]}"
    return f"{tag[1]} if true %}}{MARK_START * marks}{{% if true %}}{{% endif {tag[3]}"


def _fill_slots(
    source: str, messages: list[dict[str, Any]], add_generation_prompt: bool, **_: object
) -> str:
    texts = [message["content"] for message in messages]
    answer = "" if add_generation_prompt else texts.pop()
    has_system = "{system}" in source and messages[0]["role"] == "system"
    slots = {"system": texts.pop(0) if has_system else "", "prompt": "\n\n".join(texts)}
    return re.sub(r"\{(system|prompt)\}", lambda slot: slots[slot[1]], source) + answer


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> None:
    raise ValueError(message)


_MESSAGE = "StandInMessage{}x7c1e"
_CALL, _REASONING = "StandInCall{}x{}x7c1e", "StandInReasoning{}x7c1e"
_STAND_IN = re.compile(r"StandIn\w+?x7c1e")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
# Templates take a switch such as /no_think, or a tag, out of a message and act on it.
_SWITCH_OR_WORD = re.compile(r"(?<!\S)/\w+|<[^<>\s]{1,40}>|(\w+)")
_REASONING_TAG = re.compile(r"[<\[](?![/|]).*(think|thought|reason).*", re.IGNORECASE)
_MOVED_SYSTEM = Notice(
    Code.MESSAGE_CHANGED,
    "The chat template takes no system prompt, so it was put before the first message.",
)
_MOVED = "The chat template moves one of the {} messages from its place in the conversation."
_CHANGED = 'The chat template leaves out or changes some of the {} message "{}".'
_CUT = 'The chat template cuts words out of the {} message "{}", so the model would not read them.'
_REASONING_LEFT_OUT = Notice(
    Code.REASONING_LEFT_OUT, "The chat template leaves out the reasoning of earlier replies."
)


class _CallShape(NamedTuple):
    """The ways in which templates differ over a message that has calls."""

    arguments_as_text: bool = False
    null_content: bool = False
    """Whether the content must be None, and not empty, if the message has no text."""
    needs_reasoning: bool = False
    """Whether there must be a field for the reasoning, even an empty one."""


_CALL_SHAPES = [_CallShape(*each[::-1]) for each in product((False, True), repeat=3)]


class Renderer:
    """Renders conversations with one chat template, in whichever form of message it accepts."""

    def __init__(self, template: Template, variables: dict[str, Any]) -> None:
        self.tools: Sequence[Tool] = ()
        self._template = template
        self._variables = variables
        self._as_lists = False
        """Whether the template reads a message's content only as a list of typed parts."""
        self._shape = _CallShape()
        self._over_limit: ModelError | None = None
        """The error of a template that ran out of time or memory. It is not tried again."""

    def fit(self, forms: Iterable[Form]) -> tuple[list[dict[str, Any]], tuple[Notice, ...]]:
        """Return the first form of the messages in which the template shows them all, or raise."""
        failure = None
        for messages, notices in _with_system_moved(forms):
            has_calls = any(message.parts_of(ToolCallPart) for message in messages)
            shapes = dict.fromkeys([self._shape, *(_CALL_SHAPES if has_calls else ())])
            for attempt, (shape, as_lists) in enumerate(product(shapes, (False, True))):
                self._as_lists = as_lists
                try:
                    self._check_shows_all(chat := _for_template(messages, shape))
                except ModelError as error:
                    failure = failure if attempt else error
                else:
                    return chat, notices
        assert failure
        raise failure

    def text_with_tools(self, first: Message) -> str:
        """Return a prompt that has stand-ins for tools, or nothing if the template leaves them out.

        That can depend on the conversation's first message, if it is a system prompt.
        """
        question = Message.of("user", _MESSAGE.format(0))
        chats = [[first, question], [question]] if first.role == "system" else [[question]]
        for messages, as_lists in product(chats, (False, True)):
            self._as_lists = as_lists
            with suppress(ModelError):
                text = self._render(_for_template(messages, self._shape), True, STAND_IN_TOOLS)
                if question.text in text:
                    return text if all(tool.name in text for tool in STAND_IN_TOOLS) else ""
        return ""

    def learn_calls(self) -> tuple[bool, CallFormat | None]:
        """Return whether the template writes tool calls, and their form if that can be read."""
        for self._shape in _CALL_SHAPES:
            if writes_calls(self.write):
                return True, learn_format(self.write)
        self._shape = _CallShape()
        return False, None

    def write(self, parts: Sequence[Part]) -> str:
        """Return what the template adds to a prompt for a reply, or nothing if it fails."""
        return self.replace_ending(parts)[1]

    def replace_ending(self, parts: Sequence[Part]) -> tuple[str, str]:
        """Return the end of the prompt that a finished reply drops, and what replaces it."""
        question = Message.of("user", _MESSAGE.format(0))
        with suppress(ModelError):
            chat = _for_template([question, Message("assistant", tuple(parts))], self._shape)
            asking = self._render(chat[:1], True, STAND_IN_TOOLS).rpartition(question.text)[2]
            replying = self._render(chat, False, STAND_IN_TOOLS).partition(question.text)[2]
            shared = len(shared_start(asking, replying))
            return asking[shared:], replying[shared:]
        return "", ""

    def for_generation(self, chat: list[dict[str, Any]]) -> str:
        return self._render(chat, add_generation_prompt=True)

    def for_answer(self, chat: list[dict[str, Any]], **fields: str) -> str:
        """Return the text up to where the template puts an answer, or nothing if it does not."""
        with suppress(ModelError):
            reply = {"role": "assistant", "content": ANSWER, **fields}
            return self._render([*chat, reply], add_generation_prompt=False).rpartition(ANSWER)[0]
        return ""

    def headers(self, chat: list[dict[str, Any]]) -> Headers:
        """Return what the template writes between its generation prompt and an answer.

        Only what follows the last message is compared, since earlier turns can differ while the
        last is open, as Mistral's system prompt does.
        """
        stand_ins = _stand_ins(chat)
        asking, *answering = (
            _STAND_IN.split(text)[-1]
            for text in (
                self.for_generation(stand_ins),
                self.for_answer(stand_ins),
                self.for_answer(stand_ins, **dict.fromkeys(_REASONING_FIELDS, THOUGHT)),
            )
        )
        return Headers(*(header_between(asking, text) for text in answering))

    def changes(self, chat: list[dict[str, Any]], text: str) -> Iterator[Notice]:
        """Yield a notice for each way in which `text` does not have the messages as they are.

        Raise `ModelError` if it lacks words that the model did not write itself.
        """
        stand_ins = _stand_ins(chat)
        places = {
            name: at for at, name in enumerate(_STAND_IN.findall(self.for_generation(stand_ins)))
        }
        said = [message for message in stand_ins if message["content"]]
        for pair in pairwise(said):
            if places[pair[0]["content"]] > places[pair[1]["content"]]:
                yield Notice(
                    Code.MESSAGE_CHANGED,
                    _MOVED.format(
                        next((m for m in pair if m["role"] == "system"), pair[0])["role"]
                    ),
                )
                break
        if any(m.get("reasoning") and m["reasoning"] not in places for m in stand_ins):
            yield _REASONING_LEFT_OUT
        changed = [*_not_in(text, chat)]
        for message in changed:
            if message["role"] != "assistant" and _lacks_words(text, message["content"]):
                problem = _CUT.format(message["role"], excerpt(message["content"], 40))
                raise ModelError(
                    ErrorKind.INVALID_REQUEST,
                    problem,
                    "Shorten the message, or use another template.",
                )
        if changed:
            yield Notice(
                Code.MESSAGE_CHANGED,
                _CHANGED.format(changed[0]["role"], excerpt(changed[0]["content"], 40)),
            )

    def own_markers(self) -> tuple[Markers, ...]:
        """Return the template's markers for reasoning and answers, unless they are well known."""
        chat = [{"role": "user", "content": _MESSAGE.format(0)}]
        try:
            asking = self.for_generation(chat).rstrip()
        except ModelError:
            return ()
        answering = self.for_answer(chat).rstrip()
        fields = dict.fromkeys(_REASONING_FIELDS, THOUGHT)
        found = [*_reasoning_markers(asking, answering, self.for_answer(chat, **fields))]
        header = answering.removeprefix(asking).strip() if answering.startswith(asking) else ""
        if last_tag(header) and not any(header.startswith(each.opening) for each in found):
            found.append(Markers(header))
        known = tuple(each.opening for each in KNOWN_MARKERS)
        return tuple(markers for markers in found if not markers.opening.startswith(known))

    def _check_shows_all(self, chat: list[dict[str, Any]]) -> None:
        text = self.for_generation(stand_ins := _stand_ins(chat))
        shown = set(_STAND_IN.findall(text))
        for message in stand_ins:
            if message["content"] and message["content"] not in shown:
                raise no_place_for(f"{message['role']} messages at this place in the conversation")
            if any(call["function"]["name"] not in shown for call in message.get("tool_calls", ())):
                raise no_place_for("tool calls")
        if any(tool.name not in text for tool in self.tools):
            raise no_place_for("tools in this conversation")

    def _render(
        self, chat: list[dict[str, Any]], add_generation_prompt: bool, tools: Sequence[Tool] = ()
    ) -> str:
        if self._over_limit:
            raise self._over_limit
        if self._as_lists:
            chat = [{**m, "content": [{"type": "text", "text": m["content"] or ""}]} for m in chat]
        variables: dict[str, Any] = dict(self._variables)
        if tools := tools or self.tools:
            # SmolLM3's first template knew them only by the second name.
            variables["tools"] = variables["xml_tools"] = [*map(tool_definition, tools)]
        try:
            return self._template(chat, add_generation_prompt=add_generation_prompt, **variables)
        except Exception as error:  # a template is a program, and may raise anything
            from playground.analysis.sandbox import TemplateLimitError

            failure = ModelError(
                ErrorKind.INVALID_REQUEST,
                f"The model's chat template failed: {error}.",
                "Completion mode needs no template.",
            )
            self._over_limit = failure if isinstance(error, TemplateLimitError) else None
            raise failure from None


def no_place_for(what: str) -> ModelError:
    problem = f"This model has no chat template with a place for {what}."
    return ModelError(
        ErrorKind.INVALID_REQUEST, problem, "Leave them out, or choose another model."
    )


def _reasoning_markers(asking: str, answering: str, thinking: str) -> Iterator[Markers]:
    """Yield a template's reasoning markers, given its text before a reply and before an answer.

    `thinking` is the text before an answer that has reasoning, which a template may leave out.
    """
    before, has_thought, closing = thinking.partition(THOUGHT)
    if has_thought and before.startswith(asking) and last_tag(closing):
        # If nothing stands between the prompt and the thought, the prompt's own tag opened it.
        if opening := before.removeprefix(asking).strip() or last_tag(asking):
            yield Markers(opening, (closing.strip(),))
    elif _REASONING_TAG.fullmatch(tag := last_tag(asking)) and not answering.endswith(tag):
        yield Markers(tag, (f"{tag[0]}/{tag[1:]}",))


def _without_system(messages: Sequence[Message]) -> list[Message]:
    """Return the messages with each system message moved to the start of the next user message."""
    moved, waiting = [], list[str]()
    for message in messages:
        if message.role == "system":
            waiting += filter(None, [message.text])
        elif message.role == "user" and waiting:
            moved.append(Message.of("user", "\n\n".join([*waiting, message.text])))
            waiting = []
        else:
            moved.append(message)
    return moved + [Message.of("system", text) for text in waiting]


def _with_system_moved(forms: Iterable[Form]) -> Iterator[Form]:
    for messages, notices in forms:
        yield messages, notices
        if texts := [message.text for message in messages if message.role == "system"]:
            yield _without_system(messages), (*notices, _MOVED_SYSTEM) if any(texts) else notices


def _for_template(messages: Sequence[Message], shape: _CallShape) -> list[dict[str, Any]]:
    """Return messages as transformers gives them to a template."""
    chat, names = [], {}
    for message in messages:
        fields = chat_message(message)
        has_calls = "tool_calls" in fields
        fields["content"] = message.text or (None if has_calls and shape.null_content else "")
        calls = zip(fields.get("tool_calls", ()), message.parts_of(ToolCallPart), strict=True)
        for call, part in calls:
            names[part.id] = part.name
            arguments = part.text or "{}" if shape.arguments_as_text else parsed_arguments(part)
            call["function"]["arguments"] = arguments
        if name := names.get(fields.get("tool_call_id", "")):
            fields["name"] = name
        if (reasoning := reasoning_of(message)) or (has_calls and shape.needs_reasoning):
            fields |= dict.fromkeys((*_REASONING_FIELDS, "tool_plan"), reasoning)
        chat.append(fields)
    return chat


def _not_in(text: str, chat: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield the messages whose text a prompt lacks, whether as it is or as JSON."""
    squeezed, at = "".join(text.split()), 0
    for message in chat:
        own = (message["content"] or "").strip()
        forms = ("".join(each.split()) for each in (own, json.dumps(own, ensure_ascii=False)[1:-1]))
        places = (squeezed.find(form, start) for form in forms for start in (at, 0))
        if (found := next((place for place in places if place >= 0), None)) is None:
            yield message
        else:
            at = found


def _lacks_words(text: str, content: str) -> bool:
    """Return whether a prompt lacks some of a message's words, in their order and in any case."""
    text, at = text.casefold(), 0
    for word in filter(None, _SWITCH_OR_WORD.findall(content.casefold())):
        if (at := text.find(word, at)) < 0:
            return True
        at += len(word)
    return False


def _stand_ins(chat: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [_stand_in(message, number) for number, message in enumerate(chat)]


def _stand_in(message: dict[str, Any], number: int) -> dict[str, Any]:
    fields = {**message, "content": message["content"] and _MESSAGE.format(number)}
    if message.get("reasoning"):
        fields |= dict.fromkeys((*_REASONING_FIELDS, "tool_plan"), _REASONING.format(number))
    if calls := message.get("tool_calls"):
        fields["tool_calls"] = [
            {**call, "function": {**call["function"], "name": _CALL.format(number, at)}}
            for at, call in enumerate(calls)
        ]
    return fields
