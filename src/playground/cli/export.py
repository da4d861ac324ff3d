"""`playground export`: a saved run of any kind as a file."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from playground.cli.history import saved_history
from playground.cli.parser import Parser
from playground.core.errors import UsageError
from playground.core.text import printable
from playground.reports.formats import (
    VERDICT_FORMATS,
    check_writable,
    format_of,
    render,
    write_report,
)
from playground.runs import find_run


def build_parser() -> Parser:
    parser = Parser(
        prog="playground export",
        description="Write a saved run to a file, or to standard output.\n\nformats:\n"
        + "\n".join(f"  {name:10}{form.summary}" for name, form in VERDICT_FORMATS.items()),
    )
    add = parser.add_argument
    add("source", nargs="?", default="last", metavar="ID",
        help="from playground history, or a JSON export; default: the last comparison")  # fmt: skip
    add("-o", "--output", type=Path, metavar="FILE", help="its ending chooses the format")
    add("--format", choices=VERDICT_FORMATS, help="default: by the file's ending, or else json")
    add("--force", action="store_true", help="replace the file if it is there")
    return parser


def print_pieces(pieces: Iterable[str]) -> None:
    """Print a file's text as it is, or on a terminal with its control characters made harmless."""
    terminal = sys.stdout.isatty()
    for piece in pieces:
        shown = printable(piece.replace("\r\n", "\n")) if terminal else piece
        sys.stdout.buffer.write(shown.encode())


def main(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_args(argv)
    path = None if arguments.output == Path("-") else arguments.output
    if path and not (arguments.format or format_of(path, VERDICT_FORMATS)):
        raise UsageError(f"The ending of {path} names no format. Choose one with --format.")
    if path:
        check_writable(path, arguments.force)
    with saved_history() as history:
        kind, number, record = find_run(arguments.source, history)
        report = kind.report(record if number is None else kind.load(history, number), number)
        if path:
            write_report(report, path, arguments.force, arguments.format)
        else:
            print_pieces(render(report, arguments.format or "json"))
    return 0
