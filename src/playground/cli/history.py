"""`playground history`: listing, searching, renaming and deleting."""

import json
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from playground.cli.main import print_error
from playground.cli.parser import Parser
from playground.core.errors import UsageError
from playground.core.text import excerpt, one_line, well_formed
from playground.history.entries import FOLDED_KIND, Entry, History, history_path
from playground.reports.quantities import format_count
from playground.runs import DEFAULT_KIND, KINDS, list_runs

VERSION = 1
_DAY_S = 86_400
_USUAL_LIMIT = 20


def build_parser() -> Parser:
    parser = Parser(
        prog="playground history",
        description="List the saved runs, the latest first. Open one with playground --open ID.",
    )
    add = parser.add_argument
    add(
        "words",
        nargs="*",
        metavar="WORD",
        type=well_formed,
        help="list only the entries that have them all",
    )
    add("--kind", choices=KINDS, help="default: all; for --prune, comparison")
    add("--limit", type=int, metavar="N", help="default: 20; 0 lists all")
    add("--format", choices=("text", "json"), default="text", help="default: text")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--rename", type=int, metavar="ID", help="name this entry with the words")
    only("--delete", type=int, metavar="ID", help="delete this entry")
    only("--prune", type=float, metavar="DAYS",
         help="delete the entries of --kind that are older and have no name")  # fmt: skip
    only("--path", action="store_true", help="print where history is kept")
    return parser


def open_history() -> History:
    """Return the user's history, which says on a terminal when it has to be upgraded."""
    history = History(history_path())
    if sys.stderr.isatty():
        history.database.on_upgrade = lambda: print_error("Upgrading history. This is done once.")
    history.database.on_wait = print_error
    return history


@contextmanager
def saved_history() -> Iterator[History]:
    history = open_history()
    with closing(history.database):
        yield history


def main(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_intermixed_args(argv)
    words, kind = " ".join(arguments.words), arguments.kind or ""
    limit = _USUAL_LIMIT if arguments.limit is None else arguments.limit
    if not 0 <= limit < 2**31:
        raise UsageError("--limit takes a count, or 0 for all.")
    if arguments.limit is not None and arguments.prune is not None:
        raise UsageError("--prune deletes all that are older, so leave out --limit.")
    with saved_history() as history:
        number = arguments.rename if arguments.delete is None else arguments.delete
        if kind and number is not None and kind not in (own := history.kinds_of(number)):
            raise UsageError(f"Entry {number} is a {own[0]}, not a {kind}. It was left as it is.")
        if arguments.path:
            print(history_path())
        elif arguments.rename is not None:
            history.rename(arguments.rename, words)
            name = f'"{one_line(words)}"' if words else "by its first prompt again"
            print(f"Entry {arguments.rename} is called {name}.", file=sys.stderr)
        elif arguments.delete is not None:
            if words:
                raise UsageError("--delete takes one ID, and no words.")
            history.delete(arguments.delete)
            print(f"Entry {arguments.delete} is deleted.", file=sys.stderr)
        elif arguments.prune is not None:
            if words or not arguments.prune >= 0:
                raise UsageError("--prune takes an age in days, from 0, and no words.")
            kind = kind or DEFAULT_KIND
            count = history.prune(kind, time.time() - arguments.prune * _DAY_S)
            print(f"Deleted {format_count(count, kind)}.", file=sys.stderr)
        else:
            _list(history, words, limit or -1, kind, arguments.format)
    return 0


def _list(history: History, words: str, limit: int, kind: str, form: str) -> None:
    exists = history_path().exists()  # looking would create the file
    entries = list_runs(history, words, limit, kind) if exists else []
    folded = history.count_folded() if exists and not (words.strip() or kind) else 0
    if form == "json":
        of_kind = entries if kind or not exists else list_runs(history, words, limit, DEFAULT_KIND)
        lists = {f"{kind or DEFAULT_KIND}s": of_kind, "entries": entries}
        fields = {key: [*map(_entry_json, listed)] for key, listed in lists.items()}
        print(json.dumps({"version": VERSION, **fields, "folded_calls": folded}))
        return
    _print_entries(entries)
    if folded:
        count = format_count(folded, f"served {FOLDED_KIND}")
        print(f"{count} not shown. playground history --kind {FOLDED_KIND} lists them.")
    elif not entries:
        print("Nothing was found.", file=sys.stderr)


def _entry_json(entry: Entry) -> dict[str, object]:
    return {key: value for key, value in entry._asdict().items() if key != "state"}


def _print_entries(entries: list[Entry]) -> None:
    digits = max((len(str(entry.id)) for entry in entries), default=0)
    kinds = max((len(entry.kind) for entry in entries), default=0)
    for entry in entries:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.updated))
        start = f"{entry.id:>{digits}}  {when}  {entry.kind:{kinds}}  "
        room = max(20, shutil.get_terminal_size((120, 0)).columns - len(start))
        print(start + one_line(excerpt(entry.title, room)))
        for line in filter(None, (entry.match, f"{entry.headline} · {', '.join(entry.models)}")):
            print(" " * len(start) + one_line(excerpt(line, room)))
