"""The interface between the decode loop and a local backend."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

from playground.core.call_format import CallFormat
from playground.core.capabilities import NAMED_TOOL, Capabilities, Probabilities, Support
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.events import Event, OnEvent, ReasoningFormat
from playground.core.inspection import Piece
from playground.core.messages import PartKind
from playground.core.notices import Notice
from playground.core.params import PARAMS
from playground.core.request import BaseRequest
from playground.core.text import shared_length
from playground.core.tools import TOOL_CHOICES
from playground.providers.chat_format import TEMPLATE_PARTS, Rendered, efforts_of
from playground.providers.control_vectors import Steering
from playground.sampling.sampler import DEFAULTS, Logits

_TEXT_ONLY = (
    "This model cannot take images: only a transformers vision model with its processor can. "
    "Leave them out, or choose such a model, or a server that takes them."
)
# Small models can loop for ever, and a whole context of that takes minutes on a CPU.
_DEFAULT_MAX_TOKENS = 1024
HELD = -1
PROBE = "The keeper of the light counted the boats, and wrote each name in a book."
"""The text on which a backend tries whether a shortcut is exact."""
Kept = TypeVar("Kept")


class Abandoned(BaseException):
    """Raised inside a forward pass whose reply is no longer wanted.

    Not an `Exception`, so that no handler in a model's own code swallows it.
    """


class Pictures(NamedTuple):
    """The images of a prompt, as a model's processor has prepared them."""

    key: bytes
    """A digest of the images."""
    end: int
    """How many tokens there are up to the last of an image's. One pass must read them all."""
    length: int
    inputs: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Prompt:
    """A request's prompt, tokenized."""

    ids: Sequence[int]
    """What the decoder reads before the reply."""
    opens_text: bool
    """Whether the reply starts a new text, so that its first token may drop a leading space."""
    encoder_ids: Sequence[int] = ()
    """The prompt of an encoder-decoder, which has a context apart from the reply's."""
    notices: Sequence[Notice] = ()
    reasoning: ReasoningFormat = field(default_factory=ReasoningFormat)
    text: str = ""
    gap: str = ""
    """A space that ends the template. It is not in `ids`, but in the answer's first token."""
    calls: CallFormat | None = None
    scored_calls: str = ""
    """The calls of a request to score, as the text that follows its own."""
    pictures: Pictures | None = None
    steering: Steering | None = None

    @property
    def variant(self) -> tuple[bytes, ...]:
        """What its states depend on apart from its ids. A cache serves only its own variant."""
        return tuple(each.key for each in (self.pictures, self.steering) if each)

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


class PreparedPrompt(NamedTuple):
    """A prompt, the tokens that its reply starts with, and the events that describe them."""

    prompt: Prompt
    kept: list[int]
    forced: list[Piece]
    events: list[Event]

    @property
    def ids(self) -> list[int]:
        """The ids that the model reads before the forced text."""
        return [*self.prompt.ids, *self.kept]

    @property
    def opening(self) -> bool:
        return self.prompt.opens_text and not self.kept


class SequenceState(Protocol):
    """A model's state for one sequence of tokens that it has read, such as its KV cache."""

    def feed(self, ids: Sequence[int], abandoned: Callable[[], bool], every: bool) -> Logits:
        """Read `ids`, and return the logits after `every` one of them, or only after the last."""

    def rewind(self, length: int) -> bool:
        """Keep only the first `length` tokens. If this returns False, the state is unusable."""

    def close(self) -> None: ...


class Backend(Hashable, Protocol):
    """A loaded model: its tokenizer, and a way to get logits for sequences of tokens."""

    capabilities: Capabilities
    placement: str
    """The device and the precision."""
    context_length: int
    chunk_size: int
    """How much of a prompt to read before other replies get their turn."""
    rounds_by_batch: bool
    """Whether a batch or a reused cache can move logits enough to change even a greedy reply."""
    window: int | None
    """The sliding window, if any. Past it, a cache's rounding depends on all that it has held."""
    size: int
    """The size of the vocabulary."""
    weight_bytes: int | None
    end_ids: Collection[int]

    def encode(self, request: BaseRequest, answering: bool) -> Prompt:
        """Tokenize a request's prompt. If `answering`, it ends where the answer begins."""

    def control_tokens(self, text: str) -> list[str]:
        """Return the parts of `text` that the tokenizer reads as control tokens."""

    def is_special(self, token: int) -> bool:
        """Return whether a token is a control token, such as the end token."""

    def split(self, text: str, opening: bool) -> list[Piece]:
        """Tokenize `text` as part of a reply. A lossy tokenizer's pieces spell something else."""

    def piece(self, token: int, opening: bool) -> bytes:
        """Return a token's bytes. At a text's opening, some tokenizers drop a leading space."""

    def open(self, prompt: Prompt, isolated: bool = False) -> SequenceState:
        """Start a sequence. The logits of an `isolated` one depend on nothing else that runs."""

    def step(self, sequences: Sequence[Any], tokens: Sequence[Sequence[int]]) -> list[Logits]:
        """Feed each sequence its tokens, in one pass if possible, and give the logits after all.

        A sequence has one token, followed by any guesses that `ChecksGuesses` has allowed.
        """

    def share_cores(self, busy_workers: int) -> None: ...


class GuessTerms(NamedTuple):
    """How many guesses a step can check, and their cost as a share of a step without any."""

    most: int = 0
    for_any: float = 0
    for_each: float = 0

    def cost(self, count: int) -> float:
        return self.for_any + count * self.for_each if count else 0


@runtime_checkable
class ChecksGuesses(Protocol):
    """A backend that can read several tokens in a step, and take the wrong ones back."""

    def guess_terms(self, sequence: Any, replies: int) -> GuessTerms:
        """Return the terms for a sequence's next step, which so many replies will share."""

    def checks_exactly(self, sequence: Any) -> bool:
        """Return whether guesses leave every logit as single steps give it, to the last bit."""


@runtime_checkable
class PreparesDecoding(Protocol):
    def get_ready_to_write(self) -> None:
        """Do slow set-up that speeds up only decoding, such as packing weights. It runs once."""


@runtime_checkable
class Steerable(Protocol):
    def check_steering(self, steering: Steering) -> None:
        """Raise `ModelError` unless `open` can apply this."""


class Loader(Protocol):
    """Finds and loads one model. The worker builds it from the `Setup` message."""

    def describe(self) -> Capabilities:
        """Return what can be known of the model quickly, without its weights."""

    def load(self, emit: OnEvent) -> Backend: ...


@runtime_checkable
class ReadsFiles(Protocol):
    def files(self) -> list[Path]:
        """Return all that `load` would read now, which is nothing before a download."""


class Embedder(Protocol):
    def embed(self, request: EmbeddingRequest) -> Embedded: ...


@runtime_checkable
class LoadsEmbedders(Protocol):
    def load_embedder(self, emit: OnEvent) -> Embedder | None:
        """Load the model if it is one for embeddings."""


def split_gap(rendered: Rendered, request: BaseRequest, answering: bool) -> tuple[str, str]:
    """Return a prompt's text with its prefill, and separately its `Prompt.gap`."""
    text = rendered.text + request.prefill
    has_gap = rendered.templated and answering and not request.prefill and text.endswith(" ")
    return (text[:-1], " ") if has_gap else (text, "")


def kept_with_the_model(function: Callable[..., Kept]) -> Callable[..., Kept]:
    """Cache a function of a backend in that backend, so that the cache keeps no model alive."""

    @wraps(function)
    def cached(backend: Backend, *arguments: Hashable) -> Kept:
        kept: dict[Hashable, Kept] = vars(backend).setdefault(f"_kept_{function.__name__}", {})
        if arguments not in kept:
            kept[arguments] = function(backend, *arguments)
        return kept[arguments]

    return cached


def never() -> bool:
    return False


def step_in_turn(
    sequences: Sequence[SequenceState], tokens: Sequence[Sequence[int]]
) -> list[Logits]:
    pairs = zip(sequences, tokens, strict=True)
    return [sequence.feed(ids, never, every=True) for sequence, ids in pairs]


class Spells(Protocol):
    def piece(self, token: int, opening: bool) -> bytes: ...


def spell(backend: Spells, ids: Sequence[int], opening: bool) -> list[Piece]:
    return [Piece(token, backend.piece(token, opening and not at)) for at, token in enumerate(ids)]


def split_exactly(
    backend: Spells, tokenize: Callable[[str], list[int]], text: str, opening: bool
) -> list[Piece]:
    """Tokenize `text` without the space that SentencePiece puts before the start of any text."""
    for lead in ("", "\n", "="):
        ids = tokenize(lead + text)[len(tokenize(lead)) :]
        pieces = spell(backend, ids, opening)
        if b"".join(piece.data for piece in pieces) == text.encode():
            return pieces
    return spell(backend, tokenize(text), opening)


def local_capabilities(
    params: Mapping[str, Support], sees: bool = False, **details: Any
) -> Capabilities:
    return Capabilities(
        params, Probabilities.RAW, parts=frozenset(PartKind) if sees else TEMPLATE_PARTS,
        resumes=True, scores=True, tools=True,
        tool_choices=frozenset({*TOOL_CHOICES, NAMED_TOOL}), schemas=True,
        why_no_images="" if sees else _TEXT_ONLY, **details,
    )  # fmt: skip


def sampler_support(
    context_length: int | None, own: Mapping[str, float], template: str = ""
) -> dict[str, Support]:
    """Return the parameters that our sampler takes. `own` holds the model's own defaults."""
    defaults = {**DEFAULTS, "max_tokens": _DEFAULT_MAX_TOKENS, **own}
    support = {name: Support(default=defaults.get(name)) for name in PARAMS}
    if efforts := efforts_of(template):
        support["reasoning_effort"] = Support(choices=efforts)
    else:
        del support["reasoning_effort"]
    if context_length:
        longest = min(defaults["max_tokens"], context_length)
        support["max_tokens"] = Support(high=context_length, default=longest)
    return support


class Node(NamedTuple):
    """A token in a list that is in depth-first order: its parent is the last one less deep."""

    token: int
    depth: int


@runtime_checkable
class ReadsTrees(Protocol):
    """A backend that may be able to read the branches of a tree in one pass."""

    @property
    def pass_size(self) -> int:
        """How many nodes to give it in its next pass."""

    def can_branch(self, length: int) -> bool:
        """Return whether a text of this length has the same logits in a tree as it has alone."""

    def read_tree(
        self,
        trunk: Any,
        nodes: Sequence[Node],
        rows: Sequence[int],
        ends: Mapping[Any, int],
        abandoned: Callable[[], bool],
    ) -> Logits:
        """Read `nodes`, and return the logits after those at the places `rows`.

        Args:
            trunk: A sequence that begins with the first node's ancestors.
            ends: Sequences that are then to hold the path to a node, each with that node's place.
        """


class PrefixTree:
    """Several texts as one tree of tokens, so that a shared prefix is read only once.

    Texts share the most if they are added in sorted order.
    """

    def __init__(self, held: Sequence[int] = ()) -> None:
        """`held` is a prefix that is already cached, and so gets no nodes."""
        self.nodes: list[Node] = []
        self._ids = held
        self._path = [HELD] * len(held)

    def add(self, ids: Sequence[int], most_shared: int | None = None) -> list[int]:
        """Add a text, and return the place in `nodes` of each of its tokens, or else `HELD`."""
        if (shared := shared_length(self._ids, ids[:most_shared])) < len(ids):
            self._path[shared:] = range(len(self.nodes), len(self.nodes) + len(ids) - shared)
            self.nodes += map(Node, ids[shared:], count(shared))
            self._ids = ids
        return self._path[: len(ids)]


def follow(path: list[int], nodes: Sequence[Node]) -> None:
    """Extend `path`, in place, to the tokens from the root to the last of `nodes`."""
    for token, depth in nodes:
        path[depth:] = [token]
