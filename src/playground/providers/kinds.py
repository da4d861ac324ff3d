"""The kinds of provider: each checks its table of the config at once, and imports later."""

import os
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from playground.config.table import Table
from playground.core.adapter import Adapter
from playground.core.secrets import Key, KeySlot
from playground.providers.catalog import catalog
from playground.providers.chat_format import read_template
from playground.providers.extras import require_extra
from playground.providers.local.adapter import LocalAdapter
from playground.providers.local.known_models import demo_models, gguf_models, hub_models
from playground.providers.local.process import CoreShare
from playground.providers.remote import endpoint, profile

_LOCAL, _REMOTE = "playground.providers.local", "playground.providers.remote.protocols"
_LLAMA_KEYS = ("template", "context", "threads", "gpu_layers")


@dataclass(frozen=True, slots=True)
class Setting:
    """What a kind is given to make one provider."""

    name: str
    kind: str
    table: Table
    cores: CoreShare


@dataclass(frozen=True, slots=True)
class Provider:
    build: Callable[[Key | None], Adapter]
    """Slow: it is called off the event loop."""
    address: str = ""
    """Empty for one that runs on this machine, or is a plugin."""
    on_loopback: bool = False
    slot: KeySlot | None = None
    needs_key: bool = False
    extra: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Its table of the config, with the defaults filled in."""


def _demo(setting: Setting) -> Provider:
    setting.table.allow_only(["kind"])
    loader = f"{_LOCAL}.demo.backend:DemoLoader"
    return Provider(
        lambda _: LocalAdapter(loader, {}, setting.cores, demo_models), settings={"kind": "demo"}
    )


def _transformers(setting: Setting) -> Provider:
    table = setting.table
    options = {
        "device": table.text("device", "auto").lower(),
        "dtype": table.choice("dtype", ["auto", "float32", "bfloat16", "float16"], "auto"),
        "trust_remote_code": table.flag("trust_remote_code", False),
    }
    table.allow_only(["kind", *options])
    return _local(setting, "transformers.loader:TransformersLoader", options, hub_models)


def _llama(setting: Setting) -> Provider:
    table, models = setting.table, setting.table.verbatim("models")
    table.allow_only(["kind", "folders", "models", *_LLAMA_KEYS])
    aliases = {}
    for alias in models.values:
        own = models.table(alias)
        own.allow_only(["path", "hub", *_LLAMA_KEYS])
        source = own.text("hub", "") or own.path_to("path", own.text("path")).absolute()
        aliases[alias] = {"source": str(source), **_llama_options(own)}
    folders = [table.path_to("folders", folder).absolute() for folder in table.texts("folders")]
    options = {"options": _llama_options(table), "aliases": aliases, "folders": folders}
    return _local(
        setting, "gguf.loader:LlamaLoader", options, partial(gguf_models, aliases, folders)
    )


def _llama_options(table: Table) -> dict[str, Any]:
    limits = {"context": (16, 2**24), "threads": (1, 1024), "gpu_layers": (-1, 10_000)}
    options: dict[str, Any] = {
        key: table.integer(key, 0, *limits[key]) for key in limits if key in table.values
    }
    return options | ({"template": read_template(table)} if "template" in table.values else {})


def _local(
    setting: Setting, loader: str, options: Mapping[str, Any], find: Callable[[], list[str]]
) -> Provider:
    def build(_: Key | None) -> Adapter:
        require_extra(setting.kind)
        return LocalAdapter(f"{_LOCAL}.{loader}", options, setting.cores, find)

    plain = {key: value for key, value in options.items() if isinstance(value, str | bool)}
    settings = {"kind": setting.kind, **setting.table.values, **plain}
    return Provider(build, extra=setting.kind, settings=settings)


def _remote(adapter: str, setting: Setting, ends_in_v1: bool = False) -> Provider:
    table, kind = setting.table, setting.kind
    table.allow_only(["kind", "like", "models", *endpoint.KEYS, *profile.KEYS])
    profile.check_profile(table)
    family = [name for name, entry in catalog().items() if entry.values["kind"] == kind]
    like = table.choice("like", family, setting.name if setting.name in family else kind)
    built_in = catalog()[like]

    # A key goes only to its own provider: another name at another address does not inherit it.
    inherited = _built_in_address(built_in) if "base_url" not in table.values else {}
    if like == setting.name or "base_url" not in table.values:
        inherited["api_key_env"] = built_in.texts("api_key_env")
    merged = replace(table, values={**inherited, **table.values})
    server = endpoint.Endpoint.from_table(setting.name, merged, ends_in_v1)
    hosted = server.base_url == built_in.text("base_url", "") and not server.is_loopback
    server = replace(server, needs_key=hosted and not server.headers)
    layers = [catalog()[name] for name in dict.fromkeys([kind, like])]

    def build(key: Key | None) -> Adapter:
        built: Adapter = pkgutil.resolve_name(f"{_REMOTE}.{adapter}")(
            replace(server, key=key), layers, table
        )
        return built

    settings = {"kind": kind, **table.values, **server.settings}
    return Provider(
        build, server.base_url, server.is_loopback, server.slot, server.needs_key, settings=settings
    )


def _built_in_address(entry: Table) -> dict[str, Any]:
    default = entry.text("base_url", "")
    url = os.environ.get(entry.text("base_url_env", ""), "").strip() or default
    if url and "://" not in url:  # OLLAMA_HOST may be a bare host, with or without a port
        port = default.rpartition(":")[2]
        url = f"http://{url}" + (f":{port}" if ":" not in url and port.isdigit() else "")
    return {"base_url": url} if url else {}


KINDS: Mapping[str, Callable[[Setting], Provider]] = {
    "demo": _demo,
    "transformers": _transformers,
    "llama": _llama,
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
