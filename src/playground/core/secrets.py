"""Where providers get their keys, without knowing where they are kept."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_SHORTEST_REDACTED = 4
_SECRET_NAME = re.compile(
    r"(?i)(headers|keys?|token|secrets?|password|auth|authorization|credentials?)$"
)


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


def hide_secrets(value: Any, secret: bool = False) -> Any:
    """A table of the config or a request's body, without any text whose name suggests a secret."""
    if isinstance(value, Mapping):
        return {
            name: item
            if name == "headers_env"
            else hide_secrets(item, secret or bool(_SECRET_NAME.search(name)))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [hide_secrets(item, secret) for item in value]
    return "[hidden]" if secret and isinstance(value, str) else value


def redact(text: str, secrets: Sequence[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_REDACTED:
            text = text.replace(secret, "[key]")
    return text
