"""Logs of other providers and of tracers: each reaches a model as it was meant, or is refused."""

import json
from pathlib import Path

import pytest

from playground.core.errors import ModelError, UsageError
from playground.core.messages import ImagePart, ToolCallPart, ToolResultPart
from playground.core.request import Api, Mode
from playground.importers.reading import looks_like_request
from playground.importers.request import as_request, choose_entry
from playground.wire.losses import translate
from tests.support.logged import (
    ARGUMENTS,
    HEIGHT,
    HELLO,
    LAST,
    PIXEL,
    PORT,
    QUESTION,
    RESULT,
    SYSTEM,
    body_of,
    read,
    read_all,
)
from tests.support.replay import Rig
from tests.wire.test_bodies import places_in, problem_in, with_value

INPUTS = Path(__file__).with_name("inputs")
PORT_ARGUMENT = json.loads(ARGUMENTS)
FUNCTION = {"type": "function", "function": {"name": "tide", "parameters": PORT}}
CALL = {"type": "function", "id": "c", "function": {"name": "tide", "arguments": ARGUMENTS}}
SAID = {"role": "assistant", "content": "Hi"}
CHAT = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": RESULT},
    {"role": "user", "content": LAST},
]
SETTINGS = {"temperature": 0.2, "max_tokens": 50}


def langchain(kind, content, **more):
    path = ["langchain", "schema", "messages", f"{kind}Message"]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": {"content": content, **more}}


def text_parts(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def otlp(*spans):
    def value(given):
        if type(given) is int:
            return {"intValue": str(given)}
        return {"doubleValue" if isinstance(given, float) else "stringValue": given}

    listed = [{"attributes": [{"key": k, "value": value(v)} for k, v in s.items()]} for s in spans]
    return {"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}


SPAN = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "m",
    "gen_ai.request.temperature": 0.2,
    "gen_ai.request.max_tokens": 50,
    "gen_ai.system_instructions": json.dumps([{"type": "text", "content": SYSTEM}]),
    "gen_ai.tool.definitions": json.dumps([{"type": "function", **FUNCTION["function"]}]),
    "gen_ai.input.messages": json.dumps(
        [
            text_parts("user", QUESTION),
            {
                "role": "assistant",
                "parts": [{"type": "tool_call", "id": "c", **CALL["function"]}],
            },
            {
                "role": "tool",
                "parts": [{"type": "tool_call_response", "id": "c", "response": RESULT}],
            },
            text_parts("user", LAST),
        ]
    ),
    "gen_ai.output.messages": json.dumps([text_parts("assistant", "Hi")]),
}
GENERATION = {
    "traceId": "t",
    "type": "GENERATION",
    "model": "m",
    "modelParameters": {"temperature": "0.2", "max_tokens": 50},
    "input": json.dumps({"messages": CHAT, "tools": [FUNCTION]}),
    "output": json.dumps(SAID),
}
GEMINI = {
    "systemInstruction": {"parts": [{"text": SYSTEM}]},
    "contents": [
        {"parts": [{"text": QUESTION}]},
        {"role": "model", "parts": [{"functionCall": {"name": "tide", "args": PORT_ARGUMENT}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "tide", "response": RESULT}}]},
        {"role": "user", "parts": [{"text": LAST}]},
    ],
    "tools": [
        {
            "functionDeclarations": [
                {
                    "name": "tide",
                    "parameters": PORT
                    | {"type": "OBJECT", "properties": {"port": {"type": "STRING"}}},
                }
            ]
        }
    ],
    "generationConfig": {"temperature": 0.2, "maxOutputTokens": 50},
}
BEDROCK = {
    "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
    "messages": [
        {"role": "user", "content": [{"text": QUESTION}]},
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "c", "name": "tide", "input": PORT_ARGUMENT}}],
        },
        {
            "role": "user",
            "content": [
                {"toolResult": {"toolUseId": "c", "content": [{"text": RESULT}]}},
                {"text": LAST},
            ],
        },
    ],
    "inferenceConfig": {"temperature": 0.2, "maxTokens": 50},
    "toolConfig": {"tools": [{"toolSpec": {"name": "tide", "inputSchema": {"json": PORT}}}]},
}
OLLAMA = {
    "model": "m",
    "messages": [
        *CHAT[:2],
        {
            "role": "assistant",
            "tool_calls": [{"function": {"name": "tide", "arguments": PORT_ARGUMENT}}],
        },
        {"role": "tool", "tool_name": "tide", "content": RESULT},
        CHAT[4],
    ],
    "tools": [FUNCTION],
    "options": {"temperature": 0.2, "num_predict": 50},
}
LOGS = {
    "otlp": otlp({"http.method": "GET"}, SPAN, {"gen_ai.operation.name": "execute_tool"}),
    "printed span": {"name": "chat m", "attributes": SPAN},
    "langfuse": GENERATION,
    "langfuse trace": {
        "input": CHAT[:2],
        "observations": [{"traceId": "t", "type": "SPAN", "input": CHAT[:2]}, GENERATION],
    },
    "langfuse with langchain": GENERATION
    | {"input": [*CHAT, {"role": "tool", "content": FUNCTION}]},
    "langsmith": {
        "run_type": "llm",
        "extra": {
            "invocation_params": {"model": "m", "_type": "x", "tools": [FUNCTION]} | SETTINGS
        },
        "inputs": {
            "messages": [
                [
                    langchain("System", SYSTEM),
                    langchain("Human", QUESTION),
                    langchain(
                        "AI", "", tool_calls=[{"name": "tide", "args": PORT_ARGUMENT, "id": "c"}]
                    ),
                    langchain("Tool", RESULT, tool_call_id="c"),
                    {"type": "human", "content": LAST},
                ]
            ]
        },
        "outputs": {"generations": [[{"text": "Hi", "message": langchain("AI", "Hi")}]]},
    },
    "braintrust": {
        "input": CHAT,
        "metadata": {"model": "m", "tools": [FUNCTION], "customer": "c"} | SETTINGS,
        "output": [{"index": 0, "message": SAID}],
    },
    "openinference": {
        "attributes": {
            "openinference.span.kind": "LLM",
            "input.value": json.dumps({"messages": CHAT}),
            "llm.invocation_parameters": json.dumps({"tools": [FUNCTION]} | SETTINGS),
            "output.value": json.dumps({"choices": [{"message": SAID}]}),
        }
    },
    "row": {
        "system_prompt": SYSTEM,
        "messages": CHAT[1:],
        "tools": json.dumps([FUNCTION]),
        "response": "Hi",
        "temperature": 0.2,
        "maxTokens": 50,
    },
    "litellm": {
        "model": "m",
        "messages": json.dumps(CHAT),
        "model_parameters": {"tools": [FUNCTION], "max_retries": 2, "stream": False} | SETTINGS,
        "response": {"choices": [{"message": SAID}]},
    },
    "gemini batch": {
        "request": GEMINI,
        "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hi"}]}}]},
    },
    "bedrock invocation log": {
        "modelId": "m",
        "input": {"inputBodyJson": BEDROCK},
        "output": {
            "outputBodyJson": {
                "output": {"message": {"role": "assistant", "content": [{"text": "Hi"}]}}
            }
        },
    },
    "cohere": {
        "request": {
            "model": "m",
            "messages": [
                *CHAT[:2],
                CHAT[2] | {"tool_plan": "Look it up."},
                CHAT[3] | {"content": [{"type": "document", "document": {"data": RESULT}}]},
                CHAT[4],
            ],
            "tools": [FUNCTION],
            **SETTINGS,
        },
        "response": {"message": SAID | {"content": [{"type": "text", "text": "Hi"}]}},
    },
    "ollama": {"request": OLLAMA, "response": {"message": SAID, "done": True}},
}


@pytest.fixture
def rig(server, bench):
    return Rig(server, bench)


@pytest.mark.parametrize("name", LOGS)
def test_every_format_gives_the_same_request(name):
    request = read(LOGS[name])
    assert [(message.role, message.text) for message in request.messages] == [
        ("system", SYSTEM),
        ("user", QUESTION),
        ("assistant", ""),
        ("tool", RESULT),
        ("user", LAST),
    ]
    (call,) = request.messages[2].parts_of(ToolCallPart)
    assert (call.name, json.loads(call.text)) == ("tide", PORT_ARGUMENT)
    assert request.messages[3].parts == (ToolResultPart(RESULT, call.id),)
    assert [(tool.name, tool.parameters) for tool in request.tools] == [("tide", PORT)]
    assert (request.params, request.reply.text) == (SETTINGS, "Hi")
    assert translate(as_request(request, "m"))[1] == []
    assert looks_like_request(json.dumps(LOGS[name]))


FRANCE = [("system", "Be brief."), ("user", "Capital of France?")]
CALLED = [("assistant", None), ("tool", "x")]
LANGFUSES = {"temperature": 0.2, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}


@pytest.mark.parametrize(
    ("name", "turns", "fields", "tools"),
    [
        ("langfuse-string", FRANCE, LANGFUSES, []),
        ("langfuse-tools", FRANCE, LANGFUSES, ["get"]),
        ("langfuse-langchain-calls", FRANCE + CALLED, LANGFUSES, []),
        ("otel-otlp", FRANCE, {}, []),
        ("row-with-extra-columns", FRANCE[1:], {}, []),
        (
            "bedrock-converse",
            [FRANCE[0], ("user", "Weather?"), CALLED[0], ("tool", "20C")],
            {"max_tokens": 50, "temperature": 0.2},
            ["get"],
        ),
    ],
)
async def test_a_chat_server_gets_what_was_meant_and_nothing_else(rig, name, turns, fields, tools):
    sent = await rig.replay("compatible", (INPUTS / f"{name}.json").read_text())
    assert [(each["role"], each.get("content") or None) for each in sent.pop("messages")] == turns
    assert [tool["function"]["name"] for tool in sent.pop("tools", [])] == tools
    assert sent == fields


async def test_ollamas_own_body_reaches_ollama_as_it_was(rig):
    logged = json.loads((INPUTS / "ollama-native.json").read_text())
    logged |= {"keep_alive": "1h", "options": logged["options"] | {"num_ctx": 9000}}
    del logged["model"], logged["stream"]
    sent = await rig.replay("ollama", logged | {"model": "qwen3"})
    assert {key: sent[key] for key in logged} == logged
    sent = await rig.replay("ollama", logged | {"model": "qwen3"}, max_tokens=7)
    assert sent["options"] == logged["options"] | {"num_predict": 7}


def test_ollamas_own_body_is_read_for_any_other_model():
    request = read((INPUTS / "ollama-native.json").read_text())
    assert request.params == {"temperature": 0, "max_tokens": 5, "reasoning_effort": "none"}
    assert request.schema.schema is None
    assert request.messages[0].parts_of(ImagePart)[0].url == f"data:image/png;base64,{PIXEL}"


def test_ollama_puts_a_prompt_into_the_template_unless_it_is_raw():
    body = {"model": "m", "prompt": "Hi"}
    request = read(f"curl localhost/api/generate -d '{json.dumps(body)}'")
    assert (request.mode, request.body.api) == (Mode.CHAT, Api.OLLAMA)
    assert [each.text for each in read(body | {"system": "S"}).messages] == ["S", "Hi"]
    assert read(body | {"raw": True}).mode is Mode.COMPLETION


@pytest.mark.parametrize(
    "body",
    [
        HELLO | {"format": HEIGHT},
        HELLO | {"guided_json": HEIGHT},
        HELLO | {"response_format": {"type": "json_object", "json_schema": HEIGHT}},
        GEMINI | {"generationConfig": {"responseSchema": HEIGHT | {"type": "OBJECT"}}},
        {"model": "m", "contents": "Hi", "config": {"response_json_schema": HEIGHT}},
        GENERATION | {"metadata": {"response_format": HEIGHT}},
        BEDROCK
        | {
            "outputConfig": {
                "textFormat": {"structure": {"jsonSchema": {"schema": json.dumps(HEIGHT)}}}
            }
        },
    ],
)
def test_a_schema_is_found_wherever_a_format_keeps_it(body):
    assert read(body).schema.schema == HEIGHT


def test_coheres_names_for_its_parameters_and_its_first_version_are_read():
    assert read(HELLO | {"p": 0.5, "k": 3}).params == {"top_p": 0.5, "top_k": 3}
    history = [{"role": "USER", "message": "a"}, {"role": "CHATBOT", "message": "b"}]
    request = read({"preamble": "S", "chat_history": history, "message": "c"})
    assert [each.role[0] + each.text for each in request.messages] == ["sS", "ua", "ab", "uc"]


@pytest.mark.parametrize(
    "columns",
    [
        {"flavour": "mint", "k": 3},
        {"model": "m", "id": 7, "flavour": "mint"},
        {"text": "Hello Hi", "reasoning": "Hm", "seed": "A seed task", "options": ["A", "B"]},
        {"model": "m", "prompt": "Hello", "format": "essay"},
    ],
)
def test_a_data_sets_columns_are_not_parameters(columns):
    request = read({"messages": [*HELLO["messages"], SAID], **columns})
    assert json.loads(request.body.text).keys() <= {"model", "messages"}
    assert (request.prefill, request.reply.text) == ("", "Hi")


def test_a_servers_own_fields_stay():
    for body in (HELLO | {"flavour": "mint"}, {"messages": HELLO["messages"], "mirostat": 2}):
        assert body_of(body) == body
    sent = {"messages": HELLO["messages"], "flavour": "mint", "session_id": "s"}
    assert body_of(f"curl localhost/v1/chat/completions -d '{json.dumps(sent)}'") == sent


def test_json_that_a_body_gives_the_model_to_read_stays_text():
    for body in ({"input": '{"ticket": 7}'}, {"input": json.dumps(CHAT), "instructions": "Judge"}):
        assert read({"model": "m", **body}).messages[-1].text == body["input"]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (GENERATION | {"input": json.dumps(CHAT)[:90]}, "cut short"),
        (GENERATION | {"input": str(CHAT)}, "not a list of messages"),
        (GENERATION | {"input": '{"question": "Why?"}'}, "not a list of messages"),
        (GENERATION | {"input": {"question": "Why?"}}, "neither a text nor a list"),
        ({"model": "m", "prompt": '[{"speaker": "me"}]', "ts": 1}, "not a list of messages"),
        ({"model": "m", "input": json.dumps(CHAT)[:90]}, "cut short"),
        ({"model": "m", "instruction": "Translate", "input": "Hi", "id": 1}, "several columns"),
        (otlp({"gen_ai.request.model": "m"}), "record message content"),
        (otlp(SPAN | {"gen_ai.input.messages": '[{"role": "us'}), "cut it short"),
        (GEMINI | {"cachedContent": "cachedContents/1"}, "on Google's server"),
        ({"contents": [{"parts": [{"fileData": {"fileUri": "gs://a"}}]}]}, "fileData"),
        (BEDROCK | {"messages": [{"role": "user", "content": [{"document": {}}]}]}, "document"),
        ({"model": "m", "prompt": "a", "options": {}, "context": [1]}, "context"),
        (HELLO | {"messages": [{"role": "user", "content": "", "said": "Hi"}]}, "`said`"),
        ([*CHAT[:2], {"role": "assistant", "toolCalls": [CALL]}, CHAT[4]], "`toolCalls`"),
        (HELLO | {"messages": [{"role": "user", "content": "redacted-by-litellm"}]}, "stand-in"),
        ({"conversations": [{"from": "human", "value": "Hi"}]}, "holds no request"),
    ],
)
def test_what_is_not_understood_is_refused(log, cause):
    assert cause in problem_in(log)


@pytest.mark.parametrize(
    "body",
    [
        HELLO | {"documents": [{"data": "The tide is high."}]},
        HELLO | {"tools": [FUNCTION], "tool_choice": {"type": "allowed_tools", "mode": "required"}},
        HELLO | {"grammar": 'root ::= "a"'},
        HELLO | {"response_format": {"type": "regex", "regex": "a"}},
        {"model": "m", "input": "And then?", "previous_response_id": "resp_1"},
        [*CHAT[:2], SAID | {"content": [{"type": "tool-call", "toolName": "tide"}]}, CHAT[4]],
    ],
)
def test_no_other_model_answers_a_part_of_a_request(body):
    with pytest.raises(ModelError, match="would not"):
        translate(as_request(read(body), "m"))


def test_a_request_that_cannot_be_read_keeps_its_number():
    lines = [json.dumps(HELLO), '{"messages": [', "INFO started", json.dumps(OLLAMA), '{"mess']
    requests = read_all("\n".join(lines))
    assert [choose_entry(requests, n, "--entry").line for n in (1, 3, -2)] == [1, 4, 4]
    for entry, line in ((2, 2), (-1, 5)):
        with pytest.raises(UsageError, match=f"line {line}: the JSON breaks"):
            choose_entry(requests, entry, "--entry")


@pytest.mark.parametrize("name", LOGS)
def test_a_wrong_value_anywhere_is_read_or_refused_and_never_crashes(name):
    outcomes = set()
    for path in places_in(LOGS[name]):
        for wrong in (None, 7, "x", [], [7], [[]], [{}], {}, {"type": []}):
            try:
                translate(
                    as_request(read_all(json.dumps(with_value(LOGS[name], path, wrong)))[0], "m")
                )
                outcomes.add("read")
            except (UsageError, ModelError):
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}
