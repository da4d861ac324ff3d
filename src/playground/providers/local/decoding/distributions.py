"""What `diff` needs from each model: its vocabulary, its speed, and its full logits."""

import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from statistics import median

import numpy as np

from playground.core.diff import TokenizedText, Vocabulary, Window
from playground.core.errors import ErrorKind, ModelError
from playground.core.notices import Notice
from playground.core.request import ScoreRequest
from playground.providers.local.decoding.generate import check_logits
from playground.providers.local.decoding.kv_cache import KVCachePool, Step
from playground.providers.local.decoding.prompt import prepare_text
from playground.providers.local.interface import Backend, PreparesDecoding, Prompt
from playground.sampling.sampler import Logits

_TIMED_STEPS = 12


def vocabulary(backend: Backend) -> Vocabulary:
    if backend.encode(ScoreRequest.without_prompt("", "", {}), False).encoder_ids:
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            "This model has an encoder, and only causal models can be compared.",
            "Use score.",
        )
    tokens = range(backend.size)
    special = {token: backend.piece(token, False) for token in tokens if backend.is_special(token)}
    pieces = [b"" if token in special else backend.piece(token, False) for token in tokens]
    return Vocabulary(pieces, backend.context_length, backend.weight_bytes, special)


def tokenize(backend: Backend, request: ScoreRequest) -> TokenizedText:
    prepared = prepare_text(backend, request)
    return TokenizedText(
        prepared.prompt.text,
        array("i", [*prepared.ids, *(piece.id for piece in prepared.forced)]),
        len(prepared.ids),
        [piece.data for piece in prepared.forced],
        [event for event in prepared.events if isinstance(event, Notice)],
    )


def logit_blocks(
    pool: KVCachePool, windows: Sequence[Window], rows: int, abandoned: Callable[[], bool]
) -> Iterator[Logits | None]:
    """Yield the logits before each wanted token, `rows` at a time, and None between passes."""
    block, filled = None, 0
    for logits in passes(pool, windows, abandoned):
        while logits is not None and len(logits):
            if block is None:
                block = np.empty((rows, logits.shape[1]), np.float32)
            taken, logits = logits[: rows - filled], logits[rows - filled :]
            block[filled : filled + len(taken)] = taken
            if (filled := (filled + len(taken)) % rows) == 0:
                yield block
        yield None
    if block is not None and filled:
        yield block[:filled]


def decoding_rate(pool: KVCachePool, ids: Sequence[int], abandoned: Callable[[], bool]) -> float:
    """Return how many tokens a second the model decodes, as a pane does without guesses."""
    if isinstance(pool.backend, PreparesDecoding):
        pool.backend.get_ready_to_write()
    ids, seconds = [ids[at % len(ids)] for at in range(_TIMED_STEPS)], []
    with pool.lend(Prompt(ids[:1], False), (), abandoned) as cache:
        for token in ids:
            began = time.perf_counter()
            pool.step([Step(cache, [token], [])])
            seconds.append(time.perf_counter() - began)
    return 1 / median(seconds)


def passes(
    pool: KVCachePool, windows: Sequence[Window], abandoned: Callable[[], bool]
) -> Iterator[Logits | None]:
    for window, first, rows in windows:
        ids, wanted = list(window), np.asarray(rows)
        with pool.lend(Prompt(ids[:1], False), (), abandoned) as cache:
            for _ in cache.catch_up(ids[: first - 1]):
                yield None
            for logits in cache.rows(ids[first - 1 : -1], after=ids[-1:]):
                check_logits(logits)
                start, first = first, first + len(logits)
                low, high = np.searchsorted(wanted, (start, first))
                yield logits[wanted[low:high] - start] if rows else logits
