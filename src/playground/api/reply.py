"""A reply as Python callers see it."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from playground.core import reply as core
from playground.core.errors import ModelError
from playground.core.events import Token, Usage
from playground.core.messages import Message, TextPart
from playground.core.params import plain_params
from playground.core.reply_part import ReplyPart
from playground.core.text import excerpt
from playground.formatting.results import final_usage, result_json

if TYPE_CHECKING:
    from rich.text import Text


@dataclass(frozen=True, slots=True)
class Part:
    """One part of a reply. Its tokens, joined, equal its text."""

    kind: str
    """One of "text", "reasoning", "tool_call" and "refusal"."""
    text: str
    """The part's text. For a tool call, that is its arguments."""
    tokens: list[Token] = field(repr=False)
    id: str | None = None
    """The id of a tool call, which its result names."""
    name: str | None = None
    """The name of the tool that is called."""
    provider_data: dict[str, Any] = field(default_factory=dict, repr=False)


class Reply:
    """A model's reply, or its score of a text. What the model did not report is None."""

    def __init__(self, reply: core.Reply) -> None:
        self._reply = reply
        self._tokens: tuple[Token, ...] | None = None

    @property
    def model(self) -> str:
        return str(self._reply.model)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that were sent, which may be fewer than were asked for."""
        return plain_params(self._reply.request.params)

    @property
    def status(self) -> str:
        """Once it has ended: "completed", "cancelled" or "failed"."""
        return self._reply.status.value

    @property
    def finish_reason(self) -> str | None:
        """Why the model stopped: "stop", "length", "tool_calls" or "content_filter"."""
        return self._reply.finish_reason.value if self._reply.finish_reason else None

    @property
    def error(self) -> ModelError | None:
        """Why it failed, with a `kind` and a `message`."""
        error = self._reply.error
        return ModelError(error.kind, error.message) if error else None

    @property
    def text(self) -> str:
        """The answer, without the reasoning, the tool calls or the prefill."""
        return self._reply.text

    @property
    def tokens(self) -> list[Token]:
        """The answer's tokens. Their texts, joined, equal `text`."""
        if self._reply.running:
            return list(self._reply.tokens)
        if self._tokens is None:
            self._tokens = tuple(self._reply.tokens)
        return list(self._tokens)

    @property
    def reasoning(self) -> str:
        return self._reply.reasoning_text

    @property
    def refusal(self) -> str | None:
        return self._reply.refusal or None

    @property
    def parts(self) -> list[Part]:
        """The answer, the reasoning, the tool calls and the refusal, in the order of arrival."""
        return [_public_part(part) for part in self._reply.parts]

    @property
    def tool_calls(self) -> list[Part]:
        return [_public_part(part) for part in self._reply.tool_calls]

    @property
    def probabilities(self) -> str:
        """What the logprobs describe: "raw", "post-sampler" or "unstated"."""
        return self._reply.probabilities.value

    @property
    def perplexity(self) -> float | None:
        return self._reply.perplexity

    @property
    def bits_per_byte(self) -> float | None:
        return self._reply.bits_per_byte

    @property
    def usage(self) -> Usage:
        """The counts of `prompt_tokens` and `completion_tokens`."""
        return final_usage(self._reply)

    @property
    def timing(self) -> core.Timing:
        """The seconds to the first token, `ttft_s`, and the rate after it, `tokens_per_s`."""
        return core.Timing(self._reply.ttft_s, self._reply.tokens_per_s)

    @property
    def notices(self) -> list[str]:
        """A sentence for each thing that was changed or left out."""
        return list(self._reply.notices)

    def to_dict(self) -> dict[str, Any]:
        """Return the reply as one result of `playground run --format json`."""
        return result_json(self._reply)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Reply {self.model} {self.status}: {excerpt(self.text, 60)!r}>"

    def __rich__(self) -> "Text":
        from playground.formatting.rich_text import reply_text

        return reply_text(self._reply)

    def _repr_html_(self) -> str:
        from playground.formatting.notebook import reply_html

        return reply_html(self._reply)


def as_message(reply: Reply) -> Message:
    """Return a reply as the assistant's message in a later prompt, with its prefill."""
    message, prefill = reply._reply.message, reply._reply.request.prefill
    return Message("assistant", (TextPart(prefill), *message.parts)) if prefill else message


def _public_part(part: ReplyPart) -> Part:
    tokens, data = list(part.tokens()), deepcopy(part.provider_data)
    text = "".join(token.text for token in tokens)
    return Part(part.kind.value, text, tokens, part.id or None, part.name or None, data)
