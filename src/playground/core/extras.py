"""Checks for an optional extra, and tells the user how to install it."""

import importlib.util
import re
import sys
from collections.abc import Sequence

from playground.core.errors import ErrorKind, ModelError
from playground.core.shell import command_line

_DISTRIBUTION = "playground-tui"
EXTRAS = {
    "transformers": ("torch", "transformers"),
    "llama": ("llama_cpp", "huggingface_hub"),
    "parquet": ("pyarrow",),
}


def is_installed(extra: str) -> bool:
    return all(importlib.util.find_spec(name) for name in EXTRAS[extra])


def require_extra(extra: str) -> None:
    if not is_installed(extra):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f'This needs the "{extra}" extra, which is not installed.',
            f"Install it, then start again:\n{install_command(extra)}",
        )


def require_package(name: str, needed_by: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"{needed_by} needs {name}, which is not installed.",
            f"Install it, then start again:\n{package_command([name])}",
        )


def install_command(extra: str) -> str:
    """Return a command that installs an extra's packages, since this project is not on PyPI."""
    from importlib.metadata import requires

    marker = re.compile(rf"""\s*;\s*extra == ['"]{extra}['"]""")
    packages = [
        marker.sub("", line) for line in requires(_DISTRIBUTION) or () if marker.search(line)
    ]
    return package_command(packages)


def package_command(packages: Sequence[str]) -> str:
    """Return the command that installs packages into the environment that we run in."""
    if importlib.util.find_spec("pip"):
        return command_line([sys.executable, "-m", "pip", "install", *packages])
    # uv and pipx make environments without pip.
    installer = ["uv", "pip", "install", "--python", sys.executable]
    if "pipx" in sys.prefix:
        installer = ["pipx", "inject", _DISTRIBUTION]
    return command_line([*installer, *packages])
