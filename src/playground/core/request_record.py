"""What a model was really given, after every default, rename and template."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Header:
    """Its value is `text` and then the value of `variable`, so that no secret is kept."""

    name: str
    text: str
    variable: str = ""


@dataclass(frozen=True, slots=True)
class HttpRequestRecord:
    url: str
    headers: tuple[Header, ...]
    body: str
    basic: bool = False
    """Whether the Authorization header holds a user and password, before their encoding."""


@dataclass(frozen=True, slots=True)
class LocalPromptRecord:
    """To a model on this machine."""

    prompt: str
    placement: str
    """The device and the precision."""
    context_length: int


RequestRecord: TypeAlias = HttpRequestRecord | LocalPromptRecord

witness: ContextVar[Callable[[HttpRequestRecord], None]] = ContextVar(
    "witness", default=lambda _: None
)
"""Told of each request as it leaves. A stream cannot yield it: it is waiting inside an SDK."""
