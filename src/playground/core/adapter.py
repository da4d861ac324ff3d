"""The one interface between the client and any provider."""

from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from playground.core.capabilities import Capabilities, ModelInfo
from playground.core.diff import LogitBlock, TokenizedText, Vocabulary, Window
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.errors import ModelError
from playground.core.events import Cost, Event, OnEvent, Usage
from playground.core.inspection import Inspector
from playground.core.layers import Answer, Question
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import BaseRequest, Request, ScoreRequest
from playground.core.request_record import OnSend
from playground.core.sampler_inputs import SamplerInputs
from playground.core.training import Example, MaskedRow, Recipe


class Adapter(Protocol):
    """A provider's models. It is built off the event loop, then serves many requests at once.

    Methods raise `ModelError`. Cancelling the task that reads a stream must stop the work.
    """

    async def capabilities(self, model: str) -> Capabilities: ...

    def stream(self, request: Request, on_send: OnSend) -> AsyncGenerator[Event, None]: ...

    async def aclose(self) -> None: ...


@runtime_checkable
class ListsModels(Protocol):
    async def list_models(self) -> list[ModelInfo]: ...


@runtime_checkable
class Scores(Protocol):
    def score(self, request: ScoreRequest, on_send: OnSend) -> AsyncGenerator[Event, None]:
        """Yield the events that `stream` would, had the model replied with the request's text."""


class Scored(NamedTuple):
    """The outcome of one request in a batch: its index, and either its events or its error."""

    number: int
    outcome: list[Event] | ModelError


@runtime_checkable
class ScoresBatches(Protocol):
    def score_batch(self, requests: Sequence[ScoreRequest]) -> AsyncGenerator[Event | Scored, None]:
        """Score requests to one model, in any order. Other events concern them all."""


@runtime_checkable
class ShowsLogits(Protocol):
    async def sampler_inputs(self, request: Request) -> SamplerInputs | None:
        """Return the next token's logits and history, or None unless the model is loaded."""


@runtime_checkable
class ShowsDistributions(Protocol):
    """An adapter that can give its models' full logits, which a KL divergence needs."""

    async def vocabulary(self, model: str, on_event: OnEvent) -> Vocabulary:
        """Load the model and return its vocabulary. `on_event` gets the loading progress."""

    async def tokenize(self, request: ScoreRequest) -> TokenizedText: ...

    async def decoding_rate(self, model: str, ids: Sequence[int]) -> float: ...

    def logits(
        self, model: str, windows: Sequence[Window], rows: int
    ) -> AsyncGenerator[LogitBlock, None]:
        """Yield the logits before each wanted token. Every block but the last has `rows`."""


@runtime_checkable
class MeasuresLoss(ShowsDistributions, Protocol):
    async def mask(
        self, model: str, examples: Sequence[Example], recipe: Recipe
    ) -> Sequence[MaskedRow]:
        """Return the tokens that a trainer would make of each row, and which it would train."""

    async def trained_logprobs(self, model: str, rows: Sequence[MaskedRow]) -> list[float]:
        """Return the logprob of every trained token, row after row."""

    def trained_logits(
        self, model: str, rows: Sequence[MaskedRow]
    ) -> AsyncGenerator[LogitBlock, None]:
        """Yield the logits before every trained token, row after row."""


@runtime_checkable
class ShowsPrompt(Protocol):
    async def prompt_tokens(self, request: BaseRequest, measured: bool) -> PromptTokens | None:
        """Return the prompt's tokens, with logprobs if `measured`, or None if they are hidden."""


@runtime_checkable
class Inspects(Protocol):
    async def inspect(self, model: str, on_event: OnEvent) -> Inspector:
        """Load the model, and return what reveals its stages. `on_event` gets the progress."""


@runtime_checkable
class CountsTokens(Protocol):
    async def count_tokens(self, request: Request) -> int | None:
        """Return the length of the prompt, by a request that costs nothing."""


@runtime_checkable
class Embeds(Protocol):
    embedding_batch: int
    """The most texts in one request."""

    async def embed(self, model: str, request: EmbeddingRequest, on_event: OnEvent) -> Embedded:
        """Return a row for each text. A text that is too long fails with `CONTEXT_LENGTH`."""


@runtime_checkable
class HoldsModels(Protocol):
    async def load(self, model: str, on_event: OnEvent, may_embed: bool) -> None:
        """Load `model` for generation, or for embedding if `may_embed` and it is made for that."""

    def memory(self) -> dict[str, int]:
        """Return the bytes of main memory that each model's process holds."""

    def release(self, model: str) -> None:
        """Unload `model` once it is idle, since nothing needs it now."""

    async def make_room(self, keep: str | None) -> None:
        """Release every other model, and wait until its memory is free."""


@runtime_checkable
class HasPrices(Protocol):
    def cost(self, model: str, usage: Usage, when: float) -> Cost | None:
        """Return what a reply cost. The first call is slow, so make it off the event loop."""


@runtime_checkable
class AnswersAboutLayers(Protocol):
    def ask_layers(
        self, model: str, question: Question, on_event: OnEvent
    ) -> AsyncGenerator[Answer, None]: ...
