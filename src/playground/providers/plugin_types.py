"""The request and the events of `playground.plugin`.

They are separate from those of `core`, so that `core` can change without breaking plugins.
"""

from dataclasses import dataclass, field
from typing import Literal

from playground.core.params import Params
from playground.core.request import Mode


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
    """The start of the reply, which the plugin continues and does not repeat."""
    params: Params = field(default_factory=Params)


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str


@dataclass(frozen=True, slots=True)
class Notice:
    """Something was changed or left out, and the user should know."""

    text: str
