"""The options that the app and `run` share, and the workbench that they describe."""

import argparse
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playground.cli.parser import Parser
from playground.cli.repeats import PLACEMENT, ListSetting, OfLastModel, Setting, SharedList
from playground.core.errors import UsageError
from playground.core.params import DEFAULT_TOP_N, PARAMS, Kind, Param, Value
from playground.core.request import Mode
from playground.core.text import well_formed

if TYPE_CHECKING:
    from playground.config.settings import Config
    from playground.providers.registry import Registry
    from playground.session.pane import Pane
    from playground.session.workbench import Workbench


_UNSET = "unset"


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
    add("--no-history", action="store_true", help="save nothing")
    add_config_option(parser)


def add_shared_options(
    parser: Parser, explained: Collection[str] = PARAMS, one_request: bool = True
) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add("--lineup", metavar="NAME", help="a saved line-up of panes, with its settings")
    add("--preset", action=Setting, metavar="NAME", help="a saved set of parameters")
    add("--sweep", action=ListSetting, default=[], metavar="NAME=A,B",
        help="a pane for each value, such as temperature=0,0.7 or seed=1..4")  # fmt: skip
    add("--mode", choices=[mode.value for mode in Mode],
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
        add("--request", metavar="FILE",
            help="replay a logged body, messages, curl or JSONL log; - reads stdin")  # fmt: skip
        add("--entry", type=int, metavar="N", help="which request of a log, from 1; -1 is the last")
        add("--image", action=SharedList, metavar="FILE",
            help="send this file or URL with the prompt; repeatable")  # fmt: skip
    parser.set_defaults(image=[])
    add("--tools", type=Path, metavar="FILE", help="tools that the model may call; none is run")
    add("--tool-choice", type=well_formed, metavar="CHOICE",
        help="auto, none, required, or a tool's name")  # fmt: skip
    add("--schema", type=Path, metavar="FILE", help="a JSON Schema that the answer must follow")
    group = parser.add_argument_group(
        "parameters",
        "One that is not given, or is unset, is not sent. Given once, it applies to every\n"
        "model. Repeated, each applies to the model before it, as do --system and --prefill.",
    )
    for param in PARAMS.values():
        repeatable = param.kind in (Kind.STRINGS, Kind.BIASES, Kind.TEXT_BIASES)
        default = f" Default: {DEFAULT_TOP_N}." if param.name == "top_n" else ""
        words = param.help + default + (" Repeatable." if repeatable else "")
        group.add_argument(
            param.flag,
            type=_reader(param),
            action=ListSetting if repeatable else Setting,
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
        own = {key: (getattr(arguments, key) or {}).get(place, "") for key in ("label", *PLACEMENT)}
        placement = {key: own[key] for key in PLACEMENT if own[key]}
        model = workbench.registry.placed(workbench.registry.resolve(name), **placement)
        workbench.add(PaneSetup(model, label=own["label"].strip()))
    return workbench


def apply_settings(arguments: argparse.Namespace, config: "Config", workbench: "Workbench") -> None:
    """Apply the options. A flag outranks the preset, which outranks the line-up."""
    apply_shared_settings(arguments, config, workbench)
    workbench.limiter.sequential |= arguments.sequential
    shared = _given(vars(arguments))
    _check_mode(shared, arguments.own.values(), workbench)
    first_named = len(workbench.panes) - len(arguments.model)
    for place, pane in enumerate([*workbench.panes], -first_named):
        given = _given(arguments.own.get(place, {}))
        # What a line-up or the last visit gave one pane would hide the flag from it.
        for name in _params_of(shared, config):
            pane.overrides.pop(name, None)
        pane.overrides |= _params_of(_with_shared_lists(given, shared), config)
        if "system" in shared | given:
            pane.system = _system_of(given["system"]) if "system" in given else None
        if "prefill" in shared | given:
            pane.prefill = given.get("prefill")
        if pane.enabled:
            _sweep(workbench, pane, [*arguments.sweep, *given.get("sweep", ())], shared | given)


def apply_shared_settings(
    arguments: argparse.Namespace, config: "Config", workbench: "Workbench"
) -> None:
    """Apply the options that outrank a logged request's settings too."""
    given = _given(vars(arguments))
    params = {**({} if "preset" in given else workbench.params), **_params_of(given, config)}
    workbench.params = {name: value for name, value in params.items() if value is not None}
    workbench.truncate |= arguments.truncate
    workbench.mode = Mode(given.get("mode", workbench.mode))
    workbench.system = _system_of(given.get("system", workbench.system))
    workbench.prefill = given.get("prefill", workbench.prefill)
    if given.keys() & {"tools", "tool_choice", "schema"} or arguments.image:
        from playground.cli.request_options import apply_files

        apply_files(arguments, workbench)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _with_shared_lists(own: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    """Return one model's options, with the shared ones that they add to or must not hide."""
    merged = {n: shared[n] for n in PARAMS if n in shared} if "preset" in own else {}
    for name, value in own.items():
        merged[name] = [*shared.get(name, ()), *value] if isinstance(value, list) else value
    return merged


def _params_of(given: Mapping[str, Any], config: "Config") -> dict[str, Value | None]:
    params: dict[str, Value | None] = {}
    if "preset" in given:
        from playground.config.presets import presets_of

        params |= presets_of(config).load(given["preset"])
    return params | {name: _joined(PARAMS[name], given[name]) for name in PARAMS if name in given}


def _system_of(given: str | Path) -> str:
    if isinstance(given, str):
        return given
    from playground.config.files import read_prompt

    return read_prompt(given)


def _check_mode(
    shared: Mapping[str, Any], own: Iterable[Mapping[str, Any]], workbench: "Workbench"
) -> None:
    if workbench.mode is Mode.COMPLETION and any(each.get("system") for each in (shared, *own)):
        raise UsageError(
            "Completion mode sends raw text, and has no place for a system prompt. Put it at the "
            "start of the prompt, or use --mode chat."
        )


def _sweep(
    workbench: "Workbench", pane: "Pane", texts: Sequence[str], given: Collection[str]
) -> None:
    """Fan a pane out over each sweep in turn, so that they multiply."""
    from playground.core.sweep import Sweep
    from playground.session.sweep import fan_out

    panes, taken = [pane], set(given)
    for sweep in (Sweep.parse(well_formed(text)) for text in texts):
        if sweep.name in taken:
            raise UsageError(
                f"{sweep.name} is set twice, and the sweep would replace the other value. Give all "
                f"of its values in one option: --sweep {sweep.name}=A,B."
            )
        _check_mode({sweep.name: any(sweep.values)}, (), workbench)
        taken.add(sweep.name)
        panes = [twin for each in panes for twin in fan_out(workbench, each, sweep)]


def _joined(param: Param, value: Any) -> Value | None:
    if value == _UNSET:
        return None
    if param.kind not in (Kind.BIASES, Kind.TEXT_BIASES):
        return tuple(value) if param.kind is Kind.STRINGS else value
    biases: dict[Any, float] = {}
    for token, bias in (pair for each in value for pair in each.items()):
        if biases.setdefault(token, bias) != bias:
            raise UsageError(f'{param.flag} gives "{token}" two biases. Leave one out.')
    return biases


def _reader(param: Param) -> Callable[[str], object]:
    def read(text: str) -> object:
        if param.kind is Kind.STRINGS:  # the shell has done the quoting
            if not text:
                raise argparse.ArgumentTypeError("cannot be empty")
            return well_formed(text)
        try:
            if param.kind is Kind.TEXT_BIASES:
                return dict([param.parse_text_bias(text)])
            is_unset = param.kind is not Kind.BIASES and text.strip().lower() == _UNSET
            return _UNSET if is_unset else param.parse(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read
