"""`playground score`: the probabilities of a given text."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from playground.cli.headless import EXIT_STATUSES, add_text_options, run_headless
from playground.cli.options import add_shared_options
from playground.cli.parser import Parser
from playground.core.errors import UsageError
from playground.core.messages import Message
from playground.core.sweep import Sweep
from playground.core.text import well_formed
from playground.session.scoring import score_text
from playground.session.workbench import Workbench

if TYPE_CHECKING:
    from playground.importers.draft import Draft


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
    flags = parser.read(argv)
    if not flags["prompt"] and flags["request"] is None:
        given = [flags, *flags["own"].values()]
        swept = {Sweep.parse(text).name for each in given for text in each.get("sweep", ())}
        given.append(dict.fromkeys(swept, "chat"))
        if any(g.get("mode") == "chat" or g.get("system") or g.get("prefill") for g in given):
            parser.error("--system, --system-file, --prefill and --mode chat need --prompt")
        if flags["image"] or any(g.get("tools") or g.get("schema") for g in given):
            parser.error("--tools, --schema and --image need --prompt or --request")
    return run_headless(parser, flags, "text", partial(score, prompt=flags["prompt"]))


def score(workbench: Workbench, text: str, draft: "Draft | None", prompt: str) -> None:
    if draft is None:
        score_text(workbench, text, prompt)
        return
    from playground.session import drafts

    reply = Message.of("assistant", text) if text else None if prompt else draft.reply
    if reply is None:
        raise UsageError("The log holds no reply to this request. Give the text to score.")
    drafts.add_prompt(workbench, draft, prompt)
    drafts.score(workbench, draft, reply)
