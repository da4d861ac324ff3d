"""Winding back a GGUF whose sliding layers keep only their last tokens."""

import numpy as np
import pytest

from playground.providers.local.decoding.kv_cache import KVCachePool
from playground.providers.local.gguf.loader import LlamaLoader
from playground.providers.local.interface import Prompt, never
from tests.conftest import need_llama
from tests.support.gguf_file import write_sliding_gguf

pytestmark = pytest.mark.models


@pytest.mark.parametrize(("length", "reused"), [(1190, True), (300, False)])
def test_a_cache_is_reused_only_while_it_holds_the_window(length, reused, smol, home):
    need_llama()
    write_sliding_gguf(smol, path := home / "sliding.gguf", window=32)
    backend = LlamaLoader(str(path), {"threads": 1}, {}, []).load(lambda _: None)
    ids = np.random.default_rng(0).integers(100, 40000, 1200).tolist()

    def read(pool, count):
        with pool.lend(Prompt(ids, False), ids[:count], never) as cache:
            kept = len(cache.ids)
            list(cache.catch_up(ids[:count]))
            return kept, cache.feed([7], every=False)

    read(used := KVCachePool(backend), 1200)
    kept, logits = read(used, length)
    assert kept == (length if reused else 0)
    np.testing.assert_allclose(logits, read(KVCachePool(backend), length)[1], atol=0.02)
