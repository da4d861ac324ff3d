"""What a plugin may import. These names are public, and documented in docs/plugins.md."""

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import (
    Alternative,
    Finish,
    FinishReason,
    Token,
    Usage,
)
from playground.providers.plugin_types import Message, Notice, Reasoning, Request

__all__ = [
    "Alternative",
    "ErrorKind",
    "Finish",
    "FinishReason",
    "Message",
    "ModelError",
    "Notice",
    "Reasoning",
    "Request",
    "Token",
    "Usage",
]
