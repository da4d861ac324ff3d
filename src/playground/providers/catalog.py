"""The built-in providers, kept as data."""

import tomllib
from functools import cache
from pathlib import Path

import msgspec

from playground.config.providers import ServerConfig


class CatalogEntry(ServerConfig):
    base_url_env: str = ""
    """The environment variable that may hold another address."""
    older_base_url: str = ""
    """Where older builds of this server listen, which is tried if nothing is at `base_url`."""
    owned_by: str = ""
    """The `owned_by` value in this server's list of models, by which it is recognised."""


@cache
def catalog() -> dict[str, CatalogEntry]:
    text = Path(__file__).with_name("catalog.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), dict[str, CatalogEntry])
