"""Fingerprints a model's settings and weights, so that a resumed run can tell if they changed."""

import asyncio
import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from playground.config.providers import GgufConfig
from playground.core.adapter import ListsModels
from playground.core.errors import ModelError
from playground.core.request import ModelRef
from playground.core.secrets import hide_secrets
from playground.providers.local.names import cached_snapshots, split_placement
from playground.providers.registry import IN_MEMORY, Registry
from playground.providers.remote.profile import matches
from playground.wire.json_text import merge

Identity: TypeAlias = dict[str, str]
ADDRESS, WEIGHTS, SERVED = "base_url", "weights", "served model"
"""Keys whose values may be unknown, as before a download. Other keys are provider settings."""

_IRRELEVANT_SETTINGS = frozenset({
    "api_key_env", "auth", "username", "ca_file", "connect_timeout", "idle_timeout", "retries",
    "max_concurrency", "price", "hidden", "check_memory", "trust_remote_code", "threads", "device",
    "gpu_layers", "context", "folders", "path", "hub", "models", "headers_env", "speculate",
    ADDRESS,
})  # fmt: skip
_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja", ".model")
_VECTOR = "control vector "
_HEAD, _SAMPLES, _SAMPLE = 16 * 2**20, 256, 2**14
_LISTING_TIMEOUT_S = 10


async def identify(registry: Registry, model: ModelRef, vectors: Iterable[str] = ()) -> Identity:
    """`vectors` are the files that steer it."""
    identity = await asyncio.to_thread(_from_config, registry, model)
    for path in vectors:
        with suppress(OSError):  # its first request says what is wrong
            identity[_VECTOR + path] = await asyncio.to_thread(_digest_of_file, path)
    provider = registry.provider(model.provider)
    if provider.address and not provider.needs_key:
        # A server of one model, such as llama-server, answers with it whatever name is asked for.
        with suppress(ModelError, TimeoutError):
            if isinstance(adapter := await registry.adapter(model.provider), ListsModels):
                listed = await asyncio.wait_for(adapter.list_models(), _LISTING_TIMEOUT_S)
                identity |= {SERVED: listed[0].name} if len(listed) == 1 else {}
    return identity


def _digest_of_file(path: str) -> str:
    return _digest(_samples(Path(path).expanduser()))


def differences(then: Identity, now: Identity) -> list[str]:
    """Return the keys whose values are known to differ."""
    optional = (ADDRESS, WEIGHTS, SERVED, _VECTOR)
    unknown = {key for key in then.keys() ^ now.keys() if key.startswith(optional)}
    return sorted(key for key in {*then, *now} - unknown if then.get(key) != now.get(key))


def _from_config(registry: Registry, model: ModelRef) -> Identity:
    provider, name = registry.provider(model.provider), split_placement(model.name)[0]
    settings = dict(provider.settings)
    if isinstance(tables := settings.get("models"), Mapping):
        for pattern, own in tables.items():
            if isinstance(own, Mapping) and matches(name, pattern.split("|")):
                settings = merge(settings, own)
    if isinstance(headers := settings.pop("headers", None), Mapping):  # a gateway routes by these
        settings |= {f"headers.{header}": value for header, value in headers.items()}
    # Only digests are kept. A key is hidden first, so that a new one changes nothing.
    identity = {
        key: _digest([json.dumps(value, sort_keys=True, default=str).encode()])
        for key, value in hide_secrets(settings).items()
        if key not in _IRRELEVANT_SETTINGS
    }
    if address := provider.address or settings.get(ADDRESS):
        identity[ADDRESS] = str(hide_secrets(address))
    if model.provider == IN_MEMORY:  # a training step may have changed it since any other run
        identity[WEIGHTS] = secrets.token_hex(8)
    with suppress(OSError, RuntimeError, ValueError):  # its first request says what is wrong
        kind = settings.get("kind")
        files = _gguf(registry, model.provider, name) if kind == "llama" else []
        if files := _checkpoint(name) if kind == "transformers" else files:
            identity[WEIGHTS] = _digest(piece for file in files for piece in _samples(file))
    return identity


def _gguf(registry: Registry, provider: str, name: str) -> list[Path]:
    section = registry.section(provider)
    config, resolve = section.read(GgufConfig), section.location.resolve
    if alias := config.models.get(name):
        name = alias.hub or str(resolve(alias.path or ""))
    written = Path(name).expanduser()
    paths = [written, *(resolve(folder) / written for folder in config.folders)]
    if on_hub := re.fullmatch(r"([^/]+/[^/:]+)[/:](.+)", name):
        paths += (snapshot / on_hub[2] for snapshot in cached_snapshots(on_hub[1]).values())
    return [path for path in paths if path.is_file()][:1]


def _checkpoint(name: str) -> list[Path]:
    folder: Path | None = Path(name).expanduser()
    if not (folder and folder.is_dir()):
        folder = cached_snapshots(name.partition("@")[0]).get(name)
        # A snapshot's name is its commit, and its files come one by one as they are needed.
        return [folder] if folder else []
    return sorted(file for file in folder.iterdir() if file.suffix in _MODEL_FILES)


def _samples(file: Path) -> Iterable[bytes]:
    """Yield the start of a file, which holds any chat template, and samples of its weights."""
    if file.is_dir():
        yield file.name.encode()
        return
    size = file.stat().st_size
    yield b"%d" % size
    with file.open("rb") as opened:
        yield opened.read(_HEAD)
        for place in range(_HEAD, size, max(_SAMPLE, size // _SAMPLES)):
            opened.seek(place)
            yield opened.read(_SAMPLE)


def _digest(pieces: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()[:16]
