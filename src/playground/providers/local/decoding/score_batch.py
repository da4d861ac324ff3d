"""Scoring many texts at once. What they share is read once, and nothing is padded."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from playground.core.adapter import Scored
from playground.core.errors import ModelError
from playground.core.events import Event
from playground.core.request import ScoreRequest
from playground.core.text import shared_length
from playground.providers.local.decoding.figures import check_logits
from playground.providers.local.decoding.kv_cache import MOST_ROWS, KVCachePool, Sharing
from playground.providers.local.decoding.prefix_tree import PrefixTree, ReadsTrees, follow
from playground.providers.local.decoding.score import Scoring


def score_batch(
    pool: KVCachePool, requests: Sequence[ScoreRequest], abandoned: Callable[[], bool]
) -> Iterator[list[Scored]]:
    """After each turn of work, yield the requests that it finished."""
    backend, scorings = pool.backend, dict[int, Scoring]()
    for number, request in enumerate(requests):
        try:
            scorings[number] = Scoring(backend, request)
        except ModelError as error:
            yield [Scored(number, error)]
    order = sorted(scorings, key=lambda number: scorings[number].ids)
    if isinstance(backend, ReadsTrees):
        together = {n: scorings[n] for n in order if _fits_a_tree(backend, scorings[n])}
        order = [number for number in order if number not in together]
        if together:
            yield from _score_tree(pool, backend, together, abandoned)
    for number in order:
        events: list[Event] = []
        try:
            for more in scorings[number].alone(pool, abandoned, reuses_any=True):
                assert isinstance(more, list)
                events += more
                yield []
        except ModelError as error:
            yield [Scored(number, error)]
        else:
            yield [Scored(number, events)]


def _fits_a_tree(backend: ReadsTrees, scoring: Scoring) -> bool:
    if scoring.sharing is not Sharing.BATCHED:
        return False
    length = len(scoring.ids)
    return 0 < scoring.first < length <= scoring.width and backend.can_branch(length)


def _score_tree(
    pool: KVCachePool,
    backend: ReadsTrees,
    scorings: Mapping[int, Scoring],
    abandoned: Callable[[], bool],
) -> Iterator[list[Scored]]:
    """Score texts that are in sorted order, computing logits only before the scored tokens."""
    prompt = next(iter(scorings.values())).prepared.prompt
    with pool.lend(prompt, _trunk(pool, scorings.values()), abandoned, reuses_any=True) as cache:
        tree, waiting = PrefixTree(held := [*cache.ids]), defaultdict(list)
        # A branch can only be read while the cache still holds its start.
        for number in sorted(scorings, key=lambda n: -shared_length(held, scorings[n].ids)):
            scoring = scorings[number]
            path = tree.add(scoring.ids[:-1])
            for at in range(scoring.first, len(scoring.ids)):
                waiting[path[at - 1]].append((number, at))
        events = {number: scoring.begin() for number, scoring in scorings.items()}
        start, cache.batched = 0, True
        while nodes := tree.nodes[start : start + backend.pass_size]:
            rows = [row for row in range(len(nodes)) if start + row in waiting]
            if len(rows) > MOST_ROWS:
                nodes, rows = nodes[: rows[MOST_ROWS]], rows[:MOST_ROWS]
            ends = {cache.sequence: len(nodes) - 1}
            answers = backend.read_tree(cache.sequence, nodes, rows, ends, abandoned)
            follow(cache.ids, nodes)
            finished = []
            for row, logits in zip(rows, answers, strict=True):
                check_logits(logits)
                for number, at in waiting.pop(start + row):
                    events[number] += scorings[number].rate(at, logits)
                    if at == len(scorings[number].ids) - 1:
                        finished.append(Scored(number, events.pop(number) + scorings[number].end()))
            start += len(nodes)
            yield finished


def _trunk(pool: KVCachePool, scorings: Collection[Scoring]) -> list[int]:
    """Return the longest start of any text that is cached, and whose logits no text needs."""
    starts = (each.ids[: min(pool.most_held(each.ids), each.first - 1)] for each in scorings)
    trunk = max(starts, key=len)
    for scoring in scorings:
        if shared_length(trunk, scoring.ids) >= scoring.first:
            del trunk[scoring.first - 1 :]
    return trunk
