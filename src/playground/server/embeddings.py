"""The body and the answer of /v1/embeddings."""

import base64
import struct
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from playground.core.embedding import Embedded, EmbeddingRequest, Input
from playground.server.bodies import convert
from playground.server.errors import ApiError
from playground.server.names import ServedModel, ServedModels
from playground.wire.source import other_fields

_NO_COUNT = "The provider did not count the tokens. usage has 0, since the protocol needs a number."


class _Fields(Struct):
    model: str
    input: str | list[str | int | list[int]]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    input_type: str | None = None
    truncate: bool | None = None


class AskedEmbeddings(NamedTuple):
    name: str
    served: ServedModel
    request: EmbeddingRequest
    as_base64: bool
    notices: list[str]


def read_embeddings(fields: dict[str, Any], models: ServedModels) -> AskedEmbeddings:
    own = convert(fields, _Fields)
    given = [own.input] if isinstance(own.input, str) else own.input
    texts: list[Input] = [each for each in given if not isinstance(each, int)]
    if ids := [each for each in given if isinstance(each, int)]:
        if texts:
            raise ApiError(
                400, "input is a text, a list of token ids, or a list of either.", "input"
            )
        texts = [ids]
    request = EmbeddingRequest(texts, own.dimensions, own.input_type or "", bool(own.truncate))
    unused = other_fields(fields, _Fields.__struct_fields__)
    notices = [f"Left out: {', '.join(unused)}."] if unused else []
    as_base64 = own.encoding_format == "base64"
    return AskedEmbeddings(own.model, models.find(own.model), request.check(), as_base64, notices)


def embeddings_json(asked: AskedEmbeddings, embedded: Embedded) -> dict[str, Any]:
    encode = _base64_of if asked.as_base64 else list
    rows = enumerate(embedded.rows)
    notices = [*asked.notices, *embedded.notices, *([_NO_COUNT] if embedded.tokens is None else [])]
    return {
        "object": "list",
        "model": asked.name,
        "data": [
            {"object": "embedding", "index": at, "embedding": encode(row)} for at, row in rows
        ],
        "usage": dict.fromkeys(("prompt_tokens", "total_tokens"), embedded.tokens or 0),
        **({"notices": notices} if notices else {}),
    }


def _base64_of(row: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(row)}f", *row)).decode()
