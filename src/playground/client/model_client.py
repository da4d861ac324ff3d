"""The client that panes, the command line and the Python API use for every request to a model."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from playground.client.limiter import ConcurrencyLimiter
from playground.core.adapter import (
    AnswersAboutLayers,
    CountsTokens,
    HasPrices,
    HoldsModels,
    Inspects,
    MeasuresLoss,
    ScoresBatches,
    ShowsDistributions,
    ShowsLogits,
    ShowsPrompt,
)
from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Billing, Cost, OnEvent, Usage
from playground.core.inspection import Inspector
from playground.core.layers import NEEDS_TRANSFORMERS, Question
from playground.core.log import get_logger
from playground.core.prompt_tokens import PromptTokens
from playground.core.reply import Reply
from playground.core.request import ModelRef, Request
from playground.core.request_record import HttpRequestRecord
from playground.core.sampler_inputs import SamplerInputs
from playground.providers.registry import Registry

if TYPE_CHECKING:  # what only a request needs is imported after the first screen
    from playground.client.call import Call

_log = get_logger(__name__)

# Only the client may import the adapter contract, so runs know these two by name from here.
LogitSource: TypeAlias = ShowsDistributions
LossSource: TypeAlias = MeasuresLoss


class ModelClient:
    """Makes requests to any of a registry's models, and keeps them loaded until it is closed."""

    def __init__(self, registry: Registry, clock: Callable[[], float] = time.perf_counter) -> None:
        self.registry = registry
        self.limiter = ConcurrencyLimiter(registry)
        self.clock = clock
        self._calls: set[Call] = set()
        self._priced: set[object] = set()

    def start(
        self,
        reply: Reply,
        on_event: OnEvent = lambda _: None,
        not_retried: Collection[ErrorKind] = (),
    ) -> "Call":
        """Send the reply's request, and fill the reply in. `on_event` gets every change."""
        from playground.client.call import Call

        call = Call(reply, self.limiter, on_event, self.clock, not_retried)
        self._calls.add(call)
        call.task.add_done_callback(lambda _: self._calls.discard(call))
        return call

    async def is_local(self, model: ModelRef) -> bool:
        """Return whether a model runs on this machine, and so whether `score_batch` takes it."""
        with suppress(ModelError):
            return isinstance(await self.registry.adapter(model.provider), ScoresBatches)
        return False

    async def logit_source(self, model: ModelRef) -> LogitSource | None:
        """Return what gives a model's whole distributions, or None if it gives only a top N."""
        adapter = await self.registry.adapter(model.provider)
        return adapter if isinstance(adapter, ShowsDistributions) else None

    async def loss_source(self, model: ModelRef) -> LossSource | None:
        """Return what reads rows as a trainer does, or None if the model is on a server."""
        adapter = await self.registry.adapter(model.provider)
        return adapter if isinstance(adapter, MeasuresLoss) else None

    async def ask_layers(
        self, model: ModelRef, question: Question, on_event: OnEvent = lambda _: None
    ) -> AsyncGenerator[Any, None]:
        """Yield a model's answers about its states, or raise `ModelError`."""
        adapter = await self.registry.adapter(model.provider)
        if not isinstance(adapter, AnswersAboutLayers):
            raise ModelError(ErrorKind.INVALID_REQUEST, NEEDS_TRANSFORMERS)
        async with aclosing(adapter.ask_layers(model.name, question, on_event)) as answers:
            async for answer in answers:
                yield answer

    async def inspect(self, model: ModelRef, on_event: OnEvent) -> Inspector:
        """Load a model, and return what reveals its stages, or raise `ModelError`."""
        if not isinstance(adapter := await self.registry.adapter(model.provider), Inspects):
            raise ModelError(ErrorKind.INVALID_REQUEST, "A plugin's model cannot be verified.")
        return await adapter.inspect(model.name, on_event)

    async def score_batch(
        self, replies: Sequence[Reply], on_end: Callable[[Reply], None], on_event: OnEvent
    ) -> None:
        """Score replies under one local model, in any order. `on_event` gets loading progress."""
        from playground.client.call import score_batch

        await score_batch(self.limiter, replies, on_end, on_event)

    async def capabilities(self, model: ModelRef) -> Capabilities:
        """Return what a model can do, or raise `ModelError`. It loads no weights."""
        try:
            adapter = await self.registry.adapter(model.provider)
            return await adapter.capabilities(model.name)
        except Exception as error:
            _log.error("%s could not be described", model, exc_info=error)
            raise ModelError.wrap(error) from None

    async def prepare(self, model: ModelRef, on_event: OnEvent = lambda _: None) -> None:
        """Download and load a model ahead of its first request, or raise `ModelError`."""
        async with self.limiter.admit(model, on_event) as adapter:
            if isinstance(adapter, HoldsModels):
                await adapter.load(model.name, on_event, may_embed=True)
        await self.capabilities(model)

    async def warm_up(self, model: ModelRef) -> None:
        """Load a local model if it needs no download. Its first request reports any error."""
        with suppress(ModelError):
            adapter = await self.registry.adapter(model.provider)
            if self.limiter.sequential or not isinstance(adapter, HoldsModels):
                return
            if not (await adapter.capabilities(model.name)).download_bytes:
                await adapter.load(model.name, lambda _: None, may_embed=False)

    async def sampler_inputs(self, model: ModelRef, request: Request) -> SamplerInputs | None:
        """Return the next token's logits and history, if the model is loaded on this machine."""
        with suppress(ModelError):
            adapter = await self.registry.adapter(model.provider)
            if isinstance(adapter, ShowsLogits):
                return await adapter.sampler_inputs(request)
        return None

    async def prompt_tokens(self, reply: Reply, measured: bool) -> PromptTokens | None:
        """Return the tokens of a reply's prompt, or None if its provider does not show them."""
        try:
            adapter = await self.registry.adapter(reply.model.provider)
            if isinstance(adapter, ShowsPrompt):
                prompt = await adapter.prompt_tokens(reply.request, measured)
                return prompt and replace(prompt, measured=measured)
        except Exception as error:
            _log.error("the prompt of %s could not be read", reply.model, exc_info=error)
            raise ModelError.wrap(error) from None
        return None

    async def count_tokens(self, model: ModelRef, request: Request) -> int | None:
        """Return the length of a request's prompt, or None if only a reply would tell it."""
        from playground.client.fitting import fit_request

        request, _ = fit_request(request, await self.capabilities(model))
        if isinstance(adapter := await self.registry.adapter(model.provider), CountsTokens):
            return await adapter.count_tokens(request)
        prompt = await self.prompt_tokens(Reply(model, request), False)
        return prompt.count if prompt else None

    async def cost(self, reply: Reply) -> Cost | None:
        """Return what a server's reply cost, if its price is known."""
        billing = reply.billing or Billing()
        if billing.dollars is not None:
            return Cost(billing.dollars, f"{reply.model.provider}'s reply")
        if isinstance(reply.request_record, HttpRequestRecord):
            return await self.price(reply.model, billing.usage or reply.usage, reply.created)
        return None

    async def price(self, model: ModelRef, usage: Usage, when: float) -> Cost | None:
        with suppress(ModelError):  # its provider may have left the config, or lost its key
            if isinstance(adapter := await self.registry.adapter(model.provider), HasPrices):
                price = partial(adapter.cost, model.name, usage, when)
                if adapter in self._priced:
                    return price()
                cost = await asyncio.to_thread(price)  # the first imports the list of prices
                self._priced.add(adapter)
                return cost
        return None

    async def aclose(self) -> None:
        """Cancel every call, close every connection, and end every worker."""
        for call in list(self._calls):
            call.cancel()
        if self._calls:
            await asyncio.wait([call.task for call in self._calls])
        await self.registry.aclose()
