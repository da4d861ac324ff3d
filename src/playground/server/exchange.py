"""Handling one POST: reading it, generating, noticing a disconnect, and recording the call."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from msgspec import structs
from starlette.datastructures import Headers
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
from playground.core.request import Relay
from playground.core.secrets import keys_in, remember_secrets
from playground.importers.keys import drop_keys, mcp_fields
from playground.reports.quantities import format_count
from playground.reports.summary import format_message
from playground.server.calls import ServedCall, masked_excerpt
from playground.server.event_stream import EventStream
from playground.server.held_turns import Expanded, HeldTurns
from playground.server.http import (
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
from playground.wire.routes import EMBEDDINGS, ROUTES, protocol_of
from playground.wire.served import ApiError, FindModel, ServedRequest, check_carried, read_as_logged

Read = TypeVar("Read", ServedRequest, ServedEmbeddings)
_TITLE_LENGTH = 200
_MOST_CLIENT_KEYS = 100
_LONGEST_HEADER = 4000
_log = get_logger(__name__)


@dataclass
class Service:
    """What all of a server's exchanges share."""

    client: ModelClient
    models: ServedModels
    recorder: CallRecorder | None
    on_end: Callable[[ServedCall], None]
    bodies: BodyReader = field(default_factory=BodyReader)
    turns: HeldTurns = field(default_factory=HeldTurns)
    working: set[asyncio.Task[None]] = field(default_factory=set)
    truncates: bool = False
    """Whether a prompt that does not fit loses its start. Otherwise it is refused."""
    client_keys: set[str] = field(default_factory=set)
    stopping: bool = False
    queued: int = 0

    def note_client_key(self, headers: Mapping[str, str]) -> None:
        """Remember the key that a client signs in with, so that it is known in a body too."""
        for name in ("authorization", "api-key", "x-api-key"):
            self.note_key(headers.get(name, "").rpartition(" ")[2])

    def note_key(self, key: str) -> bool:
        """Remember a key, so that it is masked wherever it turns up. Return whether it is known."""
        if is_random(key) and len(self.client_keys) < _MOST_CLIENT_KEYS:
            self.client_keys.add(key)
            remember_secrets(key)
        return key in self.client_keys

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
        self._service, self._protocol = service, protocol_of(route)
        self._call = ServedCall(route)
        self._headers: tuple[tuple[str, str], ...] = ()
        self._for_mcp: Json = {}
        """The fields with MCP servers' credentials, which go only to a provider that uses them."""
        self._is_recorded = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call, service = self._call, self._service
        self._stream = EventStream(send, self._protocol)
        work = asyncio.create_task(self._work(Request(scope, receive), send))
        service.working.add(work)
        try:
            await asyncio.wait([work])
        finally:
            service.working.discard(work)
            work.cancel()
            call.status, call.error = self._outcome(work)
            call.ended = time.time()
            self._end()
        with suppress(TimeoutError):
            if call.error and self._stream.is_open:
                await self._stream.fail(call.error)
            elif call.error:
                await error_response(call.error, call.route)(scope, receive, send)

    def _end(self) -> None:
        if self._call.error and self._call.error.code != "queue_full":
            self._record()
        self._service.on_end(self._call)

    def _outcome(self, work: asyncio.Task[None]) -> tuple[Status, ApiError | None]:
        if not work.done() or work.cancelled():
            stopped = ApiError(503, "playground is stopping. Send this again once it is back.")
            return Status.CANCELLED, stopped if self._service.stopping else None
        match error := work.exception():
            case None:
                return Status.COMPLETED, None
            case ClientDisconnect() | TimeoutError():
                return Status.CANCELLED, None
            case ApiError() | UsageError() | ModelError():
                return Status.FAILED, as_api_error(error)
        _log.error("a call could not be answered", exc_info=error)
        return Status.FAILED, ApiError(
            500, f"playground has a bug ({type(error).__name__}). See --log."
        )

    async def _work(self, request: Request, send: Send) -> None:
        async with self._service.bodies.read(request) as body:
            self._call.body_size = len(body)
            self._service.note_client_key(request.headers)
            self._headers = _passed_headers(request.headers, self._protocol.passed_headers)
            if self._service.recorder:
                await self._service.recorder.keep_up()
            if self._service.stopping:
                raise asyncio.CancelledError
            with _until_hung_up(request.receive):  # sending the response looks like a hang-up
                answer = await self._answer(
                    await run_by_size(len(body), partial(self._parse, body))
                )
            if isinstance(answer, list):
                await self._stream.send(answer, more=False)
            else:
                await json_response(answer)(request.scope, request.receive, send)

    def _parse(self, body: bytearray) -> Json:
        call, fields = self._call, parse_fields(body)
        call.name = (
            masked_excerpt(name, 100) if isinstance(name := fields.get("model"), str) else ""
        )
        signed, secrets = mcp_fields(fields)
        self._for_mcp = signed if all([*map(self._service.note_key, secrets)]) else {}
        if keys := masked_excerpt(", ".join(drop_keys(fields)), _TITLE_LENGTH):
            fate = "saved" if self._for_mcp else "sent on"
            text = f"Taken to hold a key, which is never {fate}: {keys}."
            call.notices.append(Notice(Code.SECRET_WITHHELD, text))
        return fields

    async def _answer(self, fields: Json) -> Json | list[Any]:
        """Return the whole response, or the last events of its stream."""
        request = self._expand(fields)
        if self._call.route not in ROUTES:
            return await self._answer_without_reply(request.fields)
        async with self._generating(request) as (asked, generation):
            last = await generation.stream(self._stream) if asked.stream else None
            if last and not request.is_kept:
                return last
            self._keep(request, response := await generation.whole(), asked)
            return last or response

    async def _answer_without_reply(self, fields: Json) -> Json:
        return await (self._embed if self._call.route == EMBEDDINGS else self._count)(fields)

    def _expand(self, fields: Json) -> Expanded:
        return self._service.turns.expand(fields, self._protocol.api)

    def _keep(self, request: Expanded, response: Json, asked: ServedRequest | None) -> None:
        """Keep a response for any later request that names it. `asked` is what it answers."""
        if request.is_kept and self._call.route in ROUTES:
            holder = asked.served.model.provider if asked and asked.relayed else ""
            self._service.turns.keep(request, response, holder)

    async def _read(self, fields: Json, read: Callable[[Json, FindModel], Read]) -> Read:
        def parse() -> Read:
            try:
                return read(fields, partial(self._service.models.find, api=self._protocol.api))
            except (ApiError, UsageError) as error:
                self._keep_refused(fields, str(error))
                raise

        asked = await run_by_size(self._call.body_size, parse)
        asked.notices.extend(self._call.notices)
        return asked

    async def _read_request(self, fields: Json) -> ServedRequest:
        asked = await self._read(fields, self._protocol.read_request)
        asked.requests = [
            replace(
                each,
                may_be_cut=self._service.truncates,
                logged=each.logged and structs.replace(each.logged, headers=self._headers),
            )
            for each in asked.requests
        ]
        return asked

    def _keep_refused(self, fields: Json, problem: str) -> None:
        """Keep as much of a refused call as can be read, so that it can be found and opened."""
        call, models = self._call, self._service.models
        with suppress(ApiError, UsageError):
            request, _ = read_as_logged(fields, self._protocol.api, "")
            call.title = masked_excerpt(format_message(request.messages[-1]), _TITLE_LENGTH)
            try:
                model, label = models.find(call.name, self._protocol.api)
            except ApiError:
                if not models.listed:
                    return
                model, label = models.listed[0]
            reply = Reply(model, replace(request, model=model.name))
            reply.label = label
            reply.fail(ModelError(ErrorKind.INVALID_REQUEST, problem))
            call.model, call.replies = model, [reply]

    @asynccontextmanager
    async def _generating(
        self, request: Expanded
    ) -> AsyncIterator[tuple[ServedRequest, Generation]]:
        call, service = self._call, self._service
        asked = await self._read_request(request.fields)
        with service.places(len(asked.requests) * asked.n):
            relay = Relay(request.for_provider(asked.served.model.provider) | self._for_mcp)
            try:
                await make_choices(asked, service.client, relay)
            except ApiError as error:
                self._keep_refused(request.fields, error.message)
                raise
            last = asked.choices[0].echo or format_message(asked.requests[0].messages[-1])
            call.title, call.model = masked_excerpt(last, _TITLE_LENGTH), asked.served.model
            call.replies = asked.replies
            self._begin(asked)
            generation = Generation(asked, self._protocol, service.client)
            try:
                async with generation:
                    yield asked, generation
            finally:
                usage = total_usage(asked) or Usage()
                call.prompt_tokens = usage.prompt_tokens
                call.completion_tokens = usage.completion_tokens
                call.notices = generation.notices

    def _begin(self, asked: ServedRequest) -> None:
        """Act on a request whose replies are about to be written."""
        self._record()

    async def _embed(self, fields: Json) -> Json:
        call, asked = self._call, await self._read(fields, read_embeddings)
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

    async def _count(self, fields: Json) -> Json:
        client, asked = self._service.client, await self._read_request(fields)
        model = self._call.model = asked.served.model
        with self._service.places(1):
            check_carried(asked, (await client.capabilities(model)).apis)
            if (count := await client.count_tokens(model, asked.requests[0])) is None:
                raise ApiError(
                    400,
                    f"{model} tells a prompt's length only in the usage of a reply. Send the "
                    "request with max_tokens 1, and read it there.",
                )
        self._call.answer = format_count(count, "token")
        return {"input_tokens": count}

    def _record(self) -> None:
        if self._service.recorder and not self._is_recorded:
            self._is_recorded = True
            self._service.recorder.add(self._call)


def as_api_error(error: ApiError | UsageError | ModelError) -> ApiError:
    if isinstance(error, ApiError):
        return error.with_traceback(None)  # which holds the body
    return ApiError.of(error) if isinstance(error, ModelError) else ApiError(400, str(error))


def _passed_headers(headers: Headers, names: Sequence[str]) -> tuple[tuple[str, str], ...]:
    passed = {name: ",".join(headers.getlist(name)) for name in names if headers.get(name)}
    for name, value in passed.items():
        is_plain = value.isascii() and value.isprintable() and len(value) <= _LONGEST_HEADER
        if not is_plain or keys_in(value):
            raise ApiError(400, f"The header {name} must be a short list of names, with no key.")
    return tuple(passed.items())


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
