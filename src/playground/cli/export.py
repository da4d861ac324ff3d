"""`playground export`: a saved comparison as a file."""

import sys
from collections.abc import Sequence
from pathlib import Path

from playground.cli.history import saved_history
from playground.cli.parser import Parser
from playground.core.comparison import Comparison
from playground.core.errors import UsageError
from playground.core.text import printable
from playground.formatting.exports import FORMATS, export, format_of, render
from playground.formatting.exports.document import open_document
from playground.storage.history import History, history_path


def build_parser() -> Parser:
    parser = Parser(
        prog="playground export",
        description="Write a saved comparison to a file, or to standard output.\n\nformats:\n"
        + "\n".join(f"  {name:10}{form.summary}" for name, form in FORMATS.items()),
    )
    add = parser.add_argument
    add("source", nargs="?", default="last", metavar="ID",
        help="from playground history, or a JSON export; default: last")  # fmt: skip
    add("-o", "--output", type=Path, metavar="FILE", help="its ending chooses the format")
    add("--format", choices=FORMATS, help="default: by the file's ending, or else json")
    add("--force", action="store_true", help="replace the file if it is there")
    return parser


def entry_number(source: str, history: History) -> int | None:
    """Return the entry of history that `source` names, or None if it names a file."""
    if source != "last":
        return int(source) if source.isdecimal() and len(source) < 20 else None
    if not (history_path().exists() and (latest := history.find(limit=1))):
        raise UsageError("History is empty. Run a prompt first.")
    return latest[0].id


def load(source: str) -> Comparison:
    with saved_history() as history:
        number = entry_number(source, history)
        return open_document(Path(source)) if number is None else history.load(number)[0]


def main(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_args(argv)
    path = None if arguments.output == Path("-") else arguments.output
    name = arguments.format or (format_of(path) if path else "json")
    if name is None:
        raise UsageError(f"The ending of {path} names no format. Choose one with --format.")
    comparison = load(arguments.source)
    if path:
        export(comparison, name, path, arguments.force)
    else:
        text = render(comparison, name)
        shown = printable(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text
        sys.stdout.buffer.write(shown.encode())
    return 0
