"""Picks the command, and turns errors into exit statuses."""

import importlib
import os
import sys
from collections.abc import Sequence

from playground.core.errors import UsageError, suggest
from playground.core.text import printable

COMMANDS = {
    "run": "print the replies to one prompt, with no interface",
    "models": "list the providers' models",
    "doctor": "check the set-up, or find out what a model's numbers are",
    "config": "show the config in force, or write a starter file",
}

FAILED, BAD_USAGE, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        command = "app"
        if arguments and not arguments[0].startswith("-"):
            command = arguments.pop(0)
            if command not in COMMANDS:
                raise UsageError(f'There is no command "{command}". {suggest(command, COMMANDS)}')
        status: int = importlib.import_module(f"playground.cli.{command}").main(arguments)
        sys.stdout.flush()
    except UsageError as error:
        print(f"playground: {printable(str(error))}", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Or Python would complain as it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    return status
