"""A prompt as the model reads it: its tokens, after the chat template."""

from collections.abc import Sequence
from dataclasses import dataclass

from playground.core.events import Token
from playground.core.notices import Notice


@dataclass(frozen=True, slots=True)
class PromptTokens:
    tokens: Sequence[Token]
    """Each has its ids, and its logprob too if that was asked for."""
    special: frozenset[int]
    """The indices in `tokens` of the special tokens."""
    context_length: int | None
    notices: Sequence[Notice] = ()
    measured: bool = False
    """Whether logprobs were asked for. The client sets it."""

    @property
    def count(self) -> int:
        """The number of the model's own tokens, of which one entry can join several."""
        return sum(token.span or 1 for token in self.tokens)
