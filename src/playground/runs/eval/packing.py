"""A cell's replies as bytes, which is how history and a set's JSON export both hold them."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
from msgspec import Struct

from playground.core.limits import LARGEST_IMPORT
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.request import BaseRequest
from playground.core.secrets import keys_in, mask_keys
from playground.core.token_list import Columns
from playground.history import records
from playground.history.masking import mask_message, mask_tokens
from playground.history.quoting import QuotedText, Source, quote, unquote

_FASTEST_LEVEL = 1


class Kept(NamedTuple):
    """What a cell keeps beside its result."""

    replies: list[Reply]
    """Its reply, or one for each choice, or none if it has no result yet."""
    judge_replies: list[Reply]
    packed: bytes = b""


class _Packed(Struct):
    """A reply without its row's prompt. History stores it: only add fields, with defaults."""

    request: records.SavedRequest
    """The request, with the texts of `sent` and `fed` left empty."""
    messages: list[int | Message]
    """Each message, or its place among those that were asked."""
    text: QuotedText
    has_asked_tools: bool
    outcome: records.Outcome
    parts: list[tuple[records.PartHeader, Columns]]
    of_judge: bool = False
    all_likeliest: bool | None = None


_DECODER = msgspec.msgpack.Decoder(list[_Packed])
NO_REPLIES = zlib.compress(msgspec.msgpack.encode([]), _FASTEST_LEVEL)


def pack(
    replies: Sequence[Reply], asked: BaseRequest, judge_replies: Sequence[Reply] = ()
) -> bytes:
    """Pack replies that have ended. `asked` is their prompt, which `unpack` must be given too."""
    packed = [_pack_one(reply, asked, False) for reply in replies]
    packed += (_pack_one(reply, asked, True) for reply in judge_replies)
    return zlib.compress(msgspec.msgpack.encode(packed), _FASTEST_LEVEL)


def unpack(data: bytes, asked: BaseRequest) -> Kept:
    kept = Kept([], [], data)
    for each in _DECODER.decode(_inflated(data)):
        (kept.judge_replies if each.of_judge else kept.replies).append(_unpack_one(each, asked))
    return kept


def holds_a_key(data: bytes) -> bool:
    """Return whether packed replies have a key, such as one that was not known when they came."""
    return bool(keys_in(_inflated(data).decode("latin-1")))


def _inflated(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, LARGEST_IMPORT)


def _pack_one(reply: Reply, asked: BaseRequest, of_judge: bool) -> _Packed:
    request, text = records.request_of(reply), ""
    if sent := request.sent:
        text, request.sent = sent.body, replace(sent, body="")
    elif fed := request.fed:
        text, request.fed = fed.prompt, replace(fed, prompt="")
    if has_asked_tools := request.tools == asked.tools:
        request.tools = ()
    sources = (Source(at, 0, message.text) for at, message in enumerate(asked.messages))
    known, quoted = asked.messages, quote(text, sources, in_json=bool(sent))
    return _Packed(
        request,
        [known.index(m) if m in known else mask_message(m) for m in reply.request.messages],
        [mask_keys(each) if isinstance(each, str) else each for each in quoted],
        has_asked_tools,
        records.outcome_of(reply),
        [(records.header_of(part), _masked_columns(part)) for part in reply.parts],
        of_judge,
        reply.all_likeliest,
    )


def _masked_columns(part: ReplyPart) -> Columns:
    columns = part.columns(0, part.token_count)
    return mask_tokens([columns])[0] if keys_in(part.text) else columns


def _unpack_one(packed: _Packed, asked: BaseRequest) -> Reply:
    request, text = packed.request, unquote(packed.text, lambda at, _: asked.messages[at].text)
    request.sent = replace(request.sent, body=text) if request.sent else None
    request.fed = replace(request.fed, prompt=text) if request.fed else None
    if packed.has_asked_tools:
        request.tools = asked.tools
    messages = [asked.messages[each] if isinstance(each, int) else each for each in packed.messages]
    reply = records.read_reply(request, messages, packed.outcome, packed.parts)
    reply.all_likeliest = packed.all_likeliest
    return reply
