"""The argument parser of every command."""

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

from playground.cli.repeats import Once, assign_settings
from playground.core.errors import UsageError

Flags: TypeAlias = Mapping[str, Any]
"""The values of a command's flags, by name. One that was not given is None."""
_SECRET_FLAG = re.compile(r"(--\S*(?:key|token|password|secret|auth|header)[ =])(?:(?! --).)+")


class Parser(argparse.ArgumentParser):
    """Raises `UsageError` for bad usage, and gives every command --log, which `main` acts on."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )
        self.register("action", None, Once)
        if self.add_help:  # a parser without help only borrows another's options
            self.add_argument("--log", metavar="FILE", help="append a debug log, with no keys")

    def read(self, argv: Sequence[str], intermixed: bool = False) -> dict[str, Any]:
        return vars((self.parse_intermixed_args if intermixed else self.parse_args)(argv))

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        arguments, extra = super().parse_known_args(args, namespace)
        assign_settings(arguments)
        return arguments, extra

    def error(self, message: str) -> NoReturn:
        # What follows a flag that does not exist may be a key, as in --api-key KEY.
        message = _SECRET_FLAG.sub(r"\1[key]", message)
        raise UsageError(f"{message.rstrip('.')}. See {self.prog} --help.")
