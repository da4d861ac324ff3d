"""What each provider does its own way."""

import tomllib
from importlib.resources import files
from typing import get_args

import pytest

from playground.client.directory import models_of, survey
from playground.config.validation import Section
from playground.core.errors import ModelError
from playground.core.request import Mode
from playground.providers.catalog import CatalogEntry, catalog
from playground.reports.results import result_json
from tests.support.bench import ask
from tests.support.protocols import PROTOCOLS, line, typed
from tests.support.server import (
    Answer,
    chat_answer,
    chat_chunk,
    chat_end,
    error_answer,
    json_answer,
    sse,
)

CATALOG = tomllib.loads(files("playground.providers").joinpath("catalog.toml").read_text())


@pytest.fixture
def built_in(server, bench):
    """A built-in provider, moved to the scripted server."""

    def make(model, config=None, **params):
        table = {"base_url": server.url, **(config or {})}
        return bench(model, providers={model.partition(":")[0]: table}, **params)

    return make


def script(server, name, *before, texts=("Hi",), end=None):
    protocol = PROTOCOLS[name]
    answer = protocol.answer(*texts, then=[end or protocol.end(False)])
    answer.body[1:1] = before
    server.script(protocol.path, answer)


@pytest.mark.parametrize("name", [n for n, t in catalog().items() if t.base_url])
async def test_every_built_in_entry_is_sound_and_needs_at_most_a_key(name, bench):
    assert Section(CATALOG[name]).read(CatalogEntry) == catalog()[name]  # as a config is checked
    workbench = bench(f"{name}:m")
    provider = workbench.registry.provider(name)
    assert provider.needs_key == provider.address.startswith("https://")
    if provider.needs_key:  # which fails before any connection is made
        reply = await ask(workbench)
        assert reply.error.kind == "auth"
        assert provider.slot.variables[0] in reply.error.message


async def test_openai_gives_probabilities_only_without_reasoning(server, built_in):
    script(server, "openai-chat")
    workbench = built_in("openai:gpt-5.5", temperature=0.5)
    reply = await ask(workbench)
    assert not {"temperature", "logprobs"} & set(server.posts[0].body)
    assert reply.notices == [
        "temperature was left out: this model takes it only with reasoning set to none.",
        "No probabilities: this model gives them only with reasoning effort none.",
    ]
    assert workbench.effort_for_probabilities(workbench.panes[0]) == "none"

    workbench.params["reasoning_effort"] = "none"
    assert (await ask(workbench)).notices == []
    body = server.posts[1].body
    assert (body["reasoning_effort"], body["temperature"], body["logprobs"]) == ("none", 0.5, True)


async def test_openai_reasoning_goes_through_responses_for_its_summary(server, built_in):
    call = {"type": "function_call", "name": "look", "arguments": "{}"}
    script(
        server,
        "openai-responses",
        typed("response.reasoning_summary_text.delta", delta="Hm."),
        typed("response.refusal.delta", delta="No."),
        typed("response.output_item.done", output_index=1, item=call),
    )
    result = result_json(await ask(built_in("openai:o3", reasoning_effort="low")))
    assert server.posts[0].body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert (result["reasoning"], result["refusal"]) == ("Hm.", "No.")
    assert result["tool_calls"] == [{"name": "look", "arguments": "{}"}]


async def test_the_config_teaches_next_months_model(server, built_in):
    script(server, "openai-chat")
    model = {"sampling_needs_effort": "", "params": ["top_k", "top_n"], "ranges": {"top_n": [0, 3]}}
    await ask(built_in("openai:gpt-9", {"models": {"gpt-9*": model}}, top_k=4))
    assert (server.posts[0].body["top_k"], server.posts[0].body["top_logprobs"]) == (4, 3)


async def test_anthropic_thinks_calls_tools_and_refuses(server, built_in):
    script(
        server,
        "anthropic",
        typed("content_block_delta", index=0, delta={"type": "thinking_delta", "thinking": "Hm."}),
        typed("content_block_delta", index=0, delta={"type": "signature_delta", "signature": "x"}),
        typed("content_block_start", index=1, content_block={"type": "tool_use", "name": "look"}),
        typed("content_block_delta", index=1, delta={"partial_json": '{"a": 1}'}),
        end=typed(
            "message_delta",
            delta={"stop_reason": "refusal", "stop_details": {"explanation": "No."}},
        ),
    )
    workbench = built_in("anthropic:claude-opus-5", reasoning_effort="high", temperature=0.2)
    workbench.prefill = "So"
    assert "takes no prefill" in (await ask(workbench)).error.message
    workbench.prefill = ""
    result = result_json(await ask(workbench))
    body = server.posts[0].body
    assert (body["thinking"]["type"], body["output_config"]) == ("adaptive", {"effort": "high"})
    assert (body["max_tokens"], len(body["messages"]), "temperature" in body) == (8192, 1, False)
    assert (result["reasoning"], result["refusal"]) == ("Hm.", "No.")
    assert result["finish_reason"] == "content_filter"
    assert result["tool_calls"] == [{"name": "look", "arguments": '{"a": 1}'}]


async def test_an_older_claude_takes_temperature_under_the_older_version(server, built_in):
    script(server, "anthropic")
    await ask(built_in("anthropic:claude-haiku-4-5", temperature=1.5))
    assert server.posts[0].body["temperature"] == 1
    assert server.posts[0].headers["anthropic-version"] == "2023-06-01"


async def test_anthropics_paged_list_gives_limits_and_efforts(server, built_in):
    yes = {"supported": True}
    able = {"thinking": {"types": {"adaptive": yes}}, "effort": {"low": yes, "max": yes, **yes}}
    server.script(
        "/v1/models",
        json_answer({"data": [{"id": "a"}], "has_more": True}),
        json_answer({"data": [{"id": "b", "max_tokens": 100, "capabilities": able}]}),
    )
    script(server, "anthropic")
    workbench = built_in("anthropic:b")
    await ask(workbench)
    assert "after_id=a" in server.seen[1].path
    assert server.posts[0].body["max_tokens"] == 100
    assert workbench.panes[0].capabilities.params["reasoning_effort"].choices == ("low", "max")


async def test_cohere_spans_ranges_and_features(server, built_in):
    server.script(
        "/v1/models",
        json_answer({"models": [{"name": "m", "features": ["logprobs"]}], "next_page_token": "2"}),
        json_answer({"models": [{"name": "plain", "features": ["tools"]}]}),
    )
    spanning = {"text": "Two ", "token_ids": [1, 2], "logprobs": [-1.0, -2.0]}
    script(
        server,
        "cohere",
        typed("content-delta", delta={"message": {"content": {"text": "Two "}}}, logprobs=spanning),
    )
    workbench = built_in("cohere:m", top_p=1.0, stop=tuple("abcdef"))
    marks = {
        m.name: m.gives_probabilities
        for m in (await models_of(workbench.registry, "cohere")).models
    }
    assert marks == {"m": True, "plain": False}
    reply = await ask(workbench)
    assert (reply.tokens[0].logprob, reply.tokens[0].span) == (-3, 2)
    assert (server.posts[0].body["p"], len(server.posts[0].body["stop_sequences"])) == (0.99, 5)
    assert reply.notices == ["top-p was lowered from 1.00 to 0.99, this model's limit."]


async def test_tgi_greedy_and_its_stop_sequence(server, built_in):
    script(server, "tgi", texts=("Hi", " E", "ND"))
    reply = await ask(built_in("tgi:m", temperature=0.0, top_p=0.5, stop=("END",)))
    assert server.posts[0].body["parameters"] == {
        "stop": ["END"], "do_sample": False, "top_n_tokens": 5, "details": True,
    }  # fmt: skip
    assert (reply.text, reply.finish_reason, reply.probabilities) == ("Hi ", "stop", "post-sampler")
    assert reply.usage.prompt_tokens == 7


async def test_a_plain_endpoint_answers_whole_and_repeats_the_prompt(server, built_in):
    server.script("/", json_answer([{"generated_text": "Once upon a time"}]))
    reply = await ask(built_in("tgi:m"), "Once")
    assert (reply.status, reply.text) == ("completed", " upon a time")


async def test_ollama_completes_raw_and_thinks(server, built_in):
    lines = [
        line(thinking="Hm.", response=""),
        line(response="Hi"),
        line(done=True, done_reason="stop"),
    ]
    server.script("/api/generate", Answer(lines, headers={}))
    workbench = built_in("ollama:qwen3:4b", min_p=0.1, reasoning_effort="on")
    workbench.mode = Mode.COMPLETION
    reply = await ask(workbench)
    body = server.posts[0].body
    assert (body["model"], body["raw"], body["think"]) == ("qwen3:4b", True, True)
    assert (body["options"], reply.reasoning.texts, reply.text) == ({"min_p": 0.1}, ["Hm."], "Hi")


async def test_openrouters_list_decides_the_controls(server, built_in):
    models = [
        {"id": "a/b", "supported_parameters": ["temperature", "reasoning"], "context_length": 99},
        {"id": "c/d", "supported_parameters": ["logprobs"]},
    ]
    server.script("/v1/models", json_answer({"data": models}))
    server.script("a/b", chat_answer("Hi"))
    workbench = built_in("openrouter:a/b", top_k=5, reasoning_effort="low")
    await ask(workbench)
    live = set(workbench.panes[0].capabilities.params)
    assert live == {"temperature", "reasoning_effort", "stop"}
    assert server.posts[0].body["reasoning"] == {"effort": "low"}


async def test_vllm_is_recognised_and_continues_a_prefill(server, bench):
    server.script("/v1/models", json_answer({"data": [{"id": "m", "owned_by": "vllm"}]}))
    server.script("m", chat_answer("Hi"))
    workbench = bench("lab:m")
    workbench.prefill = "So"
    assert (await ask(workbench)).probabilities == "raw"
    assert server.posts[0].body["continue_final_message"] is True


async def test_tool_calls_add_up(server, bench):
    parts = [{"name": "look", "arguments": '{"a"'}, {"arguments": ": 1}"}]
    chunks = [
        sse({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": f}]}}]}) for f in parts
    ]
    server.script("m", Answer([*chunks, chat_end("tool_calls")]))
    result = result_json(await ask(bench("lab:m")))
    assert result["tool_calls"] == [{"name": "look", "arguments": '{"a": 1}'}]
    assert result["finish_reason"] == "tool_calls"


async def test_a_chosen_token_added_to_the_top_n_has_no_rank(server, bench):
    server.script("m", Answer([chat_chunk("odd", 0.01, [("a", 0.5), ("b", 0.2)]), chat_end()]))
    token = (await ask(bench("lab:m", top_n=2))).tokens[0]
    assert ([other.text for other in token.top], token.rank) == (["a", "b"], None)


async def test_lists_are_paged_cached_and_outlast_their_server(server, bench):
    server.script(
        "/v1/models",
        json_answer({"data": [{"id": "a"}], "has_more": True}),
        json_answer({"data": [{"id": "b"}, {"id": "e", "type": "embedding"}]}),
        json_answer({}, 500),
    )
    for _ in range(2):
        assert [m.name for m in (await models_of(bench().registry, "lab")).models] == ["a", "b"]
    assert [seen.path for seen in server.seen] == ["/v1/models", "/v1/models?after=a"]
    stale = await models_of(bench().registry, "lab", refresh=True)
    assert (len(stale.models), "HTTP 500" in stale.problem) == (2, True)


async def test_only_what_the_user_has_set_up_counts_as_set_up(bench, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "gsk-1")
    statuses = {
        provider_status.name: provider_status for provider_status in await survey(bench().registry)
    }
    remote = {name for name, s in statuses.items() if s.set_up} - {"transformers", "llama", "demo"}
    assert remote == {"lab", "groq"}
    assert (statuses["openai"].lacks_key, statuses["ollama"].lacks_key) == (True, False)


def test_ollama_cuts_the_prompt_only_when_asked(server, python_client):
    whole = PROTOCOLS["ollama"].answer("Hi", then=[PROTOCOLS["ollama"].end(False)])
    too_long = error_answer("the input length exceeds the context length")
    server.script("/api/chat", too_long, too_long, whole)
    client = python_client(ollama={"base_url": server.url})
    with pytest.raises(ModelError, match=r"truncate=True.*num_ctx"):
        client.generate("ollama:m", "Hi")
    reply = client.generate("ollama:m", "Hi", truncate=True)
    sent = [(seen.body.get("truncate"), seen.body["shift"]) for seen in server.posts]
    assert sent == [(False, False), (False, False), (None, False)]
    assert (reply.text, "left out its oldest part" in reply.notices[0]) == ("Hi", True)


async def test_ollamas_joined_character_is_not_given_its_last_tokens_probability(server, built_in):
    def joined(text, other):
        top = [{"token": other, "logprob": -0.001}]
        entries = [{"token": text, "logprob": -0.001, "top_logprobs": top}]
        return line(message={"content": text}, logprobs=entries)

    script(server, "ollama", joined("😀", "\ufffd"), joined("\nA", "A"), joined("é", "é"), texts=())
    reply = await ask(built_in("ollama:m"))
    assert [token.logprob for token in reply.tokens] == [None, None, -0.001]


async def test_ollamas_embedding_models_are_not_offered(server, built_in):
    models = [{"name": "a", "capabilities": ["embedding"]}, {"name": "b"}]
    server.script("/api/tags", json_answer({"models": models}))
    adapter = await built_in("ollama:m").registry.adapter("ollama")
    assert [model.name for model in await adapter.list_models()] == ["b"]


async def test_every_model_that_the_sdk_has_only_for_responses_goes_there(server, built_in):
    from openai.types.shared import ResponsesModel

    script(server, "openai-responses")
    names = get_args(get_args(ResponsesModel)[-1])
    for name in names:
        await ask(built_in(f"openai:{name}"))
    assert [seen.path for seen in server.posts] == ["/v1/responses"] * len(names) != []


async def test_an_effort_that_was_refused_is_not_advised_again(server, built_in):
    said = "Unsupported value: 'reasoning_effort' does not support 'none' with this model."
    server.script("/v1/chat/completions", error_answer(said), chat_answer("Hi"))
    workbench = built_in("openai:gpt-7", reasoning_effort="none")
    reply = await ask(workbench)
    assert (reply.text, "reasoning_effort" in server.posts[1].body) == ("Hi", False)
    assert [notice for notice in reply.notices if "effort none" in notice] == []
    assert "low" in workbench.panes[0].capabilities.params["reasoning_effort"].choices


@pytest.mark.parametrize(("most", "budget"), [(200, None), (3000, 1500), (5000, 4096)])
async def test_anthropics_thinking_fits_under_max_tokens(most, budget, server, built_in):
    script(server, "anthropic")
    workbench = built_in("anthropic:claude-haiku-4-5", reasoning_effort="on", max_tokens=most)
    notices, body = (await ask(workbench)).notices, server.posts[0].body
    assert (body["max_tokens"], body.get("thinking", {}).get("budget_tokens")) == (most, budget)
    assert any("hinking" in notice for notice in notices) == (budget != 4096)


async def test_what_anthropic_refuses_is_done_without_and_no_more(server, built_in):
    script(server, "anthropic", texts=(" Paris", ".\nMore"))
    params = {"temperature": 0.5, "top_p": 0.9, "stop": ("\n", "END")}
    workbench = built_in("anthropic:claude-haiku-4-5", **params)
    workbench.prefill = "It is "
    reply, body = await ask(workbench), server.posts[0].body
    assert (body["temperature"], "top_p" in body, body["stop_sequences"]) == (0.5, False, ["END"])
    assert (body["messages"][-1]["content"], reply.text) == ("It is", "Paris.")
    assert "top-p was left out: this model does not take it with temperature." in reply.notices


async def test_anthropic_turns_thinking_off_in_the_way_that_a_model_has(server, built_in):
    thinking = {"types": {"adaptive": {"supported": True}, "between_tools": {"supported": True}}}
    listing = {"data": [{"id": "claude-x", "capabilities": {"thinking": thinking}}]}
    server.script("/v1/models", json_answer(listing))
    script(server, "anthropic")
    await ask(built_in("anthropic:claude-x", reasoning_effort="none"))
    assert server.posts[0].body["thinking"] == {"type": "between_tools"}


async def test_openrouter_is_held_to_the_parameters_and_its_cost_is_believed(server, built_in):
    reasoning = {"mandatory": True, "supported_efforts": ["high", "low", None]}
    server.script("/v1/models", json_answer({"data": [{"id": "m", "reasoning": reasoning}]}))
    usage = sse({"usage": {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25}})
    server.script("m", Answer([chat_chunk("Hi"), usage, chat_end()]))
    reply = await ask(workbench := built_in("openrouter:m"))
    assert server.posts[0].body["provider"] == {"require_parameters": True}
    assert workbench.panes[0].capabilities.params["reasoning_effort"].choices == ("low", "high")
    assert (await workbench.client.cost(reply)).dollars == 0.25


async def test_cohere_is_costed_by_what_it_bills(server, built_in):
    counts = {"tokens": (500, 3), "billed_units": (5, 2)}
    usage = {k: {"input_tokens": i, "output_tokens": o} for k, (i, o) in counts.items()}
    script(
        server,
        "cohere",
        end=typed("message-end", delta={"finish_reason": "COMPLETE", "usage": usage}),
    )
    workbench = built_in("cohere:m", {"price": {"input": 10**6, "output": 10**6}})
    reply = await ask(workbench)
    assert (reply.usage.prompt_tokens, (await workbench.client.cost(reply)).dollars) == (500, 7)


async def test_geminis_thinking_is_counted(server, built_in):
    usage = sse({"usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 107}})
    server.script("m", Answer([chat_chunk("Hi"), usage, chat_end()]))
    usage = (await ask(built_in("gemini:m"))).usage
    assert (usage.completion_tokens, usage.reasoning_tokens) == (102, 100)


async def test_groqs_short_limit_is_waited_out_though_it_links_to_billing(server, built_in):
    said = "Rate limit reached. Please try again in 1.2s. Upgrade at console.groq.com/billing"
    server.script("m", error_answer(said, 429, **{"Retry-After": "0"}), chat_answer("Hi"))
    assert (await ask(built_in("groq:m"))).text == "Hi"


async def test_calls_that_share_an_index_are_told_apart_by_their_ids(server, bench):
    def call(call_id, name, arguments):
        fields = {"index": 0, "id": call_id, "function": {"name": name, "arguments": arguments}}
        return sse({"choices": [{"delta": {"tool_calls": [fields]}}]})

    calls = [call("a", "tide", "{"), call(None, None, "}"), call("b", "wind", {"at": 1})]
    server.script("m", Answer([*calls, chat_end()]))
    reply = await ask(bench("lab:m"))
    assert [(c.name, c.text) for c in reply.tool_calls] == [("tide", "{}"), ("wind", '{"at": 1}')]
