"""Tools, schemas, reasoning and ends on a real llama-server, under a template that has tools."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import playground
from playground.core.messages import ToolCallPart
from playground.core.reply import Reply
from playground.core.token_place import REASONING, TokenPlace, end_place
from playground.core.tools import Tool
from playground.providers.remote.protocols import llama_server as quirks
from playground.session import branching
from tests.conftest import llama_server_program, serving
from tests.support.bench import ask

pytestmark = pytest.mark.models

TEMPLATE = Path(__file__).parents[3] / "support" / "tools_template.jinja"
PORT = {
    "type": "object",
    "properties": {"port": {"enum": ["Dover", "Calais"]}},
    "required": ["port"],
}
TIDE = {"type": "function", "function": {"name": "tide", "parameters": PORT}}
WIND = {"type": "function", "function": {"name": "wind"}}
QUESTION, CAPITAL = "What is the capital of France?", "The capital of France is"


def example(call_id):
    function = {"name": "tide", "arguments": '{"port": "Calais"}'}
    return [
        {"role": "user", "content": "Tide at Calais?"},
        {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": "High"},
    ]


# So small a model calls a tool only after it has seen one called.
TAUGHT = [*example("a"), *example("b"), {"role": "user", "content": "Tide at Dover?"}]


@pytest.fixture(scope="module")
def url(smol_gguf):
    with serving(llama_server_program(), smol_gguf, "--chat-template-file", TEMPLATE) as url:
        yield url


@pytest.fixture
def table(url, monkeypatch):
    monkeypatch.setattr(quirks, "END_TOKEN_WAIT_S", 120)
    return {"kind": "openai-compatible", "base_url": url}


@pytest.fixture
def generate(table, python_client):
    client = python_client(real=table)
    return lambda prompt, **options: client.generate(
        "real:smol", prompt, **{"temperature": 0, "max_tokens": 40, **options}
    )


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"kind": "openai"},
        {"kind": "openai", "api": "responses"},
        {"kind": "anthropic", "params": ["temperature", "max_tokens"]},
    ],
)
def test_a_call_its_result_and_the_answer(config, table, python_client):
    client = python_client(real=table | config)
    options = {"tools": [TIDE], "temperature": 0}
    reply = client.generate("real:smol", TAUGHT, tool_choice="required", max_tokens=40, **options)
    (call,) = reply.tool_calls
    assert (call.name, json.loads(call.text), call.problems) == ("tide", {"port": "Dover"}, ())
    assert (reply.fields[0].logprob is not None) == (not config)  # others cannot ask for n_probs
    result = {"role": "tool", "tool_call_id": call.id, "content": "Low"}
    answer = client.generate(
        "real:smol", [*TAUGHT, reply, result], tool_choice="none", max_tokens=3, **options
    )
    assert answer.usage.prompt_tokens > reply.usage.prompt_tokens + reply.usage.completion_tokens
    assert answer.usage.completion_tokens == 3


def test_a_calls_tokens_have_their_own_figures(generate):
    reply = generate(TAUGHT, tools=[WIND, TIDE], tool_choice="tide", top_n=3)
    (call,) = reply.tool_calls
    assert "given only tide" in reply.notices[0]
    rated = [token for token in call.tokens if token.logprob is not None]
    assert "".join(token.text for token in rated) == '"port": "Dover"}'
    assert all(token.top[0] == (token.as_written, token.logprob) for token in rated)
    assert (rated[0].text, rated[0].raw) == ("", "<")


def test_a_template_without_tools_is_not_given_any(llama_server, python_client):
    client = python_client(real={"kind": "openai-compatible", "base_url": llama_server})
    with pytest.raises(playground.ModelError, match="takes no tools"):
        client.generate("real:smol", "Hi", tools=[TIDE])
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    with pytest.raises(playground.ModelError, match="takes no images"):
        client.generate("real:smol", [{"role": "user", "content": [image]}])


def test_figures_under_a_schema_are_raw_and_greedy_ones_show_what_was_forced(generate):
    reply = generate("Tide at Dover?", schema=PORT)
    assert json.loads(reply.text) == {"port": "Dover"}
    forced = [token for token in reply.tokens if token.forced]
    assert min(token.logprob for token in forced) < -4
    assert all(token.ruled_out[0] == 0 for token in forced)
    assert all(token.rank == 1 for token in reply.tokens if not token.forced)
    sampled = generate("Tide at Dover?", schema=PORT, temperature=1, seed=1, max_tokens=8)
    assert not any(token.forced for token in sampled.tokens)


def test_its_refusal_of_a_schema_is_quoted(generate):
    with pytest.raises(playground.ModelError, match=r"Pattern must start.*Change the schema"):
        generate("Hi", schema={"type": "string", "pattern": "a+"})


async def test_the_end_token_has_figures_and_can_be_branched_from(table, bench):
    workbench = bench("real:smol", providers={"real": table}, temperature=0, max_tokens=30)
    workbench.prefill = "The answer is"
    reply = await ask(workbench, "What is 2+2? Answer with one number.")
    end, (pane,) = reply.end_token, workbench.panes
    assert (reply.end_cause, end.text, end.id, end.rank) == ("end_token", "<|im_end|>", 2, 1)
    assert (end.top[0], len(end.top)) == ((end.text, end.logprob), 10)
    turn = branching.branch(workbench, pane, pane.tree.current, end_place(reply), 1)
    await workbench.wait()
    assert turn.reply.text.startswith(reply.text + end.top[1].text)


@pytest.mark.parametrize("mode", ["chat", "completion"])
def test_a_stop_sequence_has_the_figure_that_it_has_as_text(mode, generate):
    prompt = QUESTION if mode == "chat" else CAPITAL
    free = generate(prompt, mode=mode, max_tokens=7)
    stopped = generate(prompt, mode=mode, stop=[".", "zebra"])
    assert stopped.end[:2] == ("stop_sequence", ".")
    own = next(token for token in free.tokens if token.text == ".")
    assert stopped.end.logprob == pytest.approx(own.logprob, abs=0.1)


def test_the_end_token_of_a_completion(generate):
    reply = generate(CAPITAL, mode="completion", logit_bias={2: 100}, stop=".")
    assert reply.end[:2] == ("end_token", "<|im_end|>")
    assert reply.end.logprob < -2


def test_bias_by_text_and_the_other_samplers(generate):
    banned = generate(QUESTION, bias_text={"Paris": -100}, max_tokens=7)
    assert banned.text.startswith(CAPITAL)
    assert " Paris" not in [token.text for token in banned.tokens]
    assert 'also applies to " Paris"' in banned.notices[0]
    loop = {"prompt": "cat dog cat dog cat dog cat", "mode": "completion", "max_tokens": 4}
    plain = generate(**loop).text
    assert generate(**loop, dry_multiplier=9, dry_sequence_breakers="none").text != plain
    assert generate(**loop, xtc_probability=1, xtc_threshold=0.0001).text != plain
    hot = {"temperature": 5, "min_p": 0, "top_p": 1, "seed": 1}
    assert generate(**loop, **hot, top_n_sigma=0.01).text == plain != generate(**loop, **hot).text


async def test_the_prompt_is_the_one_that_it_counted_and_scores_after(table, bench):
    workbench = bench("real:smol", providers={"real": table}, max_tokens=1, temperature=0)
    client, plain = workbench.client, await ask(workbench, "Café?")
    request = replace(plain.request, tools=(Tool("tide"),))
    reply = await client.start(Reply(plain.model, request)).wait()
    prompt = await client.prompt_tokens(reply, False)
    assert (prompt.count, prompt.context_length) == (reply.usage.prompt_tokens, 1024)
    assert '"name": "tide"' in "".join(token.text for token in prompt.tokens)
    assert {prompt.tokens[at].text for at in prompt.special} == {"<|im_start|>", "<|im_end|>"}
    rated = await client.prompt_tokens(plain, True)
    assert rated.count == plain.usage.prompt_tokens
    assert [token.logprob is None for token in rated.tokens].count(True) == 1

    scoring = replace(request.scoring("Hi"), calls=(ToolCallPart("{}", "tide"),))
    score = await client.start(Reply(plain.model, scoring)).wait()
    assert score.usage.prompt_tokens >= reply.usage.prompt_tokens
    assert any("tool calls were not scored" in notice for notice in score.notices)


async def test_a_branch_inside_reasoning_goes_on_from_its_words(table, bench):
    thinking = {"grammar": 'root ::= "<think>The tide at Dover is</think>High"'}
    workbench = bench("real:smol", providers={"real": table | {"body": thinking}}, temperature=0)
    reply, (pane,) = await ask(workbench, "Tide at Dover?"), workbench.panes
    assert (reply.reasoning_text, reply.text) == ("The tide at Dover is", "High")
    at = reply.reasoning.texts.index(" Dover")

    free = bench("real:smol", providers={"real": table}, temperature=0, max_tokens=3)
    await ask(free)
    turn = branching.branch(
        free, free.panes[0], pane.tree.current, TokenPlace(REASONING, at), " Calais"
    )
    await free.wait()
    branched = turn.reply
    assert (branched.error, branched.text) == (None, "")
    assert branched.reasoning_text.startswith("The tide at Calais ")
    assert list(branched.reasoning)[:at] == list(reply.reasoning)[:at]
    assert all(token.logprob is not None for token in list(branched.reasoning)[at + 1 :])
    assert branched.message.parts[0].provider_data == reply.message.parts[0].provider_data

    more = branching.continue_reply(free, free.panes[0], turn)
    await free.wait()
    assert more.reply.reasoning.texts[:-3] == branched.reasoning.texts
