"""Providers' keys, and keeping them out of everything that is shown, saved or logged."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from playground.core.key_shapes import is_random, shaped_keys

_SHORTEST_REDACTED = 4
MASK = "[key]"
_SHORTEST_GUESSED = 8
_HIDDEN = "[hidden]"
_URL = re.compile(r"://[^\s\"'<>]*[^\s\"'<>.,:;)]")
# A URL's user and password, its fragment, and any field of its query that is named like a key.
_IN_URL = re.compile(
    r"(?<=^://)[^/]+(?=@)|(?<=#).+|(?:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=password=))[^&#]+",
    re.IGNORECASE,
)
_remembered: set[str] = set()
_SECRET_NAME = re.compile(
    r"(?i)(headers|keys?|token|secrets?|passw(or)?d|auth|authorization|credentials?)$"
    r"|(api[_-]?key|secret|password)[_-]?\d+$"
)


@dataclass(frozen=True, slots=True)
class KeySlot:
    """Where to look for one provider's key."""

    provider: str
    variables: tuple[str, ...] = ()
    origin: str = ""
    """The server. A saved key is not given to another that takes over the provider's name."""
    env_file: Path | None = None
    """The .env file that alone gave the server's address. Only its own key may go there."""


@dataclass(frozen=True, slots=True)
class Key:
    secret: str = field(repr=False)
    source: str


def hide_secrets(value: Any, secret: bool = False) -> Any:
    """Return a config table or a request's body without any text that seems to be a secret."""
    if isinstance(value, Mapping):
        return {
            name: item
            if name == "headers_env"
            else hide_secrets(item, secret or bool(_SECRET_NAME.search(name)))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [hide_secrets(item, secret) for item in value]
    if not isinstance(value, str):
        return value
    return _HIDDEN if secret else mask_keys(value)


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_REDACTED:
            text = text.replace(secret, MASK)
    return text


def remember_secrets(*secrets: str) -> None:
    """Have `redact_all` remove these for as long as the program runs."""
    _remembered.update(secrets)


def secrets_in(value: Any, secret: bool = False) -> Iterator[str]:
    """Yield the texts that `hide_secrets` hides, if they are long enough to be keys."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if name != "headers_env":
                yield from secrets_in(item, secret or bool(_SECRET_NAME.search(name)))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, secret)
    elif secret and isinstance(value, str) and len(value) >= _SHORTEST_GUESSED:
        yield value.strip()


@lru_cache(1)  # every request's address is redacted, and a set makes hundreds a second
def _secret_names(names: tuple[str, ...]) -> list[str]:
    return list(filter(_SECRET_NAME.search, names))


def _known() -> set[str]:
    named = {name: os.environ.get(name, "") for name in _secret_names(tuple(os.environ))}
    return {*_remembered.copy(), *secrets_in(named)} - {_HIDDEN}


def redact_all(text: str) -> str:
    """Remove every key that is known, that the environment holds, or that its shape gives away.

    Errors, notices, request records, the log and `playground config` all pass through here.
    """
    secrets = {*_known(), *shaped_keys(text)}
    text = redact(text, (secret for secret in secrets if len(secret) >= _SHORTEST_GUESSED))
    return _URL.sub(lambda url: _IN_URL.sub(MASK, url[0]), text)


def keys_in(text: str) -> set[str]:
    """Return the keys in a prompt or a reply, where a known one like "not-needed" is no key."""
    if len(text) < _SHORTEST_GUESSED:
        return set()
    return {*shaped_keys(text), *(key for key in _known() if key in text and is_random(key))}


def is_key(text: str) -> bool:
    """Return whether a text is a key and nothing else, or a key after a word like "Bearer"."""
    words = text.split(maxsplit=2)
    return len(words) in (1, 2) and words[-1] in keys_in(text)


def mask_keys(text: str) -> str:
    """Overwrite the keys in a prompt or a reply. Its length stays, so offsets into it hold."""
    for key in sorted(keys_in(text), key=len, reverse=True):
        text = text.replace(key, MASK.ljust(len(key), "*"))
    return text
