"""A server answers what was asked, or the request fails."""

import json

import pytest

from playground import ModelError
from playground.core.request import Mode
from playground.providers.remote.prices import cost_of
from playground.wire.anthropic import enforceable
from tests.support.bench import ask
from tests.support.protocols import PROTOCOLS, typed
from tests.support.server import (
    Answer,
    chat_answer,
    chat_chunk,
    chat_end,
    error_answer,
    json_answer,
    sse,
)


def whole(name, end=None):
    return PROTOCOLS[name].answer("Hi", then=[end or PROTOCOLS[name].end(False)])


@pytest.fixture
def claude(server):
    server.script("/v1/messages", whole("anthropic"))
    return {"anthropic": {"base_url": server.url}}


@pytest.mark.parametrize(
    ("model", "own", "words"),
    [
        ("claude-opus-5", {"temperature": 0.0}, "temperature cannot be 0.00: this model does not"),
        ("claude-haiku-4-5", {"temperature": 1.5}, "this model's limit is 1.00"),
        ("claude-haiku-4-5", {"reasoning_effort": "high"}, "has only none, on"),
        ("claude-haiku-4-5", {"reasoning_effort": "on", "max_tokens": 9}, "max tokens above 1024"),
    ],
)
async def test_a_panes_own_value_is_sent_as_it_is_or_refused(
    model, own, words, claude, server, bench
):
    workbench = bench(f"anthropic:{model}", providers=claude)
    workbench.panes[0].overrides = own
    assert words in (await ask(workbench)).error.message
    assert server.posts == []


async def test_values_that_change_no_reply_are_never_refused(claude, bench):
    workbench = bench("anthropic:claude-opus-5", providers=claude)
    workbench.panes[0].overrides = {"top_p": 1.0, "top_k": 0, "seed": 1, "stop": (" ",)}
    reply = await ask(workbench)
    assert (reply.text, len(reply.notices)) == ("Hi", 2)  # the seed, and no probabilities


async def test_an_own_value_that_the_server_refuses_is_not_dropped(server, bench):
    server.script("m", error_answer("temperature must be less than 1"), chat_answer("Hi"))
    workbench = bench("lab:m")
    workbench.panes[0].overrides = {"temperature": 1.5}
    assert "must be less than 1" in (await ask(workbench)).error.message
    assert len(server.posts) == 1


async def test_an_own_system_prompt_is_refused_in_completion_mode(server, bench):
    workbench = bench("lab:m")
    workbench.mode, workbench.panes[0].system = Mode.COMPLETION, "Be brief."
    assert "has no system prompt" in (await ask(workbench)).error.message


async def test_a_filters_403_teaches_nothing_about_parameters(server, bench):
    server.script(
        "m", error_answer('Flagged input: "the temperature of..."', 403), chat_answer("Hi")
    )
    workbench = bench("lab:m", temperature=0.5)
    assert (await ask(workbench)).error.kind == "permission"
    await ask(workbench)
    assert [seen.body["temperature"] for seen in server.posts] == [0.5, 0.5]


async def test_a_prompt_over_a_minutes_quota_is_not_waited_for(server, bench):
    server.script(
        "m", error_answer("Request too large for m on tokens per min: Limit 30, Requested 50", 429)
    )
    assert ((await ask(bench("lab:m"))).error.kind, len(server.posts)) == ("context_length", 1)


@pytest.mark.parametrize(
    ("owner", "config", "fields"),
    [
        ("sglang", {}, {"continue_final_message"}),
        ("a proxy", {}, {"continue_final_message", "add_generation_prompt"}),
        ("a proxy", {"prefill": True}, set()),
        ("a proxy", {"prefill_body": {"prefix": True}}, {"prefix"}),
    ],
)
async def test_a_prefill_goes_with_the_fields_that_continue_it(
    owner, config, fields, server, lab, bench
):
    server.script("/v1/models", json_answer({"data": [{"id": "m", "owned_by": owner}]}))
    server.script("m", chat_answer("Hi"))
    workbench = bench("it:m", providers={"it": lab["lab"] | config})
    await ask(workbench)
    workbench.prefill = "So"
    await ask(workbench)
    assert server.posts[1].body.keys() - server.posts[0].body.keys() == fields


async def test_a_server_that_refuses_to_continue_is_not_asked_another_question(server, bench):
    server.script("m", error_answer("Unrecognized request argument: continue_final_message"))
    workbench = bench("lab:m")
    workbench.prefill = "So"
    assert "set prefill = true" in (await ask(workbench)).error.message
    assert len(server.posts) == 1


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        *(
            ({"finish_reason": name}, "content_filter")
            for name in ("SAFETY", "RECITATION", "refusal", "guardrail_intervened", "ERROR_TOXIC")
        ),
        ({"finish_reason": "content_filter: PROHIBITED_CONTENT"}, "content_filter"),
        ({"finish_reason": "stop", "native_finish_reason": "BLOCKLIST"}, "content_filter"),
        ({"finish_reason": "MAX_TOKENS"}, "length"),
        ({"finish_reason": "model_context_window_exceeded"}, "length"),
        ({"finish_reason": "COMPLETE"}, "stop"),
        ({"finish_reason": "repetition"}, None),
        ({"finish_reason": "pause_turn"}, None),
    ],
)
async def test_a_fragment_is_never_taken_for_a_whole_reply(choice, reason, server, bench):
    server.script("m", Answer([chat_chunk("Ye"), sse({"choices": [choice]}), chat_end("stop")]))
    reply = await ask(bench("lab:m"))
    assert (reply.text, reply.finish_reason, bool(reply.error)) == ("Ye", reason, reason is None)


def call(arguments, index=0, **fields):
    function = {"arguments": arguments, "name": fields.pop("name", None)}
    delta = {"tool_calls": [{"index": index, "function": function, **fields}]}
    return sse({"choices": [{"delta": delta}]})


@pytest.mark.parametrize(
    ("again", "count"),
    [
        (call('{"a": 1}'), 1),
        (call('{"a":1}', id="x", name="tide"), 1),
        (call('{"a": 1}', name="tide"), 1),
        (call('{"a": 1}', index=1, id="x", name="tide"), 1),
        (call('{"a": 1}', id="y", name="tide"), 2),
    ],
)
async def test_arguments_that_come_again_whole_are_not_joined(again, count, server, bench):
    pieces = [call("", id="x", name="tide"), call('{"a"'), call(": 1}")]
    server.script("m", Answer([*pieces, again, chat_end("tool_calls")]))
    reply = await ask(bench("lab:m"))
    assert [(each.name, each.text) for each in reply.tool_calls] == [("tide", '{"a": 1}')] * count


def holds(most):
    def answer(seen):
        length = sum(len(each["content"]) for each in seen.body["messages"])
        said = f"request ({length} tokens) exceeds the available context size ({most} tokens)"
        return error_answer(said) if length > most else chat_answer("Hi")

    return answer


def test_a_prompt_that_does_not_fit_is_refused_with_its_sizes_and_the_cure(server, python_client):
    server.script("m", holds(100))
    with pytest.raises(ModelError, match=r"500 tokens.*100 tokens.*with truncate=True"):
        python_client().generate("lab:m", "word " * 100)
    assert len(server.posts) == 1


@pytest.mark.parametrize("last", ["Last?", "word " * 100 + "Last?"])
def test_truncate_cuts_the_oldest_part_for_any_server(last, server, python_client):
    server.script("m", holds(100))
    turns = [{"role": role, "content": "x" * 30} for role in ("user", "assistant") * 9]
    messages = [{"role": "system", "content": "S"}, *turns, {"role": "user", "content": last}]
    reply = python_client().generate("lab:m", messages, truncate=True)
    sent = server.posts[-1].body["messages"]
    assert (reply.text, len(server.posts), len(reply.notices)) == ("Hi", 2, 1)
    assert (sent[0]["content"], sent[1]["role"], sent[-1]["content"][-5:]) == ("S", "user", "Last?")
    assert sum(len(each["content"]) for each in sent) > 60


@pytest.mark.parametrize(("most", "cause"), [(None, "context"), (9, "context"), (2, "max_tokens")])
def test_a_reply_that_fills_ollamas_context_says_so(most, cause, server, python_client):
    server.script("/api/chat", whole("ollama", PROTOCOLS["ollama"].end(True)))
    client = python_client(ollama={"base_url": server.url})
    assert client.generate("ollama:m", "Hi", max_tokens=most).end.cause == cause


async def test_openrouter_is_told_not_to_compress_the_prompt(server, bench):
    server.script("m", chat_answer("Hi"))
    await ask(bench("openrouter:m", providers={"openrouter": {"base_url": server.url}}))
    assert server.posts[0].body["plugins"] == [{"id": "context-compression", "enabled": False}]


async def test_cache_writes_cost_more_than_plain_input(server, claude, bench):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 120}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 20}
    answer = whole("anthropic")
    answer.body[0] = typed("message_start", message={"usage": usage})
    server.script("/v1/messages", answer)
    claude["anthropic"]["price"] = {"input": 10**6, "output": 0}
    workbench = bench("anthropic:m", providers=claude)
    assert (await workbench.client.cost(await ask(workbench))).dollars == 10 + 125 + 40


async def test_openais_cache_writes_are_costed_by_the_list_of_prices(server, bench):
    costs = []
    for stored in (0, 1000):
        usage = {"prompt_tokens": 1000, "completion_tokens": 0}
        usage["prompt_tokens_details"] = {"cache_write_tokens": stored}
        server.script("m", Answer([chat_chunk("Hi"), sse({"usage": usage}), chat_end()]))
        counts = (await ask(bench("lab:m"))).usage
        costs.append(cost_of("gpt-5.6-sol", "https://api.openai.com/v1", {}, counts, 1.79e9))
    assert costs[1].dollars == pytest.approx(1.25 * costs[0].dollars)


def test_anthropic_is_sent_an_ordinary_schema_in_the_form_that_it_takes(
    server, claude, python_client
):
    age = {"type": "integer", "minimum": 1, "description": "Years."}
    pet = {"type": "object", "properties": {"minimum": age}}
    pets = {"type": "array", "items": {"oneOf": [{"$ref": "#/$defs/Pet"}]}, "minItems": 2}
    code = {"type": "string", "pattern": "^[A-Z]+$", "format": "date"}
    schema = {"type": "object", "properties": {"pets": pets, "code": code}, "$defs": {"Pet": pet}}
    before = json.dumps(schema)
    python_client(**claude).generate("anthropic:m", "Hi", schema=schema)
    assert server.posts[0].body["output_config"]["format"]["schema"] == {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "code": code,
            "pets": {
                "type": "array",
                "items": {"anyOf": [{"$ref": "#/$defs/Pet"}]},
                "description": '{"minItems": 2}',
            },
        },
        "$defs": {
            "Pet": {
                "type": "object",
                "additionalProperties": False,
                "properties": {
                    "minimum": {"type": "integer", "description": 'Years.\n\n{"minimum": 1}'}
                },
            }
        },
    }
    assert json.dumps(schema) == before


def test_an_object_of_any_keys_is_refused_since_anthropic_would_leave_it_empty():
    record = {"type": "object", "additionalProperties": {"type": "integer"}}
    with pytest.raises(ModelError, match="#/properties/counts is an object of any keys"):
        enforceable({"type": "object", "properties": {"counts": record}})
