"""The options that commands share, and the workbench that they describe."""

import argparse
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playground.cli.main import print_error
from playground.cli.parser import Flags, Parser
from playground.cli.repeats import (
    PLACEMENT,
    ListSetting,
    OfLastModel,
    Setting,
    SharedList,
    UsuallyShared,
)
from playground.core.errors import UsageError
from playground.core.params import DEFAULT_TOP_N, PARAMS, UNSET, Kind, Param
from playground.core.request import Mode
from playground.core.text import well_formed

if TYPE_CHECKING:
    from playground.client.model_client import ModelClient
    from playground.config.loading import Config
    from playground.core.comparison import PaneSetup
    from playground.providers.registry import Registry
    from playground.session.workbench import Workbench


def add_config_option(parser: Parser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="instead of the default one")


def add_model_options(parser: Parser) -> None:
    add = parser.add_argument
    add("-m", "--model", action="append", default=[], help="provider:name; repeat for more")
    add("--label", action=OfLastModel, metavar="TEXT", help="a name for the model before it")
    add("--device", action=OfLastModel, metavar="NAME",
        help="for the local model before it, such as cpu or cuda:1")  # fmt: skip
    add("--dtype", action=OfLastModel, metavar="NAME",
        help="the precision of the transformers model before it, such as bfloat16")  # fmt: skip
    add("--sequential", action="store_true", help="run one model at a time, unloading the others")
    add("--keep-loaded", type=_seconds, metavar="SECONDS",
        help="keep local models loaded afterwards, for the next command")  # fmt: skip
    add("--no-history", action="store_true", help="save nothing")
    add_config_option(parser)


def add_name_option(parser: Parser, noun: str = "the run") -> None:
    parser.add_argument("--name", type=well_formed, metavar="TEXT", help=f"for {noun}, in history")


def saves_history(flags: Flags, config: "Config") -> bool:
    """Return whether the command saves its run, and refuse --name if it does not."""
    from playground.runs.options import check_name

    saves = config.history and not flags["no_history"]
    check_name(flags["name"], saves)
    return saves


def add_shared_options(
    parser: Parser, explained: Collection[str] = PARAMS, one_request: bool = True
) -> None:
    add_model_options(parser)
    add_name_option(parser)
    add = parser.add_argument
    add("--lineup", metavar="NAME", help="a saved line-up of panes, with its settings")
    add("--preset", action=Setting, metavar="NAME", help="a saved set of parameters")
    add("--sweep", action=ListSetting, default=[], metavar="NAME=A,B",
        help="a pane for each value, such as temperature=0,0.7 or seed=1..4")  # fmt: skip
    add("--mode", action=UsuallyShared, choices=[mode.value for mode in Mode],
        help="completion continues the raw text, with no chat template")  # fmt: skip
    add("--system", action=Setting, type=well_formed, metavar="TEXT", help="the system prompt")
    add("--system-file", action=Setting, type=Path, dest="system", metavar="FILE",
        help="read the system prompt from this file")  # fmt: skip
    add(
        "--prefill", action=Setting, type=well_formed, metavar="TEXT", help="the start of the reply"
    )
    add("--truncate", action="store_true",
        help="cut the start off a prompt that does not fit, instead of refusing it")  # fmt: skip
    add = parser.add_argument_group("a real request").add_argument
    if one_request:
        add("--request", metavar="FILE|ID",
            help="replay a body, messages, curl, a log or a saved ID; - reads stdin")  # fmt: skip
        add("--entry", type=int, metavar="N", help="which request or turn, from 1; -1 is the last")
        add("--image", action=SharedList, metavar="FILE",
            help="send this file or URL with the prompt; repeatable")  # fmt: skip
    parser.set_defaults(image=[])
    add(
        "--tools",
        action=UsuallyShared,
        metavar="FILE",
        help="tools that the model may call; none is run",
    )
    add("--tool-choice", action=UsuallyShared, type=well_formed, metavar="CHOICE",
        help="auto, none, required, or a tool's name")  # fmt: skip
    add(
        "--schema",
        action=UsuallyShared,
        metavar="FILE",
        help="a JSON Schema that the answer must follow",
    )
    group = parser.add_argument_group(
        "parameters",
        "One that is not given, or is unset, is not sent. Given once, it applies to every\n"
        "model. Repeated, each applies to the model before it, as do --system, --prefill,\n"
        "--mode, --tools, --tool-choice, --schema and the --prompt of eval.",
    )
    for param in PARAMS.values():
        default = f" Default: {DEFAULT_TOP_N}." if param.name == "top_n" else ""
        words = param.help + default + (" Repeatable." if param.repeatable else "")
        group.add_argument(
            param.flag,
            type=_reader(param),
            action=ListSetting if param.repeatable else Setting,
            metavar={
                Kind.STRINGS: "TEXT",
                Kind.BIASES: "ID=BIAS",
                Kind.TEXT_BIASES: "TEXT=BIAS",
                Kind.FILES: "FILE=STRENGTH",
                Kind.CHOICE: "|".join(param.choices),
            }.get(param.kind, "N"),
            help=words if param.name in explained else argparse.SUPPRESS,
        )


def build_registry(config: "Config", keep_loaded: float | None = None) -> "Registry":
    from playground.config.credentials import Credentials
    from playground.providers.registry import Registry

    seconds = config.keep_loaded if keep_loaded is None else keep_loaded
    return Registry(config.providers, Credentials(), seconds)


def plain_options(flags: Flags) -> dict[str, Any]:
    """Return the flags that all models share, as the same options that Python's keywords are."""
    return _as_keywords(flags) | {"truncate": flags.get("truncate") or None}


def own_options(flags: Flags) -> list[dict[str, Any]]:
    """Return the options that each named model has to itself, or nothing if none has any."""
    places = range(len(flags["model"]) if flags["own"] else 0)
    return [_as_keywords(flags["own"].get(place, {})) for place in places]


def named_panes(flags: Flags, registry: "Registry") -> "list[PaneSetup]":
    """Return a pane for each -m, with its label, device and precision."""
    from playground.core.comparison import PaneSetup

    panes = []
    for place, name in enumerate(flags["model"]):
        own = {key: (flags[key] or {}).get(place, "") for key in ("label", *PLACEMENT)}
        placement = {key: own[key] for key in PLACEMENT if own[key]}
        model = registry.placed(registry.resolve(name), **placement)
        panes.append(PaneSetup(model, label=own["label"].strip()))
    return panes


def build_workbench(
    flags: Flags, config: "Config", client: "ModelClient | None" = None
) -> "Workbench":
    """Make a workbench with the panes that the options name. `apply_settings` does the rest."""
    from playground.client.model_client import ModelClient
    from playground.runs.options import base_lineup
    from playground.session.workbench import Workbench

    workbench = Workbench(client or ModelClient(build_registry(config, flags["keep_loaded"])))
    panes = named_panes(flags, workbench.registry)
    workbench.line_up(base_lineup(config, flags["lineup"], panes))
    return workbench


def apply_settings(flags: Flags, config: "Config", workbench: "Workbench") -> Callable[[], None]:
    """Apply the options to the panes, which keep their conversations.

    Return a function that applies the shared ones again, over a logged request opened later.
    """
    from playground.runs.options import OptionReader

    reader, images = OptionReader(config, plain_options(flags), own_options(flags)), []
    for notice in reader.notices:
        print_error(notice)
    if flags["image"]:
        from playground.wire.images import open_image

        images = [open_image(place) for place in flags["image"]]

    def share() -> None:
        workbench.share(reader.share(workbench.lineup))
        workbench.images = [*images] or workbench.images

    share()
    for pane, setups in zip([*workbench.panes], reader.variants(workbench.lineup), strict=True):
        workbench.fan_out(pane, setups)
    return share


def _as_keywords(flags: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in flags.items() if value is not None}
    if isinstance(options.get("system"), Path):
        options["system_file"] = options.pop("system")
    repeated = (param for param in PARAMS.values() if param.repeatable and param.name in options)
    return options | {param.name: param.join(options[param.name]) for param in repeated}


def _seconds(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f'give seconds, such as 600, not "{text}"') from None


def _reader(param: Param) -> Callable[[str], object]:
    def read(text: str) -> object:
        if param.kind is Kind.STRINGS:  # the shell has done the quoting
            if not text:
                raise argparse.ArgumentTypeError("cannot be empty")
            return (well_formed(text),)
        try:
            if param.kind is Kind.FILES and text.strip().lower() in ("", UNSET):
                return {}
            if param.kind in (Kind.TEXT_BIASES, Kind.FILES):
                return dict([param.parse_text_bias(text)])
            is_unset = param.kind is not Kind.BIASES and text.strip().lower() == UNSET
            return UNSET if is_unset else param.parse(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read
