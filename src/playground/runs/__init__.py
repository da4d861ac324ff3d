"""The kinds of run, and how to find a run of any kind in history or in a JSON export.

To add a kind, give it a package whose `kind` module defines `KIND` and whose `job` module defines
`JOB`, and a line in `KINDS`. A package is imported only when a run of its kind is used, so that
listing history stays quick.
"""

import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from playground.core.errors import UsageError, suggest
from playground.history.entries import Entry, History, history_path

if TYPE_CHECKING:
    import msgspec

    from playground.core.reply import Reply
    from playground.reports.formats import Report
    from playground.runs.job import Job

Record = TypeVar("Record")
EXPORT_VERSION = 1
DEFAULT_KIND = "comparison"
"""The kind that `last` and `--prune` mean when none is named."""
_OF_A_TRACER = r'gen_ai\.|"GENERATION"|"run_type"|openinference\.span'
_NOT_AN_EXPORT = "it is not an export. Open a file that playground export wrote"


class Kind(ABC, Generic[Record]):
    """What the front ends need of a kind of run. Its methods block."""

    screen = ""
    """The app's command that shows a `SavedRun`, as "module:function" in `tui.commands`."""
    opens_in_panes = False
    """Whether the record is a `Comparison` that replaces the panes before `screen` is shown."""
    caches_headline = True
    """Whether history keeps the headline until the run changes, since it is slow to work out."""

    @abstractmethod
    def load(self, history: History, number: int) -> Record:
        """Return the record of an entry of history."""

    def read(self, text: str) -> Record:
        """Return the record in a JSON export, or raise `ValueError` if it is not whole."""
        raise ValueError(_NOT_AN_EXPORT)

    @abstractmethod
    def headline(self, history: History, number: int) -> str:
        """Return the run's main result in a few words, such as its accuracy."""

    @abstractmethod
    def report(self, record: Record, number: int | None) -> "Report":
        """Return the report that every export format is written from."""

    def served_replies(self, record: Record, entry: int | None) -> "dict[int, Reply]":
        """Return a program's replies by number, or the one at `entry`, with whole requests."""
        return {}

    def listed_as(self, record: Record) -> str:
        """Return the name of a narrower kind that this record belongs to, if there is one."""
        return ""


class Heading(StrEnum):
    """The symptoms under which --help lists the commands, in its order."""

    ASK = "to ask from a script"
    WRONG_ANSWER = "an answer is wrong"
    PROGRAM = "an agent or another program misbehaves"
    CHOICE = "which model or prompt is best, and did a change break it?"
    WORSE = "a fine-tune, an export or a quantisation is worse"
    KEEP = "to find an earlier run"
    SET_UP = "a model cannot be found, or does not load"


class Registration(NamedTuple):
    package: str
    export_key: str = ""
    """A key at the top of its JSON export, which no kind before it in `KINDS` has. A
    kind whose export has a `kind` needs none."""
    command: str = ""
    """The command that runs its job. A live conversation and a served call have no job."""
    summary: str = ""
    heading: Heading = Heading.ASK


KINDS = {
    "comparison": Registration("playground.runs.compare", "lineup"),
    "set": Registration(
        "playground.runs.eval",
        "variants",
        "eval",
        "run every row of a file under each model, and judge the answers",
        Heading.CHOICE,
    ),
    "diff": Registration(
        "playground.runs.diff",
        "reference",
        "diff",
        "measure where a quantisation or fine-tune parts from its original",
        Heading.WORSE,
    ),
    "verify": Registration(
        "playground.runs.verify",
        command="verify",
        summary="say why a model answers differently after export, or on a server",
        heading=Heading.WORSE,
    ),
    "loss": Registration(
        "playground.runs.loss",
        command="loss",
        summary="find the bad rows of a training file, and what a fine-tune learnt",
        heading=Heading.WORSE,
    ),
    "why": Registration(
        "playground.runs.why",
        "results",
        "why",
        "measure how much each part of a prompt caused the reply",
        Heading.WRONG_ANSWER,
    ),
    "shrink": Registration(
        "playground.runs.shrink",
        "minimal",
        "shrink",
        "find the smallest request that still goes wrong, and the cause",
        Heading.WRONG_ANSWER,
    ),
    "layers": Registration(
        "playground.runs.layers",
        command="layers",
        summary="see at which layer an answer forms, and which state carries it",
        heading=Heading.WRONG_ANSWER,
    ),
    "call": Registration("playground.runs.calls"),
    "trace": Registration("playground.runs.trace", "steps"),
}


class SavedRun(NamedTuple):
    """An entry of history, which is loaded when it is needed, or a run read from a file."""

    kind: Kind[Any]
    number: int | None
    record: Any = None

    def load(self) -> Any:
        if self.number is None:
            return self.record
        with closing((history := History(history_path())).database):
            return self.kind.load(history, self.number)


def kind_named(name: str) -> Kind[Any]:
    if name not in KINDS:
        raise UsageError(f'This version has no kind of run called "{name}". Upgrade playground.')
    kind: Kind[Any] = pkgutil.resolve_name(f"{KINDS[name].package}.kind:KIND")
    return kind


def job_commands() -> dict[str, Registration]:
    return {each.command: each for each in KINDS.values() if each.command}


def job_class(command: str) -> "type[Job]":
    if command not in (known := job_commands()):
        raise UsageError(f'There is no kind of run "{command}". {suggest(command, known)}')
    job: type[Job] = pkgutil.resolve_name(f"{known[command].package}.job:JOB")
    return job


def entry_number(source: str, history: History) -> int | None:
    """Return the entry that `source` names by its ID or as "last", or None if it names a file."""
    if source != "last":
        return int(source) if source.isdecimal() and len(source) < 20 else None
    if not (history_path().exists() and (latest := history.find("", 1, DEFAULT_KIND))):
        raise UsageError("History has no comparison yet. Run a prompt, or give an ID.")
    return latest[0].id


def find_run(source: str, history: History) -> SavedRun:
    """Return the run that an ID, "last" or the path of a JSON export names."""
    if (number := entry_number(source, history)) is None:
        return open_export(Path(source))
    return SavedRun(kind_named(history.kinds_of(number)[0]), number)


def open_export(path: Path) -> SavedRun:
    from playground.config.files import read_bytes
    from playground.core.limits import LARGEST_IMPORT

    return read_export(read_bytes(path, LARGEST_IMPORT), str(path))


def declared_kind(text: str) -> object:
    """Return the `kind` at the top of a JSON file, which a trace and a recording have."""
    import msgspec

    with suppress(KeyError, RecursionError, msgspec.DecodeError):
        if '"kind"' in text:
            return msgspec.json.decode(
                msgspec.json.decode(text, type=dict[str, msgspec.Raw])["kind"]
            )
    return None


def read_export(data: bytes, source: str) -> SavedRun:
    """Return the run in a JSON export of any kind. `source` names it in errors."""
    import msgspec

    from playground.config.files import decode_text

    text = decode_text(data, source)
    if re.search(_OF_A_TRACER, text) and not _is_ours(text):
        read_log = pkgutil.resolve_name(f"{KINDS['trace'].package}.imported:read_log")
        return SavedRun(kind_named("trace"), None, read_log(text, source))
    try:
        keys = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        if "version" not in keys:
            raise ValueError(_NOT_AN_EXPORT)
        if msgspec.json.decode(keys["version"], type=int) > EXPORT_VERSION:
            raise ValueError("a newer version wrote it. Upgrade playground to read it")
        if not (names := _kinds_of(keys)):
            raise ValueError(_NOT_AN_EXPORT)
        kind = kind_named(names[0])
        record = kind.read(text)
        return SavedRun(kind_named(kind.listed_as(record) or names[0]), None, record)
    except RecursionError:
        problem = "it is nested too deeply to be an export"
    except (ValueError, OverflowError, msgspec.DecodeError) as error:
        problem = str(error).rstrip(".")
    raise UsageError(f"Cannot open {source}: {problem}.")


def _kinds_of(keys: "Mapping[str, msgspec.Raw]") -> list[str]:
    """Return the kinds that an export with these top-level keys may be, the likeliest first."""
    declared = [name for name in KINDS if bytes(keys.get("kind", b"")) == f'"{name}"'.encode()]
    return declared or [
        name for name, each in KINDS.items() if each.export_key in keys.keys() - {""}
    ]


def _is_ours(text: str) -> bool:
    import msgspec

    with suppress(RecursionError, msgspec.DecodeError):
        keys = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        return "version" in keys and bool(_kinds_of(keys))
    return False


def list_runs(
    history: History, query: str, limit: int, kind: str = "", number: int | None = None
) -> list[Entry]:
    """Return what `History.find` does, with a headline for each entry."""
    entries, worked_out = [], []
    for entry in history.find(query, limit, kind, number):
        if entry.headline is None:
            try:
                own = kind_named(entry.kind)
                entry = entry._replace(headline=own.headline(history, entry.id))
                worked_out += [entry] if own.caches_headline else []
            except UsageError:  # opening it will say why
                entry = entry._replace(headline="cannot be read")
        entries.append(entry)
    history.keep_headlines(worked_out)
    return entries
