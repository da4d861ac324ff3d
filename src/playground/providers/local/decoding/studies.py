"""Answers each kind of `Study` that a worker can be sent."""

from collections.abc import Callable, Iterable, Iterator

from playground.core.diff import LogitBlock
from playground.core.inspection import Weights
from playground.providers.local import ipc
from playground.providers.local.decoding import distributions, inspection
from playground.providers.local.decoding.inspection import inspectable
from playground.providers.local.decoding.kv_cache import KVCachePool
from playground.sampling.sampler import Logits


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
            yield from _packed(distributions.logit_blocks(pool, windows, rows, abandoned))
        case ipc.ShowFacts():
            yield inspectable(backend).facts()
        case ipc.Render(_, chat):
            yield inspection.render(inspectable(backend), chat)
        case ipc.Split(_, text):
            yield inspection.tokenize(inspectable(backend), text)
        case ipc.SampleWeights(_, alteration):
            yield inspectable(backend).weights(alteration) or Weights({})
        case ipc.ReadAltered(_, ids, places, alteration):
            altered = inspectable(backend), ids, places, alteration, abandoned
            yield from _packed(inspection.altered_logits(*altered))


def _packed(blocks: Iterable[Logits | None]) -> Iterator[LogitBlock | None]:
    return (None if each is None else LogitBlock(each.tobytes(), each.shape[1]) for each in blocks)
