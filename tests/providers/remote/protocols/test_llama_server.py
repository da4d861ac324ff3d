"""The openai-compatible adapter against a real llama-server."""

import pytest

from playground.client.probes import probe
from playground.core.request import Mode
from playground.reports.results import result_json
from playground.session import scoring
from tests.conftest import llama_server_program, serving
from tests.support.bench import SMOL, ask, start, until

pytestmark = pytest.mark.models


@pytest.fixture
def served(llama_server, bench):
    providers = {"real": {"kind": "openai-compatible", "base_url": llama_server}}
    return lambda *more, **params: bench("real:smol", *more, providers=providers, **params)


async def test_chat_gives_nearly_the_figures_of_the_same_weights_in_transformers(served):
    workbench = served(f"transformers:{SMOL}", temperature=0, max_tokens=7, top_n=5)
    reply = await ask(workbench, "What is the capital of France?")
    local = workbench.panes[1].reply
    assert reply.text == local.text == "The capital of France is Paris."
    assert (reply.finish_reason, reply.probabilities) == ("length", "raw")
    assert result_json(reply)["usage"].items() <= result_json(local)["usage"].items()
    for ours, theirs in zip(local.tokens, reply.tokens, strict=True):
        assert (theirs.id, theirs.rank, len(theirs.top)) == (ours.id, 1, 5)
        assert theirs.logprob == pytest.approx(ours.logprob, abs=0.15)  # Q8_0 against float32


async def test_completion_with_a_stop_sequence(served):
    workbench = served(temperature=0, max_tokens=20, stop=(".",))
    workbench.mode = Mode.COMPLETION
    reply = await ask(workbench, "The capital of France is")
    assert (reply.text, reply.finish_reason) == (" Paris", "stop")
    assert -1 < reply.tokens[0].logprob < -0.5


async def test_a_prefill_is_continued_and_not_repeated(served):
    workbench = served(temperature=0, max_tokens=1)
    workbench.prefill = "The capital of France is"
    reply = await ask(workbench, "What is the capital of France?")
    assert reply.text == " Paris"
    assert reply.tokens[0].logprob is not None


async def test_the_repetition_penalty_reaches_it_under_its_own_name(served):
    async def next_word(**penalty):
        workbench = served(temperature=0, max_tokens=1, **penalty)
        workbench.mode = Mode.COMPLETION
        return (await ask(workbench, "cat dog " * 5 + "cat")).text

    # A loop, so that the likeliest word is a repeat by far more than a CPU's rounding.
    assert await next_word() == " dog"
    assert await next_word(repetition_penalty=2.0) not in (" dog", " cat", "")


async def test_a_prompt_beyond_the_context(served):
    reply = await ask(served(), "word " * 2000)
    assert reply.error.kind == "context_length"


async def test_cancelling_frees_the_servers_only_slot(served):
    workbench = served(logit_bias={2: -100.0})  # bans the end token
    start(workbench, "Tell me a story.")
    await until(lambda: workbench.panes[0].reply.tokens)
    workbench.params["max_tokens"] = 2
    assert (await ask(workbench)).status == "completed"


@pytest.mark.parametrize(
    ("table", "mode", "scored"),
    [
        ({"kind": "openai"}, Mode.CHAT, True),
        ({"kind": "openai", "modes": ["completion"]}, Mode.COMPLETION, True),
        ({"kind": "openai", "api": "responses"}, Mode.CHAT, False),
        ({"kind": "anthropic", "params": ["temperature", "max_tokens"]}, Mode.CHAT, False),
    ],
)
async def test_through_the_official_sdks(table, mode, scored, llama_server, bench):
    providers = {"sdk": {**table, "base_url": llama_server}}
    workbench = bench("sdk:smol", providers=providers, temperature=0, max_tokens=7)
    workbench.mode = mode
    prompt = "What is the capital of France?" if mode is Mode.CHAT else "The capital of France is"
    reply = await ask(workbench, prompt)
    assert (reply.error, reply.usage.completion_tokens) == (None, 7)
    assert "Paris" in reply.text
    assert (reply.perplexity is not None) == scored


async def test_its_own_defaults_and_context_reach_the_sliders(served):
    workbench = served(max_tokens=1)
    await ask(workbench)
    params = workbench.panes[0].capabilities.params
    assert (params["temperature"].default, params["max_tokens"].high) == (0.8, 1024)


async def test_the_doctors_probe(served):
    workbench = served()
    found = probe(workbench.client, workbench.panes[0].model)
    findings = {finding.topic: finding.answer async for finding in found}
    assert findings["alternatives"].startswith("up to 100")
    assert "raw" in findings["temperature"]
    assert findings["prefill"].startswith("works")


@pytest.mark.parametrize("prompt", ["What is the capital of France?", ""])
def test_it_scores_a_text_as_the_same_file_does_here(prompt, exact_gguf, python_client):
    text = "The capital is Paris, café 😀 東京 and zebras."
    with serving(llama_server_program(), exact_gguf) as url:
        client = python_client(served={"kind": "openai-compatible", "base_url": url})
        served = client.score("served:smol", text, prompt, top_n=3)
    local = client.score(f"llama:{exact_gguf}", text, prompt, top_n=3)
    assert [(t.text, t.id) for t in served.tokens] == [(t.text, t.id) for t in local.tokens]
    # llama.cpp's cache is in half precision.
    expected = pytest.approx([token.logprob for token in local.tokens], abs=0.03)
    assert [token.logprob for token in served.tokens] == expected
    assert {len(token.top) for token in served.tokens[1:]} == {3}


async def test_it_scores_its_own_reply_as_it_wrote_it(served):
    workbench = served(temperature=1.5, seed=1, max_tokens=8)
    reply, (pane,) = await ask(workbench, "Name a colour."), workbench.panes
    score = scoring.cross_score(workbench, pane, pane.tree.current, pane)
    await workbench.wait()
    assert (score.text, score.notices) == (reply.text, [])
    assert score.perplexity == pytest.approx(reply.perplexity, rel=0.1)
