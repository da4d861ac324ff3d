"""`playground loaded`: the models that --keep-loaded has left in memory."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from playground.cli.parser import Parser
from playground.core.errors import UsageError, suggest
from playground.core.text import format_bytes, one_line
from playground.providers.local.kept.notes import Note, kept_workers

VERSION = 1


def build_parser() -> Parser:
    parser = Parser(
        prog="playground loaded",
        description="List the models that --keep-loaded has left in memory, or unload them.",
    )
    parser.add_argument("--stop", nargs="*", metavar="MODEL",
        help="unload these names or process ids, even if in use; default: all")  # fmt: skip
    parser.add_argument("--format", choices=("text", "json"), default="text")
    return parser


def main(argv: Sequence[str]) -> int:
    arguments, notes = build_parser().parse_args(argv), kept_workers()
    if stops := arguments.stop is not None:
        notes = _named(notes, arguments.stop) if arguments.stop else notes
    rows = [(note, _memory(note), _seconds_left(note)) for note in notes]
    for note in notes if stops else ():
        note.stop()
    if arguments.format == "json":
        models = [
            {"model": note.model, "pid": note.pid, "memory_bytes": size, "seconds_left": left}
            for note, size, left in rows
        ]
        print(json.dumps({"version": VERSION, "models": models}))
        return 0
    width = max((len(one_line(note.model)) for note in notes), default=0)
    for note, size, left in rows:
        state = "unloaded" if stops else "in use" if left is None else f"{math.ceil(left):,} s left"
        cells = [
            f"{one_line(note.model):{width}}",
            format_bytes(size),
            f"process {note.pid}",
            state,
        ]
        if sum(each.model == note.model for each in notes) > 1:
            cells.append(f"started in {one_line(note.started_in)}")
        print(*cells, sep="  ")
    if not rows:
        print("No model is kept loaded. To keep one, give a command --keep-loaded SECONDS.")
    return 0


def _named(notes: Sequence[Note], names: Sequence[str]) -> list[Note]:
    known = [note.model for note in notes]
    for name in names:
        if name not in (*known, *(str(note.pid) for note in notes)):
            raise UsageError(
                f'"{name}" is not kept loaded. {suggest(name, known) if known else ""}'
            )
    return [note for note in notes if {note.model, str(note.pid)} & {*names}]


def _memory(note: Note) -> int:
    with suppress(psutil.Error):
        return psutil.Process(note.pid).memory_info().rss
    return 0


def _seconds_left(note: Note) -> float | None:
    return None if note.ends_at is None else max(0, note.ends_at - time.time())
