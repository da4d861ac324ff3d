"""Telling the user how to install an optional backend."""

import importlib.util
import re
import shlex
import sys

from playground.core.errors import ErrorKind, ModelError

_DISTRIBUTION = "playground-tui"
EXTRAS = {"transformers": ("torch", "transformers"), "llama": ("llama_cpp", "huggingface_hub")}


def is_installed(extra: str) -> bool:
    return all(importlib.util.find_spec(name) for name in EXTRAS[extra])


def require_extra(extra: str) -> None:
    if not is_installed(extra):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f'This needs the "{extra}" extra, which is not installed. Install it, then start '
            f"again:\n{install_command(extra)}",
        )


def install_command(extra: str) -> str:
    """Return a command that names the extra's packages, since no index has this project."""
    from importlib.metadata import requires

    marker = re.compile(rf"""\s*;\s*extra == ['"]{extra}['"]""")
    packages = [
        marker.sub("", line) for line in requires(_DISTRIBUTION) or () if marker.search(line)
    ]
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *packages])
    # uv and pipx make environments without pip.
    installer = ["uv", "pip", "install", "--python", sys.executable]
    if "pipx" in sys.prefix:
        installer = ["pipx", "inject", _DISTRIBUTION]
    return shlex.join([*installer, *packages])
