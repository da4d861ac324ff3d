"""`playground diff`: where a quantisation or a fine-tune parts from its original."""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from playground.cli.export import print_pieces
from playground.cli.headless import add_text_options, read_text, until_interrupted
from playground.cli.history import save_patiently
from playground.cli.main import FAILED, INTERRUPTED, print_error
from playground.cli.options import add_model_options, build_workbench
from playground.cli.parser import Parser
from playground.cli.views import ProgressLine, print_view
from playground.client.model_client import ModelClient
from playground.config.loading import load_config
from playground.core.diff import Diff
from playground.core.errors import UsageError
from playground.core.text import well_formed
from playground.reports.formats import FORMATS, check_output, render, write_report
from playground.runs.diff.report import findings, input_differences
from playground.runs.diff.store import save_diff
from playground.runs.diff.views import DiffReport, diff_view
from playground.runs.diff.work import Differ, diff_request


def build_parser() -> Parser:
    parser = Parser(
        prog="playground diff",
        usage="playground diff -m REFERENCE -m MODEL... [OPTIONS] [TEXT]",
        description="Measure each model's KL divergence from the first, at every token of a text."
        "\nThe models run on this machine, and share a vocabulary.",
        epilog="exit status: 0 all compared, 1 a model failed, 2 bad usage or no shared vocabulary,"
        "\n130 interrupted",
    )
    add_text_options(parser, "text", ("text", *FORMATS))
    add = parser.add_argument
    add("--window", type=int, metavar="N",
        help="measure the second half of each N tokens, as llama-perplexity does")  # fmt: skip
    add("--prompt", type=well_formed, default="", metavar="TEXT",
        help="take the text as the reply to this, in each model's own chat template")  # fmt: skip
    add("--system", type=well_formed, default="", metavar="TEXT", help="goes before --prompt")
    add("-o", "--output", type=Path, action="append", default=[], metavar="FILE",
        help="write a report too, in the format of its ending; repeatable")  # fmt: skip
    add("--force", action="store_true", help="replace a report that is there")
    add_model_options(parser)
    parser.set_defaults(lineup=None, request=None)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if len(arguments.model) < 2:
        parser.error("Name the reference with -m, and then each model to compare with it")
    reports = {p: check_output(p, arguments.force) for p in arguments.output}
    config = load_config(arguments.config)
    workbench = build_workbench(arguments, config)
    workbench.limiter.sequential = arguments.sequential
    request = diff_request(read_text(arguments, "text", True), arguments.prompt, arguments.system)
    models = [(pane.model, pane.label) for pane in workbench.panes]
    differ = Differ(workbench.client, models, request, arguments.window)
    finished = asyncio.run(_run(differ, workbench.client))

    diff, saves = differ.diff, config.history and not arguments.no_history
    number = _save(diff) if saves and diff.reference.logprobs else None
    wanted = reports.items() if finished or diff.reference.logprobs else ()
    # These go first, since the pipe may close.
    written = [
        _write(path, DiffReport(diff, number), name, arguments.force) for path, name in wanted
    ]
    _print_results(diff, number, arguments)
    if not finished:
        return INTERRUPTED
    return FAILED if not all(written) or any(each.error for each in diff.models) else 0


def _write(path: Path, report: DiffReport, name: str, force: bool) -> bool:
    try:
        write_report(report, path, force, name)
    except UsageError as error:
        print_error(str(error))
        return False
    return True


async def _run(differ: Differ, client: ModelClient) -> bool:
    """Run the diff, and return False if the user stopped it."""
    try:
        with closing(ProgressLine()) as progress:
            differ.on_change = lambda: progress.show(differ.share_done, differ.progress_text)
            task = await until_interrupted(differ.run())
    finally:
        await client.aclose()
    if not task.cancelled():
        task.result()
    return not task.cancelled()


def _save(diff: Diff) -> int | None:
    try:
        return save_patiently(lambda database: save_diff(database, diff))
    except UsageError as error:
        print_error(f"This diff was not saved. {error}")
        return None


def _print_results(diff: Diff, number: int | None, arguments: argparse.Namespace) -> None:
    if arguments.format != "text":
        print_pieces(render(DiffReport(diff, number), arguments.format))
    elif diff.reference.logprobs:
        print_view(diff_view(diff))
    sys.stdout.flush()
    is_shown = arguments.format == "text" and diff.reference.logprobs
    for finding in (*([] if is_shown else input_differences(diff)), *findings(diff)):
        print_error(finding)
    if number and arguments.format == "text":
        print(f"To see it token by token: playground --open {number}", file=sys.stderr)
