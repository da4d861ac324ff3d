"""What goes down to an adapter."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from playground.core.errors import UsageError
from playground.core.params import Params
from playground.core.text import well_formed


class Mode(StrEnum):
    CHAT = "chat"
    COMPLETION = "completion"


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
class Message:
    role: Literal["system", "user", "assistant"]
    text: str


@dataclass(frozen=True, slots=True)
class Continuation:
    """Words that a reply goes on from. Unlike a prefill, they count as part of it."""

    kept: str = ""
    """From an earlier attempt, whose tokens the reply already holds."""
    kept_ids: tuple[int, ...] = ()
    """The model's own tokens for that and for the reasoning before it, if all are known."""
    given: str = ""
    """What must come next."""
    given_ids: tuple[int, ...] = ()
    alone: bool = False
    """Whether the given words are all, and are only to be rated."""


@dataclass(frozen=True, slots=True)
class Request:
    model: str
    """The name after the provider's colon."""
    messages: tuple[Message, ...]
    """In completion mode, one user message that holds the raw text."""
    mode: Mode = Mode.CHAT
    prefill: str = ""
    """The start of the reply, which the model continues and the events do not repeat."""
    params: Params = field(default_factory=Params)
    start: Continuation | None = None
    """Only for an adapter that `resumes`. Any other finds these words in `prefill`."""
