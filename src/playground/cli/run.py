"""`playground run`: one prompt, no interface."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from playground.cli.headless import EXIT_STATUSES, add_text_options, run_headless
from playground.cli.options import add_shared_options
from playground.cli.parser import Parser
from playground.session.conversation import follow_up
from playground.session.workbench import Workbench

if TYPE_CHECKING:
    from playground.logged.draft import Draft


def build_parser() -> Parser:
    parser = Parser(
        prog="playground run",
        usage="playground run -m MODEL... [OPTIONS] [PROMPT]",
        description="Send one prompt to each model, and print the replies in the order of -m.",
        epilog=EXIT_STATUSES,
    )
    add_text_options(parser, "prompt")
    add_shared_options(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    return run_headless(parser, parser.parse_args(argv), "prompt", _start)


def _start(workbench: Workbench, prompt: str, draft: "Draft | None") -> None:
    if draft is None:
        follow_up(workbench, prompt)
        return
    from playground.session import drafts

    drafts.add_prompt(workbench, draft, prompt)
    drafts.send(workbench, draft)
