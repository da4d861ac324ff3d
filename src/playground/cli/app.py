"""`playground`: the app."""

import gc
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from playground import __version__
from playground.cli.gc_tuning import collect_rarely
from playground.cli.main import FAILED, REQUESTS_SCREEN, commands, print_error
from playground.cli.options import (
    add_shared_options,
    apply_settings,
    build_workbench,
    saves_history,
)
from playground.cli.parser import Flags, Parser
from playground.core.errors import UsageError
from playground.core.limits import DEFAULT_PORT
from playground.core.log import get_logger
from playground.runs import Heading

if TYPE_CHECKING:
    from playground.importers.request import LoggedRequest
    from playground.tui.app import PlaygroundApp

_CRASHED = (
    "The interface crashed, which is a bug. To report it, run with --log FILE until it happens "
    "again, and send that file."
)
_log = get_logger(__name__)


def _list_commands(heading: Heading) -> str:
    lines = (f"  {name:9}{what}" for name, what in commands(heading).items())
    return "\n".join([heading if heading.endswith("?") else f"{heading}:", *lines])


def build_parser() -> Parser:
    parser = Parser(
        prog="playground",
        usage="playground [-m MODEL]... [OPTIONS]\n       playground COMMAND [OPTIONS]",
        description="The debugger for language models. With no command, it opens the app, where "
        "models\nanswer side by side, and each token is tinted by its probability.\n\n"
        + "\n\n".join(map(_list_commands, Heading)),
        epilog="examples:\n"
        "  playground                                     two small local models\n"
        "  playground -m openai:gpt-5.4 -m ollama:qwen3:4b\n"
        '  playground run -m demo:trigram --format json "The keeper"',
    )
    parser.add_argument("--version", action="version", version=f"playground {__version__}")
    parser.add_argument(
        "--completion",
        choices=("bash", "zsh", "fish"),
        help="print a script that completes these commands",
    )
    add = parser.add_argument
    add("--open", metavar="ID", help="from history, or last, a JSON export or a suite; or requests")
    add("--serve", type=int, nargs="?", const=DEFAULT_PORT, metavar="PORT",
        help=f"serve the panes' models, and list the calls; default: {DEFAULT_PORT}")  # fmt: skip
    add("--embedding-model", metavar="MODEL", help="tells how close the replies are in meaning")
    parser.add_argument("--file", type=Path, metavar="FILE", help="start with this as the prompt")
    add_shared_options(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    known, extra = parser.parse_known_args(argv)
    flags = vars(known)
    _check_flags(parser, flags, extra)
    if flags["completion"]:
        from playground.cli.completion import completion_script

        print(completion_script(parser, flags["completion"]))
        return 0

    gc.disable()  # launching makes little garbage, so a collection would only slow it down
    from playground.cli.resume import resume
    from playground.config.files import read_prompt
    from playground.config.loading import load_config
    from playground.tui.app import PlaygroundApp
    from playground.tui.errors import short_traceback

    config = load_config(flags["config"])
    workbench = build_workbench(flags, config)
    app = PlaygroundApp(workbench, config)
    prompt = read_prompt(flags["file"]) if flags["file"] else ""
    requests = [] if flags["request"] is None else _logged_requests(flags)
    if not sys.stdin.isatty():
        raise UsageError("The app needs a terminal. In a script, use playground run.")
    recorder, startup = resume(flags, workbench, saves_history(flags, config))
    if not workbench.panes:
        startup.has_starters = True
        for model in workbench.registry.starters():
            workbench.add(model)
    startup.apply_flags = apply_settings(flags, config, workbench)
    if prompt:  # the draft is then one press of ↑ away
        startup.earlier, startup.draft = startup.draft, prompt
    startup.requests, workbench.name = requests, flags["name"] or workbench.name
    app.state.recorder, app.state.startup = recorder, startup
    _apply_own_flags(flags, app)
    collect_rarely()
    crash = _run(app)
    if crash:
        with suppress(OSError):  # the terminal may have gone
            print(short_traceback(crash), file=sys.stderr)
        print_error(_CRASHED)
    if recorder and recorder.problem:
        print_error(f"The last changes were not saved. {recorder.problem}")
    elif recorder and crash:
        print_error("Start it again to go on where you were.")
    return FAILED if crash else app.return_code or 0


def _check_flags(parser: Parser, flags: Flags, extra: Sequence[str]) -> None:
    if command := next((word for word in extra if word in commands()), None):
        raise UsageError(f"Options follow the command: playground {command} [OPTIONS].")
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if flags["entry"] is not None and flags["request"] is None:
        parser.error("--entry chooses from the log that --request names")
    if flags["name"] is not None and flags["open"] is not None:
        parser.error("--name is for a new conversation. To rename an entry, use history --rename")


def _apply_own_flags(flags: Flags, app: "PlaygroundApp") -> None:
    state = app.state
    if flags["serve"] is not None:
        state.startup.port, state.startup.command = flags["serve"], ("calls:show_serving", [])
    elif flags["open"] == REQUESTS_SCREEN:
        state.startup.command = "calls:show", []
    if name := flags["embedding_model"] or state.config.embedding_model:
        state.embedding_model = str(state.workbench.registry.resolve(name))


def _logged_requests(flags: Flags) -> "list[LoggedRequest]":
    from playground.cli.request_options import logged_requests
    from playground.cli.standard_input import read_keys_from_terminal

    requests = logged_requests(flags)
    if flags["request"] == "-":
        read_keys_from_terminal()
    return requests


def _run(app: "PlaygroundApp") -> BaseException | None:
    """Run the app, and return the exception that ended it, if one did."""
    try:
        app.run()
    except Exception as error:  # Textual lets through those that come as it shuts down
        _log.exception("the interface crashed as it closed")
        return app.crash or error
    return app.crash
