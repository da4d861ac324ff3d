"""A reply as Python callers and Python checks see it."""

import math
from copy import deepcopy
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from playground.core import reply as core
from playground.core.errors import ModelError
from playground.core.events import Alternative, Token, Usage
from playground.core.notices import codes_of, texts_of
from playground.core.params import plain_params
from playground.core.reply_part import ReplyPart
from playground.core.samples import Samples
from playground.core.text import excerpt
from playground.reports.fields import reply_fields
from playground.reports.results import final_usage, result_json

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
    problems: tuple[str, ...] | None = None
    """How a tool call's arguments fail its tool's schema, or None if they were not checked."""


class End(NamedTuple):
    """Why a reply ended. What is not known is None."""

    cause: str | None
    """One of "end_token", "stop_sequence", "max_tokens" and "context"."""
    text: str | None
    """The end token or the stop sequence."""
    logprob: float | None
    top: tuple[Alternative, ...]


class Field(NamedTuple):
    """A leaf of a JSON answer, or of a tool call's arguments."""

    path: str
    """Its JSON pointer."""
    value: Any
    logprob: float | None
    """The sum over the tokens that spell the value."""
    call: int | None
    """Its place in `tool_calls`, or None if it is the answer's."""


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    count: int
    interval: tuple[float, float]
    """The 95% interval of its share."""


class Reply:
    """A model's reply, or its score of a text. What the model did not report is None."""

    def __init__(self, reply: core.Reply, samples: Samples | None = None) -> None:
        self._reply = reply
        self._samples = samples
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
    def end(self) -> End:
        cause, token = self._reply.end_cause, self._reply.end_token
        figures = (token.text, token.logprob, token.top) if token else (None, None, ())
        return End(cause.value if cause else None, *figures)

    @property
    def fields(self) -> list[Field]:
        """The leaves of a JSON answer and of the tool calls, in the order of writing."""
        return [
            Field(field.path, field.value, field.logprob, section - 1 if section else None)
            for section, field in reply_fields(self._reply)
        ]

    @property
    def label(self) -> str | None:
        return self._reply.label or None

    @property
    def system(self) -> str | None:
        return self._reply.request.system or None

    @property
    def prefill(self) -> str | None:
        return self._reply.request.prefill or None

    @property
    def error(self) -> ModelError | None:
        """Why it failed, with a `kind` and a `message`."""
        error = self._reply.error
        return (
            error.copy("Shorten it, or have its start cut off with truncate=True.")
            if error
            else None
        )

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
        return texts_of(self._reply.notices)

    @property
    def notice_codes(self) -> list[str]:
        """The code of each of the `notices`, such as "prompt_truncated", for a program to test."""
        return codes_of(self._reply.notices)

    @property
    def answers(self) -> list[Answer]:
        """The distinct answers among `samples` replies, the commonest first."""
        from playground.reports.answer_counts import answers_json

        listed = answers_json(self._samples) if self._samples else []
        return [Answer(each["text"], each["count"], tuple(each["interval"])) for each in listed]

    @property
    def samples(self) -> SimpleNamespace | None:
        """The `count` of the samples, how many `failed`, and their `notices`."""
        from playground.reports.answer_counts import samples_json

        return SimpleNamespace(**samples_json(self._samples)["samples"]) if self._samples else None

    def to_dict(self) -> dict[str, Any]:
        """Return the reply as one result of `playground run --format json`."""
        return result_json(self._reply, self._samples)

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each token of every part, which `pandas.DataFrame` takes."""
        tokens = ((part, token) for part in self._reply.parts for token in part.tokens())
        return [
            {
                "at": at,
                "part": part.kind.value,
                "text": token.text,
                "logprob": token.logprob,
                "probability": None if token.logprob is None else math.exp(token.logprob),
                **{name: getattr(token, name) for name in ("rank", "entropy", "id")},
                "top": [*map(tuple, token.top)],
            }
            for at, (part, token) in enumerate(tokens)
        ]

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Reply {self.model} {self.status}: {excerpt(self.text, 60)!r}>"

    def __rich__(self) -> "Text":
        from playground.reports.rich_text import reply_text

        return reply_text(self._reply)

    def _repr_html_(self) -> str:
        from playground.reports.notebook import reply_html

        return reply_html(self._reply)


def as_core(reply: Reply) -> core.Reply:
    return reply._reply


def _public_part(part: ReplyPart) -> Part:
    tokens, data = list(part.tokens()), deepcopy(part.provider_data)
    text = "".join(token.text for token in tokens)
    return Part(
        part.kind.value, text, tokens, part.id or None, part.name or None, data, part.problems
    )
