"""The prompt's tokens, from real workers."""

import asyncio
from dataclasses import replace

import pytest
import pytest_asyncio
import transformers

from playground.core.adapter import ShowsPrompt
from playground.core.events import Status
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.request import Mode, ModelRef, Request, ScoreRequest
from playground.providers.local.decoding import score
from playground.providers.local.decoding.kv_cache import KVCachePool
from playground.providers.local.demo.backend import DemoLoader
from playground.providers.local.interface import never
from tests.support.bench import SMOL, make_client
from tests.support.plain_pass import load_plain

pytestmark = pytest.mark.asyncio(loop_scope="module")

DEMO = ModelRef("demo", "trigram")
LONG = "The café at 東京 sold 12 buns 😀. " * 20  # more than one chunk


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client():
    client = make_client({"transformers": {"device": "cpu", "dtype": "float32"}})
    yield client
    await client.aclose()


def request_of(model, text, mode=Mode.CHAT, prefill="", **params):
    return Request(model.name, (Message.of("user", text),), mode, prefill, params)


async def shown(client, model, request, measured):
    adapter = await client.registry.adapter(model.provider)
    assert isinstance(adapter, ShowsPrompt)
    return await adapter.prompt_tokens(request, measured)


async def run(client, model, request):
    reply = Reply(model, request)
    await client.start(reply).task
    assert reply.status is Status.COMPLETED
    return reply


async def test_figures_are_those_of_a_score(client):
    text = "The keeper of the boats and the keeper"
    prompt = await shown(client, DEMO, request_of(DEMO, text, Mode.COMPLETION, top_n=3), True)
    score = await run(client, DEMO, ScoreRequest.without_prompt(DEMO.name, text, {"top_n": 3}))
    first, *rest = prompt.tokens
    assert (first.text, first.logprob, prompt.special) == ("<end>", None, {0})
    assert "Nothing comes before" in first.note
    assert [(t.id, t.logprob, t.top_ids) for t in rest] == [
        (t.id, t.logprob, t.top_ids) for t in score.tokens
    ]


async def test_a_prompt_that_is_too_long_is_shown_as_it_is_cut(client):
    request = replace(request_of(DEMO, "the boats " * 3000, max_tokens=5), may_be_cut=True)
    prompt, reply = await shown(client, DEMO, request, False), await run(client, DEMO, request)
    assert (prompt.count, prompt.context_length) == (reply.usage.prompt_tokens, 4096)
    assert list(prompt.notices) == reply.notices != []
    assert {token.logprob for token in prompt.tokens} == {None}
    assert prompt.special == {prompt.count - 1}


async def test_a_long_prompt_is_measured_in_turns_and_in_passes_that_join_up(monkeypatch):
    pool = KVCachePool(DemoLoader("trigram").load(print))
    request = request_of(DEMO, "The keeper of the boats. " * 50)
    turns = list(score.prompt_tokens(pool, request, True, never))
    assert max(map(len, turns)) == 256
    monkeypatch.setattr(score, "_LONGEST_PASS", 7)
    in_passes = score.prompt_tokens(pool, request, True, never)
    assert [t for turn in in_passes for t in turn] == [t for turn in turns for t in turn]


@pytest.mark.models
@pytest.mark.parametrize(("provider", "tolerance"), [("transformers", 2e-3), ("llama", 0.1)])
async def test_a_real_prompt_agrees_with_a_plain_pass(provider, tolerance, client, smol, request):
    name = SMOL if provider == "transformers" else str(request.getfixturevalue("exact_gguf"))
    model = ModelRef(provider, name)
    asked = request_of(model, LONG, prefill="Well,", top_n=3)
    prompt = await shown(client, model, asked, True)

    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    chat = [{"role": "user", "content": LONG}]
    text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True) + "Well,"
    ids = tokenizer.encode(text, add_special_tokens=False)
    assert [each for token in prompt.tokens for each in token.ids] == ids
    assert "".join(token.text for token in prompt.tokens) == text
    assert len(prompt.tokens) < prompt.count == len(ids)
    special = [prompt.tokens[place].text for place in sorted(prompt.special)]
    assert special == ["<|im_start|>", "<|im_end|>"] * 2 + ["<|im_start|>"]

    rows, at = load_plain("AutoModelForCausalLM", smol).logprobs(ids), 1
    for token in prompt.tokens[1:]:
        joint = sum(rows[place - 1, each].item() for place, each in enumerate(token.ids, at))
        best = rows[at - 1].topk(3).values.tolist()
        ours = [token.logprob, *(other.logprob for other in token.top)]
        assert ours == pytest.approx([joint, *best], abs=tolerance)
        at += token.span

    plain = await shown(client, model, asked, False)
    assert [(t.text, t.ids) for t in plain.tokens] == [(t.text, t.ids) for t in prompt.tokens]


@pytest.mark.models
async def test_a_reply_goes_on_beside_a_measurement_which_can_be_cancelled(client, smol):
    model = ModelRef("transformers", SMOL)
    long = request_of(model, "word " * 7000)
    measuring = asyncio.create_task(shown(client, model, long, True))
    short = request_of(model, "Hi", max_tokens=1)
    before = await run(client, model, short)
    assert measuring.cancel()
    assert (await run(client, model, short)).text == before.text


@pytest.mark.models
async def test_an_encoder_decoder_gives_tokens_without_figures(client, fetch):
    model = ModelRef("transformers", "google/flan-t5-small")
    request = request_of(model, "Translate: the house", Mode.COMPLETION)
    prompt = await shown(client, model, replace(request, prefill="Das"), True)
    assert "".join(token.text for token in prompt.tokens) == " Translate: the house</s>"
    assert prompt.special == {len(prompt.tokens) - 1}
    assert {token.logprob for token in prompt.tokens} == {None}
    assert ["no probabilities" in prompt.notices[0], "prefill" in prompt.notices[1]] == [True] * 2
