"""What a model reveals of each stage between a request and its reply, which `verify` compares."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from playground.core.call_format import CallFormat
from playground.core.notices import Notice
from playground.core.request import Request

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Floats: TypeAlias = "NDArray[np.float32]"
Prediction: TypeAlias = "Floats | Mapping[bytes, float] | None"
"""The next token's logits, or the logprobs of the likeliest by their bytes, if either is known."""


class Runtime(StrEnum):
    """What runs a model. Each value is its name in a sentence."""

    CHECKPOINT = "the checkpoint"
    GGUF = "the GGUF"
    LLAMA_SERVER = "llama-server"
    OLLAMA = "Ollama"
    VLLM = "vLLM"
    OTHER = "the server"

    @property
    def is_local(self) -> bool:
        return self in (Runtime.CHECKPOINT, Runtime.GGUF)


class Piece(NamedTuple):
    """A token. Its id is negative if that is not known."""

    id: int
    data: bytes


class Setting(NamedTuple):
    key: str
    """Its name in this model's own files."""
    value: float


class Quantity(StrEnum):
    """The settings of an architecture that have one meaning in every format."""

    LAYERS = "number of layers"
    WIDTH = "width"
    HEADS = "number of attention heads"
    KV_HEADS = "number of key-value heads"
    ROPE_BASE = "RoPE base"
    ROPE_FACTOR = "RoPE scaling factor"
    ROPE_DIMENSIONS = "number of RoPE dimensions"
    EPSILON = "norm epsilon"


@dataclass(frozen=True)
class Facts:
    """What a model's files or its server state. Whatever they do not is None or empty."""

    runtime: Runtime
    context: int | None = None
    context_key: str = ""
    has_template: bool | None = None
    bos: Piece | None = None
    eos: Piece | None = None
    opening: int | None = None
    """How many tokens the tokenizer puts before any text."""
    ends: Sequence[Piece] | None = None
    """The tokens that end a reply."""
    stops: Sequence[str] = ()
    vocabulary: Sequence[bytes] = ()
    added: Sequence[Piece] = ()
    """The special and the added tokens, which a tokenizer looks for before any others."""
    pre_tokenizer: str = ""
    architecture: Mapping[Quantity, Setting] = field(default_factory=dict)
    metadata: Mapping[str, object] = field(default_factory=dict)
    """Every setting of the architecture, under this format's own names."""
    bits: float | None = None
    """The bits for each weight, in its coarsest layers."""
    adapters: Sequence[str] = ()
    defaults: Mapping[str, object] | None = None
    """The parameters that a request gets if it sets none."""
    chosen: frozenset[str] = frozenset()
    """Those of `defaults` that were set for this model, and are not just its runtime's own."""


class Rendering(NamedTuple):
    """A conversation as a model reads it. A server may reveal only its `length`, in tokens."""

    text: str | None
    opening: int = 0
    """How many tokens are put before the text."""
    length: int | None = None
    notices: Sequence[Notice] = ()
    calls: CallFormat | None = None


class Tokenization(NamedTuple):
    """A text's tokens. If only its `length` is known, it includes any that are put before it."""

    pieces: Sequence[Piece] | None
    length: int
    by_its_file: Sequence[int] | None = None
    """The ids by a checkpoint's tokenizer.json, parts of which transformers may replace."""


class TensorSample(NamedTuple):
    """A few rows of a tensor, by their numbers. A vector is one row."""

    rows: Mapping[int, Floats]
    bits: float
    is_interleaved: bool = False
    """Whether the two halves of each attention head are interleaved, as llama.cpp wants them."""
    keeps_order: bool = True
    """Whether each weight was rounded by itself, and not with its neighbours to a codebook."""


class Weights(NamedTuple):
    tensors: Mapping[str, TensorSample]
    aliases: Mapping[str, str] = {}
    """The name here of each layer that has another name in a checkpoint."""


class Alteration(NamedTuple):
    """A fault to give a local model for one reading, to see if it then agrees with another."""

    rope_base: float = 1
    rope_scale: float = 1
    """What to multiply the RoPE base by, and what to multiply each position by."""
    without_adapter: bool = False


UNALTERED = Alteration()


_MOST_SPECIAL, _FEWEST_TOKENS = 32, 30_000


def sampled_rows(count: int, special: Sequence[int] = ()) -> list[int]:
    """Return the rows that stand for a tensor. They are the same however its end is padded.

    A tensor with a row for each token also gives those of the `special` ones, which are often the
    only ones that were trained.
    """
    own = [*special[:_MOST_SPECIAL], *special[-_MOST_SPECIAL:]] if count >= _FEWEST_TOKENS else []
    return sorted(row for row in {0, *(3**power for power in range(12)), *own} if row < count)


class Inspector(Protocol):
    """One loaded model. Its methods raise `ModelError`."""

    @property
    def facts(self) -> Facts: ...

    async def render(self, request: Request) -> Rendering: ...

    async def tokenize(self, text: str) -> Tokenization: ...

    async def weights(self, alteration: Alteration) -> Weights | None:
        """Return a sample of every tensor, or None if the weights cannot be seen."""

    def predict(
        self, text: Sequence[Piece], places: Sequence[int], alteration: Alteration
    ) -> AsyncGenerator[Prediction, None]:
        """Yield the prediction of the token at each place, in order, given the tokens before it."""
