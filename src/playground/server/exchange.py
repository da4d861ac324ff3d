"""Handling one POST: reading it, generating, noticing a disconnect, and recording the call."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from playground.client.embedding import Embedder
from playground.client.model_client import ModelClient
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.events import Status, Usage
from playground.core.key_shapes import is_random
from playground.core.limits import MOST_QUEUED
from playground.core.log import get_logger
from playground.core.notices import Code, Notice
from playground.core.reply import Reply
from playground.core.request import Api
from playground.core.secrets import remember_secrets
from playground.importers.keys import drop_keys
from playground.reports.quantities import format_count
from playground.reports.summary import format_message
from playground.server.calls import ServedCall, masked_excerpt
from playground.server.http import (
    EMBEDDINGS,
    ROUTES,
    BodyReader,
    error_response,
    json_response,
    parse_fields,
    queue_full,
    run_by_size,
)
from playground.server.names import ServedModels
from playground.server.recording import CallRecorder
from playground.server.responses import Generation, make_choices, total_usage
from playground.wire.chat.embeddings import ServedEmbeddings, read_embeddings, write_embeddings
from playground.wire.json_text import Json
from playground.wire.served import ApiError, FindModel, ServedRequest, read_as_logged

Read = TypeVar("Read", ServedRequest, ServedEmbeddings)
_TITLE_LENGTH = 200
_MOST_CLIENT_KEYS = 100
_log = get_logger(__name__)


@dataclass
class Service:
    """What all of a server's exchanges share."""

    client: ModelClient
    models: ServedModels
    recorder: CallRecorder | None
    on_end: Callable[[ServedCall], None]
    bodies: BodyReader = field(default_factory=BodyReader)
    working: set[asyncio.Task[None]] = field(default_factory=set)
    truncates: bool = False
    """Whether a prompt that does not fit loses its start. Otherwise it is refused."""
    client_keys: set[str] = field(default_factory=set)
    stopping: bool = False
    queued: int = 0

    def note_client_key(self, headers: Mapping[str, str]) -> None:
        """Remember the key that a client signs in with, so that it is known in a body too."""
        for name in ("authorization", "api-key", "x-api-key"):
            key = headers.get(name, "").rpartition(" ")[2]
            if is_random(key) and len(self.client_keys) < _MOST_CLIENT_KEYS:
                self.client_keys.add(key)
                remember_secrets(key)

    def stop(self) -> None:
        self.stopping = True
        for task in self.working:
            task.cancel()

    @contextmanager
    def places(self, count: int) -> Iterator[None]:
        """Hold places in the queue, or raise a 429."""
        if self.queued + count > MOST_QUEUED:
            raise queue_full("requests waiting")
        self.queued += count
        try:
            yield
        finally:
            self.queued -= count


class Exchange:
    """An ASGI application that answers one request."""

    def __init__(self, service: Service, route: str) -> None:
        self._service = service
        self._call = ServedCall(route)
        self._generation: Generation | None = None
        self._is_recorded = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call, service = self._call, self._service
        work = asyncio.create_task(self._work(Request(scope, receive), send))
        service.working.add(work)
        try:
            await asyncio.wait([work])
        finally:
            service.working.discard(work)
            work.cancel()
            call.status, call.error = self._outcome(work)
            call.ended = time.time()
            if call.error and call.error.code != "queue_full":
                self._record()
            service.on_end(call)
        with suppress(TimeoutError):
            if call.error and self._generation and self._generation.is_streaming:
                await self._generation.end_stream(send, call.error)
            elif call.error:
                await error_response(call.error, call.route)(scope, receive, send)

    def _outcome(self, work: asyncio.Task[None]) -> tuple[Status, ApiError | None]:
        if not work.done() or work.cancelled():
            stopped = ApiError(503, "playground is stopping. Send this again once it is back.")
            return Status.CANCELLED, stopped if self._service.stopping else None
        match error := work.exception():
            case None:
                return Status.COMPLETED, None
            case ClientDisconnect() | TimeoutError():
                return Status.CANCELLED, None
            case ApiError():
                return Status.FAILED, error.with_traceback(None)  # which holds the body
            case UsageError():
                return Status.FAILED, ApiError(400, str(error))
            case ModelError():
                return Status.FAILED, ApiError.of(error)
        _log.error("a call could not be answered", exc_info=error)
        return Status.FAILED, ApiError(
            500, f"playground has a bug ({type(error).__name__}). See --log."
        )

    async def _work(self, request: Request, send: Send) -> None:
        async with self._service.bodies.read(request) as body:
            self._call.body_size = len(body)
            self._service.note_client_key(request.headers)
            if self._service.recorder:
                await self._service.recorder.keep_up()
            if self._service.stopping:
                raise asyncio.CancelledError
            answer: dict[str, Any] | list[Any]
            with _until_hung_up(request.receive):  # sending the response looks like a hang-up
                embeds = self._call.route == EMBEDDINGS
                answer = await (self._embed(body) if embeds else self._generate(body, send))
            if isinstance(answer, list) and self._generation:
                await self._generation.end_stream(send, answer)
            else:
                await json_response(answer)(request.scope, request.receive, send)

    async def _read(self, body: bytearray, read: Callable[[Json, FindModel], Read]) -> Read:
        def parse() -> Read:
            fields = parse_fields(body)
            self._call.name = (
                masked_excerpt(name, 100) if isinstance(name := fields.get("model"), str) else ""
            )
            keys = masked_excerpt(", ".join(drop_keys(fields)), _TITLE_LENGTH)
            try:
                asked = read(fields, self._service.models.find)
            except (ApiError, UsageError) as error:
                self._keep_refused(fields, str(error))
                raise
            if keys:
                asked.notices.append(
                    Notice(
                        Code.SECRET_WITHHELD,
                        f"Taken to hold a key, which is never sent on: {keys}.",
                    )
                )
            return asked

        return await run_by_size(len(body), parse)

    def _keep_refused(self, fields: dict[str, Any], problem: str) -> None:
        """Keep as much of a refused call as can be read, so that it can be found and opened."""
        call, models = self._call, self._service.models
        api = ROUTES[call.route].api if call.route in ROUTES else Api.CHAT
        with suppress(ApiError, UsageError):
            request, _ = read_as_logged(fields, api, "")
            call.title = masked_excerpt(format_message(request.messages[-1]), _TITLE_LENGTH)
            try:
                model, label = models.find(call.name)
            except ApiError:
                model, label = models.listed[0]
            reply = Reply(model, replace(request, model=model.name))
            reply.label = label
            reply.fail(ModelError(ErrorKind.INVALID_REQUEST, problem))
            call.model, call.replies = model, [reply]

    async def _generate(self, body: bytearray, send: Send) -> dict[str, Any] | list[Any]:
        """Return the whole response, or the last events of its stream."""
        call, service = self._call, self._service
        protocol = ROUTES[call.route]
        asked = await self._read(body, protocol.read_request)
        if service.truncates:
            asked.requests = [replace(each, may_be_cut=True) for each in asked.requests]
        with service.places(len(asked.requests) * asked.n):
            await make_choices(asked, service.client)
            last = asked.choices[0].echo or format_message(asked.requests[0].messages[-1])
            call.title, call.model = masked_excerpt(last, _TITLE_LENGTH), asked.served.model
            call.replies = asked.replies
            self._record()
            try:
                async with Generation(asked, protocol, service.client) as self._generation:
                    if asked.stream:
                        return await self._generation.stream(send)
                    return await self._generation.whole()
            finally:
                usage = total_usage(asked) or Usage()
                call.prompt_tokens = usage.prompt_tokens
                call.completion_tokens = usage.completion_tokens
                call.notices = self._generation.notices if self._generation else []

    async def _embed(self, body: bytearray) -> dict[str, Any]:
        call, asked = self._call, await self._read(body, read_embeddings)
        with self._service.places(1):
            texts = asked.request.texts
            call.title, call.model = (
                masked_excerpt(str(texts[0][:2000]), _TITLE_LENGTH),
                asked.served.model,
            )
            call.answer = format_count(len(texts), "embedding")
            self._record()
            embedder = Embedder(self._service.client, asked.served.model, asked.request)
            embedder.waits_out_rate_limits = False
            embedded = await embedder.run()
            call.prompt_tokens, call.notices = embedded.tokens, asked.notices + embedded.notices
            size = len(embedded.rows) * len(embedded.rows[0])
            return await run_by_size(size, partial(write_embeddings, asked, embedded))

    def _record(self) -> None:
        if self._service.recorder and not self._is_recorded:
            self._is_recorded = True
            self._service.recorder.add(self._call)


@contextmanager
def _until_hung_up(receive: Callable[[], Awaitable[object]]) -> Iterator[None]:
    """Cancel this task if the client disconnects, which is the only message after the body."""
    task = asyncio.current_task()

    async def watch() -> None:
        await receive()
        if task:
            task.cancel()

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
