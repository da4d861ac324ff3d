"""The options that the app and `run` share, and the workbench that they describe."""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playground.cli.parser import Parser
from playground.core.errors import UsageError
from playground.core.params import DEFAULT_TOP_N, PARAMS, Kind, Param, Value
from playground.core.request import Mode
from playground.core.text import well_formed

if TYPE_CHECKING:
    from playground.config.settings import Config
    from playground.providers.registry import Registry
    from playground.session.workbench import Workbench


_PLACEMENT = ("device", "dtype")


class _OfLastModel(argparse.Action):
    """An option that applies to the model before it. Its values are kept by that model's place."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if not namespace.model:
            parser.error(f"{flag} applies to the model before it, so put it after a -m")
        earlier = getattr(namespace, self.dest) or {}
        setattr(namespace, self.dest, earlier | {len(namespace.model) - 1: well_formed(value)})


def add_config_option(parser: Parser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="instead of the default one")


def add_model_options(parser: Parser) -> None:
    add = parser.add_argument
    add("-m", "--model", action="append", default=[], help="provider:name; repeat for more")
    add("--label", action=_OfLastModel, metavar="TEXT", help="a name for the model before it")
    add("--device", action=_OfLastModel, metavar="NAME",
        help="for the local model before it, such as cpu or cuda:1")  # fmt: skip
    add("--dtype", action=_OfLastModel, metavar="NAME",
        help="the precision of the transformers model before it, such as bfloat16")  # fmt: skip
    add("--sequential", action="store_true", help="run one model at a time, unloading the others")
    add("--no-history", action="store_true", help="save nothing")
    add_config_option(parser)


def add_shared_options(
    parser: Parser, explained: Collection[str] = PARAMS, one_request: bool = True
) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add("--lineup", metavar="NAME", help="a saved line-up of panes, with its settings")
    add("--preset", metavar="NAME", help="a saved set of parameters")
    add("--sweep", action="append", default=[], metavar="NAME=A,B",
        help="a pane for each value, such as temperature=0,0.7 or seed=1..4")  # fmt: skip
    add("--mode", choices=[mode.value for mode in Mode],
        help="completion continues the raw text, with no chat template")  # fmt: skip
    add("--system", type=well_formed, metavar="TEXT", help="the system prompt")
    add("--system-file", type=Path, metavar="FILE", help="read the system prompt from this file")
    add("--prefill", type=well_formed, metavar="TEXT", help="the start of the reply")
    add = parser.add_argument_group("a real request").add_argument
    if one_request:
        add("--request", metavar="FILE",
            help="replay a logged body, messages, curl or JSONL log; - reads stdin")  # fmt: skip
        add("--entry", type=int, metavar="N", help="which request of a log, from 1; -1 is the last")
        add("--image", action="append", metavar="FILE",
            help="send this file or URL with the prompt; repeatable")  # fmt: skip
    parser.set_defaults(image=[])
    add("--tools", type=Path, metavar="FILE", help="tools that the model may call; none is run")
    add("--tool-choice", type=well_formed, metavar="CHOICE",
        help="auto, none, required, or a tool's name")  # fmt: skip
    add("--schema", type=Path, metavar="FILE", help="a JSON Schema that the answer must follow")
    group = parser.add_argument_group("parameters (one that is not given is not sent)")
    for param in PARAMS.values():
        repeatable = param.kind in (Kind.STRINGS, Kind.BIASES, Kind.TEXT_BIASES)
        default = f" Default: {DEFAULT_TOP_N}." if param.name == "top_n" else ""
        words = param.help + default + (" Repeatable." if repeatable else "")
        group.add_argument(
            param.flag,
            type=_reader(param),
            action="append" if repeatable else "store",
            metavar={
                Kind.STRINGS: "TEXT",
                Kind.BIASES: "ID=BIAS",
                Kind.TEXT_BIASES: "TEXT=BIAS",
                Kind.CHOICE: "|".join(param.choices),
            }.get(param.kind, "N"),
            help=words if param.name in explained else argparse.SUPPRESS,
        )


def build_registry(config: "Config") -> "Registry":
    from playground.config.credentials import Credentials
    from playground.providers.registry import Registry

    return Registry(config.providers, Credentials())


def build_workbench(arguments: argparse.Namespace, config: "Config") -> "Workbench":
    """Make a workbench with the panes that the options name. `apply_settings` does the rest."""
    from playground.client.model_client import ModelClient
    from playground.core.comparison import PaneSetup
    from playground.session.workbench import Workbench

    workbench = Workbench(ModelClient(build_registry(config)))
    if arguments.lineup is not None:
        from playground.config.presets import lineups_of

        workbench.line_up(lineups_of(config).load(arguments.lineup))
    for place, name in enumerate(arguments.model):
        own = {
            key: (getattr(arguments, key) or {}).get(place, "") for key in ("label", *_PLACEMENT)
        }
        placement = {key: own[key] for key in _PLACEMENT if own[key]}
        model = workbench.registry.placed(workbench.registry.resolve(name), **placement)
        workbench.add(PaneSetup(model, label=own["label"].strip()))
    return workbench


def apply_settings(arguments: argparse.Namespace, config: "Config", workbench: "Workbench") -> None:
    """Apply the options. A flag outranks the preset, which outranks the line-up."""
    from playground.core.sweep import Sweep
    from playground.session.sweep import fan_out

    apply_shared_settings(arguments, config, workbench)
    workbench.limiter.sequential |= arguments.sequential
    for text in arguments.sweep:
        sweep = Sweep.parse(well_formed(text))
        for pane in workbench.enabled:
            fan_out(workbench, pane, sweep)


def apply_shared_settings(
    arguments: argparse.Namespace, config: "Config", workbench: "Workbench"
) -> None:
    """Apply the options that outrank a logged request's settings too."""
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    if "preset" in given:
        from playground.config.presets import presets_of

        workbench.params = dict(presets_of(config).load(given["preset"]))
    workbench.params |= {n: _joined(PARAMS[n], given[n]) for n in PARAMS if n in given}
    workbench.mode = Mode(given.get("mode", workbench.mode))
    workbench.system = given.get("system", workbench.system)
    workbench.prefill = given.get("prefill", workbench.prefill)
    if given.keys() & {"system_file", "tools", "tool_choice", "schema"} or arguments.image:
        from playground.cli.request_options import apply_files

        apply_files(arguments, workbench)


def _joined(param: Param, value: Any) -> Value:
    if param.kind is Kind.BIASES:
        return {token: bias for biases in value for token, bias in biases.items()}
    if param.kind is Kind.TEXT_BIASES:
        return dict(value)
    return tuple(value) if param.kind is Kind.STRINGS else value


def _reader(param: Param) -> Callable[[str], object]:
    def read(text: str) -> object:
        if param.kind is Kind.STRINGS:  # the shell has done the quoting
            if not text:
                raise argparse.ArgumentTypeError("cannot be empty")
            return well_formed(text)
        try:
            return (param.parse_text_bias if param.kind is Kind.TEXT_BIASES else param.parse)(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read
