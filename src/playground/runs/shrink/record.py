"""What a shrink found. History and the JSON export store it: add fields, and change none."""

from enum import StrEnum

import msgspec
from msgspec import Struct, field

from playground.core.events import Status
from playground.core.reply import Reply
from playground.core.request import Api
from playground.history.database import Database
from playground.runs.compare.document import ReplyJson, read_reply_json
from playground.runs.outlines import save_record
from playground.runs.shrink.evidence import Tally

KIND = "shrink"


class Mark(StrEnum):
    FRAME = "frame"
    """A label, or text that cannot be cut."""
    KEPT = "kept"
    PINNED = "pinned"
    CUT = "cut"


class Stretch(Struct, frozen=True, array_like=True):
    text: str
    mark: Mark


class Cause(Struct, frozen=True):
    kind: str
    """Such as "sentence", "tool" or "parameter"."""
    where: str
    text: str


class Shrink(Struct, kw_only=True):
    model: str
    label: str = ""
    name: str = ""
    checks: list[str]
    behaviour: str
    """What the checks ask, as the end of a sentence that begins "3 of 3 replies"."""
    exact: bool = False
    judge: str = ""
    keep: list[str] = []
    keep_question: bool = False
    api: Api
    headers: tuple[tuple[str, str], ...] = ()
    request: str
    """The JSON of the smallest body that has shown the behaviour."""
    rest: str = ""
    """The JSON of the whole body without the causes."""
    original: str = ""
    working: str = ""
    """The JSON of the whole body, and of any that works."""
    tallies: dict[str, Tally] = {}
    """What the replies to each candidate did, for a run that goes on from this one."""
    by: str = "word"
    fixed: list[str] = []
    """The parameters and switches that were not cut, since the replies would have changed."""
    characters: tuple[int, int]
    layout: list[Stretch] = []
    budget: int
    requests: int = 0
    dollars: float | None = None
    status: Status = Status.CANCELLED
    error: str = ""
    is_out_of_budget: bool = False
    whole: Tally = field(default_factory=Tally)
    works: Tally | None = None
    """The replies to the request that works, if one was given."""
    reproduced: Tally = field(default_factory=Tally)
    without: Tally = field(default_factory=Tally)
    causes: list[Cause] | None = None
    """None until the search has ended."""
    minimal: bool = False
    has_context: bool = False
    """Whether most of the request was left uncut, since less of it fails for another reason."""
    cured: bool | None = None
    is_main_cause: bool = False
    """Whether the behaviour is much rarer without the causes, though it has not gone."""
    is_chance: bool = False
    """Whether the search left something that fresh replies did not show to be a cause."""
    reply: str = ""
    """The JSON of a reply to `request` that shows the behaviour."""
    notices: list[str] = []

    @property
    def is_shown(self) -> bool:
        """Whether there was anything to shrink."""
        return self.whole.shown > 0 and not (self.works and self.works.shown)

    @property
    def example(self) -> Reply | None:
        return (
            read_reply_json(msgspec.json.decode(self.reply, type=ReplyJson)) if self.reply else None
        )

    @property
    def kept_text(self) -> str:
        return " ".join(each.text for each in self.layout if each.mark is Mark.KEPT)


def save_shrink(database: Database, shrink: Shrink) -> int:
    title = " and ".join(shrink.checks)
    return save_record(database, KIND, shrink, title, [shrink.model], shrink.kept_text)
