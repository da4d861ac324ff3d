"""What the decode loop needs from a model. Everything here lives in the worker process."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from playground.analysis.sampling import Logits
from playground.core.capabilities import Capabilities, Probabilities, Support
from playground.core.events import Event
from playground.core.params import PARAMS
from playground.core.request import Request
from playground.providers.chat_format import THINKING_SWITCH

Emit: TypeAlias = Callable[[Event], None]

_DEFAULTS = {
    "temperature": 1,
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "typical_p": 1,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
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
    """For an encoder-decoder, whose prompt and reply each have a context to themselves."""
    notices: Sequence[str] = ()
    thinking: bool = False
    """Whether it ends inside a <think> tag."""
    text: str = ""

    @property
    def length(self) -> int:
        return len(self.encoder_ids or self.ids)


class TokenPiece(NamedTuple):
    id: int
    data: bytes


class SequenceState(Protocol):
    """What a model remembers of the tokens that it has read."""

    def feed(self, ids: Sequence[int], abandoned: Callable[[], bool], every: bool) -> Logits:
        """Read `ids`. A row of logits for what follows `every` one, or else just the last."""

    def rewind(self, length: int) -> bool:
        """Forget all but the first tokens. False if it cannot, and is now of no use."""

    def close(self) -> None: ...


class Backend(Protocol):
    capabilities: Capabilities
    placement: str
    """The device and the precision."""
    context_length: int
    chunk_size: int
    """How much of a prompt to read before other replies get their turn."""
    size: int
    """Of the vocabulary."""
    end_ids: Collection[int]

    def encode(self, request: Request) -> Prompt: ...

    def split(self, text: str, opening: bool) -> list[TokenPiece]:
        """`text` as part of a reply. The pieces spell something else if the tokenizer must."""

    def piece(self, token: int, opening: bool) -> bytes:
        """A token's bytes. At the opening of a text, some tokenizers drop a leading space."""

    def open(self, prompt: Prompt) -> SequenceState: ...

    def step(self, sequences: Sequence[Any], tokens: Sequence[int]) -> list[Logits]:
        """Feed one token to each of its own contexts, in one pass if it can."""

    def share_cores(self, busy_workers: int) -> None: ...


class Loader(Protocol):
    def describe(self) -> Capabilities:
        """What can be known quickly, without the weights."""

    def load(self, emit: Emit) -> Backend: ...


def never() -> bool:
    return False


def step_in_turn(sequences: Sequence[SequenceState], tokens: Sequence[int]) -> list[Logits]:
    pairs = zip(sequences, tokens, strict=True)
    return [context.feed([token], never, every=False)[0] for context, token in pairs]


def spell(backend: Backend, ids: Sequence[int], opening: bool) -> list[TokenPiece]:
    return [
        TokenPiece(token, backend.piece(token, opening and not at)) for at, token in enumerate(ids)
    ]


def split_exactly(
    backend: Backend, tokenize: Callable[[str], list[int]], text: str, opening: bool
) -> list[TokenPiece]:
    """SentencePiece puts a space before any text, unless something else comes first."""
    for prepared in ("", "\n", "="):
        ids = tokenize(prepared + text)[len(tokenize(prepared)) :]
        pieces = spell(backend, ids, opening)
        if b"".join(piece.data for piece in pieces) == text.encode():
            return pieces
    return spell(backend, tokenize(text), opening)


def local_capabilities(params: Mapping[str, Support], **details: Any) -> Capabilities:
    return Capabilities(params, Probabilities.RAW, resumes=True, scores=True, **details)


def sampler_support(
    context_length: int | None, own: Mapping[str, float], template: str = ""
) -> dict[str, Support]:
    """What our sampler takes. `own` holds the defaults that the model brings."""
    defaults = {**_DEFAULTS, **own}
    support = {name: Support(default=defaults.get(name)) for name in PARAMS}
    support["reasoning_effort"] = Support(choices=("none", "on"))
    if THINKING_SWITCH not in template:
        del support["reasoning_effort"]
    if context_length:
        longest = min(defaults["max_tokens"], context_length)
        support["max_tokens"] = Support(high=context_length, default=longest)
    return support
