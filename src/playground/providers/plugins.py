"""Providers from other packages: finding them, and reading their tables of the config."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from playground.config.providers import PluginConfig
from playground.core.adapter import Adapter
from playground.core.secrets import Key, KeySlot
from playground.providers.kinds import Provider, ProviderSpec

GROUP = "playground.providers"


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
