"""A whole comparison as one JSON file, which loses nothing and can be opened again."""

from collections.abc import Iterable
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from playground.core.comparison import Comparison
from playground.core.events import Alternative, Token
from playground.core.messages import Message, Part, Role
from playground.core.reply import Reply
from playground.history import records
from playground.history.outline import Outline, outline_of, read_comparison
from playground.history.records import Count
from playground.reports.results import outcome_json, part_json, token_json
from playground.runs import EXPORT_VERSION

_Logprob: TypeAlias = Annotated[float, Meta(le=0)]


class _Alternative(Struct, gc=False):
    text: str
    logprob: _Logprob
    ruled_out: bool = False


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
    raw: str | None = None
    forced: bool = False


class _Message(Struct):
    role: Role
    text: str
    parts: tuple[Part, ...] | None = None


class _Request(records.SavedRequest):
    messages: Annotated[list[_Message], Meta(min_length=1)]


class PartJson(records.PartHeader, kw_only=True):
    tokens: list[msgspec.Raw]


class ReplyJson(records.Outcome, kw_only=True):
    request: _Request
    refusal: str | None
    tool_calls: list[records.SavedCall]
    reasoning: str
    reasoning_ids: list[Count]
    tokens: list[msgspec.Raw]
    """The answer's tokens. Decoded all at once, they would take several times the file's size."""
    parts: list[PartJson] | None = None
    end_token: _Token | None = None  # type: ignore[assignment]


class _Document(Outline):
    name: str
    created: records.Moment
    results: list[ReplyJson]


def write_document(comparison: Comparison) -> str:
    replies = list(dict.fromkeys(comparison.replies()))
    outline = outline_of(comparison, {reply: at for at, reply in enumerate(replies)})
    document = {
        "version": EXPORT_VERSION,
        "name": comparison.name,
        "created": comparison.created,
        **asdict(outline),
        "results": [reply_json(reply) for reply in replies],
    }
    return msgspec.json.encode(document).decode() + "\n"


def read_document(text: str) -> Comparison:
    """Return the comparison in a JSON export, or raise `ValueError` if its parts do not fit."""
    document = msgspec.json.decode(text, type=_Document)
    replies = [read_reply_json(result) for result in document.results]
    return read_comparison(document, replies, document.name, document.created)


def reply_json(reply: Reply) -> dict[str, Any]:
    """Return a reply with its request and its tokens, as `ReplyJson` reads it."""
    parts = parts_json(reply)  # first: it may be growing
    answer = [part for part in parts if part["kind"] == "text"]
    messages = [_Message(each.role, each.text, each.parts) for each in reply.request.messages]
    return {
        **outcome_json(reply),
        **asdict(records.outcome_of(reply)),
        "request": _Request(**asdict(records.request_of(reply)), messages=messages),
        "end_token": _token(reply.end_token) if reply.end_token else None,
        "text": "".join(part["text"] for part in answer),
        "reasoning": reply.reasoning_text,
        "reasoning_ids": reply.reasoning_ids,
        "tokens": [token for part in answer for token in part["tokens"]],
        "parts": parts,
    }


def parts_json(reply: Reply) -> list[dict[str, Any]]:
    return [part_json(part, _token) for part in list(reply.parts)]


def read_parts(parts: Iterable[PartJson]) -> Iterable[records.SavedPart]:
    return ((part, map(_read_token, part.tokens)) for part in parts)


def _token(token: Token) -> msgspec.Raw:
    rest = {"note": token.note, "more_ids": token.more_ids, "top_ids": token.top_ids}
    fields = token_json(token) | {key: value for key, value in rest.items() if value}
    return msgspec.Raw(msgspec.json.encode(fields))


def compact_reply_json(reply: Reply) -> str:
    """Return `reply_json` as text, without the second copy of the answer's tokens."""
    return msgspec.json.encode(reply_json(reply) | {"tokens": []}).decode()


def read_reply_json(result: ReplyJson) -> Reply:
    messages = [
        Message.of(each.role, each.text) if each.parts is None else Message(each.role, each.parts)
        for each in result.request.messages
    ]
    parts: Iterable[records.SavedPart]
    if result.parts is None:
        answer = map(_read_token, result.tokens) if result.tokens else None
        parts = records.parts_of_version_1(
            result.reasoning, result.reasoning_ids, answer, result.tool_calls, result.refusal
        )
    else:
        parts = read_parts(result.parts)
    reply = records.read_reply(result.request, messages, result, parts)
    reply.end_token = _checked_token(result.end_token) if result.end_token else None
    return reply


def _read_token(raw: msgspec.Raw) -> Token:
    return _checked_token(msgspec.json.decode(raw, type=_Token))


def _checked_token(saved: _Token) -> Token:
    if saved.top_ids and len(saved.top_ids) != len(saved.top):
        raise ValueError("a token does not have one id for each alternative")
    top = tuple(Alternative(other.text, other.logprob) for other in saved.top)
    ruled_out = tuple(row for row, other in enumerate(saved.top) if other.ruled_out)
    fields: dict[str, Any] = asdict(saved) | {"top": top, "ruled_out": ruled_out}
    return Token(**fields)
