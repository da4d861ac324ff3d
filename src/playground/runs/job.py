"""What every front end runs: a job, made from a plain spec, which works and then saves itself."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeAlias

from playground.client.model_client import ModelClient
from playground.config.loading import Config
from playground.core.comparison import Comparison, PaneSetup
from playground.core.errors import UsageError, suggest
from playground.core.text import well_formed
from playground.history.entries import History
from playground.reports.formats import FORMATS, Format, Report
from playground.runs.options import PlainOptions

if TYPE_CHECKING:
    from rich.console import RenderableType

Write: TypeAlias = Callable[[History], int]
"""Adds an entry to history, and returns its ID. It blocks."""


class Input(Enum):
    """What a kind works on, which decides the shared options that it takes. Each is its noun."""

    TEXT = "text"
    ROWS = "rows"
    REPLIES = "prompt"
    """Each model's reply to a prompt, or its score of `reply`. The front end gets these first."""
    REQUEST = "request"
    """A request for each model, which is not sent. Each is held by an empty reply."""


class Option(NamedTuple):
    """An option of one kind. It is a flag on the command line, and a keyword in Python."""

    name: str
    help: str
    metavar: str | None = None
    type: Callable[[str], object] = well_formed
    """Reads the flag's value. `bool` makes a switch, and `list` a flag with several values."""
    choices: Sequence[str] | None = None
    per_model: bool = False
    repeatable: bool = False
    """Whether the flag may come several times, with one value each time."""

    def check(self, value: object) -> None:
        if self.choices and value is not None and value not in self.choices:
            hint = suggest(str(value), self.choices)
            raise UsageError(f'{self.name} cannot be "{value}". {hint}')


@dataclass(frozen=True)
class Spec:
    """What the user asked for, the same from flags as from keywords."""

    panes: Sequence[PaneSetup]
    options: PlainOptions
    own: Sequence[PlainOptions] = ()
    """The options that each pane has to itself."""
    text: str = ""
    rows: Iterable[Mapping[str, Any] | str] | None = None
    """Rows that were given as values. A file of them is the option `path`."""
    comparison: Comparison | None = None
    """For `Input.REPLIES`, the replies, which have all ended. For `Input.REQUEST`, empty ones."""

    @property
    def name(self) -> str:
        return self.options.get("name") or ""


class Recording(Protocol):
    """A comparison that is being saved to history as it changes."""

    @property
    def number(self) -> int | None: ...

    def touch(self) -> None: ...

    def stop_waiting(self) -> None: ...

    async def aclose(self) -> None: ...


class Context(NamedTuple):
    """What a front end lends to a job."""

    client: ModelClient
    config: Config
    save: Callable[[Write], Awaitable[int | None]] | None = None
    """Adds an entry, and returns its ID unless that failed. It is None if history is off."""
    notify: Callable[[str], None] = lambda _: None
    recorder: Recording | None = None
    """Saves the spec's comparison as it changes, where the front end has panes for it."""


class Progress(NamedTuple):
    share: float = 0
    text: str = ""
    heading: str = ""
    """What is being run, once that is known."""
    problem: str = ""
    """Why the job is waiting for history, if it is."""


class Outcome(Enum):
    COMPLETED = auto()
    FAILED = auto()
    TOO_LOW = auto()
    CANCELLED = auto()


class Job(ABC):
    """One run. A front end calls `prepare`, awaits `run` while it reads `progress`, and reports."""

    INPUT: ClassVar[Input] = Input.TEXT
    USUAL_PROMPT: ClassVar[str] = ""
    """What stands for the prompt if none is given, in a kind that can do without."""
    OPTIONS: ClassVar[Sequence[Option]] = ()
    DESCRIPTION: ClassVar[str] = ""
    EPILOG: ClassVar[str] = ""
    """The end of `--help`, if there is more to say than the usual exit statuses."""
    OPEN_HINT: ClassVar[str] = "To see it token by token"
    TAKES_SETTINGS: ClassVar[bool] = True
    """Whether it takes the options that shape a request, unless its input is a text."""
    NEEDS_SCORES: ClassVar[bool] = False
    SAVES_AS_IT_GOES: ClassVar[bool] = False
    FORMATS: ClassVar[Mapping[str, Format]] = FORMATS
    """Those of its `Report`."""

    def __init__(self, spec: Spec, context: Context) -> None:
        self.spec, self.context = spec, context
        self.number: int | None = None
        """Its ID in history, once it is saved."""
        self.error: Exception | None = None
        """The failure that Python raises in place of a result."""
        self.cancelled = False
        self.input_path: str = spec.options.get("path") or ""
        """The file that it reads, which no report may replace."""
        self.sequential = bool(spec.options.get("sequential"))
        self._saving: asyncio.Future[None] | None = None

    @classmethod
    def check_flags(cls, flags: dict[str, Any]) -> None:
        """Raise `UsageError` if the command line's flags do not go together."""
        if not flags["model"] and flags["lineup"] is None:
            raise UsageError("Name a model with -m, such as -m demo:trigram")

    def prepare(self) -> None:  # noqa: B027
        """Read and check the input, or raise `UsageError`. It may block."""

    @abstractmethod
    async def work(self) -> None:
        """Do the work, keeping each result as it comes. Raise `UsageError` if it cannot begin."""

    @abstractmethod
    async def save(self) -> None:
        """Put what came in history. This is called once, however the work ended."""

    @abstractmethod
    def report(self) -> Report:
        """Return the report of what came."""

    def output(self) -> Report:
        """Return the report that -o writes."""
        return self.report()

    async def run(self) -> None:
        """Work and then save. Cancelling this stops the work, but never the saving."""
        try:
            await self.work()
        except asyncio.CancelledError:
            self.cancelled = True
            raise
        finally:
            await self.keep()

    async def keep(self) -> None:
        """Return once what has come is saved."""
        self._saving = self._saving or asyncio.ensure_future(self.save())
        await asyncio.shield(self._saving)

    async def add_entry(self, write: Write) -> None:
        if self.context.save:
            self.number = await self.context.save(write)

    def close(self) -> None:  # noqa: B027
        """Release any files that the results are read from."""

    @property
    def is_saving(self) -> bool:
        return self._saving is not None

    @property
    def progress(self) -> Progress:
        return Progress()

    @property
    def has_begun(self) -> bool:
        """Whether it got far enough for `report` to work."""
        return True

    @property
    def has_results(self) -> bool:
        """Whether its report is worth writing to a file."""
        return True

    @property
    def is_in_history(self) -> bool:
        """Whether history has all of its results."""
        return self.number is not None

    @property
    def outcome(self) -> Outcome:
        if self.cancelled:
            return Outcome.CANCELLED
        return Outcome.FAILED if self.error else Outcome.COMPLETED

    def view(self) -> "Iterable[RenderableType]":
        """Yield the results for a terminal. A string is printed as plain text."""
        return [self.report().title]

    def findings(self, with_view: bool) -> Iterable[str]:
        """Yield what the user should know about the results, apart from what `view` showed."""
        return [str(self.error)] if self.error else []

    def next_step(self, reports: Sequence[Path]) -> str:
        """Return how to finish a run that is incomplete, if it can be finished."""
        return ""
