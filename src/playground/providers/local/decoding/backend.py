"""What the decode loop needs from a model. Everything here lives in the worker process."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from playground.core.call_format import CallFormat
from playground.core.capabilities import NAMED_TOOL, Capabilities, Probabilities, Support
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.events import OnEvent, ReasoningFormat
from playground.core.params import PARAMS
from playground.core.request import BaseRequest
from playground.core.tools import TOOL_CHOICES
from playground.providers.chat_format import TEMPLATE_PARTS, Rendered, efforts_of
from playground.sampling import dry
from playground.sampling.sampler import XTC_THRESHOLD, Logits

Emit: TypeAlias = OnEvent

_TEXT_ONLY = (
    "A local model cannot take images: playground gives it only text, even if it has a vision "
    "encoder. Leave them out, or use a server that takes them."
)
_DEFAULTS = {
    "temperature": 1,
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "typical_p": 1,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_n_sigma": 0,
    "xtc_probability": 0,
    "xtc_threshold": XTC_THRESHOLD,
    "dry_multiplier": 0,
    "dry_base": dry.BASE,
    "dry_allowed_length": dry.ALLOWED_LENGTH,
    "dry_penalty_last_n": dry.WHOLE_CONTEXT,
    # Small models can loop for ever, and a whole context of that takes minutes on a CPU.
    "max_tokens": 1024,
}


class Abandoned(BaseException):
    """Raised inside a forward pass whose reply is no longer wanted.

    Not an `Exception`, so that no handler in a model's own code swallows it.
    """


@dataclass(frozen=True, slots=True)
class Prompt:
    ids: Sequence[int]
    """What the decoder reads before the reply."""
    opens_text: bool
    """Whether the reply begins a text of its own, rather than going on from the prompt's."""
    encoder_ids: Sequence[int] = ()
    """The prompt of an encoder-decoder, which has a context apart from the reply's."""
    notices: Sequence[str] = ()
    reasoning: ReasoningFormat = field(default_factory=ReasoningFormat)
    text: str = ""
    gap: str = ""
    """A space that ends the template. It is not in `ids`, but in the answer's first token."""
    calls: CallFormat | None = None
    scored_calls: str = ""
    """The calls of a request to score, as the text that follows its own."""

    @classmethod
    def of(
        cls, rendered: Rendered, ids: Sequence[int], opens_text: bool, text: str, gap: str = ""
    ) -> "Prompt":
        return cls(
            ids, opens_text, (), rendered.notices, rendered.reasoning, text, gap, rendered.calls,
            rendered.scored_calls,
        )  # fmt: skip

    @property
    def length(self) -> int:
        return len(self.encoder_ids or self.ids)


class TokenPiece(NamedTuple):
    id: int
    data: bytes


class SequenceState(Protocol):
    """What a model keeps of one sequence of tokens that it has read, such as its KV cache."""

    def feed(self, ids: Sequence[int], abandoned: Callable[[], bool], every: bool) -> Logits:
        """Read `ids`, and return the logits after `every` one of them, or only after the last."""

    def rewind(self, length: int) -> bool:
        """Keep only the first `length` tokens. Return False if that fails, and spoils the state."""

    def close(self) -> None: ...


class Backend(Hashable, Protocol):
    capabilities: Capabilities
    placement: str
    """The device and the precision."""
    context_length: int
    chunk_size: int
    """How much of a prompt to read before other replies get their turn."""
    rounds_by_batch: bool
    """Whether a batch or a reused cache can move logits enough to change even a greedy reply."""
    window: int | None
    """The length past which a cache is a ring, whose rounding depends on all that it has held."""
    size: int
    """The size of the vocabulary."""
    weight_bytes: int | None
    end_ids: Collection[int]

    def encode(self, request: BaseRequest, answering: bool) -> Prompt:
        """Tokenize a request's prompt. If `answering`, it ends where the answer begins."""

    def control_tokens(self, text: str) -> list[str]:
        """Return the parts of `text` that the tokenizer reads as control tokens."""

    def is_special(self, token: int) -> bool:
        """Return whether a token is one of control, such as the end token, and not of text."""

    def split(self, text: str, opening: bool) -> list[TokenPiece]:
        """Tokenize `text` as part of a reply. A lossy tokenizer's pieces spell something else."""

    def piece(self, token: int, opening: bool) -> bytes:
        """Return a token's bytes. At a text's opening, some tokenizers drop a leading space."""

    def open(self, prompt: Prompt, isolated: bool = False) -> SequenceState:
        """Start a sequence. The logits of an `isolated` one depend on nothing else that runs."""

    def step(self, sequences: Sequence[Any], tokens: Sequence[int]) -> list[Logits]:
        """Feed one token to each sequence, in one pass if that can be done."""

    def share_cores(self, busy_workers: int) -> None: ...


@runtime_checkable
class GetsReadyToWrite(Protocol):
    def get_ready_to_write(self) -> None:
        """Do slow work that only decoding gains from. A second call does nothing."""


class Loader(Protocol):
    def describe(self) -> Capabilities:
        """Return what can be known of the model quickly, without its weights."""

    def load(self, emit: Emit) -> Backend: ...


class Embedder(Protocol):
    def embed(self, request: EmbeddingRequest) -> Embedded: ...


@runtime_checkable
class LoadsEmbedders(Protocol):
    def load_embedder(self, emit: Emit) -> Embedder | None:
        """Load the model if it is one for embeddings."""


def split_gap(rendered: Rendered, request: BaseRequest, answering: bool) -> tuple[str, str]:
    """Return a prompt's text with its prefill, and apart from it, its `Prompt.gap`."""
    text = rendered.text + request.prefill
    has_gap = rendered.templated and answering and not request.prefill and text.endswith(" ")
    return (text[:-1], " ") if has_gap else (text, "")


def never() -> bool:
    return False


def step_in_turn(sequences: Sequence[SequenceState], tokens: Sequence[int]) -> list[Logits]:
    pairs = zip(sequences, tokens, strict=True)
    return [sequence.feed([token], never, every=False)[0] for sequence, token in pairs]


def spell(backend: Backend, ids: Sequence[int], opening: bool) -> list[TokenPiece]:
    return [
        TokenPiece(token, backend.piece(token, opening and not at)) for at, token in enumerate(ids)
    ]


def split_exactly(
    backend: Backend, tokenize: Callable[[str], list[int]], text: str, opening: bool
) -> list[TokenPiece]:
    """Tokenize `text` without the space that SentencePiece puts before the start of any text."""
    for lead in ("", "\n", "="):
        ids = tokenize(lead + text)[len(tokenize(lead)) :]
        pieces = spell(backend, ids, opening)
        if b"".join(piece.data for piece in pieces) == text.encode():
            return pieces
    return spell(backend, tokenize(text), opening)


def local_capabilities(params: Mapping[str, Support], **details: Any) -> Capabilities:
    return Capabilities(
        params, Probabilities.RAW, parts=TEMPLATE_PARTS, resumes=True, scores=True, tools=True,
        tool_choices=frozenset({*TOOL_CHOICES, NAMED_TOOL}), schemas=True,
        why_no_images=_TEXT_ONLY, **details,
    )  # fmt: skip


def sampler_support(
    context_length: int | None, own: Mapping[str, float], template: str = ""
) -> dict[str, Support]:
    """Return the parameters that our sampler takes. `own` holds the model's own defaults."""
    defaults = {**_DEFAULTS, **own}
    support = {name: Support(default=defaults.get(name)) for name in PARAMS}
    support["reasoning_effort"] = Support(choices=efforts_of(template))
    if not efforts_of(template):
        del support["reasoning_effort"]
    if context_length:
        longest = min(defaults["max_tokens"], context_length)
        support["max_tokens"] = Support(high=context_length, default=longest)
    return support
