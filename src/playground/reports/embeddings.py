"""Embeddings as JSON. Scripts depend on these fields: add to them, but change none."""

from typing import Any

from playground.core.embedding import Embedded
from playground.core.errors import ModelError
from playground.core.events import Status
from playground.core.notices import notice_fields
from playground.core.request import ModelRef


def embedding_json(model: ModelRef, label: str, outcome: Embedded | ModelError) -> dict[str, Any]:
    """Return one result of `embed`. A failure has no rows."""
    error = outcome if isinstance(outcome, ModelError) else None
    embedded = outcome if isinstance(outcome, Embedded) else Embedded(tokens=None)
    return {
        "model": str(model),
        "label": label or None,
        "status": (Status.FAILED if error else Status.COMPLETED).value,
        "error": error and {"kind": error.kind.value, "message": error.message},
        "dimensions": len(embedded.rows[0]) if embedded.rows else None,
        "usage": {"prompt_tokens": embedded.tokens},
        **notice_fields(embedded.notices),
        "embeddings": [list(row) for row in embedded.rows],
    }
