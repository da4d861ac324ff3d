"""How far some models' predictions are from a reference's, token by token.

History stores these as they are: add fields with defaults, and change none. A figure for each
token is kept as little-endian bytes, so that a long text takes little memory.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from playground.core.events import Status
from playground.core.secrets import mask_keys


class Vocabulary(NamedTuple):
    """A loaded model's tokens, context length and size."""

    pieces: Sequence[bytes]
    """The bytes of each token, or none for a special or an unused one."""
    context_length: int
    weight_bytes: int | None
    special: Mapping[int, bytes]
    """The bytes of the special tokens, which models that share a vocabulary may spell apart."""


class TokenizedText(NamedTuple):
    prompt: str
    ids: Sequence[int]
    first: int
    """The place in `ids` of the text's first token."""
    pieces: Sequence[bytes]
    """The bytes of each token from there on."""
    notices: Sequence[str]


class Window(NamedTuple):
    """A stretch of a text, read with nothing before it."""

    ids: Sequence[int]
    first: int
    """The place of the first token whose distribution is wanted."""
    rows: Sequence[int] = ()
    """The places that are wanted, in order, unless that is each from `first` on. One may repeat."""


class LogitBlock(NamedTuple):
    data: bytes
    """Rows of float32 logits, one for each token."""
    width: int


class Candidate(Struct, frozen=True, array_like=True):
    """A token that either model finds likely at some place."""

    text: str
    reference: float | None
    model: float | None
    is_next: bool


class Figures(NamedTuple):
    """What sums a model up. Divergences are in nats, and None is infinite or not known."""

    tokens: int = 0
    mean: float | None = None
    error: float | None = None
    """The standard error of the mean."""
    median: float | None = None
    p99: float | None = None
    max: float | None = None
    same_top: float | None = None
    perplexity: float | None = None
    reference_perplexity: float | None = None
    """The reference's perplexity over the same tokens."""


class Compared(Struct, omit_defaults=True):
    """One model of a diff. The reference has only its logprobs."""

    model: str
    label: str = ""
    weight_bytes: int | None = None
    tokens_per_s: float | None = None
    logprobs: bytearray = field(default_factory=bytearray)
    """A float32 for each token that has been read, like `kl`. It is NaN where the model could not
    be compared, since none of its own tokens begins there."""
    kl: bytearray = field(default_factory=bytearray)
    same_top: bytearray = field(default_factory=bytearray)
    candidates: dict[int, list[Candidate]] = field(default_factory=dict)
    """Both distributions, at the tokens where they are furthest apart."""
    status: Status = Status.CANCELLED
    error: str = ""
    notices: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    """How the tokens that it was given differ from the reference's."""
    prompt: str | None = None
    """What came before the text, if that is not what the reference read."""
    figures: Figures | None = None
    """Its figures as a file stated them, if that file lacks the tokens that they came from."""


class Diff(Struct, omit_defaults=True):
    reference: Compared
    models: list[Compared]
    text: str
    prompt: str = ""
    """What came before the text, as the reference read it."""
    window: int | None = None
    spans: bytes = b""
    """Three int32 for each token to measure: start and end in `text`, and its window's start."""
    notices: list[str] = field(default_factory=list)
    version: int = 1
    positions: list[int] | None = None
    """Where each token was in the whole text, if `text` holds only the worst tokens of that."""
    name: str = ""
    """The name that the user gave it. In history, the entry's row holds it instead."""

    @property
    def count(self) -> int:
        """How many tokens are to be measured."""
        return len(self.spans) // 12

    def masked(self) -> "Diff":
        """Return it with any keys overwritten, and without the candidates that would spell one."""
        text = mask_keys(self.text)

        def is_kept(at: int) -> bool:
            span = slice(*struct.unpack_from("<2i", self.spans, at * 12))
            return text[span] == self.text[span]

        reference, *models = (
            replace(
                each,
                candidates={at: found for at, found in each.candidates.items() if is_kept(at)},
                prompt=each.prompt and mask_keys(each.prompt),
            )
            for each in (self.reference, *self.models)
        )
        prompt = mask_keys(self.prompt)
        return replace(self, reference=reference, models=models, text=text, prompt=prompt)
