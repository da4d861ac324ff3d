"""The kinds of provider, built in or from plugins.

Each kind validates its table of the config at once, and imports its adapter only when it is used.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import msgspec

from playground.config.providers import (
    GgufConfig,
    GgufOptions,
    LocalConfig,
    PluginConfig,
    ServerConfig,
    TransformersConfig,
)
from playground.config.validation import Section
from playground.core.adapter import Adapter
from playground.core.extras import EXTRAS, require_extra
from playground.core.limits import MOST_PANES
from playground.core.notices import Code, Notice
from playground.core.secrets import Key, KeySlot
from playground.providers.catalog import catalog
from playground.providers.local.core_share import CoreShare
from playground.providers.local.names import demo_models, gguf_models, hub_models
from playground.providers.remote.endpoint import (
    Address,
    Endpoint,
    built_in_address,
    first_listening,
)

_LOCAL, _PROTOCOLS = "playground.providers.local", "playground.providers.remote.protocols"
_HEADERS_WITHHELD = "The config's headers were not sent, since only {} gives the address."
GROUP = "playground.providers"


@dataclass(frozen=True, slots=True)
class ProviderSpec:
    """The inputs from which a kind builds one provider."""

    name: str
    kind: str
    section: Section
    cores: CoreShare
    keep_loaded: float
    """How many seconds a local model stays loaded after this program has done with it."""


@dataclass(frozen=True, slots=True)
class Provider:
    """What is known of a provider before its adapter is imported."""

    build: Callable[[Key | None], Adapter]
    """Makes the adapter. It is slow, so it is called off the event loop."""
    address: str = ""
    """Empty for a provider that runs on this machine, or is a plugin."""
    on_loopback: bool = False
    slot: KeySlot | None = None
    needs_key: bool = False
    extra: str = ""
    max_concurrency: int = MOST_PANES
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Its table of the config, with the defaults filled in."""
    header_variables: tuple[str, ...] = ()


def _demo(spec: ProviderSpec) -> Provider:
    config = spec.section.read(LocalConfig)
    return _local(spec, config, "demo.backend:DemoLoader", {}, demo_models)


def _transformers(spec: ProviderSpec) -> Provider:
    config = spec.section.read(TransformersConfig)
    names = ("device", "dtype", "trust_remote_code", "check_memory")
    options = {name: getattr(config, name) for name in names}
    return _local(spec, config, "transformers.loader:TransformersLoader", options, hub_models)


def _gguf(spec: ProviderSpec) -> Provider:
    config, location = spec.section.read(GgufConfig), spec.section.location
    aliases = {}
    for name, alias in config.models.items():
        path_key = location.at("models").at(name).at("path")
        if not alias.hub and alias.path is None:
            raise path_key.error("is missing. Give the file's path, or hub in its place.")
        source = alias.hub or path_key.resolve(alias.path or "").absolute()
        aliases[name] = {"source": str(source), **_gguf_options(alias)}
    folders = [location.at("folders").resolve(folder).absolute() for folder in config.folders]
    options = {"options": _gguf_options(config), "aliases": aliases, "folders": folders}
    find_models = partial(gguf_models, aliases, folders)
    return _local(spec, config, "gguf.loader:LlamaLoader", options, find_models)


def _gguf_options(config: GgufOptions) -> dict[str, Any]:
    options = {name: getattr(config, name) for name in GgufOptions.__struct_fields__}
    return {name: value for name, value in options.items() if value is not None}


def _local(
    spec: ProviderSpec,
    config: LocalConfig | GgufConfig,
    loader: str,
    options: Mapping[str, Any],
    find_models: Callable[[], list[str]],
) -> Provider:
    extra = spec.kind if spec.kind in EXTRAS else ""

    def build(_: Key | None) -> Adapter:
        from playground.providers.local.adapter import LocalAdapter
        from playground.providers.local.ipc import Setup
        from playground.providers.local.process import WorkerProcess

        def start(model: str) -> WorkerProcess:
            setup = Setup(f"{_LOCAL}.{loader}", {"model": model, **options}, config.speculate)
            return WorkerProcess(setup, f"{spec.name}:{model}", spec.cores, spec.keep_loaded)

        if extra:
            require_extra(extra)
        return LocalAdapter(start, find_models)

    plain = {key: value for key, value in options.items() if isinstance(value, str | bool)}
    settings = {"kind": spec.kind, **spec.section.normalised(), **plain}
    return Provider(build, extra=extra, max_concurrency=config.max_concurrency, settings=settings)


def _remote(adapter: str, spec: ProviderSpec, ends_in_v1: bool = False) -> Provider:
    config, location = spec.section.read(ServerConfig), spec.section.location
    family = [name for name, entry in catalog().items() if entry.kind == spec.kind]
    like = config.like or (spec.name if spec.name in family else spec.kind)
    built_in = catalog()[location.at("like").choose(like, family)]

    # A key goes only to its own provider: another name at another address does not inherit it.
    if config.api_key_env is None and (like == spec.name or config.base_url is None):
        config = msgspec.structs.replace(config, api_key_env=built_in.api_key_env)
    address = (
        Address(config.base_url) if config.base_url is not None else built_in_address(built_in)
    )
    moved = built_in.older_base_url if config.base_url is None else ""
    config = msgspec.structs.replace(config, base_url=address.url)
    withheld = address.env_file and (config.headers or config.headers_env)
    if withheld:  # they may hold keys too
        config = msgspec.structs.replace(config, headers={}, headers_env={})
    server = Endpoint.from_config(spec.name, config, location, ends_in_v1, address.location)
    hosted = server.base_url == built_in.base_url and not server.is_loopback
    server = replace(server, needs_key=hosted and not server.headers, env_file=address.env_file)
    if withheld:
        server = replace(
            server, notice=Notice(Code.SECRET_WITHHELD, _HEADERS_WITHHELD.format(address.env_file))
        )
    # A key that was saved for the older port is the same server's.
    slot = replace(server, base_url=moved).slot if moved else server.slot
    layers = [catalog()[name] for name in dict.fromkeys([spec.kind, like])]

    def build(key: Key | None) -> Adapter:
        make: Callable[..., Adapter] = pkgutil.resolve_name(f"{_PROTOCOLS}.{adapter}")
        url = first_listening(server.base_url, moved) if moved else server.base_url
        return make(replace(server, key=key, base_url=url), layers, config)

    return Provider(
        build,
        server.base_url,
        server.is_loopback,
        slot,
        server.needs_key,
        max_concurrency=config.max_concurrency,
        settings={"kind": spec.kind, **spec.section.normalised(), **server.settings},
        header_variables=tuple(name for each in config.headers_env.values() for name in each),
    )


KINDS: Mapping[str, Callable[[ProviderSpec], Provider]] = {
    "demo": _demo,
    "transformers": _transformers,
    "llama": _gguf,
    "openai": partial(_remote, "openai:OpenAIAdapter", ends_in_v1=True),
    "openai-compatible": partial(
        _remote, "openai_compatible:OpenAICompatibleAdapter", ends_in_v1=True
    ),
    "anthropic": partial(_remote, "anthropic:AnthropicAdapter"),
    "cohere": partial(_remote, "cohere:CohereAdapter"),
    "ollama": partial(_remote, "ollama:OllamaAdapter"),
    "tgi": partial(_remote, "tgi:TGIAdapter"),
    "aleph-alpha": partial(_remote, "aleph_alpha:AlephAlphaAdapter"),
}
LOCAL_KINDS = ("transformers", "llama", "demo")


@cache
def installed_plugins() -> Mapping[str, Callable[[], Any]]:
    """Return each plugin's loader by name. The search is slow, so start-up avoids it."""
    from importlib.metadata import entry_points

    return {point.name.lower(): point.load for point in entry_points(group=GROUP)}


def plugin_provider(spec: ProviderSpec) -> Provider:
    config, table = spec.section.read(PluginConfig), spec.section.verbatim()
    slot = KeySlot(spec.name, config.api_key_env, config.base_url)
    options = {key: value for key, value in table.items() if key not in ("kind", "api_key_env")}

    def build(key: Key | None) -> Adapter:
        from playground.providers.plugin_adapter import load_plugin

        return load_plugin(
            spec.kind, installed_plugins()[spec.kind], options, key.secret if key else ""
        )

    return Provider(build, slot=slot, settings={"kind": spec.kind, **table})
