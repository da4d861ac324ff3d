"""Lists the providers that are set up and their models, and caches those lists on disk."""

import asyncio
import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from playground.config.files import write_privately
from playground.config.folders import cache_folder
from playground.core.adapter import ListsModels
from playground.core.capabilities import ModelInfo
from playground.core.errors import ModelError, UsageError
from playground.core.extras import is_installed
from playground.core.log import get_logger
from playground.core.text import well_formed
from playground.providers.registry import Registry

_log = get_logger(__name__)

# A server on this machine is quick to ask, and its models change while the user works.
_FRESH_S, _FRESH_ON_LOOPBACK_S = 24 * 3600, 60
VERSION = 1


@dataclass(frozen=True, slots=True)
class ProviderStatus:
    name: str
    set_up: bool
    """Whether the user has set it up. Only then are its models listed without being asked for."""
    remark: str
    lacks_key: bool = False
    broken: bool = False


@dataclass(frozen=True, slots=True)
class Models:
    models: list[ModelInfo]
    problem: str = ""
    """Why the list could not be fetched. `models` is then the cached list, if there is one."""


async def survey(registry: Registry) -> list[ProviderStatus]:
    """Return the status of every provider, without asking any server."""
    return await asyncio.to_thread(lambda: [_status(registry, n) for n in registry.names()])


def _status(registry: Registry, name: str) -> ProviderStatus:
    try:
        provider, key = registry.provider(name), registry.find_key(name)
    except UsageError as error:
        return ProviderStatus(name, False, str(error), broken=True)
    if provider.extra and not is_installed(provider.extra):
        return ProviderStatus(name, False, f"needs the {provider.extra} extra")
    if provider.needs_key and key is None:
        variables = provider.slot.variables if provider.slot else ()
        return ProviderStatus(
            name, False, " ".join(["no key", *(f"({v})" for v in variables[:1])]), True
        )
    set_up = name in registry.configured or key is not None or not provider.address
    place = provider.address or ("plugin" if provider.slot else "on this machine")
    return ProviderStatus(name, set_up, f"key from {key.source}" if key else place)


async def models_of(registry: Registry, name: str, refresh: bool = False) -> Models:
    try:
        provider = registry.provider(name)
    except UsageError as error:
        return Models([], str(error))
    source = f"{name} {provider.address}"
    cached = await asyncio.to_thread(load_list, source) if provider.address else None
    fresh_s = _FRESH_ON_LOOPBACK_S if provider.on_loopback else _FRESH_S
    if cached and cached[1] < fresh_s and not refresh:
        return Models(cached[0])
    try:
        adapter = await registry.adapter(name)
        models = await adapter.list_models() if isinstance(adapter, ListsModels) else []
    except Exception as error:
        _log.error("%s could not list its models", name, exc_info=error)
        return Models(cached[0] if cached else [], ModelError.wrap(error).message)
    if provider.address:
        await asyncio.to_thread(save_list, source, models)
    return Models(models)


def probability_mark(model: ModelInfo) -> str:
    return {True: "probabilities", False: "no probabilities", None: ""}[model.gives_probabilities]


class _CachedList(msgspec.Struct):
    version: int
    fetched: float
    models: list[tuple[str, bool | None]]


def load_list(source: str) -> tuple[list[ModelInfo], float] | None:
    """Return the cached list and its age in seconds, or None if there is none to use."""
    with suppress(OSError, msgspec.DecodeError):
        cached = msgspec.json.decode(_path(source).read_bytes(), type=_CachedList)
        if cached.version == VERSION:
            return [ModelInfo(*row) for row in cached.models], abs(time.time() - cached.fetched)
    return None


def save_list(source: str, models: list[ModelInfo]) -> None:
    rows = [(well_formed(model.name), model.gives_probabilities) for model in models]
    content = msgspec.json.encode(_CachedList(VERSION, time.time(), rows))
    with suppress(OSError):
        write_privately(_path(source), content.decode())


def _path(source: str) -> Path:
    return cache_folder() / "models" / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.json"
