"""The command of any registered kind of run, such as `eval`, `why` or `diff`."""

import asyncio
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

from playground.cli import headless
from playground.cli.export import print_pieces
from playground.cli.gc_tuning import collect_rarely
from playground.cli.history import open_history, saved_history
from playground.cli.main import FAILED, INTERRUPTED, TOO_LOW, print_error
from playground.cli.options import (
    add_model_options,
    add_name_option,
    add_shared_options,
    build_registry,
    named_panes,
    own_options,
    plain_options,
    saves_history,
)
from playground.cli.parser import Flags, Parser
from playground.cli.printers import Printer
from playground.cli.repeats import UsuallyShared
from playground.cli.run import ask
from playground.cli.score import score
from playground.cli.views import ProgressLine, print_view
from playground.client.model_client import ModelClient
from playground.config.loading import load_config
from playground.core.comparison import comparison_of
from playground.core.conversation_tree import Turn
from playground.core.errors import UsageError
from playground.core.events import Status
from playground.core.text import one_line, printable, well_formed
from playground.reports.formats import check_output, render, write_report
from playground.runs import job_class
from playground.runs.job import Context, Input, Job, Option, Outcome, Progress, Spec
from playground.runs.saving import HistoryWriter
from playground.session import drafts
from playground.session.recorder import Recorder

_EVERY_S = 0.2
_GIVE_A_PROMPT = ("text", "file", "stdin", "request")
_STATUSES = {
    Outcome.COMPLETED: 0,
    Outcome.FAILED: FAILED,
    Outcome.TOO_LOW: TOO_LOW,
    Outcome.CANCELLED: INTERRUPTED,
}


def build_parser(command: str) -> Parser:
    job = job_class(command)
    noun = Input.REPLIES.value if job.INPUT is Input.REQUEST else job.INPUT.value
    takes = "DATA [OPTIONS]" if job.INPUT is Input.ROWS else f"[OPTIONS] [{noun.upper()}]"
    parser = Parser(
        prog=f"playground {command}",
        usage=f"playground {command} -m MODEL... {takes}",
        description=job.DESCRIPTION,
        epilog=job.EPILOG or headless.EXIT_STATUSES,
    )
    if job.INPUT is Input.ROWS:
        about = (
            "CSV, TSV, JSONL, JSON, xlsx or Parquet" + ", or a suite's TOML" * job.TAKES_SETTINGS
        )
        about += "; - reads stdin"
        parser.add_argument("path", nargs="?", metavar="DATA", help=about)
    else:
        headless.add_text_options(parser, noun, formats=())
    if job.INPUT is Input.REPLIES:
        given = parser.add_mutually_exclusive_group().add_argument
        given("--reply", type=well_formed, metavar="TEXT", help="default: the model writes one")
        given("--logged-reply", action="store_true", help="use the reply that --request holds")
    add = parser.add_argument_group(f"options of {command}").add_argument
    for option in job.OPTIONS:
        add(f"--{option.name.replace('_', '-')}", help=option.help, **_flag_settings(option))
    add = parser.add_argument_group("output").add_argument
    add("--format", choices=("text", *job.FORMATS), default="text", help="of stdout; default: text")
    add("-o", "--output", type=Path, action="append", default=[], metavar="FILE",
        help="write a report too, in the format of its ending; repeatable")  # fmt: skip
    add("--force", action="store_true", help="replace a report that is there")
    if job.INPUT is Input.TEXT or not job.TAKES_SETTINGS:
        add_model_options(parser)
        add_name_option(parser)
        parser.set_defaults(lineup=None, request=None)
    else:
        add_shared_options(parser, one_request=job.INPUT is not Input.ROWS)
    return parser


def _flag_settings(option: Option) -> dict[str, Any]:
    if option.type is bool:
        return {"action": "store_true", "default": None}
    settings = {"type": option.type, "metavar": option.metavar, "choices": option.choices}
    if option.type is list:
        return {**settings, "type": well_formed, "action": "extend", "nargs": "+"}
    if option.repeatable:
        return {**settings, "action": "append"}
    return {**settings, "action": UsuallyShared if option.per_model else None}


def main(command: str, argv: Sequence[str]) -> int:
    kind, parser = job_class(command), build_parser(command)
    flags = parser.read(argv)
    try:
        kind.check_flags(flags)
    except UsageError as error:
        parser.error(str(error))
    check = partial(check_output, replace=flags["force"], formats=kind.FORMATS)
    reports = {path: check(path, input_path=flags.get("path") or "") for path in flags["output"]}
    config = load_config(flags["config"])
    saves, writer = saves_history(flags, config), HistoryWriter(open_history(), interactive=True)
    line = _JobProgress()
    save = partial(writer.save, "run", line.notify) if saves else None
    with asyncio.Runner() as loop:
        context = Context(
            ModelClient(build_registry(config, flags["keep_loaded"])), config, save, line.notify
        )
        try:
            job = _make_job(kind, parser, flags, context, loop)
            with redirect_stdout(sys.stderr):  # the user's own code may print
                job.prepare()
                for path in reports:
                    check(path, input_path=job.input_path)
                if saves and job.SAVES_AS_IT_GOES:
                    _wait_for_history()
                context.client.limiter.sequential |= job.sequential
                loop.run(_run(job, writer, line))
        finally:
            loop.run(context.client.aclose())
            loop.run(writer.aclose())
    # The loop has given Ctrl+C back, so that it can stop a long report.
    with closing(job):
        if not job.has_begun:
            return INTERRUPTED
        written = _write_reports(job, reports if job.has_results else {}, flags)
        _print_results(job, flags)  # after the reports, since the pipe may close
        return _STATUSES[job.outcome] if written or job.cancelled else FAILED


def _make_job(
    kind: type[Job], parser: Parser, flags: Flags, context: Context, loop: asyncio.Runner
) -> Job:
    """Read the input that the kind takes. Replies are written first, as `run` would write them."""
    options, client = plain_options(flags), context.client
    if kind.INPUT in (Input.TEXT, Input.ROWS):
        panes = named_panes(flags, client.registry)
        text = headless.read_text(flags, "text", True) if kind.INPUT is Input.TEXT else ""
        return kind(Spec(panes, options, own_options(flags), text), context)
    if kind.USUAL_PROMPT and not any(flags[name] for name in _GIVE_A_PROMPT):
        flags = {**flags, "text": kind.USUAL_PROMPT}
    workbench, prompt, draft = headless.set_up(parser, flags, "prompt", context.config, client)
    if kind.INPUT is Input.REQUEST:
        unsent = comparison_of([*map(Turn.of, drafts.unsent(workbench, draft, prompt))])
        return kind(Spec(workbench.setups, options, comparison=unsent), context)
    start = partial(ask, workbench, prompt, draft)
    if flags["reply"] or flags["logged_reply"]:
        start = partial(score, workbench, flags["reply"] or "", draft, prompt)
    if context.save:  # from the first token on, so that a kill loses nothing
        workbench.name, recorder = flags["name"] or "", Recorder(workbench, open_history())
        recorder.warn, context = context.notify, context._replace(recorder=recorder)
    loop.run(headless.run_panes(workbench, start, Printer(workbench)))
    job = kind(Spec(workbench.setups, options, comparison=workbench.comparison), context)
    job.cancelled = any(pane.status is Status.CANCELLED for pane in workbench.panes)
    return job


def _wait_for_history() -> None:
    """Wait for any lock on history now, while the wait can be announced and Ctrl+C ends it."""
    with saved_history() as history:
        history.database.patience_s = math.inf
        with history.database.transaction(write=True):
            pass


class _JobProgress(ProgressLine):
    _shown = Progress()

    def notify(self, text: str) -> None:
        self.close()
        print_error(text)

    def update(self, progress: Progress) -> None:
        if progress.heading != self._shown.heading:
            self.close()
            self.write(f"{one_line(progress.heading)}\n")
        if progress.problem != self._shown.problem:
            waits = f"{progress.problem} The run waits, and goes on when it can save."
            self.notify(one_line(waits) if progress.problem else "Saving works again.")
        if progress.text:
            self.show(progress.share, progress.text)
        self._shown = progress


async def _run(job: Job, writer: HistoryWriter, line: _JobProgress) -> None:
    """Run the job. A signal stops its work, or else its wait for history."""
    collect_rarely()
    task, recorder = asyncio.create_task(job.run()), job.context.recorder

    def interrupt() -> None:
        if job.is_saving:
            (recorder or writer).stop_waiting()
        elif not task.cancelling():
            task.cancel()

    headless.on_interrupt(interrupt)
    with closing(line):
        while not task.done():
            await asyncio.wait([task], timeout=_EVERY_S)
            line.update(job.progress)
            if recorder:
                recorder.touch()
    if not task.cancelled():
        task.result()


def _write_reports(job: Job, reports: Mapping[Path, str], flags: Flags) -> bool:
    """Write each report, and return whether all were. Results that would be lost are printed."""
    failed = 0
    for path, name in reports.items():
        try:
            write_report(job.output(), path, flags["force"], name)
        except UsageError as error:
            print_error(str(error))
            failed += 1
    if failed and job.is_in_history:
        print_error(f"The results are in history: playground export {job.number} -o FILE")
    elif failed and failed == len(reports) and flags["format"] == "text":
        print_error("So that they are not lost, the results are printed as JSON lines.")
        print_pieces(render(job.report(), "jsonl"))
    return not failed


def _print_results(job: Job, flags: Flags) -> None:
    if is_text := flags["format"] == "text":
        for piece in job.view():
            print(printable(piece)) if isinstance(piece, str) else print_view(piece)
    else:
        print_pieces(render(job.report(), flags["format"]))
    sys.stdout.flush()
    for finding in job.findings(is_text):
        print_error(finding)
    opens = f"{job.OPEN_HINT}: playground --open {job.number}" if job.number and is_text else ""
    with suppress(OSError):  # the terminal may have gone
        for hint in filter(None, (opens, job.next_step(flags["output"]))):
            print(hint, file=sys.stderr)
