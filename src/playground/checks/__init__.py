"""Checks: one way to say what a reply must do, and the verdicts that they give.

History stores these types as they are: add fields with defaults, and change none.
"""

from enum import StrEnum

from msgspec import Struct


class Match(StrEnum):
    """The checks that compare a reply with an expected text."""

    EQUALS = "equals"
    CONTAINS = "contains"
    REGEX = "regex"
    NUMBER = "number"
    JSON = "json"


class NoVerdict(StrEnum):
    """Why a reply that came is neither right nor wrong."""

    CONTENT_FILTER = "content_filter"
    DEFAULT_LIMIT = "default_limit"
    """A limit on its length that the user did not set cut it off."""
    CONTEXT = "context"
    MODEL_LIMIT = "model_limit"
    """It was cut off short of the limit that the user set."""
    STILL_REASONING = "still_reasoning"
    """The user's limit on its length cut it off before its answer began."""
    AMBIGUOUS = "ambiguous"
    """It can be read as the expected answer, and as another."""
    TIE = "tie"
    """An expected choice and another are exactly as likely."""
    NO_PROBABILITIES = "no_probabilities"
    NO_REPLY = "no_reply"
    """The request failed, as one check asks, so the others have nothing to read."""
    CHECK_RAISED = "check_raised"
    """A Python check raised an exception, or returned something that is not a verdict."""
    JUDGE_UNCLEAR = "judge_unclear"
    BLANK = "blank"
    """The row leaves blank a cell that one of its checks needs."""


class Check(Struct, frozen=True, omit_defaults=True):
    """A check whose text is filled in."""

    name: str
    """The check as the user wrote it, such as "not:contains:{{ word }}"."""
    kind: str
    texts: tuple[str, ...] = ()
    """The text after the colon, if there is one. With several, the check holds if any does."""
    negated: bool = False
    exact: bool = False
    """Whether texts are compared as written, including their case and formatting."""
    as_list: str = ""
    """The list that `texts` came from. A reply that is this very list holds too."""


class Opinion(Struct, frozen=True, omit_defaults=True):
    """What a judge answered to one question about one reply."""

    key: int
    """A hash of what it was asked, which is the same whichever model judges."""
    yes: bool | None = None
    share: float | None = None
    """Its probability for "yes", as a share of that for "yes" and "no" together."""
    unsure: bool = False


class Verdict(Struct, frozen=True, omit_defaults=True):
    """The outcome of one check on one reply."""

    check: str
    """The check's name."""
    passed: bool | None
    reason: str = ""
    no_verdict: NoVerdict | None = None
    opinion: Opinion | None = None
