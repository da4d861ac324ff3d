"""Logged requests, through the real SDKs, to a server that compares what it gets with the log."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.core.messages import ImagePart, Message
from playground.core.request import Api, Request
from playground.core.tools import OutputSchema, Tool
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.protocols import anthropic
from playground.providers.remote.tool_fitting import body_of
from playground.session import conversation, drafts
from tests.support.logged import (
    ANTHROPIC,
    CACHED,
    CHAT,
    HEIGHT,
    HELLO,
    LAST,
    PORT,
    QUESTION,
    RESPONSES,
    RESULT,
    SYSTEM,
    read,
)
from tests.support.replay import answer, unwatched
from tests.support.server import error_answer

OWN = [
    ("openai", CHAT, "/v1/chat/completions"),
    ("compatible", CHAT, "/v1/chat/completions"),
    ("openai", RESPONSES, "/v1/responses"),
    ("anthropic", ANTHROPIC, "/v1/messages"),
]
each_protocol = pytest.mark.parametrize(
    ("provider", "logged"), [each[:2] for each in OWN], ids=["chat", "compatible", "resp", "anth"]
)


def without(body, *keys):
    return {key: value for key, value in unwatched(body).items() if key not in keys}


def listed(body):
    return body.get("messages") or body["input"]


@pytest.mark.parametrize(("provider", "logged", "path"), OWN)
async def test_a_body_goes_out_as_it_was(rig, provider, logged, path):
    logged = logged | {"unheard_of": {"a": [None]}}
    sent = await rig.replay(provider, logged)
    assert json.dumps(sent, sort_keys=True) == json.dumps(unwatched(logged), sort_keys=True)
    assert (rig.server.posts[-1].path, rig.body["model"], rig.body["stream"]) == (path, "m", True)
    assert rig.reply.text == "Hi"
    assert "left out" not in rig.notices.lower()


@pytest.mark.parametrize(
    ("provider", "model", "fields"),
    [
        ("openai", "gpt-5", {"temperature": 3.5, "stop": list("abcdef"), "top_k": 4, "seed": -1}),
        ("openai", "gpt-5.5", {"reasoning_effort": "high", "max_tokens": 9, "seed": None}),
        ("compatible", "m", {"temperature": 99, "stop": [], "repeat_penalty": 1.1}),
        ("anthropic", "claude-opus-5", {"max_tokens": 9, "temperature": 1.5, "top_p": 0.5}),
        ("anthropic", "m", {"max_tokens": 9, "stop_sequences": ["\n"]}),
        ("anthropic", "m", {"max_tokens": 9, "thinking": {"type": "enabled", "budget_tokens": 99}}),
    ],
)
async def test_logged_values_are_not_clamped_renamed_or_dropped(rig, provider, model, fields):
    logged = HELLO | {"model": model} | fields
    assert await rig.replay(provider, logged, model) == unwatched(logged)


async def test_watching_adds_to_what_was_logged(rig):
    options = {"include_obfuscation": False}
    logged = HELLO | {"stream": False, "stream_options": options, "store": True, "logprobs": False}
    await rig.replay("openai", logged)
    assert rig.body == logged | {
        "model": "m",
        "stream": True,
        "stream_options": options | {"include_usage": True},
        "store": False,
        "logprobs": True,
        "top_logprobs": 10,
    }
    await rig.replay("openai", logged | {"metadata": {"app": "a"}})
    assert rig.body["store"] is True  # the API takes metadata only with it

    included = ["reasoning.encrypted_content"]
    logged = {"model": "m", "input": "Hi", "store": True, "background": True, "include": included}
    assert await rig.replay("openai", logged, "gpt-5.1") == {"input": "Hi"}
    assert rig.body["include"] == [*included, "message.output_text.logprobs"]
    assert rig.body["store"] is False
    assert "background was left out" in rig.notices


@pytest.mark.parametrize(("flags", "asked"), [({}, 3), ({"top_n": 5}, 5), ({"top_n": 0}, None)])
async def test_logged_logprobs_hold_unless_a_flag_says_otherwise(rig, flags, asked):
    await rig.replay("openai", HELLO | {"logprobs": True, "top_logprobs": 3}, **flags)
    assert (rig.body.get("top_logprobs"), "logprobs" in rig.body) == (asked, bool(asked))


async def test_several_replies_are_asked_for_and_announced(rig):
    assert (await rig.replay("openai", HELLO | {"n": 3}))["n"] == 3
    assert "asks for 3 replies" in rig.notices


async def test_the_configs_body_fills_in_but_does_not_override(rig):
    config = {"body": {"user": "config", "route": "eu"}}
    sent = await rig.replay("compatible", HELLO | {"user": "log"}, config=config)
    assert (sent["user"], sent["route"]) == ("log", "eu")


async def test_plain_messages_suit_either_protocol(rig):
    messages = HELLO["messages"]
    assert await rig.replay("openai", messages) == {"messages": messages}
    assert await rig.replay("anthropic", messages) == {"messages": messages, "max_tokens": 8192}


async def test_a_completions_body_replays(rig):
    logged = {"model": "m", "prompt": ["Once"], "max_tokens": 5, "suffix": "."}
    assert await rig.replay("compatible", logged) == unwatched(logged)
    rig.workbench.prefill = " upon"
    assert await rig.send() == unwatched(logged) | {"prompt": "Once upon"}


@each_protocol
async def test_a_flag_replaces_only_its_own_field_under_the_logs_name(rig, provider, logged):
    name = "max_output_tokens" if logged is RESPONSES else "max_tokens"
    assert await rig.replay(provider, logged, max_tokens=7) == unwatched(logged) | {name: 7}
    del rig.workbench.params["temperature"]
    assert await rig.send() == without(logged, "temperature") | {name: 7}


async def test_a_flag_is_fitted_to_the_model(rig):
    sent = await rig.replay("openai", CHAT, temperature=4.0, top_k=3, seed=1)
    assert sent == unwatched(CHAT) | {"temperature": 2, "seed": 1}
    assert "temperature was lowered" in rig.notices
    assert "top-k was left out" in rig.notices
    assert await rig.replay("openai", RESPONSES, seed=1) == unwatched(RESPONSES)
    assert "seed was left out" in rig.notices


async def test_effort_leaves_its_neighbours(rig):
    logged = {"model": "m", "input": "Hi", "reasoning": {"effort": "low", "summary": "concise"}}
    sent = await rig.replay("openai", logged, "gpt-5.1", reasoning_effort="high")
    assert sent["reasoning"] == {"effort": "high", "summary": "concise"}
    output = ANTHROPIC["output_config"]
    thinks = {"thinking": {"type": "adaptive"}, "output_config": output | {"effort": "low"}}
    sent = await rig.replay("anthropic", ANTHROPIC | thinks, reasoning_effort="none")
    assert sent == unwatched(ANTHROPIC) | {"thinking": {"type": "disabled"}}


@each_protocol
async def test_a_schema_replaces_only_the_schema(rig, provider, logged):
    rig.open(provider, logged).schema = OutputSchema(PORT, "h")
    sent = PORT | {"additionalProperties": False} if provider == "anthropic" else PORT
    swapped = json.loads(json.dumps(logged).replace(json.dumps(HEIGHT), json.dumps(sent)))
    assert await rig.send() == unwatched(swapped)
    rig.workbench.schema = None
    rest = {"text": {"verbosity": "low"}} if logged is RESPONSES else {}
    assert await rig.send() == without(logged, "response_format", "output_config") | rest


@each_protocol
async def test_a_tool_choice_replaces_only_the_choice(rig, provider, logged):
    rig.open(provider, logged).tool_choice = "required"
    choice = {"type": "any"} if logged is ANTHROPIC else "required"
    assert await rig.send() == unwatched(logged) | {"tool_choice": choice}


@each_protocol
async def test_tools_replace_the_list_and_an_unchanged_one_stays_as_it_was(rig, provider, logged):
    rig.open(provider, logged).tools += (Tool("moon"),)
    sent = await rig.send()
    assert without(sent, "tools") == without(logged, "tools")
    kept, added = sent["tools"]
    assert (kept, added.get("function", added)["name"]) == (logged["tools"][0], "moon")
    assert "Left out with the logged tools, which were replaced: the tool" in rig.notices
    rig.workbench.tools = ()
    assert await rig.send() == without(logged, "tools", "tool_choice", "parallel_tool_calls")


async def test_legacy_functions_replay_and_take_a_choice(rig):
    logged = HELLO | {"functions": [{"name": "tide", "parameters": PORT}], "function_call": "auto"}
    assert await rig.replay("openai", logged) == unwatched(logged)
    rig.workbench.tool_choice = "required"
    tools = [{"type": "function", "function": logged["functions"][0]}]
    assert await rig.send() == unwatched(HELLO) | {"tools": tools, "tool_choice": "required"}


async def test_a_logged_choice_that_the_server_ignores_is_sent_and_announced(rig):
    logged = CHAT | {"tool_choice": {"type": "function", "function": {"name": "tide"}}}
    sent = await rig.replay("compatible", logged, config={"like": "llama-server"})
    assert sent == unwatched(logged)
    assert "may not obey" in rig.notices


@each_protocol
async def test_a_system_prompt_replaces_only_its_text(rig, provider, logged):
    rig.open(provider, logged).system = "Rhyme."
    assert await rig.send() == unwatched(json.loads(json.dumps(logged).replace(SYSTEM, "Rhyme.")))
    rig.workbench.system = ""
    rest = {"messages": CHAT["messages"][1:]} if logged is CHAT else {}
    assert await rig.send() == without(logged, "system", "instructions") | rest


async def test_a_system_prompt_is_added_where_the_log_has_none(rig):
    rig.open("anthropic", without(ANTHROPIC, "system")).system = "Rhyme."
    assert await rig.send() == unwatched(ANTHROPIC) | {"system": "Rhyme."}
    rig.open("openai", HELLO).system = "Rhyme."
    assert listed(await rig.send()) == [{"role": "system", "content": "Rhyme."}, *HELLO["messages"]]


async def test_an_empty_system_message_stays(rig):
    messages = [{"role": "system", "content": ""}, *HELLO["messages"]]
    assert listed(await rig.replay("openai", messages)) == messages


@each_protocol
@pytest.mark.parametrize("text", [QUESTION, RESULT, LAST])
async def test_a_reworded_message_keeps_all_else(rig, provider, logged, text):
    rig.open(provider, logged)
    row = next(row for row in rig.draft.rows if row.message.text == text)
    row.message = row.message.reworded("Edited")
    edited = json.dumps(logged, ensure_ascii=False).replace(text, "Edited")
    assert await rig.send() == unwatched(json.loads(edited))


async def test_a_message_that_is_written_afresh_says_what_it_lost(rig):
    rig.open("openai", CHAT)
    row = rig.draft.rows[1]
    row.message = Message("user", (*row.message.parts, ImagePart("https://a.example/b.png")))
    sent = listed(await rig.send())
    assert [block["type"] for block in sent.pop(1)["content"]] == ["text", *["image_url"] * 2]
    assert sent == [CHAT["messages"][0], *CHAT["messages"][2:]]
    assert 'edited message: the "name" of a message, content of type "file".' in rig.notices


@each_protocol
async def test_muting_a_message_leaves_the_others(rig, provider, logged):
    rig.open(provider, logged)
    rig.draft.rows[-1].muted = True
    expected = copy.deepcopy(logged)
    (listed(expected)[-1]["content"] if logged is ANTHROPIC else listed(expected)).pop()
    assert await rig.send() == unwatched(expected)


@each_protocol
async def test_the_conversation_goes_on_after_the_logged_messages(rig, provider, logged):
    await rig.replay(provider, logged)
    conversation.follow_up(rig.workbench, "Why?")
    sent = await rig.sent()
    added = [{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Why?"}]
    assert listed(sent) == listed(logged) + added
    assert without(sent, "messages", "input") == without(logged, "messages", "input")


async def test_a_logged_prefill_is_sent_as_it_was_until_it_changes(rig):
    started = {"role": "assistant", "content": [{"type": "text", "text": "It is"}], "prefix": True}
    logged = HELLO | {"messages": [*HELLO["messages"], started], "continue_final_message": True}
    assert await rig.replay("openai", logged) == unwatched(logged)
    assert "takes no prefill" in rig.notices
    rig.open("compatible", logged, config={"like": "text-generation-webui"}).prefill = "No"
    messages = [*HELLO["messages"], {"role": "assistant", "content": "No"}]
    assert await rig.send() == {"messages": messages, "continue_": True}


async def test_turns_that_the_server_holds_reach_only_that_server(rig):
    result = {"type": "function_call_output", "call_id": "call_1", "output": RESULT}
    logged = {"model": "m", "previous_response_id": "resp_1", "input": [result]}
    assert await rig.replay("openai", logged) == unwatched(logged)
    for body in (logged, logged | {"input": "Go on"}):
        drafts.send(rig.open("anthropic", body), rig.draft)
        await rig.workbench.wait()
        assert "previous_response_id names are on their provider's" in rig.reply.error.message


async def test_an_answer_to_a_built_in_tool_ends_a_request(rig):
    approval = {"type": "mcp_approval_response", "approval_request_id": "a", "approve": True}
    logged = {"model": "m", "input": [*RESPONSES["input"][:3], approval]}
    assert await rig.replay("openai", logged) == unwatched(logged)


@pytest.mark.parametrize(
    ("logged", "said", "second"),
    [
        ({"temperature": 0.2}, "Unsupported parameter: 'temperature'", {}),
        ({"temperature": 3}, "temperature must be less than or equal to 2", {"temperature": 2}),
        (
            {"max_tokens": 9},
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            {"max_completion_tokens": 9},
        ),
    ],
)
async def test_a_refused_parameter_is_fitted_on_the_second_try(rig, logged, said, second):
    rig.server.script("/v1/chat/completions", error_answer(said), answer("openai-chat"))
    rest = unwatched(HELLO) | {"user": "u"}
    assert await rig.replay("openai", rest | logged) == rest | second
    assert [unwatched(post.body) for post in rig.server.posts] == [rest | logged, rest | second]
    assert said.rstrip(".") in rig.notices


async def test_refused_logprobs_leave_the_rest_as_it_was(rig):
    rig.server.script("/v1/chat/completions", error_answer("no logprobs"), answer("openai-chat"))
    assert await rig.replay("compatible", CHAT | {"logprobs": True}) == unwatched(CHAT)
    assert not rig.body.keys() & {"logprobs", "top_logprobs"}


@pytest.mark.parametrize("said", ["Unknown parameter: 'truncation'", "no reasoning summaries"])
async def test_a_refused_field_that_is_not_ours_fails_in_the_servers_words(rig, said):
    rig.server.script("/v1/responses", error_answer(said))
    drafts.send(rig.open("openai", RESPONSES | {"reasoning": {"summary": "auto"}}), rig.draft)
    await rig.workbench.wait()
    assert said in rig.reply.error.message
    assert len(rig.server.posts) == 1


@given(st.data())
def test_any_order_of_logged_and_new_messages_keeps_each_logged_one(data):
    texts = data.draw(st.lists(st.sampled_from("abc"), min_size=1, max_size=6))
    items = [
        {"role": "user", "content": [{"type": "text", "text": text, **CACHED}]} for text in texts
    ]
    logged = read({"model": "m", "max_tokens": 5, "stop_sequences": ["x"], "messages": items})
    rows = [*zip(logged.messages, items, strict=True)]
    rows.append((Message.of("assistant", "new"), {"role": "assistant", "content": "new"}))
    rows = data.draw(st.permutations(rows))[: data.draw(st.integers(1, len(rows)))]
    messages, expected = zip(*rows, strict=True)
    request = Request("m", messages, params=logged.params, logged=logged.body)
    body = body_of(request, Api.ANTHROPIC, ModelProfile(), anthropic._build_body)
    assert body["messages"] == list(expected)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"tools": False}, "takes no tools"),
        ({"schemas": "none"}, "takes no schema"),
        ({"ignored_keywords": ["minimum"]}, "ignores"),
    ],
)
async def test_what_goes_as_logged_to_a_model_that_may_drop_it_is_announced(rig, config, said):
    schema = {"name": "n", "schema": {"type": "integer", "minimum": 1}}
    logged = CHAT | {"response_format": {"type": "json_schema", "json_schema": schema}}
    await rig.replay("compatible", logged)
    assert said not in rig.notices
    assert await rig.replay("compatible", logged, config=config) == unwatched(logged)
    assert said in rig.notices


@pytest.mark.parametrize(
    ("provider", "text", "order"),
    [
        ("compatible", "before\nafter!", ["before", None, "after!"]),
        ("compatible", "before!\nafter", ["before!", None, "after"]),
        ("compatible", "Before\nAfter", ["Before", None, "After"]),
        ("compatible", "before", ["before", None]),
        ("compatible", "after", [None, "after"]),
        ("anthropic", "before\nafter!", ["before", None, "after!"]),
    ],
)
async def test_an_edit_leaves_the_other_parts_of_a_message_in_place(rig, provider, text, order):
    image = {"type": "image_url", "image_url": {"url": "https://a.example/a.png"}}
    content = [{"type": "text", "text": "before"}, image, {"type": "text", "text": "after"}]
    rig.open(provider, HELLO | {"messages": [{"role": "user", "content": content}]})
    rig.draft.rows[0].message = rig.draft.rows[0].message.reworded(text)
    assert [block.get("text") for block in (await rig.send())["messages"][0]["content"]] == order
