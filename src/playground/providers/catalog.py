"""The built-in providers, kept as data."""

import tomllib
from functools import cache
from pathlib import Path

from playground.config.table import Table


@cache
def catalog() -> dict[str, Table]:
    path = Path(__file__).with_name("catalog.toml")
    root = Table(tomllib.loads(path.read_text(encoding="utf-8")), str(path))
    return {name: root.verbatim(name) for name in root.values}
