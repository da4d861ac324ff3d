"""`playground embed`: a row of numbers for each text."""

import asyncio
import json
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from playground.cli.headless import EXIT_STATUSES, until_interrupted
from playground.cli.main import FAILED, INTERRUPTED, print_error
from playground.cli.options import add_model_options, build_workbench
from playground.cli.parser import Flags, Parser
from playground.cli.standard_input import read_standard_input, warn_if_unread
from playground.cli.views import ProgressLine
from playground.client.embedding import Embedder
from playground.config.files import read_prompt
from playground.config.loading import load_config
from playground.core.embedding import INPUT_TYPES, Embedded, EmbeddingRequest
from playground.core.errors import ModelError, UsageError
from playground.core.text import well_formed
from playground.reports.embeddings import embedding_json
from playground.reports.results import VERSION
from playground.session.workbench import Workbench


def build_parser() -> Parser:
    parser = Parser(
        prog="playground embed",
        usage="playground embed -m MODEL... [OPTIONS] [TEXT...]",
        description="Print each model's embedding of each text, as JSON.",
        epilog=EXIT_STATUSES,
    )
    add = parser.add_argument
    add("texts", nargs="*", type=well_formed, metavar="TEXT", help="or --file, or standard input")
    add("--file", type=Path, metavar="FILE", help="a text on each line")
    add("--format", choices=["json"], default="json", help="default: json")
    add("--dimensions", type=int, metavar="N", help="for a model that can give shorter rows")
    add("--input-type", choices=INPUT_TYPES, default="", help="for a model that tells these apart")
    add("--truncate", action="store_true", help="cut a text that is too long, and say so")
    add_model_options(parser)
    parser.set_defaults(lineup=None)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    flags = parser.read(argv, intermixed=True)
    if not flags["model"]:
        parser.error("Name a model with -m, such as -m openai:text-embedding-3-small")
    workbench = build_workbench(flags, load_config(flags["config"]))
    workbench.limiter.sequential = flags["sequential"]
    options = flags["dimensions"], flags["input_type"], flags["truncate"]
    texts, lines = _texts(flags)
    outcomes = asyncio.run(_run(workbench, EmbeddingRequest(texts, *options).check()))
    if not outcomes:
        return INTERRUPTED
    pairs = list(zip(workbench.panes, outcomes, strict=False))
    results = [embedding_json(pane.model, pane.label, outcome) for pane, outcome in pairs]
    print(json.dumps({"version": VERSION, "lines": lines, "results": results}), flush=True)
    for pane, outcome in pairs:
        for line in outcome.notices if isinstance(outcome, Embedded) else [outcome.message]:
            print_error(f"{pane.model}: {line}")
    if len(outcomes) < len(workbench.panes):
        return INTERRUPTED
    return FAILED if any(isinstance(outcome, ModelError) for outcome in outcomes) else 0


def _texts(flags: Flags) -> tuple[list[str], list[int] | None]:
    """Return the texts, and the number of each one's line if they were read as lines."""
    if flags["texts"] and flags["file"]:
        raise UsageError("Give the texts as arguments or with --file, not both.")
    if flags["file"] or flags["texts"] not in ([], ["-"]):
        warn_if_unread("To embed its lines, give no other text.")
    if flags["texts"] not in ([], ["-"]):
        return list(flags["texts"]), None
    if not (flags["file"] or flags["texts"]) and (not sys.stdin or sys.stdin.isatty()):
        raise UsageError("There is no text. Give some as arguments, with --file, or in a pipe.")
    lines = (read_prompt(flags["file"]) if flags["file"] else read_standard_input()).split("\n")
    texts = {number: text for number, line in enumerate(lines, 1) if (text := line.strip())}
    if max(texts, default=0) > len(texts):
        print_error('Empty lines were left out. "lines" has the number of each row\'s line.')
    return [*texts.values()], [*texts]


async def _run(workbench: Workbench, request: EmbeddingRequest) -> list[Embedded | ModelError]:
    """Return the outcome of each model that ended before any interruption."""
    outcomes, total = list[Embedded | ModelError](), len(request.texts)

    async def embed_all(progress: ProgressLine) -> None:
        for pane in workbench.panes:
            embedder = Embedder(workbench.client, pane.model, request)
            embedder.on_event = progress.show_loading
            embedder.on_rows = lambda done: progress.show(done / total, f"{done:,} of {total:,}")
            try:
                outcomes.append(await embedder.run())
            except ModelError as error:
                outcomes.append(error)

    try:
        with closing(ProgressLine()) as progress:
            task = await until_interrupted(embed_all(progress))
    finally:
        await workbench.aclose()
    if not task.cancelled():
        task.result()
    return outcomes
