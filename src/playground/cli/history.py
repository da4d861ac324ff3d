"""`playground history`: listing, searching, renaming and deleting."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from playground.cli.main import print_error
from playground.cli.parser import Parser
from playground.core.errors import UsageError
from playground.core.text import excerpt, one_line, well_formed
from playground.history.database import Database
from playground.history.entries import KINDS, Entry, History, history_path

VERSION = 1
_DAY_S = 86_400
_USUAL_LIMIT = 20


def build_parser() -> Parser:
    parser = Parser(
        prog="playground history",
        description="List what is saved, the latest first. Open one with playground --open ID.",
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="WORD", type=well_formed, help="only those that have them all")
    add("--kind", choices=KINDS, help=f"default: {KINDS[0]}")
    add("--limit", type=int, metavar="N", help="default: 20; 0 lists all")
    add("--format", choices=("text", "json"), default="text", help="default: text")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--rename", type=int, metavar="ID", help="give this one the words as its name")
    only("--delete", type=int, metavar="ID", help="delete this one")
    only("--prune", type=float, metavar="DAYS",
         help="delete those of --kind that are older, and were not renamed")  # fmt: skip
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


def save_patiently(save: Callable[[Database], int]) -> int:
    """Add an entry, waiting a while for a lock or for room. Ctrl+C raises as a failure does."""
    from playground.history.patience import patiently

    with saved_history() as history:
        try:
            return patiently(partial(save, history.database), print_error)
        except KeyboardInterrupt:
            raise UsageError("The wait for history was interrupted.") from None


def main(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_intermixed_args(argv)
    words, kind = " ".join(arguments.words), arguments.kind or KINDS[0]
    limit = _USUAL_LIMIT if arguments.limit is None else arguments.limit
    if not 0 <= limit < 2**31:
        raise UsageError("--limit takes a count, or 0 for all.")
    if arguments.limit is not None and arguments.prune is not None:
        raise UsageError("--prune deletes all that are older, so leave out --limit.")
    with saved_history() as history:
        number = arguments.rename if arguments.delete is None else arguments.delete
        if arguments.kind and number is not None and (own := history.kind_of(number)) != kind:
            raise UsageError(f"Entry {number} is a {own}, not a {kind}. It was left as it is.")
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
            count = history.prune(kind, time.time() - arguments.prune * _DAY_S)
            print(f"Deleted {count:,} {kind}{'' if count == 1 else 's'}.", file=sys.stderr)
        else:
            exists = history_path().exists()
            found = history.find(words, limit or -1, kind) if exists else []
            _print(found, arguments.format, kind)
            if exists and arguments.format == "text":
                _point_to_other_kinds(history, words, kind)
    return 0


def _point_to_other_kinds(history: History, words: str, listed: str) -> None:
    kept = (kind for kind in KINDS if kind != listed and history.find("", 1, kind))
    if others := [kind for kind in kept if history.find(words, 1, kind)]:
        print(f"There is more with --kind {' or '.join(others)}.", file=sys.stderr)


def _print(entries: list[Entry], form: str, kind: str) -> None:
    if form == "json":
        print(json.dumps({"version": VERSION, f"{kind}s": [e._asdict() for e in entries]}))
        return
    if not entries:
        print("Nothing was found.", file=sys.stderr)
    digits = len(str(max((entry.id for entry in entries), default=0)))
    room = max(20, shutil.get_terminal_size((120, 0)).columns - digits - 20)
    for entry in entries:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.updated))
        print(f"{entry.id:>{digits}}  {when}  {one_line(excerpt(entry.title, room))}")
        for line in filter(None, (entry.match, ", ".join(entry.models))):
            print(" " * (digits + 20) + one_line(excerpt(line, room)))
