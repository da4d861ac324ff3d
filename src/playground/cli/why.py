"""`playground why`: how much each part of a prompt caused the reply."""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from playground.cli.headless import EXIT_STATUSES, Report, add_text_options, run_headless
from playground.cli.main import print_error
from playground.cli.options import add_shared_options
from playground.cli.parser import Parser
from playground.cli.printers import Printer, write_json
from playground.cli.run import ask
from playground.cli.score import score
from playground.cli.views import print_view
from playground.config.loading import Config
from playground.core.attribution import Attribution, Unit
from playground.core.errors import UsageError
from playground.core.events import Status
from playground.core.request import ModelRef
from playground.core.samples import answer_text
from playground.core.text import printable, well_formed
from playground.reports.tables import tables_view
from playground.runs.why.report import VERSION, findings, ranking_table, why_json
from playground.runs.why.work import Attributor, attribution_for
from playground.session.pane import Pane
from playground.session.scoring import local_models
from playground.session.workbench import Workbench

if TYPE_CHECKING:
    from playground.importers.draft import Draft

_ADD_A_MODEL = "Add a local model with -m, and the reply is examined under it."
_NO_SCORER = f"This model cannot score a text, which why needs. {_ADD_A_MODEL}"


class WhyPrinter(Printer):
    def __init__(self, form: str, workbench: Workbench, config: Config) -> None:
        super().__init__(workbench)
        self._form = form

    def finish(self, history_id: int | None) -> None:
        turns = [turn for pane in self._workbench.panes if (turn := pane.tree.current)]
        if self._form == "json":
            write_json({"version": VERSION, "id": history_id, "results": [*map(why_json, turns)]})
        for turn in turns:
            for each in turn.attributions:
                if self._form == "text" and each.tokens:
                    print(printable(answer_text(turn.reply)), end="\n\n")
                    print_view(tables_view([ranking_table(turn.reply, each)]))
                    print(flush=True)
                for finding in findings(each):
                    if finding not in turn.reply.notices:
                        print_error(f"{each.model}: {finding}")
        if history_id and self._form == "text" and any(turn.attributions for turn in turns):
            how = f"playground --open {history_id}"
            print(f"To see it token by token: {how}", file=sys.stderr)


def build_parser() -> Parser:
    parser = Parser(
        prog="playground why",
        usage="playground why -m MODEL... [OPTIONS] [PROMPT]",
        description="Cut each source out of the prompt, and print how much that changes the\n"
        "logprob of the reply. A positive effect means that the source made the reply likelier.",
        epilog=EXIT_STATUSES,
    )
    add_text_options(parser, "prompt", ("text", "json"))
    given = parser.add_mutually_exclusive_group().add_argument
    given("--reply", type=well_formed, metavar="TEXT", help="default: the model writes one")
    given("--logged-reply", action="store_true", help="explain the reply that --request holds")
    add = parser.add_argument
    add("--by", type=Unit, choices=list(Unit), default=Unit.SENTENCE, help="default: sentence")
    add("--exhaustive", action="store_true", help="measure every source of a long prompt alone")
    add_shared_options(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.reply == "":
        parser.error("--reply cannot be empty")
    if arguments.logged_reply and arguments.request is None:
        parser.error("--logged-reply needs --request")
    start, explain = partial(_start, arguments), partial(_explain, arguments)
    return run_headless(parser, arguments, "prompt", start, explain, WhyPrinter)


def _start(
    arguments: argparse.Namespace, workbench: Workbench, prompt: str, draft: "Draft | None"
) -> None:
    if arguments.reply or arguments.logged_reply:
        score(workbench, arguments.reply or "", draft, prompt)
    else:
        ask(workbench, prompt, draft)


async def _explain(arguments: argparse.Namespace, workbench: Workbench, report: Report) -> bool:
    client, failed = workbench.client, False
    local = await local_models(workbench)
    for pane in workbench.panes:
        if (turn := pane.tree.current) is None or turn.reply.error:
            continue
        own = [pane.model] if pane.capabilities and pane.capabilities.scores else []
        attribution = _failed(pane.model, _NO_SCORER)
        # Only its answer shows whether a server can score.
        for model in dict.fromkeys([*own, *local[:1]]):
            try:
                plan = partial(attribution_for, turn, model, arguments.by, arguments.exhaustive)
                attribution = await asyncio.to_thread(plan)
            except UsageError as error:
                attribution = _failed(model, str(error))
                break
            turn.attributions = [attribution]
            await _measure(Attributor(client, turn.reply, attribution), pane, report)
            if attribution.tokens or model in local:
                break
            attribution.error += f" {_ADD_A_MODEL}"
        turn.attributions = [attribution]
        failed |= bool(attribution.error)
    return failed


def _failed(model: ModelRef, message: str) -> Attribution:
    return Attribution(str(model), Unit.SENTENCE, [], [], status=Status.FAILED, error=message)


async def _measure(attributor: Attributor, pane: Pane, report: Report) -> None:
    if not await attributor.is_free():
        model, count = attributor.attribution.model, attributor.most_requests
        print_error(f"{model}: This takes up to {count:,} requests to score.")
    attributor.on_change = lambda: report(pane, attributor.progress_text)
    await attributor.run()
