"""`playground score`: the probabilities of a given text."""

from collections.abc import Sequence
from functools import partial

from playground.cli.headless import EXIT_STATUSES, add_text_options, run_headless
from playground.cli.options import add_shared_options
from playground.cli.parser import Parser
from playground.core.text import well_formed
from playground.session.scoring import score_text


def build_parser() -> Parser:
    parser = Parser(
        prog="playground score",
        usage="playground score -m MODEL... [OPTIONS] [TEXT]",
        description="Print how likely each model finds a text: by token, as perplexity, and in\n"
        "bits per byte.",
        epilog=EXIT_STATUSES,
    )
    add_text_options(parser, "text")
    parser.add_argument(
        "--prompt",
        default="",
        type=well_formed,
        metavar="TEXT",
        help="score the text as the reply to this; without it, the text stands alone",
    )
    add_shared_options(parser, explained=["top_n"])
    return parser


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if not arguments.prompt and (arguments.system or arguments.prefill or arguments.mode == "chat"):
        parser.error("--system, --prefill and --mode chat need --prompt")
    return run_headless(parser, arguments, "text", partial(score_text, prompt=arguments.prompt))
