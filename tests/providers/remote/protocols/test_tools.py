"""Tools, tool choices and schemas, each in its protocol's own field."""

import pytest

import playground
from playground import ModelError
from tests.providers.remote.protocols.test_parts import (
    ASK,
    CALL,
    LOOK,
    RESULT,
    ROUND_TRIPS,
    delta,
    last_messages,
)
from tests.support.protocols import PROTOCOLS, typed
from tests.support.server import Answer, chat_answer, chat_end, json_answer

PORT = {
    "type": "object",
    "properties": {"port": {"type": "string"}},
    "required": ["port"],
    "additionalProperties": False,
}
FUNCTION = {"name": "tide", "description": "The tide.", "parameters": PORT}
TIDE = {"type": "function", "function": FUNCTION}
WIND = {"type": "function", "function": {"name": "wind"}}
CALLING = {name: events for name, (events, _) in ROUND_TRIPS.items()}
CALLING["openai-chat"] = CALLING["tgi"] = [delta(tool_calls=[{"index": 0, **CALL}])]

TOOLS = {
    **dict.fromkeys(["compatible-chat", "openai-chat", "cohere", "ollama", "tgi"], TIDE),
    "openai-responses": {"type": "function", "strict": False, **FUNCTION},
    "anthropic": {"name": "tide", "description": "The tide.", "input_schema": PORT},
}
NAMED = {"type": "function", "function": {"name": "tide"}}
CHOICES = {
    "compatible-chat": ("none", "required", NAMED),
    "openai-chat": ("none", "required", NAMED),
    "openai-responses": ("none", "required", {"type": "function", "name": "tide"}),
    "anthropic": ({"type": "none"}, {"type": "any"}, {"type": "tool", "name": "tide"}),
    "cohere": ("NONE", "REQUIRED", "REQUIRED"),
    "ollama": (None, None, None),
}
STRICT = {"name": "response", "schema": PORT, "strict": True}
SCHEMAS = {
    "compatible-chat": ("response_format", {"type": "json_schema", "json_schema": STRICT}),
    "openai-chat": ("response_format", {"type": "json_schema", "json_schema": STRICT}),
    "openai-responses": ("text", {"format": {"type": "json_schema", **STRICT}}),
    "anthropic": ("output_config", {"format": {"type": "json_schema", "schema": PORT}}),
    "cohere": ("response_format", {"type": "json_object", "json_schema": PORT}),
    "ollama": ("format", PORT),
}


def answer(name, *events):
    protocol = PROTOCOLS["compatible-chat" if name == "tgi" else name]
    body = [protocol.start, *events, protocol.end(False)]
    return protocol.path, Answer(body, headers={"Content-Type": protocol.content_type})


def called_twice(first, second):
    calls = [{**CALL, "id": first}, {**CALL, "id": second}]
    results = [{**RESULT, "tool_call_id": first}, {**RESULT, "tool_call_id": second}]
    return [ASK, {"role": "assistant", "tool_calls": calls}, *results]


@pytest.mark.parametrize("name", TOOLS)
def test_a_call_its_result_and_the_answer(name, serve, server):
    client = serve(name)
    path, calling = answer(name, *CALLING[name])
    words = PROTOCOLS["compatible-chat" if name == "tgi" else name].token("It is high.")
    server.script(path, calling, answer(name, words)[1])
    reply = client.generate("it:m", [ASK], tools=[TIDE])
    (call,) = reply.tool_calls
    assert (call.name, call.text, call.problems) == ("tide", '{"port": "A"}', ())
    assert client.generate("it:m", [ASK, reply, RESULT], tools=[TIDE]).text == "It is high."
    assert [post.body["tools"] for post in server.posts] == [[TOOLS[name]]] * 2
    plain = [{"role": "assistant", "content": None, "tool_calls": [CALL]}, RESULT]
    assert last_messages(server) == [ASK, *(ROUND_TRIPS[name][1] if name in ROUND_TRIPS else plain)]


@pytest.mark.parametrize("name", CHOICES)
def test_each_choice(name, serve, server):
    client = serve(name)
    for choice, sent in zip(("none", "required", "tide"), CHOICES[name], strict=True):
        if sent is None:
            with pytest.raises(ModelError, match="does not take the tool choice"):
                client.generate("it:m", "Hi", tools=[TIDE], tool_choice=choice)
        else:
            client.generate("it:m", "Hi", tools=[TIDE], tool_choice=choice)
            assert server.posts[-1].body["tool_choice"] == sent


@pytest.mark.parametrize("like", ["llama-server", "lmstudio"])
def test_a_named_choice_becomes_the_only_tool_where_it_cannot_be_named(like, serve, server):
    client = serve("compatible-chat", like=like)
    reply = client.generate("it:m", "Hi", tools=[WIND, TIDE], tool_choice="tide", top_n=0)
    body = server.posts[-1].body
    assert (body["tools"], body["tool_choice"]) == ([TIDE], "required")
    assert "given only tide" in reply.notices[0]


@pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-mythos-5-2"])
def test_a_model_that_refuses_forced_choices_is_not_sent_one(model, serve, server):
    with pytest.raises(ModelError, match='does not take the tool choice "required"'):
        serve("anthropic").generate(f"it:{model}", "Hi", tools=[TIDE], tool_choice="required")
    assert server.posts == []


def test_thinking_gives_way_to_a_forced_choice(serve, server):
    client = serve("anthropic")
    said = {"message": "Thinking may not be enabled when tool_choice forces tool use."}
    server.script("/v1/messages", json_answer({"error": said}, 400), answer("anthropic")[1])
    options = {"tools": [TIDE], "tool_choice": "tide", "reasoning_effort": "high"}
    reply = client.generate("it:m", "Hi", **options)
    assert ["thinking" in post.body for post in server.posts] == [True, False]
    assert any("reasoning was left out" in notice for notice in reply.notices)
    client.generate("it:m", "Hi", reasoning_effort="high")
    assert "thinking" in server.posts[-1].body


def test_tools_with_an_effort_go_to_responses_where_chat_refuses_them(serve, server):
    client = serve("openai-chat")
    server.script(*answer("openai-responses"))
    reply = client.generate("it:gpt-5.4", "Hi", tools=[TIDE], reasoning_effort="low", seed=1)
    assert server.posts[-1].path == "/v1/responses"
    assert any(notice.startswith("seed was left out") for notice in reply.notices)
    client.generate("it:gpt-5.4", "Hi", tools=[TIDE], reasoning_effort="none")
    assert server.posts[-1].path == "/v1/chat/completions"


@pytest.mark.parametrize("ids", [("functions.tide:0", "functions.tide:1"), ("c1", "c1")])
def test_ids_that_anthropic_refuses_are_replaced_and_results_go_together(ids, serve, server):
    reply = serve("anthropic").generate("it:m", called_twice(*ids), tools=[TIDE])
    _, calls, results = last_messages(server)
    sent = [block["id"] for block in calls["content"]]
    assert [block["tool_use_id"] for block in results["content"]] == sent
    assert len(set(sent)) == 2
    assert all(each.isalnum() for each in sent)
    assert any("were replaced" in notice for notice in reply.notices)


def test_a_later_system_message_is_the_users_if_anthropic_refuses_it(serve, server):
    protocol, client = PROTOCOLS["anthropic"], serve("anthropic")
    refusal = json_answer({"error": {"message": "role 'system' is not supported"}}, 400)
    server.script(protocol.path, refusal, protocol.answer("Hi", then=[protocol.end(False)]))
    reply = client.generate("it:m", [ASK, {"role": "system", "content": "Be brief."}, ASK])
    assert [post.body["messages"][1]["role"] for post in server.posts] == ["system", "user"]
    assert (reply.text, "sent as the user's" in " ".join(reply.notices)) == ("Hi", True)


def test_openrouters_signed_reasoning_goes_back_whole(serve, server):
    step = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "sealed"}
    events = [delta(reasoning=t, reasoning_details=[{**step, "text": t}]) for t in ("H", "m")]
    events += [delta(reasoning_details=[each]) for each in ({**step, "signature": "s"}, sealed)]
    client = serve("compatible-chat", [*events, *CALLING["openai-chat"]])
    reply = client.generate("it:m", [ASK], tools=[TIDE])
    client.generate("it:m", [ASK, reply, RESULT], tools=[TIDE])
    details = last_messages(server)[1]["reasoning_details"]
    assert details == [{**step, "text": "Hm", "signature": "s"}, sealed]


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_schema(name, serve, server):
    reply = serve(name, [PROTOCOLS[name].token('{"port": "A"}')]).generate(
        "it:m", "Hi", schema=PORT
    )
    field, sent = SCHEMAS[name]
    assert server.posts[-1].body[field] == sent
    assert [(each.path, each.value) for each in reply.fields] == [("/port", "A")]


def test_tgi_takes_a_schema_as_a_grammar_and_an_image_through_its_messages(serve, server):
    client, grammar = serve("tgi"), {"type": "json", "value": PORT}
    client.generate("it:m", "Hi", schema=PORT)
    assert server.posts[-1].body["parameters"]["grammar"] == grammar
    server.script("/v1/chat/completions", chat_answer("{}"))
    reply = client.generate("it:m", [LOOK], schema=PORT, top_k=3, max_tokens=5)
    body = server.posts[-1].body
    assert (body["messages"], body["response_format"], body["max_tokens"]) == ([LOOK], grammar, 5)
    assert "top_k" not in body
    assert any(notice.startswith("top-k was left out") for notice in reply.notices)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"additionalProperties": True}, 'its root lacks "additionalProperties": false'),
        ({"required": []}, '"required", by port'),
        (
            {"properties": {"port": {"type": "array", "uniqueItems": True}}},
            'port has "uniqueItems"',
        ),
    ],
)
def test_a_schema_that_cannot_be_strict_says_why(change, fault, serve, server):
    reply = serve("openai-chat").generate("it:m", "Hi", schema=PORT | change)
    assert "strict" not in server.posts[-1].body["response_format"]["json_schema"]
    assert any(fault in notice for notice in reply.notices)


def test_a_keyword_that_the_server_would_ignore_is_refused(serve, server):
    schema = {"properties": {"not": {"items": {"uniqueItems": True}}}}
    with pytest.raises(playground.ModelError, match='"uniqueItems" at #/properties/not/items'):
        serve("ollama").generate("it:m", "Hi", schema=schema)
    assert server.posts == []


def test_a_refused_schema_is_not_blamed_on_a_parameter_that_it_names(serve, server):
    client = serve("anthropic")
    said = "output_config.format.schema: property 'max_tokens': 'minimum' is not supported"
    server.script("/v1/messages", json_answer({"error": {"message": said}}, 400))
    with pytest.raises(playground.ModelError, match=r"'minimum' is not.*Change the schema"):
        client.generate("it:m", "Hi", schema=PORT, max_tokens=9)
    assert len(server.posts) == 1


def test_a_reply_that_anthropic_could_not_hold_to_the_schema_fails(serve):
    end = typed("message_delta", delta={"stop_reason": "schema_enforcement_failed"})
    with pytest.raises(playground.ModelError, match="could not hold this reply"):
        serve("anthropic", [end]).generate("it:m", "Hi", schema=PORT)


@pytest.mark.parametrize(
    ("config", "prompt", "options", "said"),
    [
        ({"tools": False}, "Hi", {"tools": [TIDE]}, "takes no tools"),
        ({"schemas": "none"}, "Hi", {"schema": PORT}, "takes no schema"),
        ({"schemas": "json"}, "Hi", {"schema": PORT}, "can be asked for JSON"),
        ({"images": False}, [LOOK], {}, "takes no images"),
    ],
)
def test_the_config_says_what_a_server_lacks(config, prompt, options, said, serve, server):
    with pytest.raises(playground.ModelError, match=said):
        serve("compatible-chat", **config).generate("it:m", prompt, **options)
    assert server.posts == []


@pytest.mark.parametrize(
    ("breakers", "sent"), [(["\n", ":"], '["\\n", ":"]'), (["none"], "[]"), ([], "[]")]
)
def test_text_generation_webui_takes_drys_breakers_as_one_text(breakers, sent, serve, server):
    client = serve("compatible-chat", [chat_end()], like="text-generation-webui")
    client.generate("it:m", "Hi", dry_multiplier=0.8, dry_sequence_breakers=breakers, top_n_sigma=1)
    body = server.posts[-1].body
    assert (body["dry_sequence_breakers"], body["dry_multiplier"]) == (sent, 0.8)
    assert body["top_n_sigma"] == 1


@pytest.mark.parametrize(
    ("pieces", "whole"),
    [
        (["{}", '{"a":"x"}'], '{"a":"x"}'),
        (["{}"], "{}"),
        (['{"a"', '{"a":"x', '{"a":"x"}'], '{"a":"x"}'),
        (['{"a":', '{"a":1}}'], '{"a":{"a":1}}'),
    ],
)
def test_arguments_that_a_server_sends_again_from_their_start_are_kept_once(serve, pieces, whole):
    first = {"index": 0, "id": "c1", "function": {"name": "tide", "arguments": pieces[0]}}
    rest = ({"index": 0, "function": {"arguments": piece}} for piece in pieces[1:])
    events = [delta(tool_calls=[each]) for each in (first, *rest)]
    reply = serve("compatible-chat", events).generate("it:m", [ASK], tools=[TIDE])
    assert [(call.name, call.text) for call in reply.tool_calls] == [("tide", whole)]
