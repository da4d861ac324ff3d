"""Where providers get their keys, without knowing where they are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

_SHORTEST_REDACTED = 4


@dataclass(frozen=True, slots=True)
class KeySlot:
    """One provider's key."""

    provider: str
    variables: tuple[str, ...] = ()
    origin: str = ""
    """The server. A saved key is not given to another that takes over the provider's name."""


@dataclass(frozen=True, slots=True)
class Key:
    secret: str = field(repr=False)
    source: str


class KeyStore(Protocol):
    """Both methods block, so call them off the event loop."""

    def find(self, slot: KeySlot) -> Key | None: ...

    def save(self, slot: KeySlot, secret: str) -> str:
        """Returns where it went. An empty secret forgets the key."""


def redact(text: str, secrets: Sequence[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_REDACTED:
            text = text.replace(secret, "[key]")
    return text
