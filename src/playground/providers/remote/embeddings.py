"""What the protocols' routes for embeddings have in common."""

import math
from array import array
from collections.abc import Iterable, Mapping
from typing import Any

from playground.core.embedding import Embedded
from playground.core.errors import ErrorKind, ModelError
from playground.providers.remote.adapter import count
from playground.providers.remote.transport import Transport

_LARGEST_ANSWER = 512 * 2**20


async def post_for_embeddings(transport: Transport, path: str, body: Mapping[str, Any]) -> Any:
    """Send the fields that are set, and return the answer's JSON."""
    fields = {name: value for name, value in body.items() if value is not None}
    async with transport.post(path, fields, None) as response:
        return await transport.json(response, _LARGEST_ANSWER)


def read_rows(rows: Iterable[Iterable[float]], tokens: object, unused_type: str = "") -> Embedded:
    notices = ["The input type was left out: this provider takes none."] if unused_type else []
    embedded = Embedded([array("d", row) for row in rows], count(tokens), notices)
    if not all(math.isfinite(sum(array("f", row))) for row in embedded.rows):  # as base64 holds it
        problem = "The server sent an embedding that is not all numbers. Look at its log."
        raise ModelError(ErrorKind.PROTOCOL, problem)
    return embedded
