"""A seeded or greedy reply is the same to the last bit, whatever else runs or ran before."""

import random
from functools import partial

import pytest

from playground.core.events import Token, Usage
from playground.core.messages import Message
from playground.core.request import Continuation, Mode, Request
from playground.providers.local.decoding.generate import decode, next_logits
from playground.providers.local.decoding.kv_cache import KVCachePool, Step
from playground.providers.local.gguf.loader import LlamaLoader
from playground.providers.local.interface import never
from playground.sampling.distribution import measure
from tests.conftest import need_llama
from tests.support import gguf_file

pytestmark = pytest.mark.models

TINY_GGUFS = {
    "full": partial(gguf_file.write_sliding_gguf, window=4096),
    "sliding": partial(gguf_file.write_sliding_gguf, window=32),
    "recurrent": gguf_file.write_recurrent_gguf,
    "long rope": partial(gguf_file.write_long_rope_gguf, original_context=512),
}


@pytest.fixture(params=[*TINY_GGUFS, "float32", "bfloat16"])
def backend(request, smol, home):
    if request.param in TINY_GGUFS:
        need_llama()
        TINY_GGUFS[request.param](smol, path := home / "tiny.gguf")
        yield LlamaLoader(str(path), {"threads": 2}, {}, []).load(lambda _: None)
        return
    import torch
    import transformers

    from playground.providers.local.transformers.loader import TransformersLoader

    sizes = {"hidden_size": 192, "intermediate_size": 64, "num_attention_heads": 3}
    config = transformers.LlamaConfig(vocab_size=49152, num_hidden_layers=2, **sizes)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(home / "tiny")
    transformers.AutoTokenizer.from_pretrained(smol).save_pretrained(home / "tiny")
    loaded = TransformersLoader(str(home / "tiny"), "cpu", request.param, False).load(print)
    yield loaded
    loaded.share_cores(1)
    loaded._inference.__exit__(None, None, None)


def asking(ids, **params):
    params = {"max_tokens": 4, "top_n": 2, "temperature": 1, **params}
    nothing = (Message.of("user", ""),)
    return Request("m", nothing, Mode.COMPLETION, "", params, token_ids=tuple(ids), repeatable=True)


def run(pool, requests, busy=lambda: 1):
    """Decode in rounds as the worker does, and return each request's events."""
    running = {number: decode(pool, each, never) for number, each in enumerate(requests)}
    events, waiting = [[] for _ in requests], {}
    while running:
        pool.backend.share_cores(busy())
        logits = pool.step([*waiting.values()]) if waiting else []
        answers, waiting = dict(zip(waiting, logits, strict=True)), {}
        for number in [*running]:
            try:
                made = running[number].send(answers.get(number))
            except StopIteration:
                del running[number]
                continue
            if isinstance(made, Step):
                waiting[number], made = made, made.events
            events[number] += made
    return events


def tokens(events):
    return [event for event in events if isinstance(event, Token)]


def cached(events):
    return [event for event in events if isinstance(event, Usage)][-1].cached_tokens


def test_a_reply_does_not_depend_on_batches_caches_or_threads(backend):
    dice = random.Random(0)
    start = dice.choices(range(100, 40000), k=600)
    prompts = [start[:length] + [7 + length] * 3 for length in (5, 140, 254, 300, 510, 600)]
    exact = [asking(ids, seed=1) for ids in prompts]
    if backend.rounds_by_batch:
        exact += [asking(ids, temperature=0) for ids in prompts[::3]]
    alone = [tokens(run(KVCachePool(backend), [each])[0]) for each in exact]
    assert all(alone)

    pool, others = KVCachePool(backend), [asking(ids) for ids in prompts[::2]]
    for _ in range(2):
        order = dice.sample([*exact, *others], len(exact) + len(others))
        events = run(pool, order, lambda: dice.choice((1, 2)))
        assert [tokens(events[order.index(each)]) for each in exact] == alone
    assert [tokens(run(pool, [each])[0]) for each in exact[::-1]] == alone[::-1]


@pytest.mark.parametrize("backend", ["full", "bfloat16"], indirect=True)
def test_a_seeded_request_reuses_whole_chunks_and_the_very_same_prompt(backend):
    pool, ids = KVCachePool(backend), list(range(100, 400))
    reused = [cached(run(pool, [asking(each, seed=1)])[0]) for each in (ids, ids, [*ids, 5])]
    assert reused == [0, 299, 256]


@pytest.mark.parametrize("backend", ["full"], indirect=True)
def test_the_lens_sees_the_logits_that_a_seeded_reply_was_drawn_from(backend):
    pool, prompt = KVCachePool(backend), (Message.of("user", "The keeper rose early"),)
    request = Request("m", prompt, Mode.COMPLETION, "", {"max_tokens": 4, "top_n": 2, "seed": 1})
    first, second, third, _ = tokens(run(pool, [request])[0])
    start = Continuation(first.text + second.text, (first.id, second.id))
    steps = next_logits(pool, request.continuing(start), never)
    step = next(made for made in steps if isinstance(made, Step))
    assert measure(pool.step([step])[0][0], third.id, 1)[0] == third.logprob
