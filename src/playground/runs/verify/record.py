"""What `verify` found. History and the JSON export store it: add fields, and change none."""

from enum import StrEnum

from msgspec import Struct

from playground.core.events import Status

KIND = "verify"


class Stage(StrEnum):
    TEMPLATE = "template"
    TOKENS = "tokens"
    STOP = "stop"
    CONTEXT = "context"
    NUMBERS = "numbers"
    SAMPLER = "sampler"
    TOOLS = "tools"
    REPEATABILITY = "repeatability"

    @property
    def is_essential(self) -> bool:
        """Whether two models cannot be called the same unless this was checked."""
        return self in (Stage.TEMPLATE, Stage.TOKENS, Stage.NUMBERS)


class Verdict(StrEnum):
    SAME = "same"
    DIFFERS = "differs"
    UNKNOWN = "unknown"


class Mark(StrEnum):
    PLAIN = "plain"
    MUTED = "muted"
    TITLE = "title"
    REFERENCE = "reference"
    """What only the reference has."""
    MODEL = "model"


class Stretch(Struct, frozen=True, array_like=True):
    text: str
    mark: Mark = Mark.PLAIN
    kl: float | None = None
    """The divergence at this token, if it is one that was measured."""


class Exhibit(Struct, frozen=True):
    """A piece of evidence. Unless it is tinted by divergence, its text alone tells the story."""

    title: str
    stretches: list[Stretch]

    @property
    def text(self) -> str:
        return "".join(each.text for each in self.stretches)

    @property
    def is_tinted(self) -> bool:
        return any(each.kl is not None for each in self.stretches)


class Finding(Struct, frozen=True):
    stage: Stage
    message: str
    """The cause, and then the cure."""
    evidence: list[Exhibit] = []
    request: str = ""
    """The JSON of a request that shows it, in OpenAI's protocol."""


class StageResult(Struct):
    """A stage that was reached. It passed if it has no finding and is not `unchecked`."""

    stage: Stage
    summary: str = ""
    """What was compared."""
    unchecked: str = ""
    """Why it could not be checked, or not wholly."""
    findings: list[Finding] = []
    notes: list[str] = []
    evidence: list[Exhibit] = []


class Divergence(Struct, frozen=True):
    kl: float
    """The mean KL divergence from the reference, in nats."""
    tokens: int
    same_top: float
    is_lower_bound: bool
    """Whether only a server's likeliest tokens were seen."""


class Verified(Struct):
    model: str
    label: str = ""
    results: list[StageResult] = []
    divergence: Divergence | None = None
    notes: list[str] = []
    status: Status = Status.CANCELLED
    error: str = ""

    @property
    def stages(self) -> list[StageResult]:
        """Every stage, in order. One that was never reached is unchecked."""
        reached = {each.stage: each for each in self.results}
        why = self.error or "The run was stopped before this stage ended."
        return [reached.get(stage) or StageResult(stage, unchecked=why) for stage in Stage]

    @property
    def findings(self) -> list[Finding]:
        return [finding for each in self.stages for finding in each.findings]

    @property
    def verdict(self) -> Verdict:
        if self.findings:
            return Verdict.DIFFERS
        is_open = any(each.unchecked and each.stage.is_essential for each in self.stages)
        return Verdict.UNKNOWN if is_open or self.status is not Status.COMPLETED else Verdict.SAME


class Verification(Struct):
    reference: str
    models: list[Verified]
    label: str = ""
    name: str = ""
    versions: dict[str, str] = {}
    """The versions of playground and of the libraries that ran the local models."""
