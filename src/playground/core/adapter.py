"""The one interface between the engine and any provider."""

from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol, runtime_checkable

from playground.core.capabilities import Capabilities, ModelInfo
from playground.core.events import Event, Usage
from playground.core.request import Request


class Cost(NamedTuple):
    dollars: float
    source: str


class Adapter(Protocol):
    """Built off the event loop, then used on it, by any number of panes at once.

    Methods raise `ModelError`. Cancelling the task that reads a stream must stop the work.
    """

    async def capabilities(self, model: str) -> Capabilities: ...

    def stream(self, request: Request) -> AsyncGenerator[Event, None]: ...

    async def aclose(self) -> None: ...


@runtime_checkable
class ListsModels(Protocol):
    async def list_models(self) -> list[ModelInfo]: ...


@runtime_checkable
class Scores(Protocol):
    def score(self, request: Request, text: str) -> AsyncGenerator[Event, None]:
        """The events that `stream` would give had the model replied with `text`."""


@runtime_checkable
class ShowsLogits(Protocol):
    async def logits(self, request: Request) -> bytes | None:
        """Those after the request's start, as float32. None unless the model is loaded."""


@runtime_checkable
class HoldsModels(Protocol):
    def release(self, model: str) -> None:
        """No pane needs `model` now, so its memory can go once it is idle."""

    async def make_room(self, keep: str | None) -> None:
        """Release every other model, and wait until its memory is free."""


@runtime_checkable
class HasPrices(Protocol):
    def cost(self, model: str, usage: Usage, when: float) -> Cost | None:
        """Slow the first time: call it off the event loop."""
