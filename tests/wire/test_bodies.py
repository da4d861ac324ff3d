"""One body of each protocol: what it is read as, and what is said when it cannot be."""

import json

import anthropic.types.message_create_params
import openai.types.chat.completion_create_params
import openai.types.responses.response_create_params
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.core.errors import ModelError, UsageError
from playground.core.limits import DEEPEST_NESTING
from playground.core.messages import ImagePart, ReasoningPart, ToolCallPart, ToolResultPart
from playground.core.request import Api, Mode, Request
from playground.core.tools import OutputSchema
from playground.importers import reading
from playground.importers.keys import KEY_DROPPED
from playground.importers.reading import looks_like_request
from playground.wire.losses import translate
from tests.support.logged import (
    ANTHROPIC,
    ARGUMENTS,
    BODIES,
    CHAT,
    HEIGHT,
    HELLO,
    LAST,
    PIXEL,
    PORT,
    QUESTION,
    RESPONSES,
    RESULT,
    SYSTEM,
    body_of,
    read,
    read_all,
)

SDK_TYPES = {
    "openai-chat": openai.types.chat.completion_create_params.CompletionCreateParamsNonStreaming,
    "openai-responses": (
        openai.types.responses.response_create_params.ResponseCreateParamsNonStreaming
    ),
    "anthropic": anthropic.types.message_create_params.MessageCreateParamsNonStreaming,
}
KEY = "sk-proj-0123456789abcdef"


def problem_in(given):
    with pytest.raises(UsageError) as raised:
        read_all(given)
    return str(raised.value)


def exhausted(value):
    """Return a validated value in full. Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {key: exhausted(item) for key, item in value.items()}
    is_list = hasattr(value, "__iter__") and not isinstance(value, str)
    return [exhausted(item) for item in value] if is_list else value


@pytest.mark.parametrize("api", BODIES)
def test_the_samples_are_bodies_that_the_sdks_know(api):
    body = dict(BODIES[api])
    if api == "anthropic":  # which only an older version of the API takes
        del body["temperature"]
    adapter = pydantic.TypeAdapter(SDK_TYPES[api])
    assert exhausted(adapter.validate_python(body)) == body


@pytest.mark.parametrize("api", BODIES)
def test_every_protocol_gives_the_same_request(api):
    request = read(BODIES[api])
    assert (request.body.api, json.loads(request.body.text)) == (api, BODIES[api])
    assert [(message.role, message.text) for message in request.messages] == [
        ("system", SYSTEM),
        ("user", QUESTION),
        ("assistant", ""),
        ("tool", RESULT),
        ("user", LAST),
    ]
    assert request.messages[1].parts_of(ImagePart)[0].url == f"data:image/png;base64,{PIXEL}"
    assert request.messages[2].parts[-1] == ToolCallPart(ARGUMENTS, "tide", "call_1")
    assert request.messages[3].parts == (ToolResultPart(RESULT, "call_1"),)
    assert [(tool.name, tool.parameters) for tool in request.tools] == [("tide", PORT)]
    assert (request.tool_choice, request.schema.schema) == ("auto", HEIGHT)
    assert (request.params["max_tokens"], request.params["temperature"]) == (50, 1)
    assert (request.reply, request.notices) == (None, ())


def test_reasoning_keeps_what_its_provider_wants_back():
    (signed,) = read(ANTHROPIC).messages[2].parts_of(ReasoningPart)
    assert (signed.text, signed.provider_data) == ("Look it up.", {"signature": "c2ln"})
    (encrypted,) = read(RESPONSES).messages[2].parts_of(ReasoningPart)
    assert encrypted.provider_data == {"responses_item": RESPONSES["input"][1]}


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Hm", "thinking_blocks": [{"thinking": "Hm", "signature": "s"}]},
        {"reasoning_content": "Hm", "thinking_blocks": [{"data": "sealed"}]},
        {"thinking_blocks": [{"thinking": "Hm"}]},
    ],
)
def test_reasoning_beside_thinking_blocks_is_read_once(fields):
    messages = [*HELLO["messages"], {"role": "assistant", "content": "A", **fields}]
    reply = read({"messages": messages + HELLO["messages"]}).messages[1]
    assert "".join(part.text for part in reply.parts_of(ReasoningPart)) == "Hm"


@pytest.mark.parametrize(
    ("body", "api"),
    [
        (CHAT["messages"], Api.CHAT),
        (ANTHROPIC["messages"], Api.ANTHROPIC),
        (RESPONSES["input"], Api.RESPONSES),
        ({"model": "m", "input": "Hi"}, Api.RESPONSES),
        (HELLO | {"system": "S", "max_tokens": 5}, Api.ANTHROPIC),
        (HELLO | {"model": "claude-opus-5", "max_tokens": 5, "top_k": 3}, Api.ANTHROPIC),
        (HELLO | {"model": "anthropic/claude-opus-5", "top_k": 3}, Api.CHAT),
        (HELLO | {"model": "claude-opus-5", "seed": 1}, Api.CHAT),
        (HELLO | {"thinking": {"type": "enabled"}}, Api.CHAT),
        (HELLO | {"thinking": {"type": "enabled", "budget_tokens": 2000}}, Api.ANTHROPIC),
    ],
)
def test_the_protocol_is_told_from_the_body(body, api):
    assert read(body).body.api is api


@pytest.mark.parametrize(
    ("fields", "params"),
    [
        ({"max_tokens": 5, "max_completion_tokens": 9}, {"max_tokens": 9}),
        ({"max_tokens": 5.0, "temperature": 0, "seed": None}, {"max_tokens": 5, "temperature": 0}),
        ({"stop": "a,b", "logit_bias": {"7": -100}}, {"stop": ("a,b",), "logit_bias": {7: -100}}),
        ({"logprobs": True, "top_logprobs": 4}, {"top_n": 4}),
        ({"logprobs": False}, {}),
        ({"reasoning": {"effort": "low"}}, {"reasoning_effort": "low"}),
        ({"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}),
        ({"extra_body": {"top_k": 3}}, {"top_k": 3}),
        ({"temperature": "hot", "max_tokens": -1, "reasoning_effort": ["low"]}, {}),
    ],
)
def test_parameters_are_read_under_any_of_their_names(fields, params):
    assert read(HELLO | fields).params == params


def test_json_mode_is_a_schema_of_any_object():
    assert read(HELLO | {"response_format": {"type": "json_object"}}).schema == OutputSchema()
    assert read(HELLO | {"response_format": {"type": "text"}}).schema is None


def test_a_completions_body_is_one_text():
    request = read({"model": "m", "prompt": "Once"})
    assert (request.mode, request.messages[0].text) == (Mode.COMPLETION, "Once")
    assert "one prompt at a time" in problem_in({"model": "m", "prompt": ["a", "b"]})


def test_the_assistants_last_words_are_a_prefill_in_a_body_and_the_reply_in_an_example():
    messages = [*HELLO["messages"], {"role": "assistant", "content": "Hi"}]
    body, example = read({"model": "m", "messages": messages}), read({"messages": messages})
    assert (body.prefill, body.reply) == ("Hi", None)
    assert (example.prefill, example.reply.text) == ("", "Hi")
    assert json.loads(example.body.text) == {"messages": HELLO["messages"]}
    assert "taken as the logged reply" in example.notices[0]


def test_a_legacy_function_result_answers_the_call_before_it():
    call = {"role": "assistant", "function_call": {"name": "tide", "arguments": "{}"}}
    result = {"role": "function", "name": "tide", "content": RESULT}
    _, called, answered = read([*HELLO["messages"], call, result]).messages
    assert called.parts[0].id == answered.parts[0].call_id != ""


@pytest.mark.parametrize(
    ("api", "field", "call", "named"),
    [
        ("openai-chat", "messages", 2, "message 3 (messages[2])"),
        ("openai-responses", "input", 3, "message 4 (input[3])"),
        ("anthropic", "messages", 1, "message 2 (messages[1])"),
    ],
)
def test_an_orphan_result_is_reported_with_its_message(api, field, call, named):
    items = [item for index, item in enumerate(BODIES[api][field]) if index != call]
    problem = problem_in(BODIES[api] | {field: items})
    assert f'{named} is the result of the tool call "call_1"' in problem


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (HELLO | {"messages": []}, "no messages to answer"),
        (HELLO | {"messages": "Hi"}, "`messages` is not a list"),
        ([*HELLO["messages"], "Hi"], "message 2 (messages[1]) cannot be read: it is not a JSON"),
        ([*HELLO["messages"], {"role": "bot", "content": "x"}], "message 2 (messages[1])"),
        ([*HELLO["messages"], {"role": "user"}], "it has no `content`"),
        (HELLO | {"tools": [{"type": "function", "function": {}}]}, "tool 1 cannot be read"),
        ({"model": "text-embedding-3-small", "input": "Hi"}, "holds no request"),
        ({"a": 1}, "holds no request"),
        (" \n", "it is empty"),
    ],
)
def test_a_faulty_body_is_refused_with_the_cause(body, said):
    assert said in problem_in(body)


@pytest.mark.parametrize(
    ("text", "place", "hint"),
    [
        ('{\n "model": "m"\n "messages": []\n}', "line 3, column 2", "expecting ','"),
        ('{"messages": [\n  {"role": "user", "content": "x"},\n]}', "line 3, column 1", "comma"),
        ("{'messages': []}", "line 1, column 2", "double quotes"),
        ('{"stream": True}', "line 1, column 12", "true, false and null"),
        ('{\n// mine\n"messages": []}', "line 2, column 1", "comment"),
        ('{"messages": [{"role": "user"', "line 1, column 30", "end is missing"),
        ('```json\r\n{\r\n "a": }\r\n```', "line 3, column 7", "expecting value"),
        (f'{{"api_key": "{KEY}" "a": 1}}', "line 1, column 40", "expecting ','"),
    ],
)
def test_broken_json_is_reported_with_its_line_and_column(text, place, hint):
    problem = problem_in(text)
    assert place in problem
    assert hint in problem
    assert KEY not in problem


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps(HELLO),
        f"```json\n{json.dumps(HELLO, indent=2)}\n```\n",
        json.dumps(HELLO, indent=2).replace("  ", "\u00a0\u00a0").replace("\n", "\r\n"),
        json.dumps(json.dumps(HELLO)),
    ],
)
def test_a_body_reads_the_same_however_it_was_copied(text):
    assert body_of(text) == HELLO


def test_input_past_the_limits_is_refused(monkeypatch):
    def nested(depth):
        return json.dumps(HELLO)[:-1] + ', "x": ' + "[" * depth + "]" * depth + "}"

    assert read(nested(DEEPEST_NESTING - 1)).model == "gpt-4.1"
    for text in (nested(DEEPEST_NESTING + 1), nested(200_000), "[" * 200_000):
        assert f"more than {DEEPEST_NESTING} levels" in problem_in(text)
    assert "NaN" in problem_in(HELLO | {"temperature": float("nan")})
    assert "too many digits" in problem_in('{"seed": ' + "9" * 5000 + "}")
    for limit, said in [
        ("LARGEST_REQUEST", "request is over the limit"),
        ("MOST_LOGGED", "over 2 records"),
        ("LARGEST_LOG", "larger than the limit"),
    ]:
        monkeypatch.setattr(reading, limit, 2)
        assert said in problem_in([HELLO] * 3)


def test_half_a_surrogate_pair_is_replaced_and_announced():
    request = read([{"role": "user", "content": "a\ud83d"}])
    assert request.messages[0].text == "a\ufffd"
    assert "U+FFFD" in request.notices[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"api_key": KEY},
        {"extra_headers": {"Authorization": f"Bearer {KEY}"}},
        {"extra_body": {"apiKey": KEY}},
        {"metadata": {"user_api_key": KEY}},
        {"mcp_servers": [{"name": "s", "authorization_token": KEY}]},
        {"tools": [{"type": "mcp", "headers": {"X-Own": KEY}}]},
        {"tools": [{"type": "mcp", "server_url": f"https://a.example/mcp?api_key={KEY}"}]},
    ],
)
def test_a_key_in_the_body_is_dropped(fields):
    request = read(HELLO | fields)
    assert KEY not in repr(request)
    assert request.notices == (KEY_DROPPED,)


def test_what_is_only_named_like_a_key_stays():
    login = {"type": "object", "properties": {"password": {"type": "string"}}}
    tool = {"type": "function", "function": {"name": "login", "parameters": login}}
    body = HELLO | {"tools": [tool], "format": login, "prompt_cache_key": "k", "max_tokens": 3}
    assert body_of(body) == body


def test_an_sdks_own_options_are_not_part_of_the_body():
    request = read(HELLO | {"timeout": 30, "api_base": "https://a.example"})
    assert json.loads(request.body.text) == HELLO
    assert "timeout, api_base" in request.notices[0]


@pytest.mark.parametrize(
    ("text", "is_request"),
    [
        *((json.dumps(body, indent=1), True) for body in (*BODIES.values(), CHAT["messages"])),
        (json.dumps(HELLO)[:-3], True),
        (f"curl localhost/v1 -d '{json.dumps(HELLO)}'", True),
        (f"{json.dumps(HELLO)}\n{json.dumps(HELLO)}", True),
        (f"What is wrong with {json.dumps(HELLO)}?", False),
        (f"{json.dumps(HELLO)} What is wrong with this?", False),
        ('{"name": "Ada", "role": "engineer"}', False),
        ("curl is a program that", False),
        ("[1, 2]", False),
    ],
)
def test_a_paste_is_told_from_a_prompt(text, is_request):
    assert looks_like_request(text) is is_request


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places_in(item, (*path, key))


def with_value(value, path, new):
    if not path:
        return new
    changed = value.copy()
    changed[path[0]] = with_value(value[path[0]], path[1:], new)
    return changed


@pytest.mark.parametrize("api", BODIES)
def test_a_wrong_value_anywhere_is_read_or_refused_and_never_crashes(api):
    record = {"request": BODIES[api], "response": {"choices": [{"message": CHAT["messages"][2]}]}}
    outcomes = set()
    for path in places_in(record):
        for wrong in (None, 7, "x", [], [7], [{}], {}, {"type": []}, True):
            try:
                logged = read(json.dumps(with_value(record, path, wrong)))
                translate(Request("m", logged.messages, logged=logged.body))
                outcomes.add("read")
            except (UsageError, ModelError):
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@given(st.sampled_from(list(BODIES.values())), st.data())
def test_a_body_that_is_cut_anywhere_is_reported_at_a_place_in_it(body, data):
    text = json.dumps(body, indent=1)
    cut = text[: data.draw(st.integers(1, len(text) - 1))]
    line = int(problem_in(cut).partition("breaks at line ")[2].partition(",")[0])
    assert cut.rstrip().count("\n") + 1 <= line <= cut.count("\n") + 1
