"""Posting a request in OpenAI's chat or completions protocol, and streaming its reply."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from playground.core.events import Finish
from playground.core.request import Mode, Request
from playground.core.request_record import OnSend
from playground.providers.remote.learned_limits import LearnedLimits
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.transport import DONE, Transport
from playground.wire.chat.replies import StreamReader
from playground.wire.chat.requests import write_request
from playground.wire.chunks import Chunk
from playground.wire.json_text import Json, merge
from playground.wire.settings import STREAM_OPTIONS


def build_body(request: Request, profile: ModelProfile, limits: LearnedLimits) -> Json:
    body = profile.body_fields(request.params) | write_request(
        request,
        asks_usage=STREAM_OPTIONS not in limits.refusals,
        integer_logprobs=profile.integer_logprobs,
    )
    if request.prefill and request.mode is Mode.CHAT:
        body |= profile.prefill_body
    return merge(body, profile.body)


async def post_and_read(
    transport: Transport,
    path: str,
    request: Request,
    body: Mapping[str, Any],
    on_send: OnSend,
    context_length: int | None = None,
) -> AsyncGenerator[Chunk, None]:
    async with (
        transport.post(path, body, on_send) as response,
        aclosing(read_stream(transport.events(response), request, context_length)) as chunks,
    ):
        async for chunk in chunks:
            yield chunk


async def read_stream(
    events: AsyncGenerator[Any, None], request: Request, context_length: int | None = None
) -> AsyncGenerator[Chunk, None]:
    reader = StreamReader(request.params, context_length)
    async with aclosing(events):
        async for event in events:
            for chunk in [Finish(None)] if event is DONE else reader.read(event):
                yield chunk
