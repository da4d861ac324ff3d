"""A row of a training file, the tokens that a trainer makes of it, and its possible faults."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct


class TrainOn(StrEnum):
    ASSISTANT = "assistant"
    LAST = "last"
    ALL = "all"


class Problem(StrEnum):
    """The values are public, and their order is stored: add to the end."""

    UNREADABLE = "unreadable"
    NO_MASK = "no_mask"
    TOO_LONG = "too_long"
    NOTHING_TO_TRAIN = "nothing_to_train"
    CUT_OFF = "cut_off"
    END_NOT_TRAINED = "end_not_trained"
    DOUBLED_BOS = "doubled_bos"
    SPECIAL_TOKEN = "special_token"
    TEMPLATE_REWRITES = "template_rewrites"
    DUPLICATE = "duplicate"
    CONFLICT = "conflict"
    END_IS_PADDING = "end_is_padding"


class Example(Struct, frozen=True, omit_defaults=True):
    """A conversation, or else a text."""

    messages: list[dict[str, Any]] = []
    """They are as a chat template takes them."""
    text: str = ""
    prompt_length: int | None = None
    """In a row of a prompt and a completion, how many messages or characters the prompt has."""
    tools: list[Any] = []
    variables: dict[str, Any] = {}
    """Further variables for the template."""


class Recipe(NamedTuple):
    """How a trainer is set to turn rows into tokens."""

    train_on: TrainOn = TrainOn.ASSISTANT
    max_length: int | None = None
    template: str = ""
    """A chat template in place of the model's own."""


class MaskedRow(NamedTuple):
    ids: Sequence[int] = ()
    trained: Sequence[int] = ()
    """The places in `ids` of the tokens that count towards the loss, in order."""
    problems: Mapping[Problem, str] = {}
    """Each problem, with any detail of it."""


class MaskedRows(NamedTuple):
    rows: Sequence[MaskedRow]


class Logprobs(NamedTuple):
    values: Sequence[float]
    """Those of the next trained tokens of some rows, row after row."""
