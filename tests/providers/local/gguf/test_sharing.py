"""Sequences that share a llama.cpp context, against llama-cpp-python reading each alone."""

from contextlib import ExitStack
from functools import lru_cache, partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from playground.core.errors import ModelError
from playground.core.request import Mode
from playground.providers.local.decoding.kv_cache import KVCachePool, Step
from playground.providers.local.gguf.loader import LlamaLoader
from playground.providers.local.interface import Abandoned, PrefixTree, Prompt, never
from tests.conftest import need_llama
from tests.support import gguf_file
from tests.support.bench import ask

pytestmark = pytest.mark.models

KINDS = {
    "full": partial(gguf_file.write_sliding_gguf, window=4096),
    "sliding": partial(gguf_file.write_sliding_gguf, window=32),
    "recurrent": gguf_file.write_recurrent_gguf,
    "long rope": partial(gguf_file.write_long_rope_gguf, original_context=1024),
}


@pytest.fixture
def load(smol, home):
    need_llama()
    import llama_cpp

    def load(kind):
        """Return a pool, and a check that logits are those after some ids read alone."""
        KINDS[kind](smol, path := home / "tiny.gguf")
        open_plain = lru_cache(partial(llama_cpp.Llama, str(path), n_threads=1, verbose=False))

        def check(logits, ids):
            plain = open_plain(n_ctx=1024 if len(ids) <= 1024 else 2048)  # LongRoPE goes by it
            plain.reset()
            plain.eval(ids)
            last = llama_cpp.llama_get_logits_ith(plain.ctx, -1)
            np.testing.assert_allclose(logits, np.ctypeslib.as_array(last, logits.shape), atol=0.03)

        backend = LlamaLoader(str(path), {"threads": 1}, {}, []).load(lambda _: None)
        return KVCachePool(backend), check

    return load


def lend(stack, pool, ids):
    cache = stack.enter_context(pool.lend(Prompt(ids, False), ids, never))
    list(cache.catch_up(ids))
    return cache


@pytest.mark.parametrize("kind", KINDS)
def test_sequences_join_and_leave_a_batch_that_outgrows_its_cache(kind, load):
    (pool, check), dice, running = load(kind), np.random.default_rng(0), {}
    for length in (5, 700, 40, 600, 9, 300):
        stack = ExitStack()
        running[lend(stack, pool, dice.integers(100, 40000, length).tolist())] = stack
        for _ in range(3):
            rows = pool.step(
                [Step(cache, [int(dice.integers(100, 40000))], []) for cache in running]
            )
        for cache, logits in zip(running, rows, strict=True):
            check(logits[0], cache.ids)
        if length == 600:
            running.pop(left := [*running][1]).close()
            pool.step([Step(cache, [7], []) for cache in running])
            # It comes back from outside the context, with all that it had read.
            with pool.lend(Prompt(left.ids, False), ids := [*left.ids], never) as again:
                assert len(again.ids) == len(ids)
                check(again.feed([8], every=False)[0], [*ids, 8])
            stack = ExitStack()
            running[lend(stack, pool, [3, 4])] = stack


def test_a_tree_gives_each_branch_its_own_logits_and_a_cancel_spoils_nothing(load):
    (pool, check), dice = load("full"), np.random.default_rng(1)
    trunk = dice.integers(100, 40000, 30).tolist()
    texts = sorted(
        trunk[: dice.integers(31)] + dice.integers(100, 103, 4).tolist() for _ in range(25)
    )
    texts.sort(key=lambda ids: [-(a == b) for a, b in zip(ids, trunk, strict=False)])
    with ExitStack() as stack:
        cache, other, tree = lend(stack, pool, trunk), lend(stack, pool, []), PrefixTree(trunk)
        rows = [tree.add(ids)[-1] for ids in texts]
        read = partial(pool.backend.read_tree, cache.sequence, tree.nodes, sorted(set(rows)))
        with pytest.raises(Abandoned):
            read({}, lambda: True)
        answers = dict(zip(sorted(set(rows)), read({other.sequence: rows[3]}, never), strict=True))
        for ids, row in zip(texts, rows, strict=True):
            check(answers[row], ids)
        check(other.feed([8], every=False)[0], [*texts[3], 8])
        check(cache.feed([8], every=False)[0], [*trunk, 8])


def test_long_rope_rescales_a_text_as_it_passes_the_original_context(load):
    (pool, check), ids = load("long rope"), np.random.default_rng(2).integers(100, 40000, 1022)
    with ExitStack() as stack:
        held = lend(stack, pool, ids.tolist())
        for token in range(500, 504):
            check(pool.step([Step(held, [token], [])])[0][0], held.ids)
    with ExitStack() as stack:
        held = lend(stack, pool, ids[:900].tolist())
        check(held.feed([8], every=False)[0], held.ids)


def test_a_cache_that_memory_cannot_hold_is_refused_and_a_large_one_is_given_back(
    load, monkeypatch
):
    pool, _ = load("full")
    with ExitStack() as stack:
        context = lend(stack, pool, [5] * 9000).sequence.context
    with ExitStack() as stack:
        held = lend(stack, pool, [6] * 1000)
        assert llama_cpp_size(context) == 1024
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
        with pytest.raises(
            ModelError, match=r"A cache of 1,536 tokens needs .* shorten the prompt"
        ):
            held.feed([6] * 100, every=False)


def llama_cpp_size(context):
    import llama_cpp

    return llama_cpp.llama_n_ctx(context._handle)


async def test_a_short_prompt_is_read_afresh_after_a_longer_one_that_began_alike(smol_gguf, bench):
    need_llama()
    workbench, start = bench(f"llama:{smol_gguf}", seed=0, max_tokens=4), "The keeper rose early"
    workbench.mode = Mode.COMPLETION
    prompts = [start, "Unrelated", f"{start} and climbed the long stair", start]
    first, *_, last = [await ask(workbench, prompt) for prompt in prompts]
    assert (list(last.tokens), last.usage.cached_tokens) == (list(first.tokens), 0)


def test_texts_that_only_take_turns_count_as_batched(load):
    pool, _ = load("full")
    with ExitStack() as stack:
        first = lend(stack, pool, [1, 2])
        assert not first.batched
        assert (lend(stack, pool, [3]).batched, first.batched) == (True, True)
