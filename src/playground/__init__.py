"""The debugger for language models. Start with `Client`; docs/python.md describes these names."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playground.api.client import AsyncClient, Client
    from playground.api.evaluation import Evaluation
    from playground.api.models import without_adapter
    from playground.api.results import (
        Diff,
        Embeddings,
        Explanation,
        Layers,
        Loss,
        Shrunk,
        Verification,
    )
    from playground.api.stream import AsyncStream, Stream
    from playground.api.tracing import NotRecordedError, Trace, trace
    from playground.core.errors import ModelError, UsageError
    from playground.core.events import Alternative, Token
    from playground.reports.public_reply import Part, Reply

__version__ = "0.1.0"
__all__ = [
    "Alternative",
    "AsyncClient",
    "AsyncStream",
    "Client",
    "Diff",
    "Embeddings",
    "Evaluation",
    "Explanation",
    "Layers",
    "Loss",
    "ModelError",
    "NotRecordedError",
    "Part",
    "Reply",
    "Shrunk",
    "Stream",
    "Token",
    "Trace",
    "UsageError",
    "Verification",
    "trace",
    "without_adapter",
]

# Every command and every worker imports this package, so a name is imported at its first use.
_MODULES = {
    "Alternative": "core.events",
    "AsyncClient": "api.client",
    "AsyncStream": "api.stream",
    "Client": "api.client",
    "Diff": "api.results",
    "Embeddings": "api.results",
    "Evaluation": "api.evaluation",
    "Explanation": "api.results",
    "Layers": "api.results",
    "Loss": "api.results",
    "without_adapter": "api.models",
    "Shrunk": "api.results",
    "Verification": "api.results",
    "ModelError": "core.errors",
    "NotRecordedError": "api.tracing",
    "Part": "reports.public_reply",
    "Reply": "reports.public_reply",
    "Stream": "api.stream",
    "Token": "core.events",
    "Trace": "api.tracing",
    "UsageError": "core.errors",
    "trace": "api.tracing",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
