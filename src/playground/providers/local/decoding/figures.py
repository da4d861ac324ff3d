"""A token's figures, from the model's own distribution, untouched by the sampler."""

import numpy as np

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Alternative, Token
from playground.providers.local.decoding.backend import Backend
from playground.providers.tokens import piece_text
from playground.sampling.distribution import measure
from playground.sampling.sampler import Logits

_RULED_OUT = "This model cannot write this at all, so it has no probability."


def check_logits(logits: Logits) -> None:
    if not np.isfinite(logits.max()):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            'The model gave logits that are not numbers. Try dtype = "float32" for its provider.',
        )


def measure_token(
    backend: Backend, logits: Logits, chosen: int, top_n: int, opening: bool
) -> Token:
    """Return the chosen token with its figures. The detokenizer gives it its text."""
    if top_n == 0:
        return Token("", id=chosen, span=1)
    logprob, rank, entropy, top = measure(logits, chosen, top_n)
    ids = tuple(other for other, _ in top)
    others = tuple(Alternative(piece_text(backend.piece(i, opening)), value) for i, value in top)
    if logits[chosen] == -np.inf:
        return Token("", None, others, None, entropy, chosen, 1, _RULED_OUT, top_ids=ids)
    return Token("", logprob, others, rank, entropy, chosen, 1, top_ids=ids)
