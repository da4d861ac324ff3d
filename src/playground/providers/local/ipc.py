"""The messages between the app and a worker. Each is a pickle that follows its length."""

import pickle
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, TypeAlias

import msgspec

from playground.core.adapter import Scored
from playground.core.diff import LogitBlock, TokenizedText, Vocabulary, Window
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.errors import ModelError
from playground.core.events import Event
from playground.core.inspection import Alteration, Facts, Rendering, Tokenization, Weights
from playground.core.layers import Answer, Question
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import BaseRequest, Request, ScoreRequest
from playground.core.sampler_inputs import SamplerInputs
from playground.core.training import Example, Logprobs, MaskedRow, MaskedRows, Recipe

HEADER = struct.Struct("!I")
# NumPy's own thread pool would spin against the model's, and the sampler has no use for it.
WORKER_VARIABLES = {
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # By default a thread spins for milliseconds, on a core that the thread it waits for may need.
    "GOMP_SPINCOUNT": "10000",
}


class Setup(msgspec.Struct):
    """The first message: the `Loader` class, as module:name, and its arguments."""

    loader: str
    arguments: Mapping[str, Any]
    speculate: bool


class Job(msgspec.Struct):
    """A piece of work. The worker's reports on it carry its number."""

    job: int


class Describe(Job):
    """Asks for the model's capabilities, without loading its weights."""


class Load(Job):
    may_embed: bool


class Embed(Job):
    request: EmbeddingRequest


class Generate(Job):
    request: Request


class Score(Job):
    request: ScoreRequest


class ScoreBatch(Job):
    requests: Sequence[ScoreRequest]


class NextLogits(Job):
    """Asks for the next token's logits and the sampler's other inputs, if the model is loaded."""

    request: Request


class ShowPrompt(Job):
    """Asks for a prompt's tokens. They come as events, and then a `PromptTokens` without them."""

    request: BaseRequest
    measured: bool


class Study(Job):
    """A question to a loaded model, which writes no reply."""


class ShowVocabulary(Study):
    """Asks for the bytes of every token."""


class Tokenize(Study):
    request: ScoreRequest


class TimeDecoding(Study):
    ids: Sequence[int]


class ReadLogits(Study):
    """Asks for full logits. To bound memory, the worker stays within a few blocks of `Proceed`."""

    windows: Sequence[Window]
    rows: int


class ShowFacts(Study):
    """Asks for what the model's files state."""


class Render(Study):
    request: Request


class Split(Study):
    text: str


class SampleWeights(Study):
    alteration: Alteration


class ReadAltered(Study):
    """Asks for an altered model's logits before the tokens at some places."""

    ids: Sequence[int]
    places: Sequence[int]
    alteration: Alteration


class MaskRows(Study):
    examples: Sequence[Example]
    recipe: Recipe


class ReadTrained(Study):
    """Asks for the logprobs of some rows' trained tokens, or for the whole logits before them."""

    rows: Sequence[MaskedRow]
    as_logits: bool


class AskLayers(Study):
    question: Question


class Proceed(msgspec.Struct):
    job: int


class Cancel(msgspec.Struct):
    job: int


class ShareCores(msgspec.Struct):
    """How many workers are busy, so that each takes its share of the cores."""

    busy_workers: int


class Dismiss(msgspec.Struct):
    """Asks a kept worker to end with this connection, unless another command is using it."""


Command: TypeAlias = Setup | Job | Proceed | Cancel | ShareCores | Dismiss
Outcome: TypeAlias = (
    list[Event] | list[Scored] | SamplerInputs | PromptTokens | Vocabulary | TokenizedText
    | LogitBlock | Embedded | Facts | Rendering | Tokenization | Weights
    | MaskedRows | Logprobs | Answer | float | ModelError | None
)  # fmt: skip
"""A job's events, whatever else it asked for, its failure, or None for its end."""


class Report(msgspec.Struct):
    job: int | None
    """The job's number, or None for the progress of loading, which concerns every job."""
    outcome: Outcome


def frame(message: Command | Report) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(data)) + data


def read_message(pipe: BinaryIO) -> object:
    """Return the next message, or None once the pipe has closed."""
    header = pipe.read(HEADER.size)
    if len(header) < HEADER.size:
        return None
    (size,) = HEADER.unpack(header)
    data = pipe.read(size)
    return pickle.loads(data) if len(data) == size else None


def python_module(name: str) -> list[str]:
    """Return the command that runs a module. With -P, a torch.py in the folder is not torch."""
    return [sys.executable, "-P", "-m", name]
