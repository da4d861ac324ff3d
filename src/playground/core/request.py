"""What goes down to an adapter."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from playground.core.errors import UsageError
from playground.core.params import Params


class Mode(StrEnum):
    CHAT = "chat"
    COMPLETION = "completion"


@dataclass(frozen=True, slots=True)
class ModelRef:
    provider: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "ModelRef":
        provider, _, name = (part.strip() for part in text.partition(":"))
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
class Request:
    model: str
    """The name after the provider's colon."""
    messages: tuple[Message, ...]
    """In completion mode, one user message that holds the raw text."""
    mode: Mode = Mode.CHAT
    prefill: str = ""
    """The start of the reply, which the model continues and the events do not repeat."""
    params: Params = field(default_factory=Params)
