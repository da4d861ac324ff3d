"""From a request to the text that a local model reads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from playground.core.errors import ErrorKind, ModelError
from playground.core.request import Message, Mode, Request

Template: TypeAlias = Callable[[list[dict[str, str]]], str]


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
    try:
        return Rendered(template(_as_dicts(request.messages)), True)
    except Exception as error:  # a template is a program, and may raise anything
        if first.role != "system":
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"The model's chat template failed: {error}. Completion mode needs no template.",
            ) from None
    folded = Message("user", f"{first.text}\n\n{rest[0].text}")
    text = render(Request(request.model, (folded, *rest[1:])), template).text
    notice = "The chat template takes no system prompt, so it was put before the first message."
    return Rendered(text, True, (notice,))


def _as_dicts(messages: Sequence[Message]) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.text} for message in messages]
