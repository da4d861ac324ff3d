"""Guesses save passes, and change no token and no figure."""

import random
from array import array
from functools import partial
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground.core.events import Usage
from playground.core.messages import Message
from playground.core.request import Request
from playground.core.tools import OutputSchema
from playground.providers.local.decoding import earlier_replies
from playground.providers.local.decoding.earlier_replies import EarlierReplies, Recalled
from playground.providers.local.decoding.guesses import Guesser
from playground.providers.local.decoding.kv_cache import KVCachePool
from playground.providers.local.gguf.loader import LlamaLoader
from tests.conftest import need_llama
from tests.providers.local.decoding.test_repeating import run, tokens

EARLIER = [*range(100, 160)]
IDS = st.lists(st.integers(0, 5), max_size=30)


def guessed(guesser, most=5):
    return [guess.token for guess in guesser.guesses(most)]


@pytest.mark.parametrize(
    ("instead", "goes_on"),
    [([1], 121), ([1, 2, 3], 120), ([], 126), ([1, 2], 135)],
    ids=["replaced", "inserted", "left out", "rewritten"],
)
def test_one_token_finds_the_way_back_after_a_difference(instead, goes_on):
    decoy = [goes_on, 7, 8, 9]
    begun = [*EARLIER[:20], *instead, goes_on]
    guesser = Guesser(decoy, [Recalled(decoy, False), Recalled(EARLIER, False)], begun)
    assert guessed(guesser) == [*range(goes_on + 1, goes_on + 6)]
    assert guesser.guesses(1)[0].chance > 0.5


def test_a_quotation_and_a_loop_are_guessed_but_nothing_past_a_texts_end():
    assert guessed(Guesser(EARLIER, [], [1, 156, 157])) == [158, 159]
    assert guessed(Guesser([], [], [1, 2, 1, 2])) == [1, 2, 1, 2, 1]
    assert guessed(Guesser(EARLIER, [], [1])) == []


@given(IDS, IDS, st.lists(st.integers(0, 5), min_size=1, max_size=600))
def test_a_guess_is_what_followed_the_last_token_somewhere(prompt, earlier, reply):
    for first in guessed(Guesser(prompt, [Recalled(earlier, False)], reply), 1):
        pairs = {pair for ids in (prompt, earlier, reply) for pair in pairwise(ids)}
        assert (reply[-1], first) in pairs


@pytest.mark.parametrize("edit", [lambda row: [9, 9, *row[1:]], lambda row: [*row[:-1], 9, 9]])
def test_a_rows_reply_is_found_after_an_edit_at_either_end(edit):
    dice, earlier = random.Random(0), EarlierReplies()
    rows = [[1, 2, *dice.sample(range(100, 9000), 8), 3, 4] for _ in range(500)]
    for number, row in enumerate(rows):
        earlier.remember(row, b"", [number] * 3)
    for number, row in enumerate(rows):
        assert earlier.recall(edit(row), b"")[0] == (array("I", [number] * 3), False)
        earlier.remember(edit(row), b"", [0, 1, 2])


def test_the_oldest_replies_are_forgotten(monkeypatch):
    monkeypatch.setattr(earlier_replies, "_MOST_BYTES", 2000)
    earlier = EarlierReplies()
    for number in range(50):
        earlier.remember([number], b"", [number] * 3)
    same = [n for n in range(50) if any(r.is_same_request for r in earlier.recall([n], b""))]
    assert same == [46, 47, 48, 49]


@pytest.fixture(scope="module")
def backends(smol, smol_gguf):
    from tests.support.plain_pass import loaded

    need_llama()
    with loaded(smol, dtype="bfloat16") as half, loaded(smol) as exact:
        exact.get_ready_to_write()
        gguf = LlamaLoader(str(smol_gguf), {}, {}, []).load(lambda _: None)
        yield {"float32": exact, "bfloat16": half, "gguf": gguf}


def ask(pool, prompt, schema=None, **params):
    params = {"max_tokens": 40, "temperature": 0, "top_n": 3, **params}
    (events,) = run(
        pool, [Request("", (Message.of("user", prompt),), params=params, schema=schema)]
    )
    return tokens(events), [e for e in events if type(e) is Usage][-1].guessed_tokens


@pytest.mark.models
@pytest.mark.parametrize(
    "params", [{}, {"seed": 3, "temperature": 0.7, "repetition_penalty": 1.1, "dry_multiplier": 1}]
)
def test_a_rerun_is_mostly_guessed_and_equals_a_reply_without_guesses(params, backends):
    if not backends["float32"]._fused:
        pytest.skip("This CPU has no FBGEMM.")
    pool, plain = KVCachePool(backends["float32"]), KVCachePool(backends["float32"], False)
    letter = "Write a short thank-you letter to {} for the flowers."
    ask(pool, letter.format("Anna"), **params)
    for least in (8, 30):
        found, count = ask(pool, letter.format("Maria"), **params)
        expected, none = ask(plain, letter.format("Maria"), **params)
        assert ([t.id for t in found], none) == ([t.id for t in expected], 0)
        assert [t.logprob for t in found] == pytest.approx([t.logprob for t in expected], abs=1e-4)
        assert found == expected or "seed" not in params
        assert count >= least


@pytest.mark.slow
@pytest.mark.parametrize("instructions", [None, "AVX2"])
def test_a_seeded_reply_repeats_to_the_bit_in_blocks_of_any_size(instructions, home, monkeypatch):
    from tests.support.tiny_models import save_tiny

    if instructions:
        monkeypatch.setenv("FBGEMM_ENABLE_INSTRUCTIONS", instructions)
    save_tiny("LlamaForCausalLM", home / "m", 0)
    with playground.Client() as client:
        ask = partial(
            client.generate, f"transformers:{home / 'm'},device=cpu", "The keeper", seed=1
        )
        first = ask(max_tokens=40)
        for length in range(3, 41):
            again = ask(max_tokens=length)
            assert [*again.tokens] == [*first.tokens][: len(again.tokens)]
    assert again.usage.guessed_tokens > first.usage.guessed_tokens


@pytest.mark.models
def test_a_stop_and_a_limit_inside_a_block_end_the_reply_there(backends):
    pool, plain = KVCachePool(backends["float32"]), KVCachePool(backends["float32"], False)
    whole, _ = ask(pool, prompt := "How do I boil an egg?")
    for end in ({"max_tokens": 9}, {"stop": (whole[12].text + whole[13].text,)}):
        found, count = ask(pool, prompt, **end)
        assert [t.text for t in found] == [t.text for t in ask(plain, prompt, **end)[0]]
        assert count >= 6


@pytest.mark.models
def test_the_keys_of_a_schema_are_guessed(backends):
    keys = ("is_refund_requested", "is_customer_angry", "needs_follow_up_call")
    fields = {key: {"type": "boolean"} for key in keys}
    closed = {"required": [*keys], "additionalProperties": False}
    schema = OutputSchema(schema={"type": "object", "properties": fields, **closed})
    (found, count), (expected, _) = (
        ask(KVCachePool(backends["float32"], guesses), f"Give {keys} in JSON.", schema)
        for guesses in (True, False)
    )
    assert [(t.id, t.forced) for t in found] == [(t.id, t.forced) for t in expected]
    assert count > len(found) / 2


@pytest.mark.models
@pytest.mark.parametrize("name", ["bfloat16", "gguf"])
@pytest.mark.parametrize("params", [{}, {"seed": 1}])
def test_a_model_that_rounds_repeats_its_greedy_reply_to_the_bit(name, params, backends):
    pool = KVCachePool(backends[name])
    first, again = (ask(pool, "How do I boil an egg?", max_tokens=24, **params) for _ in "ab")
    assert again[0] == first[0]
    is_exact = name == "gguf" and not params and backends[name]._passes_agree
    assert (again[1] > first[1]) == is_exact
