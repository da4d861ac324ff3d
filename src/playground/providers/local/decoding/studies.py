"""Answers each kind of `Study` that a worker can be sent."""

from collections.abc import Callable, Iterable, Iterator

from playground.core.diff import LogitBlock
from playground.core.inspection import Weights
from playground.core.training import MaskedRows
from playground.providers.local import ipc
from playground.providers.local.decoding import distributions, inspection, layers
from playground.providers.local.decoding.inspection import Inspectable, inspectable
from playground.providers.local.decoding.kv_cache import KVCachePool
from playground.providers.local.decoding.trained_logits import trained_logits, trained_logprobs
from playground.providers.local.decoding.training import masker_of
from playground.sampling.sampler import Logits

_LOGITS_IN_A_BLOCK = 2**21


def answers_to(
    job: ipc.Study, pool: KVCachePool, abandoned: Callable[[], bool]
) -> Iterator[ipc.Outcome]:
    """Yield a study's answers, and None wherever other jobs may have a turn."""
    backend = pool.backend
    match job:
        case ipc.ShowVocabulary():
            yield distributions.vocabulary(backend)
        case ipc.Tokenize(_, request):
            yield distributions.tokenize(backend, request)
        case ipc.TimeDecoding(_, ids):
            yield distributions.decoding_rate(pool, ids, abandoned)
        case ipc.ReadLogits(_, windows, rows):
            for block in distributions.logit_blocks(pool, windows, rows, abandoned):
                yield None if block is None else LogitBlock(block.tobytes(), block.shape[1])
        case ipc.MaskRows(_, examples, recipe):
            yield MaskedRows([*map(masker_of(backend, recipe).mask, examples)])
        case ipc.ReadTrained(_, masked, True):
            yield from _packed(trained_logits(pool, masked, abandoned))
        case ipc.ReadTrained(_, masked, False):
            yield from trained_logprobs(pool, masked, abandoned)
        case ipc.AskLayers(_, question):
            yield from layers.answer(backend, question, abandoned)
        case _:
            yield from _inspect(job, inspectable(backend), abandoned)


def _inspect(
    job: ipc.Study, backend: Inspectable, abandoned: Callable[[], bool]
) -> Iterator[ipc.Outcome]:
    match job:
        case ipc.ShowFacts():
            yield backend.facts()
        case ipc.Render(_, chat):
            yield inspection.render(backend, chat)
        case ipc.Split(_, text):
            yield inspection.tokenize(backend, text)
        case ipc.SampleWeights(_, alteration):
            yield backend.weights(alteration) or Weights({})
        case ipc.ReadAltered(_, ids, places, alteration):
            yield from _packed(
                inspection.altered_logits(backend, ids, places, alteration, abandoned)
            )


def _packed(blocks: Iterable[Logits | None]) -> Iterator[LogitBlock | None]:
    """Yield logits in blocks that are small enough for several to wait unread."""
    for logits in blocks:
        yield None
        if logits is not None:
            rows = max(1, _LOGITS_IN_A_BLOCK // logits.shape[1])
            for start in range(0, len(logits), rows):
                yield LogitBlock(logits[start : start + rows].tobytes(), logits.shape[1])
