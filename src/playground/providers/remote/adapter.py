"""The base of all remote adapters. A subclass streams chunks and lists its models."""

import asyncio
import math
from abc import ABC, abstractmethod
from array import array
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from playground.config.providers import ProfileConfig, ServerConfig
from playground.core.capabilities import Capabilities, ModelInfo, Support
from playground.core.embedding import Embedded
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Cost, Event, OnEvent, Progress, Status, Usage
from playground.core.inspection import Inspector
from playground.core.messages import PartKind
from playground.core.notices import Code, Notice
from playground.core.request import Api, BaseRequest, Request
from playground.core.request_record import OnSend
from playground.core.text import well_formed
from playground.providers.chat_format import render
from playground.providers.chat_renderer import make_template
from playground.providers.remote.assemble import assemble, marked_forced, shows_forcing
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.errors import ServerError
from playground.providers.remote.learned_limits import LearnedLimits
from playground.providers.remote.profile import ModelProfile, matches, profile_for
from playground.providers.remote.stops import stopped_in_the_answer
from playground.providers.remote.tool_fitting import (
    fit_replay,
    fit_schema,
    fit_tools,
    forget_logged_refusal,
    tool_choices_of,
)
from playground.providers.remote.transport import Transport
from playground.wire.chunks import Chunk, count
from playground.wire.replay import Replay

if TYPE_CHECKING:
    from playground.providers.remote.inspection import ServerInspector

Listing: TypeAlias = dict[str, dict[str, Any]]
"""Each model's name, and the layer of its profile that the server's list gives."""

MOST_PAGES = 100

_LARGEST_ANSWER = 512 * 2**20


class RemoteAdapter(ABC):
    listing_has_profiles: ClassVar[bool] = True
    """Whether the list of models says what they take. If not, a request need not wait for it."""
    parts: ClassVar[frozenset[PartKind]] = frozenset(PartKind)
    reasoning_keys: ClassVar[tuple[str, ...]] = ()
    hidden_template: ClassVar[bool] = False
    stops_in_reasoning: ClassVar[bool] = True
    """Whether a stop sequence that it is sent may end the reasoning, before any answer."""
    unique_call_ids: ClassVar[bool] = False
    """Whether a conversation is refused if two of its calls have one id."""

    def __init__(
        self, endpoint: Endpoint, built_in: Sequence[ServerConfig], config: ServerConfig
    ) -> None:
        if endpoint.needs_key and endpoint.key is None:
            raise ModelError(ErrorKind.AUTH, f"{endpoint.provider} needs a key.", endpoint.key_cure)
        self.endpoint = endpoint
        self.transport = Transport(endpoint)
        self.built_in = list(built_in)
        self.limits: defaultdict[str, LearnedLimits] = defaultdict(LearnedLimits)
        self._config = config
        self._listing: Listing | None = None
        self._profiles: dict[str, tuple[object, ModelProfile]] = {}
        """Each model's cached profile, with the layers that it was built from."""
        self._listing_lock = asyncio.Lock()

    @abstractmethod
    def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        """Send the request, and read its stream."""

    @abstractmethod
    async def fetch_listing(self) -> Listing: ...

    def apis(self, profile: ModelProfile) -> frozenset[Api]:
        """Return the protocols in which a logged request can be sent to this model unchanged."""
        return frozenset()

    def explain_too_long(self, error: ServerError, request: Request) -> None:
        beside = " beside max tokens" if "max_tokens" in request.params else ""
        error.cause += f" The prompt does not fit{beside}."
        error.advise("")

    async def capabilities(self, model: str) -> Capabilities:
        async with self._listing_lock:
            if self._listing is None and self.listing_has_profiles:
                try:
                    await self.list_models()
                except ModelError as error:  # the run itself will say what is wrong, if anything
                    if error.kind not in (ErrorKind.CONNECTION, ErrorKind.SERVER):
                        self._listing = {}
        profile, limits = self._profile(model), self.limits[model]
        return Capabilities(
            limits.narrow(profile.support()) | {"stop": Support()},  # which we can match ourselves
            profile.probabilities,
            profile.modes,
            profile.prefill,
            self.parts if profile.images else self.parts - {PartKind.IMAGE},
            self.reasoning_keys,
            tools=profile.tools,
            tool_choices=tool_choices_of(profile),
            schemas=profile.schemas != "none",
            apis=self.apis(profile),
            hidden_template=self.hidden_template,
            summary=f"Served at {self.endpoint.base_url}.",
            refusals={name: said for name, said in limits.refusals.items() if name != "stop"},
        )

    async def list_models(self) -> list[ModelInfo]:
        with self.transport.plain_errors():
            self._listing = await self.fetch_listing()
        return await asyncio.to_thread(self._listed_models, list(self._listing))

    def stream(self, request: Request, on_send: OnSend) -> AsyncGenerator[Event, None]:
        profile, limits = self._profile(request.model), self.limits[request.model]
        if not request.params.get("stop") or self._sends_logged_stops(request, profile):
            return self.events(request, on_send)
        return stopped_in_the_answer(
            partial(self.events, on_send=on_send),
            replace(request, relay=None),  # the provider's own events would go on past the stop
            self.sendable_stops(request, profile),
            limits if self.stops_in_reasoning else None,
        )

    def sendable_stops(self, request: Request, profile: ModelProfile) -> Sequence[str]:
        """Return those of a request's stops that the server takes."""
        stops = request.params["stop"]
        support = self.limits[request.model].narrow(profile.support()).get("stop")
        return stops[: int(min(len(stops), support.high))] if support else ()

    def events(self, request: Request, on_send: OnSend) -> AsyncGenerator[Event, None]:
        """Send a request as it is, with all of its stops."""
        events = assemble(self._guarded_chunks(request, on_send), request.params)
        forcing = shows_forcing(request, self._profile(request.model))
        return marked_forced(events) if forcing else events

    async def inspect(self, model: str, on_event: OnEvent) -> Inspector:
        from playground.providers.remote.plain_inspector import PlainInspector

        return await self.loaded(PlainInspector(self, model, await self.capabilities(model)))

    async def loaded(self, inspector: "ServerInspector") -> Inspector:
        from playground.providers.remote.inspection import GuardedInspector

        with self.transport.plain_errors():
            await inspector.load()
        return GuardedInspector(inspector, self.transport)

    def cost(self, model: str, usage: Usage, when: float) -> Cost | None:
        from playground.providers.remote.prices import cost_of

        return cost_of(model, self.endpoint.base_url, self._profile(model).price, usage, when)

    async def aclose(self) -> None:
        await self.transport.aclose()

    def _sends_logged_stops(self, request: Request, profile: ModelProfile) -> bool:
        replay = Replay.of(request, self.apis(profile))
        is_refused = "stop" in self.limits[request.model].refusals
        return replay is not None and replay.keeps("stop") and not is_refused

    async def _guarded_chunks(
        self, request: Request, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        profile = self._profile(request.model)
        if replay := Replay.of(request, self.apis(profile)):
            request, notices = fit_replay(replay, profile, self.unique_call_ids)
        else:
            request, notices = fit_tools(request, profile, self.unique_call_ids)
            request, about_schema = fit_schema(request, profile)
            notices += about_schema
        for notice in filter(None, (self.endpoint.notice, *notices)):
            yield notice
        yield Progress(Status.WAITING)
        try:
            with self.transport.plain_errors():
                async with aclosing(self.chunks(request, profile, on_send)) as chunks:
                    async for chunk in chunks:
                        yield chunk
        except ServerError as error:
            if error.kind is ErrorKind.CONTEXT_LENGTH and not request.may_be_cut:
                error.can_truncate = True
                self.explain_too_long(error, request)
            self.limits[request.model].learn(error, request, profile)
            if replay:
                forget_logged_refusal(error, replay, profile, self.limits[request.model])
            raise

    def _profile(self, model: str) -> ModelProfile:
        listed = self._listed(model, self._listing or {})
        known = self._profiles.get(model)
        if known is None or known[0] != (self.built_in, listed):
            stated = ProfileConfig(**listed | self._assumed(model))
            profile = profile_for(model, [*self.built_in, stated, self._config])
            known = self._profiles[model] = (self.built_in.copy(), listed), profile
        return known[1]

    def _assumed(self, model: str) -> dict[str, Any]:
        """Return what to take as true of a model that neither the catalog nor the config covers."""
        return {}

    def _listed(self, model: str, listing: Listing) -> dict[str, Any]:
        """Return what the list says of a model. A server with one model answers to any name."""
        return listing.get(model) or (next(iter(listing.values())) if len(listing) == 1 else {})

    def _listed_models(self, names: list[str]) -> list[ModelInfo]:
        models = []
        for name in names:
            profile = self._profile(name)
            if not matches(name, profile.hidden):
                gives = "top_n" in profile.support() and (profile.known_logprobs or None)
                models.append(ModelInfo(well_formed(name), gives))
        return models


def plain_prompt(
    request: BaseRequest, profile: ModelProfile, answering: bool = False
) -> tuple[str, list[Event]]:
    """Render the prompt as one text for a protocol without messages, and return any notices."""
    template = make_template(profile.template) if profile.template else None
    rendered = render(request, template, answering)
    return rendered.text + request.prefill, [*rendered.notices, rendered.reasoning]


def max_tokens_override(value: Any) -> dict[str, Any]:
    """Return the profile's keys for a limit on output that a list of models gives."""
    return {"ranges": {"max_tokens": [1, most]}} if (most := count(value)) else {}


async def post_for_embeddings(transport: Transport, path: str, body: Mapping[str, Any]) -> Any:
    """Send the fields that are set, and return the answer's JSON."""
    fields = {name: value for name, value in body.items() if value is not None}
    async with transport.post(path, fields, None) as response:
        return await transport.json(response, _LARGEST_ANSWER)


def read_rows(rows: Iterable[Iterable[float]], tokens: object, unused_type: str = "") -> Embedded:
    notices = (
        [Notice(Code.PARAMETER_LEFT_OUT, "The input type was left out: this provider takes none.")]
        if unused_type
        else []
    )
    embedded = Embedded([array("d", row) for row in rows], count(tokens), notices)
    if not all(math.isfinite(sum(array("f", row))) for row in embedded.rows):  # as base64 holds it
        raise ModelError(
            ErrorKind.PROTOCOL,
            "The server sent an embedding that is not all numbers.",
            "Look at its log.",
        )
    return embedded
