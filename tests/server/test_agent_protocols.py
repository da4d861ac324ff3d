"""/v1/responses and /v1/messages, through the official clients with strict validation."""

import base64
import json
import re
import threading
from pathlib import Path

import anthropic
import openai
import pytest

import playground
from tests.history.test_erasing import KEY, stored_values
from tests.support import native
from tests.support.requests import PIXEL, PORT, call_answer, said
from tests.support.server import Answer, chat_answer, chat_chunk, chat_end, json_answer, sse
from tests.support.serving import HELLO, serving_models

pytestmark = pytest.mark.slow
both_ways = pytest.mark.parametrize("stream", [False, True])

FUNCTION = {"type": "function", "name": "tide", "parameters": PORT}
TOOL = {"name": "tide", "input_schema": PORT}
USAGE = {
    "prompt_tokens": 10,
    "completion_tokens": 4,
    "prompt_tokens_details": {"cached_tokens": 6},
}
HULL, LEITH = '{"port": "Hull"}', '{"port": "Leith"}'


def respond(served, stream, **fields):
    fields = {"model": "m", "input": "Hello"} | fields
    if not stream:
        return served.openai.responses.create(**fields)
    events = list(served.openai.responses.create(**fields, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert done == events[-1].response.output
    return events[-1].response


def message(served, stream, **fields):
    fields = {"model": "m", "max_tokens": 50, "messages": HELLO} | fields
    if not stream:
        return served.anthropic.messages.create(**fields)
    with served.anthropic.messages.stream(**fields) as events:
        return events.get_final_message()


def plain(items):
    return [item.model_dump(exclude_none=True, mode="json") for item in items]


def events_in(answer):
    lines = answer.text.splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data:")]


def thinking_then_two_calls():
    """The calls' deltas alternate, and the signature of the reasoning comes last."""

    def delta(**fields):
        return sse({"choices": [{"delta": fields}]})

    def call(index, text, **more):
        function = {"arguments": text} | ({"name": "tide"} if more else {})
        return delta(tool_calls=[{"index": index, "function": function, **more}])

    return Answer(
        [
            delta(reasoning="Hm.", reasoning_details=[{"type": "x", "data": "sealed"}]),
            chat_chunk("Looking."),
            call(0, HULL[:5], id="c0", extra_content={"google": {"thought_signature": "g"}}),
            call(1, LEITH[:5], id="c1"),
            call(0, HULL[5:]),
            call(1, LEITH[5:]),
            chat_chunk("", finish="tool_calls") + sse({"usage": USAGE, "choices": []}),
        ]
    )


def assert_the_turn_went_back_whole(post):
    _, turn, *results = post.body["messages"]
    assert (turn["content"], turn["reasoning"]) == ("Looking.", "Hm.")
    assert turn["reasoning_details"] == [{"type": "x", "data": "sealed"}]
    calls = [(call["id"], call["function"]["arguments"]) for call in turn["tool_calls"]]
    assert calls == [("c0", HULL), ("c1", LEITH)]
    assert turn["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "g"}}
    assert [(each["tool_call_id"], each["content"]) for each in results] == [
        ("c0", "noon"),
        ("c1", "noon"),
    ]


@both_ways
@pytest.mark.parametrize("by", ["items", "previous_response_id", "references"])
def test_responses_carries_a_turn_with_parallel_calls_to_a_chat_server(stream, by, serve, server):
    server.script("m", thinking_then_two_calls(), chat_answer("Noon"))
    served = serve()
    first = respond(served, stream, tools=[FUNCTION])
    assert (first.output_text, first.usage.input_tokens_details.cached_tokens) == ("Looking.", 6)
    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": "noon"}
        for item in first.output
        if item.type == "function_call"
    ]
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    earlier = {
        "items": {"input": [*HELLO, *plain(first.output), *results]},
        "previous_response_id": {"input": results, "previous_response_id": first.id},
        "references": {"input": [*HELLO, *references, *results]},
    }[by]
    assert respond(served, stream, tools=[FUNCTION], **earlier).output_text == "Noon"
    assert_the_turn_went_back_whole(server.posts[1])


@both_ways
def test_messages_carries_a_turn_with_parallel_calls_to_a_chat_server(stream, serve, server):
    server.script("m", thinking_then_two_calls(), chat_answer("Noon"))
    served = serve()
    first = message(served, stream, tools=[TOOL])
    usage = first.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (4, 6, 4)
    assert first.stop_reason == "tool_use"
    assert [block.type for block in first.content][:4] == ["thinking", "text", *["tool_use"] * 2]
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": "noon"}
        for block in first.content
        if block.type == "tool_use"
    ]
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    last = message(served, stream, tools=[TOOL], messages=[*HELLO, *turns])
    assert (last.content[0].text, last.stop_reason) == ("Noon", "end_turn")
    assert_the_turn_went_back_whole(server.posts[1])


def test_a_chain_of_responses_keeps_its_turns_and_not_its_instructions(serve, server):
    server.script("m", chat_answer("1"), chat_answer("2"), chat_answer("3"))
    served = serve()
    first = respond(served, False, instructions="Old")
    second = respond(served, True, input="More", previous_response_id=first.id)
    respond(served, False, input="Last", instructions="New", previous_response_id=second.id)
    assert [text for _, text in said(server.posts[2])] == ["New", "Hello", "1", "More", "2", "Last"]
    unstored = respond(served, False, store=False)
    with pytest.raises(openai.BadRequestError) as refused:
        respond(served, False, previous_response_id=unstored.id)
    assert refused.value.code == "previous_response_not_found"


def test_images_and_schemas_reach_a_chat_server(serve, server):
    server.script("m", chat_answer(HULL))
    served, data = serve(), base64.b64encode(PIXEL).decode()
    url, form = f"data:image/png;base64,{data}", {"type": "json_schema", "schema": PORT}
    image = {"type": "input_image", "image_url": url}
    respond(
        served,
        False,
        input=[{"role": "user", "content": [image]}],
        text={"format": form | {"name": "n"}},
    )
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    turn = {"role": "user", "content": [image]}
    message(served, False, messages=[turn], output_config={"format": form})
    for post in server.posts:
        assert post.body["messages"][0]["content"][0]["image_url"]["url"] == url
        assert post.body["response_format"]["json_schema"]["schema"] == PORT


@both_ways
def test_logprobs_come_only_when_asked_and_a_cut_reply_says_so(stream, serve, server):
    server.script("m", chat_answer("a", "b", end=chat_end("length")))
    served = serve()
    cut = respond(served, stream)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert cut.output[0].content[0].logprobs == []
    rated = respond(served, stream, include=["message.output_text.logprobs"], top_logprobs=1)
    entries = rated.output[0].content[0].logprobs
    assert [(each.token, len(each.top_logprobs)) for each in entries] == [("a", 1), ("b", 1)]
    assert message(served, stream).stop_reason == "max_tokens"


@both_ways
def test_a_call_without_arguments_has_an_empty_object(stream, serve, server):
    server.script("m", call_answer(""))
    served = serve()
    assert respond(served, stream, tools=[FUNCTION]).output[0].arguments == "{}"
    assert message(served, stream, tools=[TOOL]).content[0].input == {}


@both_ways
def test_broken_arguments_are_never_passed_off_as_an_empty_call(stream, serve, server):
    server.script("m", call_answer('{"port": Hull'))
    served = serve()
    assert respond(served, stream, tools=[FUNCTION]).output[0].arguments == '{"port": Hull'
    answer = served.post("messages", messages=HELLO, tools=[TOOL], stream=stream)
    assert "carries only a JSON object" in answer.text
    assert "message_stop" not in answer.text


@both_ways
def test_messages_passes_through_to_anthropic_unchanged(stream, native_config, serve, server):
    events = native.claude_events(searches=True)
    server.script("/v1/messages", native.stream_of(events))
    mark = {"cache_control": {"type": "ephemeral"}}
    body = {
        "model": "m",
        "max_tokens": 2000,
        "system": [{"type": "text", "text": "S", **mark}],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "tools": [TOOL | mark, {"type": "web_search_20250305", "name": "web_search"}],
        "metadata": {"user_id": "u"},
        "messages": [
            *HELLO,
            {"role": "assistant", "content": [native.THINKING, {"type": "text", "text": "Hi"}]},
            {"role": "user", "content": [{"type": "text", "text": "More", **mark}]},
        ],
    }
    headers = {"anthropic-beta": "a-2026,b-2026", "anthropic-version": "2023-06-01"}
    answer = serve("-m", "claude:m").post(
        "messages", headers | {"x-api-key": KEY}, **body, stream=stream
    )
    (post,) = server.posts
    assert post.body == body | {"stream": True}
    assert headers.items() <= post.headers.items()
    assert KEY not in json.dumps(post.headers)
    if stream:
        assert events_in(answer) == events
    else:
        blocks = [native.THINKING, native.SEARCH, native.FOUND, native.TOOL_USE]
        assert answer.json()["content"] == blocks
        assert answer.json()["usage"] == native.CACHED | {"output_tokens": 9}


@both_ways
def test_responses_passes_through_to_openai_unchanged(stream, native_config, serve, server):
    response = native.gpt_response()
    server.script("/v1/responses", native.stream_of(events := native.gpt_events(response)))
    served = serve("-m", "gpt:m")
    body = {"model": "m", "input": "Hello", "tools": [FUNCTION, {"type": "web_search"}]}
    answer = served.post("responses", **body, stream=stream)
    assert (events_in(answer) if stream else answer.json()) == (events if stream else response)
    result = {"type": "function_call_output", "call_id": "call_1", "output": "noon"}
    later = body | {"input": [result], "previous_response_id": "resp_1", "store": True}
    assert served.post("responses", **later).is_success
    logprobs = {"include": ["message.output_text.logprobs"], "top_logprobs": 10, "stream": True}
    assert [post.body for post in server.posts] == [body | logprobs, later | logprobs]


def test_signatures_cross_between_the_two_protocols(native_config, serve, server):
    server.script("/v1/messages", native.stream_of(native.claude_events()))
    server.script("/v1/responses", native.stream_of(native.gpt_events(native.gpt_response())))
    with Path(native_config).open("a") as config:
        config.write('\napi="responses"')
    served = serve("-m", "claude:c", "-m", "gpt:g")
    first = respond(served, True, model="c", tools=[FUNCTION])
    result = {"type": "function_call_output", "call_id": "toolu_1", "output": "noon"}
    respond(served, True, model="c", input=[*HELLO, *plain(first.output), result])
    assert server.posts[1].body["messages"][1]["content"] == [native.THINKING, native.TOOL_USE]

    turn = {"role": "assistant", "content": message(served, True, model="g", tools=[TOOL]).content}
    result = {"type": "tool_result", "tool_use_id": "call_1", "content": "noon"}
    message(served, True, model="g", messages=[*HELLO, turn, {"role": "user", "content": [result]}])
    assert server.posts[3].body["input"][1] == native.REASONING


def test_our_own_signatures_never_reach_a_provider_that_would_refuse_them(
    native_config, serve, server
):
    server.script("m", thinking_then_two_calls())
    server.script("/v1/messages", native.stream_of(native.claude_events()))
    server.script("/v1/responses", native.stream_of(native.gpt_events(native.gpt_response())))
    served = serve("-m", "lab:m", "-m", "claude:c", "-m", "gpt:g")
    turn = {"role": "assistant", "content": message(served, False).content[:2]}
    message(served, False, model="c", messages=[*HELLO, turn, *HELLO])
    respond(
        served, False, model="g", input=[*HELLO, *plain(respond(served, False).output[:2]), *HELLO]
    )
    assert server.posts[1].body["messages"][1]["content"] == [{"type": "text", "text": "Looking."}]
    assert [item.get("id") for item in server.posts[3].body["input"]] == [None] * 3


def test_a_built_in_tool_that_cannot_be_carried_is_refused_by_name(serve, server):
    served = serve()
    with pytest.raises(openai.BadRequestError, match="web_search"):
        respond(served, False, tools=[FUNCTION, {"type": "web_search"}])
    with pytest.raises(anthropic.BadRequestError, match="bash"):
        message(served, False, tools=[{"type": "bash_20250124", "name": "bash"}])
    assert not server.posts


def test_errors_come_in_each_protocols_own_shape(serve, server):
    served = serve()
    server.script("m", json_answer({"error": {"message": "slow down"}}, 429, {"Retry-After": "3"}))
    with pytest.raises(anthropic.RateLimitError) as limited:
        message(served, True)
    assert limited.value.body["error"]["type"] == "rate_limit_error"
    assert limited.value.response.headers["retry-after"] == "3"
    with pytest.raises(openai.RateLimitError, match="slow down"):
        respond(served, True)
    for path in ("messages", "messages/batches"):
        answer = served.post(path, model="other", messages=HELLO).json()
        assert (answer["type"], answer["error"]["type"]) == ("error", "not_found_error")


def test_a_failure_in_a_stream_raises_in_both_clients(serve, server):
    for ask, kind in ((respond, openai.APIError), (message, anthropic.APIStatusError)):
        seen, served = threading.Event(), serve()
        broken = sse({"error": {"message": "it broke"}})
        server.script("m", Answer([chat_chunk("a"), seen, broken]))
        fields = {"model": "m", "stream": True}
        if ask is respond:
            events = served.openai.responses.create(**fields, input="Hello")
        else:
            events = served.anthropic.messages.create(**fields, messages=HELLO, max_tokens=9)
        next(events)
        seen.set()
        with pytest.raises(kind, match="it broke"):
            list(events)


def test_count_tokens_is_a_true_count_or_a_refusal(native_config, serve, server):
    server.script("/v1/messages/count_tokens", json_answer({"input_tokens": 12}))
    server.script("/v1/responses/input_tokens", json_answer({"input_tokens": 13}))
    served = serve("-m", "claude:c", "-m", "gpt:g", "-m", "lab:m", "-m", "demo:trigram")

    def count(model):
        return served.anthropic.messages.count_tokens(model=model, messages=HELLO).input_tokens

    assert (count("c"), count("g")) == (12, 13)
    assert server.posts[0].body == {"model": "c", "messages": HELLO}
    usage = message(served, False, model="trigram", max_tokens=1).usage
    assert count("trigram") == usage.input_tokens + usage.cache_read_input_tokens
    with pytest.raises(anthropic.BadRequestError, match="only in the usage of a reply"):
        count("m")


@pytest.mark.parametrize("route", ["responses", "messages", "messages/count_tokens"])
def test_every_guard_holds(route, lab_config, server, monkeypatch):
    monkeypatch.setenv("THE_KEY", key := "k3yk3yk3y-0a1b2c3d4e5f")
    server.script("m", chat_answer("Hi"))
    body = {"input": "Hello"} if route == "responses" else {"messages": HELLO}
    signed = {"x-api-key": key}
    with serving_models(
        "--config", lab_config, "-m", "lab:m", "--api-key-env", "THE_KEY"
    ) as served:
        for headers, status in (
            ({}, 401),
            ({"x-api-key": "wrong"}, 401),
            (signed | {"Origin": "https://a.example"}, 403),
            (signed | {"Host": "a.example"}, 403),
        ):
            answer = served.post(route, headers, **body)
            assert answer.status_code == status
            assert (answer.json().get("type") == "error") == (route != "responses")
        deep = '{"model": "m", "x": ' + "[" * 200 + "]" * 200 + "}"
        assert served.http.post(route, content=deep, headers=signed).status_code == 400
        assert served.post(route, signed, **body, model="llama:./x.gguf").status_code == 404
        assert not server.posts
        if "count" not in route:
            assert served.post(route, signed, **body, metadata={"a": KEY}).is_success
            assert KEY not in json.dumps(server.posts[0].body)


def test_a_wildcard_passes_any_name_on_and_a_label_takes_any_name(native_config, serve, server):
    server.script("/v1/chat/completions", chat_answer("Hi"))
    server.script("/v1/messages", native.stream_of(native.claude_events()))
    served = serve("-m", "lab:*", "-m", "claude:*")
    served.chat(model="org/a:4b")
    message(served, False, model="b")
    message(served, False, model="lab:c")
    serve("-m", "lab:one", "--label", "*").chat(model="anything")
    assert [(post.path, post.body["model"]) for post in server.posts] == [
        ("/v1/chat/completions", "org/a:4b"),
        ("/v1/messages", "b"),
        ("/v1/chat/completions", "c"),
        ("/v1/chat/completions", "one"),
    ]


def test_a_wildcard_can_load_nothing():
    with pytest.raises(AssertionError, match="could load a file"), serving_models("-m", "demo:*"):
        pass


@both_ways
def test_a_thread_keeps_its_turns_system_prompt_and_tools(stream, serve, server):
    server.script("m", chat_answer("1"), chat_answer("2"))
    served = serve()
    thread = served.anthropic.beta.messages.thread(
        model="m", max_tokens=9, system="S", tools=[TOOL]
    )
    for text in ("Hello", "More"):
        turn = {"role": "user", "content": text}
        if stream:
            with thread.stream(turn) as events:
                events.until_done()
        else:
            thread.send(turn)
    assert [text for _, text in said(server.posts[1])] == ["S", "Hello", "1", "More"]
    assert server.posts[1].body["tools"] == server.posts[0].body["tools"]
    lost = {"type": "continue", "previous_message_id": "msg_0"}
    answer = served.post("messages", messages=HELLO, thread=lost)
    assert answer.json()["error"]["details"] == {"error_code": "thread_not_found"}


def test_anthropic_holds_its_own_threads(native_config, serve, server):
    gone = {
        "type": "not_found_error",
        "message": "gone",
        "details": {"error_code": "thread_not_found"},
    }
    answer = native.stream_of(native.claude_events())
    server.script(
        "/v1/messages", answer, json_answer({"type": "error", "error": gone}, 404), answer
    )
    client = serve("-m", "claude:m").anthropic
    thread = client.beta.messages.thread(model="m", max_tokens=9, system="S", tools=[TOOL])
    thread.send(*HELLO)
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "noon"}
    thread.send(turn := {"role": "user", "content": [result]})
    first, second, again = (post.body for post in server.posts)
    assert (first["thread"], again["thread"], len(again["messages"])) == (
        *[{"type": "create"}] * 2,
        3,
    )
    assert second == {
        "model": "m",
        "max_tokens": 9,
        "stream": True,
        "messages": [turn],
        "thread": {"type": "continue", "previous_message_id": "msg_1"},
    }


@both_ways
def test_grouped_and_free_text_tools_reach_any_model_as_functions(stream, serve, server):
    run = {"type": "custom", "name": "run", "format": {"type": "text"}}
    groups = [
        {"type": "namespace", "name": name, "description": "", "tools": tools}
        for name, tools in (("functions", [run]), ("sea", [FUNCTION]))
    ]
    start = [{"type": "additional_tools", "role": "developer", "tools": groups}, *HELLO]
    server.script(
        "m", call_answer('{"input": "1 + 1"}', name="run"), call_answer(HULL, name="sea__tide")
    )
    served = serve()
    (first,) = respond(served, stream, input=start).output
    assert (first.type, first.name, first.input) == ("custom_tool_call", "run", "1 + 1")
    result = {"type": "custom_tool_call_output", "call_id": first.call_id, "output": "2"}
    (second,) = respond(served, stream, input=[*start, *plain([first]), result]).output
    assert (second.namespace, second.name, second.arguments) == ("sea", "tide", HULL)
    sent = server.posts[1].body
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["run", "sea__tide"]
    assert sent["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"input": "1 + 1"}'


def test_a_plain_messages_body_is_still_translated_for_a_chat_server(serve, server):
    server.script("m", chat_answer("}"))
    message(serve("-m", "lab:m"), False, messages=[*HELLO, {"role": "assistant", "content": "{"}])
    assert server.posts[0].body["continue_final_message"]


@pytest.mark.parametrize("reason", ["pause_turn", "server_timeout", "schema_enforcement_failed"])
def test_anthropics_own_stop_reasons_are_passed_on_and_replayed(reason, native_config, server):
    events = native.claude_events()
    events[-2]["delta"]["stop_reason"] = reason
    server.script("c", native.stream_of(events))
    for options in ({"model": "claude:c", "record": "run.json"}, {"replay": "run.json"}):
        with playground.trace(config=native_config, **options), anthropic.Anthropic() as client:
            assert client.base_url.host == "127.0.0.1"
            got = client.messages.create(model="c", max_tokens=9, messages=HELLO)
        assert (got.stop_reason, got.content[-1].name) == (reason, "tide")
    assert len(server.posts) == 1


def test_an_mcp_servers_token_reaches_its_provider_and_is_not_saved(native_config, serve, server):
    token = "x7Kq2mVb9Zr4Tn8Lw3Pd6Hs1"
    server.script("c", native.stream_of(native.claude_events()))
    served = serve("-m", "claude:c")
    listed = [{"type": "url", "url": server.url, "name": "s", "authorization_token": token}]
    served.post("messages", model="c", messages=HELLO, max_tokens=9, mcp_servers=listed)
    served.stop()
    assert server.posts[0].body["mcp_servers"] == listed
    saved = "".join(stored_values())
    assert ("mcp_servers" in saved, token in saved) == (True, False)


def test_calls_get_ids_that_differ_and_that_any_provider_takes(serve, server):
    function = {"name": "tide", "arguments": "{}"}
    calls = [{"index": at, "id": "functions.tide:0", "function": function} for at in range(2)]
    chunk = sse({"choices": [{"delta": {"tool_calls": calls}}]})
    server.script("m", Answer([chunk, chat_end("tool_calls")]))
    served = serve("-m", "lab:m")
    blocks = message(served, False).content
    assert len({each.id for each in blocks if re.fullmatch(r"[\w-]+", each.id)}) == 2
    results = [{"type": "tool_result", "tool_use_id": b.id, "content": "noon"} for b in blocks]
    turns = [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    message(served, False, messages=[*HELLO, *turns])
    assert server.posts[1].body["messages"][2]["tool_call_id"] == "functions.tide:0"
    assert [each.display_name for each in served.anthropic.models.list()] == ["lab:m"]
