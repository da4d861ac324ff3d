"""What the app and a worker say to each other: pickles, each after its length."""

import pickle
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from playground.core.adapter import Scored
from playground.core.diff import LogitBlock, TokenizedText, Vocabulary, Window
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.errors import ModelError
from playground.core.events import Event
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import BaseRequest, Request, ScoreRequest
from playground.core.sampler_inputs import SamplerInputs

HEADER = struct.Struct("!I")


@dataclass(frozen=True, slots=True)
class Setup:
    """The first message: the `Loader` class, as module:name, and its arguments."""

    loader: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Describe:
    job: int


@dataclass(frozen=True, slots=True)
class Load:
    job: int
    may_embed: bool


@dataclass(frozen=True, slots=True)
class Embed:
    job: int
    request: EmbeddingRequest


@dataclass(frozen=True, slots=True)
class Generate:
    job: int
    request: Request


@dataclass(frozen=True, slots=True)
class Score:
    job: int
    request: ScoreRequest


@dataclass(frozen=True, slots=True)
class ScoreBatch:
    job: int
    requests: Sequence[ScoreRequest]


@dataclass(frozen=True, slots=True)
class NextLogits:
    """Asks for the next token's logits and the sampler's other inputs, if the model is loaded."""

    job: int
    request: Request


@dataclass(frozen=True, slots=True)
class ShowPrompt:
    """Asks for a prompt's tokens. They come as events, and then a `PromptTokens` without them."""

    job: int
    request: BaseRequest
    measured: bool


@dataclass(frozen=True, slots=True)
class ShowVocabulary:
    job: int


@dataclass(frozen=True, slots=True)
class Tokenize:
    job: int
    request: ScoreRequest


@dataclass(frozen=True, slots=True)
class TimeDecoding:
    job: int
    ids: Sequence[int]


@dataclass(frozen=True, slots=True)
class ReadLogits:
    """Asks for whole logits. To bound memory, it gets only a few blocks ahead of `Proceed`."""

    job: int
    windows: Sequence[Window]
    rows: int


@dataclass(frozen=True, slots=True)
class Proceed:
    job: int


@dataclass(frozen=True, slots=True)
class Cancel:
    job: int


@dataclass(frozen=True, slots=True)
class ShareCores:
    """How many workers are busy, so that each takes its share of the cores."""

    busy_workers: int


Job: TypeAlias = (
    Describe | Generate | Score | ScoreBatch | NextLogits | ShowPrompt | ShowVocabulary | Tokenize
    | TimeDecoding | ReadLogits | Load | Embed
)  # fmt: skip
Command: TypeAlias = Setup | Job | Proceed | Cancel | ShareCores
Outcome: TypeAlias = (
    list[Event] | list[Scored] | SamplerInputs | PromptTokens | Vocabulary | TokenizedText
    | LogitBlock | Embedded | float | ModelError | None
)  # fmt: skip
"""A job's events, whatever else it asked for, its failure, or None for its end."""


@dataclass(frozen=True, slots=True)
class Report:
    job: int | None
    """The job's number, or None for the progress of loading, which concerns every job."""
    outcome: Outcome


def frame(message: Command | Report) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(data)) + data
