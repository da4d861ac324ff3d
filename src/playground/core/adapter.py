"""The one interface between the engine and any provider."""

from collections.abc import AsyncGenerator
from typing import Protocol, runtime_checkable

from playground.core.capabilities import Capabilities, ModelInfo
from playground.core.events import Event
from playground.core.request import Request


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
class CountsTokens(Protocol):
    async def count_tokens(self, request: Request) -> int:
        """The length of the prompt, as the model would be given it before any truncation."""


@runtime_checkable
class Scores(Protocol):
    def score(self, request: Request, text: str) -> AsyncGenerator[Event, None]:
        """The events that `stream` would give had the model replied with `text`."""


@runtime_checkable
class HoldsModels(Protocol):
    def release(self, model: str) -> None:
        """No pane uses `model` any longer, so its memory can go."""
