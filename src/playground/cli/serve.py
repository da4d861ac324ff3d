"""`playground serve`: OpenAI's and Anthropic's APIs for any models, with each call kept."""

import asyncio
import os
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from playground.cli.gc_tuning import collect_rarely
from playground.cli.headless import on_interrupt, until_interrupted
from playground.cli.history import open_history
from playground.cli.main import FAILED, print_error
from playground.cli.options import (
    add_model_options,
    add_name_option,
    build_workbench,
    saves_history,
)
from playground.cli.parser import Parser
from playground.cli.views import ProgressLine
from playground.config.loading import load_config
from playground.core.errors import ModelError, UsageError
from playground.core.limits import DEFAULT_PORT
from playground.core.text import excerpt, one_line
from playground.runs.calls.report import format_call_status, format_token_counts

if TYPE_CHECKING:
    from playground.server.calls import ServedCall
    from playground.server.listening import Server

# A pipe that nobody reads would stop the server once it is full, so notices are limited.
_MOST_NOTICES, _LONGEST_NOTICE = 50, 400


def build_parser() -> Parser:
    parser = Parser(
        prog="playground serve",
        usage="playground serve -m MODEL... [OPTIONS]",
        description="Answer any OpenAI or Anthropic client, and keep each call in history.\n"
        "A request names a model as after -m, without its provider, or by its --label.\n"
        "-m 'openai:*' passes on any name, and --label '*' gives every name to one model.",
        epilog="exit status: 0 stopped by a signal, 1 a model is unusable or calls were not saved,"
        "\n2 bad usage or config",
    )
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="default: 127.0.0.1; any other needs --api-key-env")
    add(
        "--port",
        type=int,
        default=DEFAULT_PORT,
        help=f"default: {DEFAULT_PORT}; 0 takes a free one",
    )
    add("--api-key-env", metavar="VARIABLE", help="holds a key that clients must send")
    add("--truncate", action="store_true", help="cut the start off a prompt that does not fit")
    add_model_options(parser)
    add_name_option(parser, "each call")
    parser.set_defaults(lineup=None)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    flags = parser.read(argv)
    if not flags["model"]:
        parser.error("Name a model with -m, such as -m demo:trigram")
    key = os.environ.get(flags["api_key_env"] or "", "").strip()
    if flags["api_key_env"] is not None and not key:
        raise UsageError("The variable that --api-key-env names is empty. Put a key in it.")

    from playground.server.listening import Server
    from playground.server.names import ServedModels
    from playground.wire.served import ServedModel

    config = load_config(flags["config"])
    workbench = build_workbench(flags, config)
    models = ServedModels([ServedModel(pane.model, pane.label) for pane in workbench.panes])
    database = open_history().database if saves_history(flags, config) else None
    server = Server(
        workbench.registry,
        models,
        database,
        flags["port"],
        flags["host"],
        key,
        flags["truncate"],
        flags["name"] or "",
    )
    server.client.limiter.sequential = flags["sequential"]
    server.on_end, server.warn = _CallLog().show, print_error
    try:
        all_saved = asyncio.run(_serve(server, saves=database is not None))
    except ModelError as error:
        print_error(error.message)
        return FAILED
    return 0 if all_saved else FAILED


async def _serve(server: "Server", saves: bool) -> bool:
    """Serve until a signal comes, and return whether every call was saved."""

    async def run() -> None:
        with closing(ProgressLine()) as progress:
            await server.prepare(progress.show_loading)
        collect_rarely()
        server.start()
        names = ", ".join(server.models.names)
        print(f"Serving {one_line(names)} at {server.url}", file=sys.stderr)
        if saves:
            print("To see the calls: playground --open requests", file=sys.stderr)
        await asyncio.Future()

    try:
        task = await until_interrupted(run())
    finally:
        on_interrupt(server.stop_waiting)
        all_saved = await server.aclose()
        await server.client.aclose()
    if not task.cancelled():
        task.result()
    return all_saved


class _CallLog:
    """Prints each notice once, and on a terminal a line for each call."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._terminal = sys.stderr.isatty()

    def show(self, call: "ServedCall") -> None:
        if self._terminal:
            summary = call.summary()
            words = (
                time.strftime("%H:%M:%S", time.localtime(call.created)),
                format_call_status(summary.status, summary.http_status),
                call.name,
                f"{summary.seconds:.2f} s",
                format_token_counts(summary.prompt_tokens, summary.completion_tokens),
                summary.answer if call.error else excerpt(call.title, 40),
            )
            with suppress(OSError):  # the terminal may have gone
                print(one_line("  ".join(filter(None, words))), file=sys.stderr)
        for notice in call.notices:
            if notice not in self._said and len(self._said) < _MOST_NOTICES:
                self._said.add(notice)
                print_error(f"{call.name}: {excerpt(notice, _LONGEST_NOTICE)}")
