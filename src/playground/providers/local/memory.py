"""Refuses a model that does not fit in RAM, since swapping would freeze the whole machine."""

from contextlib import suppress
from pathlib import Path

import psutil

from playground.core.errors import ErrorKind, ModelError
from playground.core.text import format_bytes

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_room(size: int, cure: str, what: str = "This model") -> None:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there is none, or it is "max"
        free = min(free, int(_CONTAINER_LIMIT.read_text(encoding="ascii")))
    if size > free:
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"{what} needs {format_bytes(size)} of memory, and {format_bytes(free)} is free.",
            f"Unload another model, or {cure}. playground loaded lists those that are kept. To try "
            "anyway, set check_memory = false for its provider.",
        )
