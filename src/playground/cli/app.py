"""`playground`: the app."""

import gc
import sys
from collections.abc import Sequence
from pathlib import Path

from playground import __version__
from playground.cli.main import COMMANDS, print_error
from playground.cli.options import add_shared_options, apply_settings, build_workbench
from playground.cli.parser import Parser
from playground.core.errors import UsageError

# At Python's 700, every painted row lives long enough to be looked through three times.
_ALLOCATIONS_PER_COLLECTION = 5000


def build_parser() -> Parser:
    parser = Parser(
        prog="playground",
        usage="playground [-m MODEL]... [OPTIONS]\n       playground COMMAND [OPTIONS]",
        description="Ask several models the same thing, and see how sure each was of every token."
        "\n\ncommands:\n" + "\n".join(f"  {name:9}{what}" for name, what in COMMANDS.items()),
        epilog="examples:\n"
        "  playground                                     two small local models\n"
        "  playground -m openai:gpt-4.1 -m ollama:qwen3:4b\n"
        '  playground run -m demo:trigram --format json "The keeper"',
    )
    parser.add_argument("--version", action="version", version=f"playground {__version__}")
    parser.add_argument(
        "--completion",
        choices=("bash", "zsh", "fish"),
        help="print a script that completes these commands",
    )
    parser.add_argument("--open", metavar="ID", help="from history, or last, or a JSON export")
    parser.add_argument("--file", type=Path, metavar="FILE", help="start with this as the prompt")
    add_shared_options(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    arguments, extra = parser.parse_known_args(argv)
    if command := next((word for word in extra if word in COMMANDS), None):
        raise UsageError(f"Options follow the command: playground {command} [OPTIONS].")
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if arguments.completion:
        from playground.cli.completion import completion_script

        print(completion_script(parser, arguments.completion))
        return 0

    gc.disable()  # starting makes no garbage, and each collection would look through all of it
    from playground.cli.resume import resume
    from playground.config.files import read_prompt
    from playground.config.settings import load_config
    from playground.tui.app import PlaygroundApp

    config = load_config(arguments.config)
    workbench = build_workbench(arguments, config)
    app = PlaygroundApp(workbench, config)
    prompt = read_prompt(arguments.file) if arguments.file else ""
    if not sys.stdin.isatty():
        raise UsageError("The app needs a terminal. In a script, use playground run.")
    recorder, startup = resume(arguments, workbench, config.history and not arguments.no_history)
    if not workbench.panes:
        for model in workbench.registry.starters():
            workbench.add(model)
    apply_settings(arguments, config, workbench)
    if prompt:  # the draft is then one press of ↑ away
        startup.earlier, startup.draft = startup.draft, prompt
    app.state.recorder, app.state.startup = recorder, startup
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()
    app.run()
    if recorder and recorder.problem:
        print_error(f"The last changes were not saved. {recorder.problem}")
    return app.return_code or 0
