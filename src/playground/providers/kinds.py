"""The kinds of provider: each checks its table of the config at once, and imports later."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from playground.core.adapter import Adapter
from playground.core.settings import Table
from playground.providers.extras import require_extra
from playground.providers.local.adapter import LocalAdapter
from playground.providers.local.known_models import demo_models, hub_models
from playground.providers.local.process import CoreShare
from playground.providers.remote import endpoint

Factory: TypeAlias = Callable[[], Adapter]
"""Slow: it is called off the event loop."""

_LOCAL = "playground.providers.local"


@dataclass(frozen=True, slots=True)
class Setting:
    """What a kind is given to make one provider."""

    name: str
    table: Table
    cores: CoreShare


def _demo(setting: Setting) -> Factory:
    setting.table.allow_only(["kind"])
    return lambda: LocalAdapter(f"{_LOCAL}.demo_backend:DemoLoader", {}, setting.cores, demo_models)


def _transformers(setting: Setting) -> Factory:
    table = setting.table
    options = {
        "device": table.text("device", "auto").lower(),
        "dtype": table.choice("dtype", ["auto", "float32", "bfloat16", "float16"], "auto"),
        "trust_remote_code": table.flag("trust_remote_code", False),
    }
    table.allow_only(["kind", *options])

    def build() -> Adapter:
        require_extra("transformers")
        loader = f"{_LOCAL}.transformers_loader:TransformersLoader"
        return LocalAdapter(loader, options, setting.cores, hub_models)

    return build


def _openai_compatible(setting: Setting) -> Factory:
    setting.table.allow_only(["kind", *endpoint.KEYS])
    server = endpoint.Endpoint.from_table(setting.name, setting.table)

    def build() -> Adapter:
        from playground.providers.remote.openai_compatible import OpenAICompatibleAdapter

        return OpenAICompatibleAdapter(server)

    return build


KINDS: Mapping[str, Callable[[Setting], Factory]] = {
    "demo": _demo,
    "transformers": _transformers,
    "openai-compatible": _openai_compatible,
}
