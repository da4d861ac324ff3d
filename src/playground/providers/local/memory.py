"""Refusing a model that main memory cannot hold, since swapping would freeze the whole machine."""

from contextlib import suppress
from pathlib import Path

import psutil

from playground.core.errors import ErrorKind, ModelError
from playground.core.text import format_bytes

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_room(weight_bytes: int, cure: str) -> None:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there is none, or it is "max"
        free = min(free, int(_CONTAINER_LIMIT.read_text(encoding="ascii")))
    if weight_bytes > free:
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"This model needs {format_bytes(weight_bytes)} of memory, and {format_bytes(free)} is "
            f"free. Unload another, or {cure}. To try anyway, set check_memory = false for its "
            "provider.",
        )
