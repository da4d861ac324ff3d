"""Reading and writing the requests and responses of OpenAI's embeddings endpoint."""

import base64
import struct
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from playground.core.embedding import Embedded, EmbeddingRequest, Input
from playground.core.notices import Code, Notice, notice_fields
from playground.wire.json_text import Json
from playground.wire.served import NO_COUNT, ApiError, FindModel, ServedModel, convert
from playground.wire.source import other_fields


class _EmbeddingFields(Struct):
    model: str
    input: str | list[str | int | list[int]]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    input_type: str | None = None
    truncate: bool | None = None


class ServedEmbeddings(NamedTuple):
    name: str
    served: ServedModel
    request: EmbeddingRequest
    as_base64: bool
    notices: list[Notice]


def read_embeddings(fields: dict[str, Any], find: FindModel) -> ServedEmbeddings:
    own = convert(fields, _EmbeddingFields)
    given = [own.input] if isinstance(own.input, str) else own.input
    texts: list[Input] = [each for each in given if not isinstance(each, int)]
    if ids := [each for each in given if isinstance(each, int)]:
        if texts:
            raise ApiError(
                400, "input is a text, a list of token ids, or a list of either.", "input"
            )
        texts = [ids]
    request = EmbeddingRequest(texts, own.dimensions, own.input_type or "", bool(own.truncate))
    unused = other_fields(fields, _EmbeddingFields.__struct_fields__)
    notices = [Notice(Code.FIELD_LEFT_OUT, f"Left out: {', '.join(unused)}.")] if unused else []
    as_base64 = own.encoding_format == "base64"
    return ServedEmbeddings(own.model, find(own.model), request.check(), as_base64, notices)


def write_embeddings(asked: ServedEmbeddings, embedded: Embedded) -> dict[str, Any]:
    encode = _base64_of if asked.as_base64 else list
    rows = enumerate(embedded.rows)
    notices = [*asked.notices, *embedded.notices, *([NO_COUNT] if embedded.tokens is None else [])]
    return {
        "object": "list",
        "model": asked.name,
        "data": [
            {"object": "embedding", "index": at, "embedding": encode(row)} for at, row in rows
        ],
        "usage": dict.fromkeys(("prompt_tokens", "total_tokens"), embedded.tokens or 0),
        **(notice_fields(notices) if notices else {}),
    }


def _base64_of(row: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(row)}f", *row)).decode()


def write_embedding_request(model: str, request: EmbeddingRequest) -> Json:
    return {"model": model, "input": request.texts, "dimensions": request.dimensions}


def read_embedding_rows(response: Json) -> tuple[list[Any], object]:
    """Return a response's vectors in the order of the inputs, and its count of tokens."""
    items = sorted(response["data"], key=lambda item: item.get("index") or 0)
    return [item["embedding"] for item in items], (response.get("usage") or {}).get("prompt_tokens")
