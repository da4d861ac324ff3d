"""What a model was really given, after every default, rename and template."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from playground.core.secrets import redact_all


@dataclass(frozen=True, slots=True)
class Header:
    """A header whose value is `text`, then the value of `variable`, so that no secret is kept."""

    name: str
    text: str
    variable: str = ""


@dataclass(frozen=True, slots=True)
class HttpRequestRecord:
    """The request that a server was sent, without its secrets."""

    url: str
    headers: tuple[Header, ...]
    body: str
    basic: bool = False
    """Whether the Authorization header holds a user and password, before their encoding."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", redact_all(self.url))  # also as it is read from a file


@dataclass(frozen=True, slots=True)
class PromptCut:
    """The start of a prompt that was left out so that the rest would fit the context."""

    messages: int
    """How many of the first messages it covers. System messages among them were kept."""
    characters: int = 0
    """How much it covers of the next message's text."""


@dataclass(frozen=True, slots=True)
class LocalPromptRecord:
    """The prompt that a model on this machine read."""

    prompt: str
    placement: str
    """The device and the precision."""
    context_length: int
    cut: PromptCut | None = None


RequestRecord: TypeAlias = HttpRequestRecord | LocalPromptRecord

OnSend: TypeAlias = Callable[[HttpRequestRecord], None]
"""Called as each request is sent, since a stream cannot yield while it waits in an SDK."""
