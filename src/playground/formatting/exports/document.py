"""A whole comparison as one JSON file, which loses nothing and can be opened again."""

from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct

from playground.config.files import decode_text, read_bytes
from playground.core.comparison import Comparison
from playground.core.errors import UsageError
from playground.core.events import Alternative, Token
from playground.core.limits import LARGEST_IMPORT
from playground.core.reply import Reply
from playground.formatting.results import token_json
from playground.storage import records
from playground.storage.records import Count

VERSION = 1

_Logprob: TypeAlias = Annotated[float, Meta(le=0)]


class _Alternative(Struct, gc=False):
    text: str
    logprob: _Logprob


class _Token(Struct, gc=False):
    text: str
    logprob: _Logprob | None
    top: list[_Alternative]
    rank: Annotated[int, Meta(ge=1, lt=2**31)] | None
    entropy: Annotated[float, Meta(ge=0)] | None
    id: Count | None
    span: Count | None
    note: str = ""
    more_ids: tuple[Count, ...] = ()
    top_ids: tuple[Count, ...] = ()


class _Result(records.Outcome):
    request: records.Asked
    reasoning: str
    reasoning_ids: list[Count]
    tokens: list[msgspec.Raw]
    """Read one at a time: all at once, they would take several times the file's size."""


class _Document(records.Outline):
    name: str
    created: records.Moment
    results: list[_Result]


class _Versioned(Struct):
    version: int
    lineup: msgspec.Raw = msgspec.Raw()


def write_document(comparison: Comparison) -> str:
    replies = list(dict.fromkeys(comparison.replies()))
    outline = records.outline_record(comparison, {reply: at for at, reply in enumerate(replies)})
    document = {
        "version": VERSION,
        "name": comparison.name,
        "created": comparison.created,
        **msgspec.structs.asdict(outline),
        "results": [_result(reply) for reply in replies],
    }
    return msgspec.json.encode(document).decode() + "\n"


def open_document(path: Path) -> Comparison:
    return read_document(read_bytes(path, LARGEST_IMPORT), str(path))


def read_document(data: bytes, source: str) -> Comparison:
    if not data.startswith(b"{") or b"\0" in data[:2]:  # an editor or a shell has encoded it
        data = decode_text(data, source).encode()
    try:
        head = msgspec.json.decode(data, type=_Versioned)
        if head.version > VERSION:
            raise ValueError(f"its version is newer than {VERSION}. Upgrade playground to read it")
        if not head.lineup:
            raise ValueError("it has no line-up. Open a file that playground export wrote")
        document = msgspec.json.decode(data, type=_Document)
        replies = [_read_result(result) for result in document.results]
        return records.read_comparison(document, replies, document.name, document.created)
    except (msgspec.DecodeError, ValueError, RecursionError, UsageError) as error:
        raise UsageError(f"Cannot open {source}: {str(error).rstrip('.')}.") from None


def _result(reply: Reply) -> dict[str, Any]:
    tokens = list(reply.tokens)  # first, since the reply may still be growing
    return records.outcome_record(reply) | {
        "request": records.asked_record(reply),
        "text": "".join(token.text for token in tokens),
        "reasoning": "".join(reply.reasoning),
        "reasoning_ids": reply.reasoning_ids,
        "tokens": [msgspec.Raw(msgspec.json.encode(_token(token))) for token in tokens],
    }


def _token(token: Token) -> dict[str, Any]:
    rest = {"note": token.note, "more_ids": token.more_ids, "top_ids": token.top_ids}
    return token_json(token) | {key: value for key, value in rest.items() if value}


def _read_result(result: _Result) -> Reply:
    tokens = (_read_token(msgspec.json.decode(raw, type=_Token)) for raw in result.tokens)
    return records.read_reply(
        result.request, result, tokens, result.reasoning, result.reasoning_ids
    )


def _read_token(saved: _Token) -> Token:
    if saved.top_ids and len(saved.top_ids) != len(saved.top):
        raise ValueError("a token does not have one id for each alternative")
    top = tuple(Alternative(other.text, other.logprob) for other in saved.top)
    fields: dict[str, Any] = msgspec.structs.asdict(saved) | {"top": top}
    return Token(**fields)
