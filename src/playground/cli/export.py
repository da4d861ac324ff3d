"""`playground export`: a saved comparison as a file."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from playground.cli.history import saved_history
from playground.cli.parser import Parser
from playground.core.errors import UsageError
from playground.core.text import printable
from playground.history.entries import History, history_path
from playground.reports.exports import FORMATS, export, format_of, render, write_file
from playground.reports.exports.document import open_document
from playground.runs.calls.store import load_call

_JSONL = (".jsonl", ".ndjson")


def build_parser() -> Parser:
    parser = Parser(
        prog="playground export",
        description="Write an entry of history to a file, or to standard output.\n\nformats:\n"
        + "\n".join(f"  {name:10}{form.summary}" for name, form in FORMATS.items())
        + "\n\nA set is written as html, json, jsonl or csv, and a diff as html or json.",
    )
    add = parser.add_argument
    add("source", nargs="?", default="last", metavar="ID",
        help="from playground history, or a JSON export; default: last")  # fmt: skip
    add("-o", "--output", type=Path, metavar="FILE", help="its ending chooses the format")
    add("--format", choices=[*FORMATS, "jsonl"], help="default: by the file's ending, or else json")
    add("--force", action="store_true", help="replace the file if it is there")
    return parser


def entry_number(source: str, history: History) -> int | None:
    """Return the entry of history that `source` names, or None if it names a file."""
    if source != "last":
        return int(source) if source.isdecimal() and len(source) < 20 else None
    if not (history_path().exists() and (latest := history.find(limit=1))):
        raise UsageError("History is empty. Run a prompt first.")
    return latest[0].id


def print_pieces(pieces: Iterable[str]) -> None:
    """Print a file's text as it is, or on a terminal with its control characters made harmless."""
    terminal = sys.stdout.isatty()
    for piece in pieces:
        shown = printable(piece.replace("\r\n", "\n")) if terminal else piece
        sys.stdout.buffer.write(shown.encode())


def main(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_args(argv)
    path = None if arguments.output == Path("-") else arguments.output
    if path and not (arguments.format or format_of(path) or path.suffix.lower() in _JSONL):
        raise UsageError(f"The ending of {path} names no format. Choose one with --format.")
    with saved_history() as history:
        number = entry_number(arguments.source, history)
        kind = "" if number is None else history.kind_of(number)
        if number is not None and kind in ("set", "diff"):
            write = _export_set if kind == "set" else partial(_export_diff, history)
            write(number, arguments.format, path, arguments.force)
            return 0
        name = arguments.format or (format_of(path) if path else "json")
        if name not in FORMATS:
            raise UsageError("A comparison is not written as jsonl. Choose another --format.")
        source = Path(arguments.source)
        if number is None:
            comparison = open_document(source)
        else:
            comparison = (
                load_call(history.database, number) if kind == "call" else history.load(number)[0]
            )
    if path:
        export(comparison, name, path, arguments.force)
    else:
        print_pieces([render(comparison, name)])
    return 0


def _export_set(number: int, name: str | None, path: Path | None, replace: bool) -> None:
    from playground.runs.eval.reports import REPORTS, report, report_format, write_report
    from playground.runs.eval.set_run import SetRun
    from playground.runs.eval.summary import summarise

    name = name or (report_format(path) if path else "json")
    if name not in REPORTS:
        raise UsageError(f"A set is not written as {name}. Choose from: {', '.join(REPORTS)}.")
    with closing(SetRun.open(number)) as run:
        if path:
            write_report(run, summarise(run), name, path, replace)
        else:
            print_pieces(report(run, summarise(run), name))


def _export_diff(
    history: History, number: int, name: str | None, path: Path | None, replace: bool
) -> None:
    from playground.runs.diff.page import diff_format, write_diff
    from playground.runs.diff.store import load_diff

    pieces = write_diff(load_diff(history.database, number), number, diff_format(name, path))
    if path:
        write_file(path, pieces, replace)
    else:
        print_pieces(pieces)
