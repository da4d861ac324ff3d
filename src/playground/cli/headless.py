"""What `run` and `score` share: reading the text, running every pane, and the exit status."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from playground.cli.history import open_history
from playground.cli.main import FAILED, INTERRUPTED, print_error
from playground.cli.options import apply_settings, build_workbench, saves_history
from playground.cli.parser import Flags, Parser
from playground.cli.printers import FORMATS, Printer, make_printer
from playground.cli.progress import ProgressLog
from playground.cli.standard_input import read_standard_input, warn_if_unread
from playground.client.model_client import ModelClient
from playground.config.files import read_prompt
from playground.config.loading import Config, load_config
from playground.core.errors import UsageError
from playground.core.events import Status
from playground.core.limits import check_length
from playground.core.text import well_formed
from playground.session.pane import Pane
from playground.session.recorder import Recorder
from playground.session.workbench import Workbench

if TYPE_CHECKING:
    from playground.importers.draft import Draft

Result = TypeVar("Result")
EXIT_STATUSES = (
    "exit status: 0 all completed, 1 a model failed, 2 bad usage or config, 130 interrupted"
)
_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]


OnProgress: TypeAlias = Callable[[Pane, str], None]
"""Reports a change in a pane, with a short text of progress."""
Afterwards: TypeAlias = Callable[[Workbench, OnProgress], Coroutine[Any, Any, bool]]
"""Work that follows the replies, such as sampling. It returns whether any of it failed."""


def add_text_options(parser: Parser, noun: str, formats: Sequence[str] = FORMATS) -> None:
    add = parser.add_argument
    add("text", nargs="?", metavar=noun.upper(), help="or --file, or standard input")
    add("--file", type=Path, metavar="FILE", help=f"read the {noun} from this file")
    add("--stdin", action="store_true", help=f"put standard input after the {noun}")
    if formats:
        add("--format", choices=formats, default="text", help="default: text")


def run_headless(
    parser: Parser,
    flags: Flags,
    noun: str,
    start: Callable[[Workbench, str, "Draft | None"], None],
    afterwards: Afterwards | None = None,
) -> int:
    """Run every pane. `start` is given the text, and the conversation of any logged request."""
    if not flags["model"] and flags["lineup"] is None:
        parser.error("Name a model with -m, such as -m demo:trigram")
    config = load_config(flags["config"])
    saves = saves_history(flags, config)
    workbench, text, draft = set_up(parser, flags, noun, config)
    workbench.name = flags["name"] or ""
    printer = make_printer(flags["format"], workbench, config)
    recorder = Recorder(workbench, open_history()) if saves else None
    begin = partial(start, workbench, text, draft)
    return asyncio.run(_run(workbench, begin, afterwards, printer, recorder))


def set_up(
    parser: Parser, flags: Flags, noun: str, config: Config, client: ModelClient | None = None
) -> tuple[Workbench, str, "Draft | None"]:
    """Return the panes that the flags describe, the text, and any logged conversation."""
    if flags["entry"] is not None and flags["request"] is None:
        parser.error("--entry chooses from the log that --request names")
    workbench = build_workbench(flags, config, client)
    draft = None if flags["request"] is None else _open_request(flags, workbench)
    apply_settings(flags, config, workbench)
    workbench.panes = workbench.enabled
    if not workbench.panes:
        raise UsageError("Every pane of this line-up is disabled. Enable one, or add one with -m.")
    optional = draft or (flags["image"] and noun == "prompt")
    if flags["text"] and _names_a_model(flags["text"], workbench):
        raise UsageError(
            f'"{flags["text"]}" names a model, so put -m before it. To use those very words as '
            f"the {noun}, pipe them in."
        )
    text = read_text(flags, noun, required=not optional)
    return workbench, text, draft


def on_interrupt(stop: Callable[[], object]) -> None:
    for number in _SIGNALS:
        with suppress(NotImplementedError):  # on Windows, asyncio cancels the main task instead
            asyncio.get_running_loop().add_signal_handler(number, stop)


async def until_interrupted(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """Return the work's task once it has ended, by itself or by a signal."""
    task = asyncio.create_task(work)
    on_interrupt(lambda: task.cancelling() or task.cancel())
    await asyncio.wait([task])
    return task


def _open_request(flags: Flags, workbench: Workbench) -> "Draft":
    from playground.cli.request_options import logged_requests
    from playground.importers.draft import Draft
    from playground.importers.request import choose_entry
    from playground.session.drafts import use_settings

    if flags["request"] == "-" and (flags["stdin"] or flags["text"] == "-"):
        raise UsageError("Standard input can give the request or the text, but not both.")
    request = choose_entry(logged_requests(flags), None, "--entry N")
    use_settings(workbench, request)
    return Draft.of_logged(request)


def _names_a_model(text: str, workbench: Workbench) -> bool:
    provider, _, name = text.partition(":")
    looks_like_one = name and provider.isascii() and not any(map(str.isspace, text))
    return bool(looks_like_one) and provider.lower() in workbench.registry.names()


def read_text(flags: Flags, noun: str, required: bool) -> str:
    if flags["file"] and flags["text"] is not None:
        raise UsageError(f"Give the {noun} as an argument or with --file, not both.")
    piped = sys.stdin and not sys.stdin.isatty()
    if flags["text"] not in (None, "-") or flags["file"]:
        text = read_prompt(flags["file"]) if flags["file"] else well_formed(flags["text"])
        if not flags["file"] and Path(text).suffix and os.path.isfile(text):  # noqa: PTH113
            raise UsageError(
                f'"{text}" names a file, so put --file before it. To use the name itself as the '
                f"{noun}, pipe it in."
            )
        if flags["stdin"]:
            text = "\n\n".join(filter(None, (text, read_standard_input())))
            check_length(len(text))
        elif flags["request"] != "-":
            warn_if_unread(f"Add --stdin to put it after the {noun}.")
    elif flags["text"] == "-" or flags["stdin"] or (piped and flags["request"] is None):
        text = read_standard_input()
    else:
        text = ""
        if flags["request"] not in (None, "-"):
            warn_if_unread("Add --stdin to send it after the request's messages.")
    if required and not text.strip():
        raise UsageError(f"There is no {noun}. Give one as an argument, with --file, or in a pipe.")
    return text


async def run_panes(
    workbench: Workbench,
    start: Callable[[], None],
    printer: Printer,
    afterwards: Afterwards | None = None,
) -> int:
    """Start the panes, print them as they change, and return the exit status."""
    log = ProgressLog(workbench, printer)
    write_failures: list[OSError] = []

    def show(pane: Pane) -> None:
        if write_failures:
            return
        try:
            log.clear_ticker()
            printer.update(pane)
            log.update(pane)
        except OSError as error:  # the pipe has closed, which must not count as a model's failure
            write_failures.append(error)
            workbench.cancel_all()

    def report(pane: Pane, progress: str) -> None:
        log.activity = progress
        workbench.announce(pane)

    statuses = set[Status]()
    workbench.listeners.append(show)
    on_interrupt(workbench.cancel_all)
    start()
    await workbench.wait()
    if afterwards and all(pane.status is not Status.CANCELLED for pane in workbench.panes):
        more = await until_interrupted(afterwards(workbench, report))
        if more.cancelled() or more.result():
            statuses.add(Status.CANCELLED if more.cancelled() else Status.FAILED)
        log.clear_ticker()
    if write_failures:
        raise write_failures[0]
    statuses |= {pane.status for pane in workbench.panes}
    if Status.CANCELLED in statuses:
        return INTERRUPTED
    return FAILED if Status.FAILED in statuses else 0


async def _run(
    workbench: Workbench,
    start: Callable[[], None],
    afterwards: Afterwards | None,
    printer: Printer,
    recorder: Recorder | None,
) -> int:
    if recorder:
        recorder.warn = print_error
    try:
        status = await run_panes(workbench, start, printer, afterwards)
    finally:
        await workbench.aclose()
        if recorder:
            on_interrupt(recorder.stop_waiting)
            await recorder.aclose()
    printer.finish(recorder.number if recorder else None)
    return status
