"""Computes the logits before the trained tokens of many rows, and before no others."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from playground.core.diff import Window
from playground.core.training import Logprobs, MaskedRow
from playground.providers.local.decoding.distributions import passes
from playground.providers.local.decoding.generate import check_logits
from playground.providers.local.decoding.kv_cache import KVCachePool
from playground.providers.local.interface import PrefixTree, Prompt, ReadsTrees, follow
from playground.sampling.sampler import Logits


def trained_logits(
    pool: KVCachePool, rows: Sequence[MaskedRow], abandoned: Callable[[], bool]
) -> Iterator[Logits | None]:
    """Yield the logits in the rows' order, and None between passes. Sorted rows share the most."""
    backend = pool.backend

    def fits_a_tree(row: MaskedRow) -> bool:
        return isinstance(backend, ReadsTrees) and backend.can_branch(len(row.ids))

    for is_tree, group in groupby(rows, fits_a_tree):
        if is_tree:
            yield from _in_a_tree(pool, [*group], abandoned)
        else:
            windows = [Window(r.ids[: r.trained[-1] + 1], r.trained[0], r.trained) for r in group]
            yield from passes(pool, windows, abandoned)


def trained_logprobs(
    pool: KVCachePool, rows: Sequence[MaskedRow], abandoned: Callable[[], bool]
) -> Iterator[Logprobs | None]:
    tokens, done = [row.ids[place] for row in rows for place in row.trained], 0
    for logits in trained_logits(pool, rows, abandoned):
        values = []
        for each in () if logits is None else logits:  # a row at a time stays in the CPU's cache
            most = each.max()
            values.append(float(each[tokens[done]] - most - np.log(np.exp(each - most).sum())))
            done += 1
        yield Logprobs(values) if values else None


def _in_a_tree(
    pool: KVCachePool, rows: Sequence[MaskedRow], abandoned: Callable[[], bool]
) -> Iterator[Logits | None]:
    backend = pool.backend
    assert isinstance(backend, ReadsTrees)
    start = rows[0].ids[: rows[0].trained[0] - 1]
    with pool.lend(Prompt(start[:1], False), start, abandoned, reuses_any=True) as cache:
        tree, wanted = PrefixTree([*cache.ids]), []
        for row in rows:
            # A row shares only what comes before its first logits, so that each row's come in turn.
            path = tree.add(row.ids[: row.trained[-1]], most_shared=row.trained[0] - 1)
            wanted += [path[place - 1] for place in row.trained]
        first, cache.batched = 0, True
        while nodes := tree.nodes[first : first + backend.pass_size]:
            own = wanted[bisect_left(wanted, first) : bisect_left(wanted, first + len(nodes))]
            ends, cache.whole = {cache.sequence: len(nodes) - 1}, False
            logits = backend.read_tree(
                cache.sequence, nodes, [at - first for at in own], ends, abandoned
            )
            follow(cache.ids, nodes)
            first, cache.whole = first + len(nodes), True
            if own:
                check_logits(logits)
            yield logits if own else None
