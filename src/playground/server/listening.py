"""A server on a port, run on the caller's event loop."""

import asyncio
import logging
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from playground.client.model_client import ModelClient
from playground.core.errors import ModelError, UsageError, reason
from playground.core.events import OnEvent, Usage
from playground.core.request import ModelRef
from playground.core.secrets import remember_secrets
from playground.history.database import Database
from playground.providers.registry import Registry
from playground.server.app import Guard, is_loopback, make_app
from playground.server.calls import ServedCall
from playground.server.exchange import Exchange, Service
from playground.server.names import ANY, ServedModels
from playground.server.recording import CallRecorder

_AT_ONCE_ON_A_SERVER = 100
_LAST_WRITES_S = 2
# Longer than clients keep an idle connection, so that none is closed just as it is used again.
_KEEP_ALIVE_S = 120

# Without a handler, Python would print its warnings over the interface.
logging.getLogger("uvicorn").addHandler(logging.NullHandler())


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the command or the app has its own handlers


class Server:
    """Binds its port when it is created, and answers requests from `start` until `aclose`."""

    KEY_SOURCE = "that --api-key-env names"

    def __init__(
        self,
        registry: Registry,
        models: ServedModels,
        database: Database | None,
        port: int,
        host: str = "127.0.0.1",
        key: str = "",
        truncates: bool = False,
        name: str = "",
    ) -> None:
        """Each call is saved in `database` under `name`."""
        if not (key or is_loopback(host)):
            raise UsageError(
                f"On {host}, anyone who can reach this machine could spend your keys. Put a key "
                "of your choice in a variable, and name that with --api-key-env."
            )
        models.check(registry)
        remember_secrets(key)
        self.models = models
        self.client = ModelClient(registry)
        self.client.limiter.most_for_servers = _AT_ONCE_ON_A_SERVER
        self.on_end: Callable[[ServedCall], None] = lambda _: None
        self.warn: Callable[[str], None] = lambda _: None
        self._socket = _listen(host, port)
        self.url = (
            f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}/v1"
        )
        recorder = None
        if database:
            recorder = CallRecorder(database, self.client, lambda text: self.warn(text), name)
        self._service = Service(self.client, models, recorder, lambda call: self.on_end(call))
        self._service.truncates = truncates
        config = uvicorn.Config(
            Guard(make_app(self._service, self.exchange), host, key, self.KEY_SOURCE),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_LAST_WRITES_S,
        )
        config.load()
        self._uvicorn = _Uvicorn(config)
        self._serving: asyncio.Task[None] | None = None

    async def prepare(self, on_event: OnEvent) -> None:
        """Download and load the models, so that no request has to. Raise if any is unusable."""
        wildcards = [ModelRef(provider, ANY) for provider in self.models.providers]
        for model in (*(each.model for each in self.models.listed), *wildcards):
            try:
                await self.client.prepare(model, on_event)
            except ModelError as error:
                raise ModelError(error.kind, f"{model}: {error.cause}", error.hint) from None
            await self.client.price(model, Usage(), 0)  # which imports the list of prices
        for model in wildcards:
            self.models.providers[model.provider] = (await self.client.capabilities(model)).apis

    def exchange(self, service: Service, route: str) -> Exchange:
        return Exchange(service, route)

    def start(self) -> None:
        self._serving = asyncio.create_task(self._uvicorn.serve([self._socket]))

    def stop_waiting(self) -> None:
        """Have `aclose` give up on a history that is locked or has no room."""
        if self._service.recorder:
            self._service.recorder.stop_waiting()

    async def aclose(self) -> bool:
        """Stop listening, cancel what is in flight, and return whether all calls were saved.

        The models stay loaded.
        """
        self._service.stop()
        self._uvicorn.should_exit = True
        if self._serving:
            await self._serving
        self._socket.close()
        return await self._service.recorder.aclose() if self._service.recorder else True


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise UsageError("A port is a number up to 65535, or 0 for any that is free.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # Only for a socket that names its protocol does asyncio send small writes at once.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        if sys.platform != "win32":  # where it would let two servers share the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen()
    except (OSError, TypeError) as error:
        listener.close()
        raise UsageError(
            f"Cannot listen on {host}:{port}: {reason(error)}. Choose another port."
        ) from None
    return listener
