"""The argument parser of every command."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from playground.core.errors import UsageError


class _StartLog(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, _: object, path: Any, *__: Any) -> None:
        from playground.cli.log_file import start_log

        start_log(Path(path), parser.prog)


class Parser(argparse.ArgumentParser):
    """Raises `UsageError` for bad usage, and gives every command --log."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )
        if self.add_help:  # a parser without help only borrows another's options
            self.add_argument(
                "--log", action=_StartLog, metavar="FILE", help="append a debug log, with no keys"
            )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.rstrip('.')}. See {self.prog} --help.")
