"""Wraps a plugin's small class as a full adapter."""

import asyncio
import inspect
import math
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import astuple, replace
from typing import Any, get_args

from playground.core.capabilities import Capabilities, ModelInfo, Probabilities, Support
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import (
    Alternative,
    Event,
    Finish,
    FinishReason,
    PartDelta,
    Progress,
    Status,
    Token,
    Usage,
)
from playground.core.messages import PartKind
from playground.core.notices import Code, Notice
from playground.core.params import PARAMS
from playground.core.request import Request
from playground.core.request_record import OnSend
from playground.core.secrets import redact
from playground.core.text import well_formed
from playground.providers import plugin_types
from playground.providers.tokens import cut_at_stops

_END = object()


def load_plugin(
    name: str, load: Callable[[], Any], options: Mapping[str, Any], secret: str
) -> "PluginAdapter":
    with _plugin_errors(name, secret, "could not be loaded"):
        plugin = load()
        takes_settings = inspect.signature(plugin).parameters
        made = plugin({**options, "api_key": secret}) if takes_settings else plugin()
        return PluginAdapter(name, made, secret)


class PluginAdapter:
    """Adapts a plugin's class, which may do no more than yield text."""

    def __init__(self, name: str, plugin: Any, secret: str) -> None:
        self._name = name
        self._plugin = plugin
        self._stream = plugin.stream
        self._secret = secret
        taken = {PARAMS[param].name for param in getattr(plugin, "parameters", ())} | {"stop"}
        self._capabilities = Capabilities(
            {param: Support(choices=PARAMS[param].choices) for param in taken},
            Probabilities(getattr(plugin, "probabilities", Probabilities.UNSTATED)),
            prefill=bool(getattr(plugin, "prefill", False)),
            summary=f"From the {name} plugin.",
        )

    async def capabilities(self, model: str) -> Capabilities:
        return self._capabilities

    async def list_models(self) -> list[ModelInfo]:
        names = await self._call("list_models") or ()
        return [ModelInfo(str(name), "top_n" in self._capabilities.params) for name in names]

    def stream(self, request: Request, on_send: OnSend) -> AsyncGenerator[Event, None]:
        events = self._events(_for_plugin(request))
        return cut_at_stops(events, request.params.get("stop", ()), request=request)

    async def aclose(self) -> None:
        await self._call("aclose")

    async def _call(self, name: str) -> Any:
        method = getattr(self._plugin, name, lambda: None)
        with _plugin_errors(self._name, self._secret, "failed"):
            if inspect.iscoroutinefunction(method):
                return await method()
            return await asyncio.to_thread(method)

    async def _events(self, request: plugin_types.Request) -> AsyncGenerator[Event, None]:
        yield Progress(Status.WAITING)
        finish = Finish(FinishReason.STOP)
        with _plugin_errors(self._name, self._secret, "failed"):
            asynchronous = inspect.isasyncgenfunction(self._stream)
            source = self._stream(request) if asynchronous else _in_threads(self._stream, request)
            async with aclosing(source) as items:
                async for item in items:
                    if item == plugin_types.Reasoning(""):
                        continue
                    event = _checked(Token(item) if isinstance(item, str) else item)
                    if isinstance(event, Finish):
                        finish = event
                    elif not isinstance(event, Token) or event.text:
                        yield event
                    await asyncio.sleep(0)  # a plugin that never waits must not hold up the rest
        yield finish


async def _in_threads(
    stream: Callable[[plugin_types.Request], Any], request: plugin_types.Request
) -> AsyncGenerator[Any, None]:
    """Run each step of a plain generator off the event loop, since it may block."""
    items = await asyncio.to_thread(lambda: iter(stream(request)))
    while (item := await asyncio.to_thread(next, items, _END)) is not _END:
        yield item


def _for_plugin(request: Request) -> plugin_types.Request:
    messages = tuple(
        plugin_types.Message(message.role, message.text)
        for message in request.messages
        if message.role != "tool"  # fitting has refused a request that has any
    )
    return plugin_types.Request(
        request.model, messages, request.mode, request.prefill, request.params
    )


def _checked(event: Any) -> Event:
    """Validate what a plugin yielded, and return it as an event."""
    if isinstance(event, plugin_types.Reasoning):
        return PartDelta(PartKind.REASONING, Token(well_formed(event.text)), span=None)
    if isinstance(event, plugin_types.Notice):
        return Notice(Code.PLUGIN, well_formed(event.text))
    if not isinstance(event, get_args(Event)):
        raise TypeError(f"stream yielded a {type(event).__name__}, not text or an event")
    if isinstance(event, Usage):  # history could not read anything else back
        return Usage(*(n if type(n) is int and 0 <= n < 2**31 else None for n in astuple(event)))
    if not isinstance(event, Token):
        return event  # type: ignore[no-any-return]
    top = [Alternative(well_formed(text), value) for text, value in event.top if _is_real(value)]
    return replace(
        event,
        text=well_formed(event.text),
        logprob=event.logprob if _is_real(event.logprob) else None,
        top=tuple(sorted(top, key=lambda alternative: -alternative.logprob)),
        span=event.span or (1 if _is_real(event.logprob) else None),
    )


def _is_real(logprob: float | None) -> bool:
    return logprob is not None and -math.inf < logprob <= 0


@contextmanager
def _plugin_errors(name: str, secret: str, what: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        cause, hint = redact(error.cause, [secret]), redact(error.hint, [secret])
        raise ModelError(ErrorKind(error.kind), cause, hint) from None
    except (Exception, SystemExit) as error:
        cause = redact(f"The {name} plugin {what} ({type(error).__name__}: {error}).", [secret])
        raise ModelError(ErrorKind.INTERNAL, cause, "Upgrade it, or tell its author.") from None
