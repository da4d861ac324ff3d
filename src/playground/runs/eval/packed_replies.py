"""The replies of one cell of a set, as one value that does not repeat the cell's prompt.

Like the records, it is kept for good: add fields with defaults, and change none.
"""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import msgspec
from msgspec import Struct

from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.request import BaseRequest
from playground.core.secrets import keys_in
from playground.core.token_list import Columns
from playground.history import records
from playground.history.masking import mask_tokens
from playground.history.quoting import QuotedText, Source, quote, unquote

_QUICKLY = 1


class _Packed(Struct):
    request: records.SavedRequest
    """The request, with the texts of `sent` and `fed` left empty."""
    messages: list[int | Message]
    """Each message, or its place among those that were asked."""
    text: QuotedText
    has_asked_tools: bool
    outcome: records.Outcome
    parts: list[tuple[records.PartHeader, Columns]]


_DECODER = msgspec.msgpack.Decoder(list[_Packed])


def pack(replies: Sequence[Reply], asked: BaseRequest) -> bytes:
    """Pack replies that have ended. `asked` is their prompt, which `unpack` must be given too."""
    packed = [_pack_one(reply, asked) for reply in replies]
    return zlib.compress(msgspec.msgpack.encode(packed), _QUICKLY)


def unpack(data: bytes, asked: BaseRequest) -> list[Reply]:
    return [_unpack_one(each, asked) for each in _DECODER.decode(zlib.decompress(data))]


def _pack_one(reply: Reply, asked: BaseRequest) -> _Packed:
    request, text = records.request_of(reply), ""
    if sent := request.sent:
        text, request.sent = sent.body, replace(sent, body="")
    elif fed := request.fed:
        text, request.fed = fed.prompt, replace(fed, prompt="")
    if has_asked_tools := request.tools == asked.tools:
        request.tools = ()
    sources = (Source(at, 0, message.text) for at, message in enumerate(asked.messages))
    known = asked.messages
    return _Packed(
        request,
        [known.index(each) if each in known else each for each in reply.request.messages],
        quote(text, sources, in_json=bool(sent)),
        has_asked_tools,
        records.outcome_of(reply),
        [(records.header_of(part), _masked_columns(part)) for part in reply.parts],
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
    parts = ((header, columns.tokens()) for header, columns in packed.parts)
    return records.read_reply(request, messages, packed.outcome, parts)
