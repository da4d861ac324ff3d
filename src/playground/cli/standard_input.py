"""Standard input: reading it, and telling whether there is any without reading it."""

import os
import stat
import sys
from contextlib import suppress

from playground.cli.main import print_error
from playground.config.files import decode_text, read_at_most
from playground.core.limits import LONGEST_PROMPT


def read_standard_input() -> str:
    data = read_at_most(sys.stdin.buffer, LONGEST_PROMPT, "standard input") if sys.stdin else b""
    return decode_text(data, "standard input").removesuffix("\n")


def warn_if_unread(cure: str) -> None:
    if _has_unread_input():
        print_error(f"Standard input was not read. {cure}")


def _has_unread_input() -> bool:
    """Return whether a pipe or a file has input for us, or may yet have. It never blocks.

    Nothing is consumed, because a shell loop around this command may be reading the same input.
    """
    with suppress(OSError, ValueError, ImportError, AttributeError):
        descriptor = sys.stdin.fileno()
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode):
            return status.st_size > os.lseek(descriptor, 0, os.SEEK_CUR)
        if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            import fcntl
            import select
            import termios

            still_open = not select.select([descriptor], [], [], 0)[0]
            has_bytes = any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
            return has_bytes or (still_open and stat.S_ISFIFO(status.st_mode))
    return False
