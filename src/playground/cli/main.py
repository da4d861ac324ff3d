"""Picks the command, and turns errors into exit statuses."""

import io
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from playground.cli.parser import Parser
from playground.core.errors import UsageError, suggest
from playground.core.log import get_logger
from playground.core.text import printable
from playground.runs import Heading, job_commands

_OWN_COMMANDS = {
    Heading.ASK: {
        "run": "print the replies to one prompt, with no interface",
        "score": "print how likely each model finds a given text",
        "embed": "print the embedding of each text",
    },
    Heading.WRONG_ANSWER: {"steer": "make a control vector from pairs of contrasting texts"},
    Heading.PROGRAM: {
        "trace": "run a program, and stop, change, record or replay its calls",
        "serve": "answer any OpenAI or Anthropic client, and keep its calls",
    },
    Heading.KEEP: {
        "history": "list and search the saved runs",
        "export": "write one as HTML, JSON, Markdown or CSV",
    },
    Heading.SET_UP: {
        "doctor": "check the set-up, or find out what a model's numbers are",
        "models": "list the providers' models",
        "loaded": "list or unload the models that --keep-loaded has left in memory",
        "config": "show the config in force, or write a starter file",
    },
}

REQUESTS_SCREEN = "requests"
"""What --open takes for the list of served calls."""
FAILED, BAD_USAGE, TOO_LOW, INTERRUPTED, PIPE_CLOSED = 1, 2, 3, 130, 141
_log = get_logger(__name__)


def commands(heading: Heading | None = None) -> dict[str, str]:
    """Return the summary of each command, or of those under a heading of the help."""
    found: dict[str, str] = {}
    for own in [heading] if heading else Heading:
        found |= {name: job.summary for name, job in job_commands().items() if job.heading is own}
        found |= _OWN_COMMANDS.get(own, {})
    return found


def command_function(command: str, name: str) -> Callable[..., Any]:
    """Import and return a command's `main` or `build_parser`."""
    if command in job_commands():
        return partial(pkgutil.resolve_name(f"playground.cli.driver:{name}"), command)
    return partial(pkgutil.resolve_name(f"playground.cli.{command}:{name}"))


def print_error(text: str) -> None:
    with suppress(OSError):  # the terminal may have gone
        print(f"playground: {printable(text)}", file=sys.stderr)


def _start_log_if_asked(arguments: Sequence[str], command: str) -> None:
    """Look for --log before the command reads its options, so that a fault in them is logged."""
    parser = Parser(prog="playground", add_help=False)
    parser.add_argument("--log", type=Path)
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if path := parser.parse_known_args(own)[0].log:
        from playground.cli.log_file import start_log

        start_log(path, f"playground {command}")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        command = "app"
        if arguments and not arguments[0].startswith("-"):
            command = arguments.pop(0)
            if command not in commands():
                raise UsageError(f'There is no command "{command}". {suggest(command, commands())}')
        _start_log_if_asked(arguments, command)
        status: int = command_function(command, "main")(arguments)
        sys.stdout.flush()
    except UsageError as error:
        _log.error("bad usage", exc_info=error)
        print_error(str(error))
        return BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Otherwise Python reports the error again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except OSError as error:  # a full disk under standard output, or a terminal that has gone
        _log.error("output failed", exc_info=error)
        print_error(f"{error}.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except Exception:
        _log.exception("playground crashed")
        raise
    return status
