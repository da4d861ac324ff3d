"""The options of `playground eval`."""

import argparse
import os
from pathlib import Path

from playground.checks import Check
from playground.cli.options import add_shared_options
from playground.cli.parser import Parser
from playground.cli.repeats import UsuallyShared
from playground.core.text import well_formed
from playground.reports import formats

FORMATS = ("text", *formats.FORMATS)
_EPILOG = """\
examples:
  playground eval -m ollama:qwen3:4b tickets.csv --prompt 'Which team? {{ text }}' \\
    --check contains --expect '{{ team }}' -o report.html
  playground eval -m llama:./model.gguf tickets.csv --prompt 'Which team? {{ text }}' \\
    --choice billing --choice account --choice technical --expect '{{ team }}'
  playground eval --resume 7

exit status: 0 all answered, 1 a request failed or no reply got a verdict, 2 bad usage or data,
3 not sure to reach --fail-under, 130 interrupted"""


def build_parser() -> Parser:
    parser = Parser(
        prog="playground eval",
        usage="playground eval -m MODEL... DATA [OPTIONS]",
        description="Run every row of a file under each model, judge the answers, and sum them up."
        "\nTemplates name a row's columns, as in '{{ text }}'.",
        epilog=_EPILOG,
    )
    add = parser.add_argument_group("the rows").add_argument
    add("path", nargs="?", metavar="DATA", help="CSV, TSV, JSONL, JSON or xlsx; - reads stdin")
    add("--prompt", action=UsuallyShared, type=well_formed, metavar="TEMPLATE",
        help="default: the column prompt, or messages; may differ by model")  # fmt: skip
    add("--limit", type=int, metavar="N", help="only the first rows")
    add("--encoding", metavar="NAME", help="of a file that is not UTF-8, such as windows-1252")
    add("--sheet", type=well_formed, metavar="NAME", help="of a workbook")

    add = parser.add_argument_group(
        "judging (with none of these, replies are collected)"
    ).add_argument
    add(
        "--expect", type=well_formed, metavar="TEMPLATE", help="the right answer, or a list of them"
    )
    add("--expect-index", type=well_formed, metavar="TEMPLATE",
        help="the right choice's place, from 0")  # fmt: skip
    add("--check", type=Check, choices=list(Check), help="how a reply is checked; default: equals")
    add("--exact", action="store_true", default=None, help="forgive nothing, not even case")
    add("--choice", type=well_formed, action="extend", nargs="+", metavar="TEXT",
        help="answers to rank by logprob; repeatable")  # fmt: skip
    add("--choices", type=well_formed, metavar="COLUMN", help="holds each row's list of them")
    add("--target", type=well_formed, metavar="TEMPLATE", help="a continuation to score")

    add = parser.add_argument_group("the run").add_argument
    add("--repeat", type=int, metavar="N", help="ask each row so many times")
    add("--jobs", type=int, metavar="N", help="the most requests in flight; default: 8")
    add("--resume", type=int, metavar="ID", help="send only what that run lacks")
    add("--baseline", type=int, metavar="ID", help="show what was fixed or broke since that run")
    add("--fail-under", type=float, metavar="ACCURACY", help="exit with 3 below it, such as 0.8")
    add("--format", choices=FORMATS, default="text", help="of standard output; default: text")
    add("-o", "--output", type=Path, action="append", default=[], metavar="FILE",
        help="write a report too, in the format of its ending; repeatable")  # fmt: skip
    add("--force", action="store_true", help="replace a report that is there")
    add_shared_options(parser, one_request=False)
    return parser


def parse(parser: Parser, argv: list[str]) -> argparse.Namespace:
    arguments = parser.parse_args(argv)
    if arguments.path is None and arguments.choice and arguments.resume is None:
        # --choice takes every word after it, and so the file too if that comes last.
        last = arguments.choice[-1]
        if last == "-" or Path(last).suffix or os.path.lexists(last):
            arguments.path = arguments.choice.pop()
    # A shell variable that is not set gives an empty text.
    for name in ("prompt", "expect", "expect_index", "choices", "target"):
        if any(each.get(name) == "" for each in (vars(arguments), *arguments.own.values())):
            parser.error(f"--{name.replace('_', '-')} is empty. Fill it in, or leave it out")
    if arguments.resume is not None and arguments.baseline is not None:
        parser.error("A resumed run keeps its own baseline, so leave out --baseline")
    arguments.choice = arguments.choice and tuple(arguments.choice)
    return arguments
