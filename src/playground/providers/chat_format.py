"""From a request to the text that a model reads, where no server does it for us."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from playground.config.values import is_jinja
from playground.core.errors import ErrorKind, ModelError
from playground.core.messages import Message, PartKind, ToolCallPart
from playground.core.request import BaseRequest, Mode
from playground.providers.chat_messages import chat_message, parsed_arguments, reasoning_of

Template: TypeAlias = Callable[..., str]
"""A chat template. It takes the messages, and any variables of the template's own as keywords."""

THINKING_SWITCH = "enable_thinking"
TEMPLATE_PARTS = frozenset(PartKind) - {PartKind.IMAGE}
"""The kinds of part that a chat template can be given."""

_TRAINING_TAGS = re.compile(r"\{%-?\s*(end)?generation\s*-?%\}")


class Rendered(NamedTuple):
    text: str
    """The prompt, without the prefill."""
    templated: bool
    """Whether a template wrote it, special tokens and all, so that the tokenizer must add none."""
    notices: tuple[str, ...] = ()


def render(request: BaseRequest, template: Template | None) -> Rendered:
    if request.mode is Mode.COMPLETION or template is None:
        text = "\n\n".join(message.text for message in request.messages)
        notice = "This model has no chat template, so it was given the plain text."
        rendered = Rendered(text, False, (notice,) if request.mode is Mode.CHAT else ())
    else:
        rendered = _apply_template(request, template)
    for message in request.messages:
        if any(call.name not in rendered.text for call in message.parts_of(ToolCallPart)):
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                "This model has no chat template with a place for tool calls. Leave them out, "
                "or choose another model.",
            )
    return rendered


def _apply_template(request: BaseRequest, template: Template) -> Rendered:
    effort = request.params.get("reasoning_effort")
    variables = {THINKING_SWITCH: effort != "none"} if effort else {}
    messages = [_for_template(message) for message in request.messages]
    try:
        return Rendered(template(messages, **variables), True)
    except Exception as error:  # a template is a program, and may raise anything
        if [message["role"] for message in messages[:2]] != ["system", "user"]:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"The model's chat template failed: {error}. Completion mode needs no template.",
            ) from None
    system, first, *rest = request.messages
    folded = Message.of("user", f"{system.text}\n\n{first.text}")
    text = _apply_template(replace(request, messages=(folded, *rest)), template).text
    notice = "The chat template takes no system prompt, so it was put before the first message."
    return Rendered(text, True, (notice,))


def opens_thought(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")


def make_template(source: str, bos: str = "", eos: str = "") -> Template:
    """Compile Jinja as in a tokenizer's config, or plain text with {prompt} and maybe {system}."""
    if not is_jinja(source):
        return partial(_fill_slots, source)
    from jinja2.sandbox import ImmutableSandboxedEnvironment  # a model's file is not trusted

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **options)
    environment.globals |= {"raise_exception": _raise, "strftime_now": time.strftime}
    compile_once = cache(lambda: environment.from_string(_TRAINING_TAGS.sub("", source)))
    return lambda messages, **variables: compile_once().render(
        messages=messages, add_generation_prompt=True, bos_token=bos, eos_token=eos, **variables
    )


def _fill_slots(source: str, messages: list[dict[str, str]], **_: object) -> str:
    has_system = "{system}" in source and messages[0]["role"] == "system"
    texts = [message["content"] for message in messages]
    slots = {"system": texts.pop(0) if has_system else "", "prompt": "\n\n".join(texts)}
    return re.sub(r"\{(system|prompt)\}", lambda slot: slots[slot[1]], source)


def _raise(message: str) -> None:
    raise ValueError(message)


def _for_template(message: Message) -> dict[str, Any]:
    """Return a message as transformers gives it to a template: its arguments are objects."""
    fields = chat_message(message)
    fields["content"] = message.text
    calls = zip(fields.get("tool_calls", ()), message.parts_of(ToolCallPart), strict=True)
    for call, part in calls:
        call["function"]["arguments"] = parsed_arguments(part)
    if reasoning := reasoning_of(message):
        fields["reasoning_content"] = reasoning
    return fields
