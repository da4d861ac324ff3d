"""`playground run`: one prompt, no interface."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import starmap
from typing import TYPE_CHECKING

from playground.cli.headless import EXIT_STATUSES, OnProgress, add_text_options, run_headless
from playground.cli.options import add_shared_options
from playground.cli.parser import Parser
from playground.client.repeated_sampling import check_samples, draw_samples
from playground.core.conversation_tree import Turn
from playground.core.samples import Samples
from playground.session.conversation import follow_up
from playground.session.pane import Pane
from playground.session.workbench import Workbench

if TYPE_CHECKING:
    from playground.importers.draft import Draft


def build_parser() -> Parser:
    parser = Parser(
        prog="playground run",
        usage="playground run -m MODEL... [OPTIONS] [PROMPT]",
        description="Send one prompt to each model, and print the replies in the order of -m.",
        epilog=EXIT_STATUSES,
    )
    add_text_options(parser, "prompt")
    parser.add_argument(
        "--samples", type=int, metavar="N", help="ask N times, and count the distinct answers"
    )
    add_shared_options(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    flags, afterwards = parser.read(argv), None
    if flags["samples"] is not None:
        afterwards = partial(_draw_samples, check_samples(flags["samples"]))
    return run_headless(parser, flags, "prompt", ask, afterwards)


async def _draw_samples(count: int, workbench: Workbench, report: OnProgress) -> bool:
    async def draw(pane: Pane, turn: Turn) -> bool:
        samples = turn.samples = Samples()

        def changed() -> None:
            report(pane, f"{samples.count + samples.failed:,} of {count:,} samples")

        await draw_samples(workbench.client, turn.reply, count, samples, changed)
        return samples.failed > 0

    turns = [(pane, turn) for pane in workbench.panes if (turn := pane.tree.current)]
    if workbench.limiter.sequential:  # or the models would be loaded again for each sample
        failures = [await draw(*pair) for pair in turns]
    else:
        failures = await asyncio.gather(*starmap(draw, turns))
    return any(failures)


def ask(workbench: Workbench, prompt: str, draft: "Draft | None") -> None:
    if draft is None:
        follow_up(workbench, prompt)
        return
    from playground.session import drafts

    drafts.add_prompt(workbench, draft, prompt)
    drafts.send(workbench, draft)
