"""`playground run`: one prompt, no interface."""

import argparse
import asyncio
import io
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from playground.cli.main import FAILED, INTERRUPTED
from playground.cli.options import Parser, add_shared_options, build_workbench
from playground.cli.printers import FORMATS, Printer, make_printer
from playground.cli.progress import ProgressLog
from playground.core.errors import UsageError
from playground.core.events import Status
from playground.core.text import well_formed
from playground.engine.pane import Pane
from playground.engine.workbench import Workbench
from playground.store.config import load_config
from playground.store.files import decode_text, read_text


def build_parser() -> Parser:
    parser = Parser(
        prog="playground run",
        usage="playground run -m MODEL... [OPTIONS] [PROMPT]",
        description="Send one prompt to each model, and print the replies in the order of -m.",
        epilog="exit status: 0 all completed, 1 a model failed, 2 bad usage or config, "
        "130 interrupted",
    )
    parser.add_argument("prompt", nargs="?", metavar="PROMPT", help="or --file, or standard input")
    parser.add_argument("--file", type=Path, metavar="FILE", help="read the prompt from this file")
    parser.add_argument("--format", choices=FORMATS, default="text", help="default: text")
    add_shared_options(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if not arguments.model:
        parser.error("Name a model with -m, such as -m demo:trigram")

    config = load_config(arguments.config)
    workbench = build_workbench(arguments, config)
    prompt = _read_prompt(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    return asyncio.run(_run(workbench, prompt, make_printer(arguments.format, workbench, config)))


def _read_prompt(arguments: argparse.Namespace) -> str:
    if arguments.file and arguments.prompt is not None:
        raise UsageError("Give the prompt as an argument or with --file, not both.")
    if arguments.prompt not in (None, "-"):
        prompt = well_formed(arguments.prompt)
    elif arguments.file:
        # A file's last newline is the editor's, and would change what a model predicts.
        prompt = read_text(arguments.file).removesuffix("\n")
    elif arguments.prompt == "-" or not sys.stdin.isatty():
        prompt = decode_text(sys.stdin.buffer.read(), "standard input").removesuffix("\n")
    else:
        prompt = ""
    if not prompt.strip():
        raise UsageError("There is no prompt. Give one as an argument, with --file, or in a pipe.")
    return prompt


async def _run(workbench: Workbench, prompt: str, printer: Printer) -> int:
    log = ProgressLog(workbench, printer)
    write_failures: list[OSError] = []

    def show(pane: Pane) -> None:
        if write_failures:
            return
        try:
            log.clear_ticker()
            printer.update(pane)
            log.update(pane)
        except OSError as error:  # nobody is reading any more, which is no fault of the model's
            write_failures.append(error)
            workbench.cancel_all()

    workbench.listeners.append(show)
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # on Windows, asyncio cancels this task instead
            asyncio.get_running_loop().add_signal_handler(number, workbench.cancel_all)
    try:
        workbench.run(prompt)
        await workbench.wait()
    finally:
        await workbench.aclose()
        if write_failures:
            raise write_failures[0]
        printer.finish()
    statuses = {pane.status for pane in workbench.panes}
    if Status.CANCELLED in statuses:
        return INTERRUPTED
    return FAILED if Status.FAILED in statuses else 0
