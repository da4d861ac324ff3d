"""Requests: what a model is asked to generate or to score."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from enum import StrEnum
from typing import Any, Self, TypeAlias, TypeVar

from msgspec import Struct

from playground.core.call_format import prefill_without
from playground.core.errors import UsageError
from playground.core.limits import LONGEST_SCORED, check_length
from playground.core.messages import Message, ReasoningPart, ToolCallPart
from playground.core.params import Params
from playground.core.request_record import PromptCut
from playground.core.text import well_formed
from playground.core.tools import OutputSchema, Tool

LOGGED_PROVIDER = "logged"
"""Stands for the provider of a model in a tracer's log, which names none."""


class Mode(StrEnum):
    CHAT = "chat"
    COMPLETION = "completion"


class Api(StrEnum):
    """The protocols whose logged requests can be read."""

    CHAT = "openai-chat"
    RESPONSES = "openai-responses"
    ANTHROPIC = "anthropic"
    OLLAMA = "ollama"
    CONVERTED = "converted"
    """Another format, such as Gemini's, rewritten as a chat body. It is never sent as it is."""


class LoggedBody(Struct, frozen=True, omit_defaults=True):
    """The body of a logged request. History stores it: add fields with defaults, change none."""

    api: Api
    text: str
    """The body's JSON, which holds no key."""
    headers: tuple[tuple[str, str], ...] = ()
    """The headers that change what the body means, such as those that turn on a beta."""


@dataclass(frozen=True, slots=True)
class Relay:
    """Marks a program's own request, which a provider of its protocol gets and answers as it is."""

    fields: Mapping[str, Any] = field(default_factory=dict)
    """What to send in place of logged fields, for a provider that holds turns. None removes one."""


@dataclass(frozen=True, slots=True)
class ModelRef:
    provider: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "ModelRef":
        provider, _, name = (part.strip() for part in well_formed(text).partition(":"))
        if not provider or not name:
            raise UsageError(
                f'"{text}" does not name a model. Write provider:name, such as demo:trigram.'
            )
        return cls(provider.lower(), name)

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"


@dataclass(frozen=True, slots=True)
class Continuation:
    """The text that a reply goes on from, in a branch or a fork. Unlike a prefill, it is output."""

    kept: str = ""
    """Text from an earlier attempt, whose tokens the reply already holds."""
    kept_ids: tuple[int, ...] = ()
    """The token ids of that text and of the reasoning before it, if all are known."""
    forced: str = ""
    """The text that must come next."""
    forced_ids: tuple[int, ...] = ()
    verbatim: bool = False
    """Whether `kept` is all that the model wrote, markers included, and not the answer alone.

    So it is in a branch from reasoning or from a tool call, which is split into parts again.
    """
    in_reasoning: bool = False
    """Whether a verbatim text is reasoning without its markers, which a server kept to itself."""


@dataclass(frozen=True, slots=True)
class BaseRequest:
    """The prompt and the parameters, which generating and scoring have in common."""

    model: str
    """The name after the provider's colon."""
    messages: tuple[Message, ...]
    """In completion mode, one user message that holds the raw text."""
    mode: Mode = Mode.CHAT
    prefill: str = ""
    """The start of the reply, which the model continues and the events do not repeat."""
    params: Params = field(default_factory=Params)
    _: KW_ONLY
    tools: tuple[Tool, ...] = ()
    tool_choice: str = ""
    """One of `TOOL_CHOICES` or a tool's name. Empty if it is unset."""
    schema: OutputSchema | None = None
    logged: LoggedBody | None = None
    """The logged request that this one replays. What is unchanged of it goes out as it was."""
    may_be_cut: bool = field(default=False, compare=False)
    """Whether a prompt that is too long loses its oldest part. Otherwise the request fails.

    Only the user turns it on, with `--truncate`. A text that is scored alone has no prompt to
    lose, so there it is on, and allows windows.
    """
    exact: frozenset[str] = field(default=frozenset(), compare=False)
    """The parameters, "system" and "tools" that must reach the model as they are, or it fails."""
    repeatable: bool = field(default=False, compare=False)
    """Whether a greedy reply must not depend on what else runs. A seeded one never does."""
    seeks_refusal: bool = field(default=False, compare=False)
    """Whether a server's refusal of a parameter is the result, and so is not worked around."""
    may_be_split: bool = field(default=True, compare=False)
    """Whether text between reasoning markers is moved out of the answer."""
    alike: tuple[Message, ...] = field(default=(), compare=False)
    """Messages that begin as this prompt and many others do, such as with a set's examples.

    A local model keeps that start for the next request.
    """
    token_ids: tuple[int, ...] = ()
    """What a local model reads in place of a completion's text, or of a text scored alone."""

    @property
    def system(self) -> str:
        """The system prompt, or nothing if the first message is not one."""
        return self.messages[0].text if self.messages[0].role == "system" else ""

    def without(self, cut: PromptCut | None) -> Self:
        """Return this request with only the messages that a cut leaves, to be cut no further."""
        if cut is None:
            return self
        gone, (first, *rest) = self.messages[: cut.messages], self.messages[cut.messages :]
        if cut.characters:
            first = Message.of(first.role, first.text[cut.characters :])
        system = (message for message in gone if message.role == "system")
        return replace(self, messages=(*system, first, *rest), may_be_cut=False)

    def continuing(self, continuation: Continuation | None) -> "Request":
        """Return a request to generate after this prompt, going on from `continuation`."""
        return Request(**self._base_fields(), continuation=continuation)

    def scoring(self, text: str) -> "ScoreRequest":
        """Return a request to score `text` as the reply to this prompt."""
        return ScoreRequest(**self._base_fields(), text=text)

    def scoring_reply(self, reply: Message) -> "ScoreRequest":
        """Return a request to score a reply that some model gave to this very prompt."""
        check_length(len(reply.text), LONGEST_SCORED)
        calls = tuple(reply.parts_of(ToolCallPart))
        base = self._base_fields()
        base["prefill"] = prefill_without(calls, self.prefill)
        base["reasoning"] = "".join(part.text for part in reply.parts_of(ReasoningPart))
        return ScoreRequest(**base, text=reply.text, of_a_reply=True, calls=calls)

    def _base_fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(BaseRequest)}


@dataclass(frozen=True, slots=True)
class Request(BaseRequest):
    """A request to generate a reply."""

    continuation: Continuation | None = None
    """Reaches only an adapter that `resumes`, unless `in_reasoning`. Else it is in `prefill`."""
    relay: Relay | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class ScoreRequest(BaseRequest):
    """A request for the probabilities of a text, as if the model had replied with it."""

    text: str = ""
    of_a_reply: bool = field(default=False, compare=False)
    """Whether a model wrote the text after this very prompt, so that both stay as they are."""
    calls: tuple[ToolCallPart, ...] = ()
    """Tool calls that follow the text. They are scored as the model's template writes them."""
    joins_characters: bool = True
    """Whether a local model's tokens that split a character become one entry."""
    reasoning: str = ""
    """What the reply thought before its text. It is read, and not scored."""
    written: Continuation | None = field(default=None, compare=False)
    """All that this very model wrote, markers included, which a local one scores in place of the
    reasoning, the text and the calls."""
    longest_rival: str = field(default="", compare=False)
    """The longest of the texts that this one is ranked with. A cut prompt leaves room for it, so
    that all of them follow the same prompt."""
    after_header: bool = field(default=True, compare=False)
    """Whether the text follows the header or the empty thought that a finished turn begins with.
    A local model turns it off if it does not write that itself."""

    @classmethod
    def without_prompt(cls, model: str, text: str, params: Params) -> "ScoreRequest":
        nothing = (Message.of("user", ""),)
        return cls(model, nothing, Mode.COMPLETION, "", params, text, may_be_cut=True)


AnyRequest: TypeAlias = Request | ScoreRequest


SomeRequest = TypeVar("SomeRequest", bound=BaseRequest)
