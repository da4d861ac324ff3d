"""The logprob of each of a row's choices, also where one begins another, as 1 begins 10.

Every reply that begins with 10 begins with 1 too, so the shorter one would always win. In such a
row a choice counts only for the replies in which it ends. That needs nothing but the scores of
texts, so it works alike on every model that can score.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from playground.checks.whole_words import continues_word
from playground.core.events import Token

_LINE_BREAK = "\n"
# A float32 logprob cannot tell a smaller share from none.
_LEAST_SHARE = 1e-7


def with_ends(choices: Sequence[str]) -> list[str]:
    """Return the texts to score. A line break's alternatives show how a word would go on."""
    if not _one_begins_another(choices):
        return [*choices]
    return [each + _LINE_BREAK * continues_word(each, each[-1]) for each in choices]


def own_tokens(choices: Sequence[str], scores: Sequence[Sequence[Token]]) -> list[list[Token]]:
    """Return each choice's tokens, without the line break that `with_ends` added."""
    return [
        [*tokens][: -1 if text != choice and tokens and tokens[-1].text.isspace() else None]
        for choice, text, tokens in zip(choices, with_ends(choices), scores, strict=True)
    ]


def choice_logprobs(choices: Sequence[str], scores: Sequence[Sequence[Token]]) -> list[float]:
    """Return the choices' logprobs, from the scores of `with_ends`. Their own tokens are rated."""
    owns = own_tokens(choices, scores)
    if not _one_begins_another(choices):
        return [*map(_logprob, owns)]
    logprobs = []
    for choice, own, scored in zip(choices, owns, scores, strict=True):
        after = scored[len(own)] if len(scored) > len(own) else Token("")
        ways_on: dict[tuple[str, ...], float] = {
            (text,): logprob for text, logprob in after.top if continues_word(choice, text)
        }
        ways_on |= _ways_into_others(own, owns)
        ends = 1 - sum(
            math.exp(logprob)
            for way, logprob in ways_on.items()
            if not any(way[:length] in ways_on for length in range(1, len(way)))
        )
        least = _LEAST_SHARE if after.logprob is None else math.exp(after.logprob)
        logprobs.append(_logprob(own) + math.log(max(ends, least) or _LEAST_SHARE))
    return logprobs


def _one_begins_another(choices: Sequence[str]) -> bool:
    return any(later.startswith(first) for first, later in pairwise(sorted({*choices})))


def _ways_into_others(
    own: Sequence[Token], others: Sequence[Sequence[Token]]
) -> Iterator[tuple[tuple[str, ...], float]]:
    """Yield how each longer choice goes on from this one, as far as its next letter or digit.

    So 1 loses ".5" to the choice 1.5, and keeps the full stop that ends a sentence.
    """
    texts = [token.text for token in own]
    for other in others:
        if (rest := other[len(own) :]) and all(map(str.__eq__, texts, (t.text for t in other))):
            words = (at for at, token in enumerate(rest, 1) if any(map(str.isalnum, token.text)))
            way = rest[: next(words, None)]
            yield tuple(token.text for token in way), _logprob(way)


def _logprob(tokens: Sequence[Token]) -> float:
    return sum(token.logprob or 0.0 for token in tokens)
