"""Notices: sentences about what was changed or left out, each with a code for programs."""

from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from itertools import chain, repeat

from playground.core.secrets import redact_all


class Code(StrEnum):
    """The kind of a notice. The values are public and are stored, so none is ever renamed."""

    UNKNOWN = auto()
    """It was stored without a code, or with one that only a later release has."""
    PLUGIN = auto()
    RETRIED = auto()
    PARAMETER_LEFT_OUT = auto()
    PARAMETER_CHANGED = auto()
    TEXT_BIAS = auto()
    """A bias applies to other tokens than its text suggests, or to none."""
    NO_PROBABILITIES = auto()
    """Some tokens have no logprob, or all of them."""
    FEWER_ALTERNATIVES = auto()
    PROMPT_TRUNCATED = auto()
    DEFAULT_LIMIT = auto()
    """The reply was cut off at a length that the user did not choose."""
    MESSAGE_LEFT_OUT = auto()
    MESSAGE_CHANGED = auto()
    REASONING_LEFT_OUT = auto()
    REASONING_MOVED = auto()
    TEMPLATE = auto()
    """The chat template is missing, or is not the one that was asked for."""
    TOKENIZATION = auto()
    """A text may become other tokens than the user expects."""
    TOOLS_CHANGED = auto()
    """The tools, the tool choice or earlier calls were not sent as they were given."""
    CALL_NOT_READ = auto()
    SCHEMA_NOT_ENFORCED = auto()
    SCHEMA_VIOLATED = auto()
    SCHEMA_NOT_CHECKED = auto()
    FIELD_LEFT_OUT = auto()
    SENT_AS_LOGGED = auto()
    """A part of a logged request was sent unchanged, and may not do what the user expects."""
    SECRET_WITHHELD = auto()
    RECORD_SKIPPED = auto()
    SCORED_IN_WINDOWS = auto()
    MODEL_QUIRK = auto()
    """The model's weights or config make it behave unusually."""
    REPLY_INCOMPLETE = auto()
    """Less of the reply is shown than the model wrote, or would have written."""
    GUESSED = auto()
    SAMPLES_IDENTICAL = auto()
    SAMPLES_FAILED = auto()
    NOT_RUN = auto()
    VERDICT = auto()
    """How a row of a set was judged."""
    EDITED = auto()
    """The user wrote some of the reply, and no model did."""
    STEERED = auto()

    @classmethod
    def _missing_(cls, value: object) -> "Code":
        return cls.UNKNOWN


class Notice(str):
    """Something that the user should know. It is shown as the text that it is.

    Programs decide by its `code`. msgspec encodes no subclass of `str`, so a record holds
    `texts_of` and `codes_of` its notices, and `read_notices` joins them again.
    """

    code: Code

    def __new__(cls, code: Code, text: str) -> "Notice":
        notice = super().__new__(cls, text)
        notice.code = code
        return notice

    def __reduce__(self) -> tuple[type["Notice"], tuple[Code, str]]:
        return Notice, (self.code, self.text)

    @property
    def text(self) -> str:
        return str(self)

    def redacted(self) -> "Notice":
        return Notice(self.code, redact_all(self.text))


def texts_of(notices: Iterable[str]) -> list[str]:
    return [str(notice) for notice in notices]


def codes_of(notices: Iterable[Notice]) -> list[str]:
    return [notice.code.value for notice in notices]


def notice_fields(notices: Sequence[Notice]) -> dict[str, list[str]]:
    """Return the two fields in which JSON output has notices."""
    return {"notices": texts_of(notices), "notice_codes": codes_of(notices)}


def read_notices(texts: Iterable[str], codes: Sequence[str]) -> list[Notice]:
    """Return a record's notices. Earlier releases stored no codes."""
    pairs = zip(chain(codes, repeat("")), texts, strict=False)
    return [Notice(Code(code), text).redacted() for code, text in pairs]
