"""The options that the app and `run` share, and the workbench that they describe."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from playground.core.errors import UsageError
from playground.core.params import DEFAULT_TOP_N, PARAMS, Kind, Param
from playground.core.request import Mode
from playground.core.text import well_formed

if TYPE_CHECKING:
    from playground.engine.workbench import Workbench
    from playground.providers.registry import Registry
    from playground.store.config import Config


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.rstrip('.')}. See {self.prog} --help.")


def add_config_option(parser: Parser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="instead of the default one")


def add_shared_options(parser: Parser) -> None:
    add = parser.add_argument
    add("-m", "--model", action="append", default=[], help="provider:name; repeat for more panes")
    add_config_option(parser)
    add("--mode", choices=[mode.value for mode in Mode], default=Mode.CHAT.value,
        help="completion continues the raw text, with no chat template")  # fmt: skip
    add("--system", default="", type=well_formed, metavar="TEXT", help="the system prompt")
    add("--prefill", default="", type=well_formed, metavar="TEXT", help="the start of the reply")
    group = parser.add_argument_group("parameters (one that is not given is not sent)")
    for param in PARAMS.values():
        repeatable = param.kind in (Kind.STRINGS, Kind.BIASES)
        default = f" Default: {DEFAULT_TOP_N}." if param.name == "top_n" else ""
        group.add_argument(
            param.flag,
            type=_reader(param),
            action="append" if repeatable else "store",
            metavar={
                Kind.STRINGS: "TEXT",
                Kind.BIASES: "ID=BIAS",
                Kind.CHOICE: "|".join(param.choices),
            }.get(param.kind, "N"),
            help=param.help + default + (" Repeatable." if repeatable else ""),
        )


def build_registry(config: "Config") -> "Registry":
    from playground.providers.registry import Registry
    from playground.store.keys import Keys

    return Registry(config.providers, Keys())


def build_workbench(arguments: argparse.Namespace, config: "Config") -> "Workbench":
    from playground.engine.workbench import Workbench

    workbench = Workbench(build_registry(config))
    workbench.mode = Mode(arguments.mode)
    workbench.system, workbench.prefill = arguments.system, arguments.prefill
    for param in PARAMS.values():
        if (value := getattr(arguments, param.name)) is None:
            continue
        if param.kind is Kind.STRINGS:
            value = tuple(value)
        elif param.kind is Kind.BIASES:
            value = {token: bias for biases in value for token, bias in biases.items()}
        workbench.params[param.name] = value
    for model in arguments.model:
        workbench.add(workbench.registry.resolve(model))
    return workbench


def _reader(param: Param) -> Callable[[str], object]:
    def read(text: str) -> object:
        if param.kind is Kind.STRINGS:  # the shell has done the quoting
            if not text:
                raise argparse.ArgumentTypeError("cannot be empty")
            return well_formed(text)
        try:
            return param.parse(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read
