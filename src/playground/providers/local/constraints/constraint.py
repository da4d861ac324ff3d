"""Following a reply through its grammars, to tell which tokens may come next."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from llguidance import LLMatcher, LLParserLimits

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Token
from playground.providers.local.constraints.uniqueness import UniqueItems
from playground.providers.local.constraints.vocabulary import Vocabulary
from playground.sampling.sampler import Logits, Mask

_LIMITS = LLParserLimits(verbose_errors=False)


class Constraint:
    """Allows what any one of its grammars allows.

    A call and an answer can begin alike, and within one grammar llguidance's lexer would commit to
    one of them too early.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        grammars: Sequence[str],
        banned: Sequence[int],
        subject: str,
        unique: UniqueItems | None = None,
    ) -> None:
        """`banned` tokens are never allowed. `subject` is what errors call the constraint."""
        self.subject = subject
        self._unique = unique
        self._banned = np.array(banned, np.intp)
        self._size = vocabulary.tokenizer.vocab_size
        self._matchers = [
            LLMatcher(vocabulary.tokenizer, grammar, log_level=0, limits=_LIMITS)
            for grammar in grammars
        ]
        self._check()

    def allowed(self, width: int) -> Mask:
        """Return which of `width` tokens may come next."""
        masks = [np.frombuffer(each.compute_bitmask(), np.uint8) for each in self._matchers]
        self._check()
        bits = np.unpackbits(np.bitwise_or.reduce(masks), count=width, bitorder="little")
        bits[self._banned[self._banned < width]] = 0
        allowed = bits.view(np.bool_)
        if self._unique:
            self._unique.restrict(allowed)
            if not allowed.any():
                raise ModelError(
                    ErrorKind.INVALID_REQUEST,
                    f"{self.subject} cannot be enforced: the next item could only repeat an "
                    'earlier one. Allow more values, or leave out "uniqueItems".',
                )
        return allowed

    def count_allowed(self, tokens: Sequence[int]) -> int:
        """Return how many of `tokens` may come next, one after another."""
        known = next((at for at, token in enumerate(tokens) if token >= self._size), len(tokens))
        if self._unique:
            known = self._unique.count_allowed(tokens[:known])
        return max(
            each.deep_copy().try_consume_tokens([*tokens[:known]]) for each in self._matchers
        )

    def accept(self, token: int) -> None:
        """Move past a token that is allowed."""
        if len(self._matchers) > 1:
            self._matchers = [each for each in self._matchers if each.validate_tokens([token])]
        for matcher in self._matchers:
            matcher.consume_token(token)
        if self._unique:
            self._unique.accept(token)
        self._check()

    def _check(self) -> None:
        for matcher in self._matchers:
            if matcher.is_error():
                reason = matcher.get_error().partition("\n")[0]
                if matcher.stop_reason() == "NoExtensionBias" or "NoExtension" in reason:
                    advice = (
                        "no token of this model fits what must come next. Check for bounds that "
                        "leave few values, or a $ref with no end"
                    )
                else:
                    advice = f"llguidance gave up ({reason}). Try a simpler schema"
                raise ModelError(
                    ErrorKind.INVALID_REQUEST, f"{self.subject} cannot be enforced: {advice}."
                )


def mark(token: Token, logits: Logits, allowed: Mask) -> Token:
    """Return a measured token with what the constraint did to its choice."""
    ruled_out = tuple(row for row, other in enumerate(token.top_ids) if not allowed[other])
    likeliest = token.top_ids[0] if token.top_ids else logits.argmax()
    return replace(token, forced=not allowed[likeliest], ruled_out=ruled_out)
