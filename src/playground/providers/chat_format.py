"""From a request to the text that a model reads, where no server does it for us."""

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from playground.config.values import is_jinja
from playground.core.errors import ErrorKind, ModelError
from playground.core.request import Message, Mode, Request

Template: TypeAlias = Callable[..., str]
"""Takes the messages, and any variables of the template's own as keywords."""

THINKING_SWITCH = "enable_thinking"

_TRAINING_TAGS = re.compile(r"\{%-?\s*(end)?generation\s*-?%\}")


class Rendered(NamedTuple):
    text: str
    """Without the prefill."""
    templated: bool
    """A template writes its own special tokens, so the tokenizer must add none."""
    notices: tuple[str, ...] = ()


def render(request: Request, template: Template | None) -> Rendered:
    if request.mode is Mode.COMPLETION or template is None:
        text = "\n\n".join(message.text for message in request.messages)
        notice = "This model has no chat template, so it was given the plain text."
        return Rendered(text, False, (notice,) if request.mode is Mode.CHAT else ())
    first, *rest = request.messages
    effort = request.params.get("reasoning_effort")
    variables = {THINKING_SWITCH: effort != "none"} if effort else {}
    try:
        return Rendered(template(_as_dicts(request.messages), **variables), True)
    except Exception as error:  # a template is a program, and may raise anything
        if first.role != "system":
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"The model's chat template failed: {error}. Completion mode needs no template.",
            ) from None
    folded = Message("user", f"{first.text}\n\n{rest[0].text}")
    text = render(replace(request, messages=(folded, *rest[1:])), template).text
    notice = "The chat template takes no system prompt, so it was put before the first message."
    return Rendered(text, True, (notice,))


def opens_thought(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")


def make_template(source: str, bos: str = "", eos: str = "") -> Template:
    """Jinja as in a tokenizer's config, or plain text with {prompt}, and {system} if wanted."""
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


def _as_dicts(messages: Sequence[Message]) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.text} for message in messages]
