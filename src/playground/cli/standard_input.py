"""Standard input: reading it, and telling whether there is any without reading it."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from playground.cli.main import print_error
from playground.config.files import decode_text, read_at_most
from playground.core.errors import UsageError
from playground.core.limits import LONGEST_PROMPT


def read_standard_input() -> str:
    data = read_at_most(sys.stdin.buffer, LONGEST_PROMPT, "standard input") if sys.stdin else b""
    return decode_text(data, "standard input").removesuffix("\n")


def read_keys_from_terminal() -> None:
    """Make the terminal standard input again, once a pipe has been read to its end."""
    device = "CONIN$" if sys.platform == "win32" else os.ctermid()
    # Windows lets a program change a console's mode only through a handle that can write.
    with suppress(OSError), Path(device).open("r+b", buffering=0) as terminal:
        os.dup2(terminal.fileno(), sys.stdin.fileno())


def warn_if_unread(cure: str) -> None:
    """Refuse unread input that was piped to this command, and warn of any that may have been."""
    if (waiting := _input_is_waiting()) and _is_piped_to_this_command():
        raise UsageError(f"There is text on standard input, which would be left out. {cure}")
    if waiting is not False:
        print_error(f"Standard input was not read. {cure}")


def _is_piped_to_this_command() -> bool:
    """Return whether the input was piped to this command, and not to a loop or script around it."""
    with suppress(OSError):  # only Linux can tell
        parents = Path(f"/proc/{os.getppid()}/fd/0").stat()
        return not os.path.samestat(parents, os.fstat(sys.stdin.fileno()))
    return False


def _input_is_waiting() -> bool | None:
    """Return whether a pipe or a file has input, or None if some may still come. It never blocks.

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
            return has_bytes or (None if still_open and stat.S_ISFIFO(status.st_mode) else False)
    return False
