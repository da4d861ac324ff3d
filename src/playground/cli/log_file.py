"""`--log FILE`: writing the debug log to a file."""

import logging
import os
import platform
import sys
from pathlib import Path

from playground import __version__
from playground.core.errors import UsageError, reason
from playground.core.log import ROOT, get_logger, redact_record

_LIBRARIES = (
    "textual", "httpx2", "openai", "anthropic", "cohere", "torch", "transformers",
    "llama-cpp-python",
)  # fmt: skip


def start_log(path: Path, command: str) -> None:
    """Append the debug log to a file. A new one can be read by the user alone."""
    try:
        path = path.expanduser()
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
        handler = logging.FileHandler(path, encoding="utf-8")
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot write the log to {path}: {reason(error)}.") from None
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    handler.addFilter(redact_record)  # for asyncio's records, since ours have been through it
    logging.raiseExceptions = False  # a full disk must not print tracebacks over the interface
    logging.getLogger(ROOT).setLevel(logging.DEBUG)
    for name in (ROOT, "asyncio"):
        logging.getLogger(name).addHandler(handler)
    # Not the arguments: they hold the prompt.
    get_logger(__name__).info(
        "%s %s, Python %s, %s, %s",
        *(command, __version__, sys.version.split()[0], platform.platform(), _library_versions()),
    )


def _library_versions() -> str:
    from importlib.metadata import distributions

    found = (each for name in _LIBRARIES for each in distributions(name=name))
    return ", ".join(f"{each.name} {each.version}" for each in found)
