"""The worker's answers to `verify`: a model's facts, prompts, tokens, weights and logits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Protocol, runtime_checkable

from playground.core.errors import ErrorKind, ModelError
from playground.core.inspection import Alteration, Facts, Piece, Rendering, Tokenization, Weights
from playground.core.request import Request
from playground.providers.local.decoding.kv_cache import MOST_ROWS
from playground.providers.local.interface import Backend, SequenceState
from playground.sampling.sampler import Logits


@runtime_checkable
class Inspectable(Backend, Protocol):
    def facts(self) -> Facts: ...

    def tokenize(self, text: str, special: bool = False) -> list[int]:
        """Return a text's tokens. If `special`, add those that the tokenizer adds to any text."""

    def weights(self, alteration: Alteration) -> Weights | None: ...

    def open_altered(self, alteration: Alteration) -> SequenceState:
        """Start a sequence on which the model is altered. No other sequence is affected."""


@runtime_checkable
class HasTokenizerFile(Protocol):
    def tokenize_by_file(self, text: str) -> list[int] | None: ...


def inspectable(backend: Backend) -> Inspectable:
    if not isinstance(backend, Inspectable):
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            "This model has no template, tokenizer or weights to verify.",
            "Name a checkpoint, an adapter, a GGUF or a server.",
        )
    return backend


def render(backend: Inspectable, request: Request) -> Rendering:
    prompt = backend.encode(request, answering=False)
    added = len(prompt.ids) - len(backend.tokenize(prompt.text))
    return Rendering(
        prompt.text + prompt.gap, max(0, added), len(prompt.ids), prompt.notices, prompt.calls
    )


def tokenize(backend: Inspectable, text: str) -> Tokenization:
    pieces = [Piece(token, backend.piece(token, False)) for token in backend.tokenize(text)]
    by_file = backend.tokenize_by_file(text) if isinstance(backend, HasTokenizerFile) else None
    return Tokenization(pieces, len(pieces), by_file)


def altered_logits(
    backend: Inspectable,
    ids: Sequence[int],
    places: Sequence[int],
    alteration: Alteration,
    abandoned: Callable[[], bool],
) -> Iterator[Logits]:
    """Yield the logits before the tokens at `places`, a pass at a time."""
    size = min(backend.chunk_size, MOST_ROWS)
    with closing(backend.open_altered(alteration)) as sequence:
        for start in range(0, places[-1], size):
            logits = sequence.feed(ids[start : min(start + size, places[-1])], abandoned, True)
            yield logits[[place - 1 - start for place in places if start < place <= start + size]]
