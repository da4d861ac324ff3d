"""Every selection of pieces is a valid request, by rules that are written out here once more."""

import json
import random
from itertools import pairwise

import jsonschema
import pytest

from playground.core.request import Api, LoggedBody
from playground.runs.shrink.bodies import Bodies
from playground.runs.shrink.causes import all_but, causes_among
from playground.runs.shrink.layout import lay_out
from playground.runs.shrink.structure import Structure
from playground.wire.body import parse_body, parsed
from playground.wire.messages import check_conversation
from playground.wire.served import request_of

SCHEMA = {
    "type": "object",
    "description": "A call. It has parts.",
    "properties": {
        "port": {"type": "string", "enum": ["Hull", "Leith"], "description": "Where. Any port."},
        "boats": {"type": "array", "items": {"$ref": "#/$defs/boat"}},
        "when": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
    },
    "required": ["port", "boats"],
    "additionalProperties": False,
    "$defs": {"boat": {"type": "object", "properties": {"name": {"type": "string"}}}},
}
RESULT = json.dumps({"tides": [{"at": "noon", "note": "High. Very high."}, {"at": 7}], "ok": True})
ARGUMENTS = {"port": "Hull", "boats": [{"name": "Mary Rose"}]}
RULES = 'Be brief. Be kind.\n\n- No jokes.\n- 日本語で答えて。\n\n```json\n{"a": [1, 2]}\n```\n'
PICTURE = "iVBORw0KGgo="
NAMES = ("tide", "wind")


def chat():
    def call(call_id, name):
        function = {"name": name, "arguments": json.dumps(ARGUMENTS)}
        return {"id": call_id, "type": "function", "function": function}

    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}}
    return {
        "messages": [
            {"role": "system", "content": RULES},
            {"role": "user", "content": [{"type": "text", "text": "Look. Tides?"}, image]},
            {
                "role": "assistant",
                "content": "I look.",
                "tool_calls": [call("a", "tide"), call("b", "wind")],
            },
            {"role": "tool", "tool_call_id": "a", "content": RESULT},
            {"role": "tool", "tool_call_id": "b", "content": "Calm. No wind."},
            {"role": "assistant", "content": "At noon."},
            {"role": "user", "content": "And later?", "name": "ann"},
            {"role": "assistant", "content": None, "tool_calls": [call("a", "tide")]},
            {"role": "tool", "tool_call_id": "a", "content": RESULT},
        ],
        "tools": [
            {
                "type": "function",
                "function": {"name": n, "description": "Finds. Fast.", "parameters": SCHEMA},
            }
            for n in NAMES
        ],
        "tool_choice": {"type": "function", "function": {"name": "wind"}},
        "parallel_tool_calls": True,
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}},
        "temperature": 0.5,
    }


def anthropic():
    def call(call_id, name):
        return {"type": "tool_use", "id": call_id, "name": name, "input": ARGUMENTS}

    def result(call_id, content):
        return {"type": "tool_result", "tool_use_id": call_id, "content": content}

    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": PICTURE},
    }
    thinking = {"type": "thinking", "thinking": "Hm. So.", "signature": "signed"}
    return {
        "max_tokens": 50,
        "system": [{"type": "text", "text": RULES, "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": [image, {"type": "text", "text": "Look. Tides?"}]},
            {"role": "assistant", "content": [thinking, call("a", "tide"), call("b", "wind")]},
            {
                "role": "user",
                "content": [result("a", RESULT), result("b", [{"type": "text", "text": "Calm."}])],
            },
            {"role": "assistant", "content": "At noon."},
            {"role": "user", "content": "And later?"},
            {
                "role": "assistant",
                "content": [thinking, {"type": "text", "text": "Now."}, call("c", "tide")],
            },
            {"role": "user", "content": [result("c", RESULT), {"type": "text", "text": "Hurry."}]},
        ],
        "tools": [
            {"name": n, "description": "Finds. Fast.", "input_schema": SCHEMA} for n in NAMES
        ],
        "tool_choice": {"type": "tool", "name": "wind"},
    }


def responses():
    def call(call_id, name):
        return {
            "type": "function_call",
            "call_id": call_id,
            "name": name,
            "arguments": json.dumps(ARGUMENTS),
        }

    def result(call_id, output):
        return {"type": "function_call_output", "call_id": call_id, "output": output}

    said = [{"type": "output_text", "text": "At noon. Yes.", "annotations": []}]
    return {
        "instructions": RULES,
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Look. Tides?"}]},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"},
            call("a", "tide"),
            call("b", "wind"),
            result("a", RESULT),
            result("b", "Calm."),
            {"type": "message", "role": "assistant", "content": said},
            {"role": "user", "content": "And later?"},
        ],
        "tools": [
            {"type": "function", "name": n, "parameters": SCHEMA, "strict": False} for n in NAMES
        ],
        "tool_choice": "required",
        "text": {"format": {"type": "json_schema", "name": "s", "schema": SCHEMA}},
    }


def ollama():
    calls = [{"function": {"name": name, "arguments": ARGUMENTS}} for name in NAMES]
    return {
        "messages": [
            {"role": "system", "content": RULES},
            {"role": "user", "content": "Look. Tides?", "images": [PICTURE]},
            {"role": "assistant", "content": "", "tool_calls": calls},
            {"role": "tool", "tool_name": "tide", "content": RESULT},
            {"role": "tool", "tool_name": "wind", "content": "Calm."},
        ],
        "tools": chat()["tools"],
        "format": SCHEMA,
        "options": {"temperature": 0.5, "num_ctx": 4096},
    }


BODIES = {Api.CHAT: chat, Api.ANTHROPIC: anthropic, Api.RESPONSES: responses, Api.OLLAMA: ollama}
every_protocol = pytest.mark.parametrize("api", BODIES)


def everything_in(value):
    yield value
    for each in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        yield from everything_in(each)


def check_valid(fields, api, whole):
    body = parse_body(json.loads(json.dumps(fields)), api)
    messages = [each for each in body.conversation if each.role != "system"]
    check_conversation(body.conversation)
    assert body.prefill is None
    assert (messages[0].role, messages[-1].role != "assistant") == ("user", True)
    waiting = []
    for before, message in pairwise(messages):
        assert before.role != message.role or message.role == "tool"
        assert not waiting or message.role == "tool"
        waiting += [part for part in message.parts if part.kind == "tool_call"]
        for part in (part for part in message.parts if part.kind == "tool_result"):
            call = waiting.pop([each.id for each in waiting].index(part.call_id))
            assert isinstance(json.loads(call.text), dict)
            assert call.name != "tide" or isinstance(json.loads(part.text), dict)
    assert not waiting
    assert all(any(p.kind != "reasoning" for p in each.parts) for each in body.conversation)
    names = [tool.name for tool in body.functions]
    assert len(set(names)) == len(names)
    assert fields.get("tools", True)
    assert "tool_choice" not in fields or body.value("tool_choice") in (
        *names,
        "required" * bool(names),
    )
    assert names or "parallel_tool_calls" not in fields
    assert api is not Api.ANTHROPIC or "max_tokens" in fields
    schema = body.value("schema")
    for each in (
        *(tool.parameters for tool in body.functions),
        *([schema.schema] if schema else ()),
    ):
        jsonschema.Draft202012Validator.check_schema(each)
        assert set(each.get("required", ())) <= set(each["properties"])
        assert ("$ref" in json.dumps(each)) == ("$defs" in each)
    for each in filter(lambda each: isinstance(each, dict), everything_in(fields)):
        assert not isinstance(each.get("text"), str) or each["text"].strip()
        assert each.get("content") != []
        assert "signature" not in each or each["thinking"] == "Hm. So."
    for text in (
        each
        for each in everything_in(fields)
        if "```json" in str(each)[:200] and isinstance(each, str)
    ):
        json.loads(text.split("```")[1].removeprefix("json"))
    items = [each.get("type") for each in fields.get("input", ())]
    assert all(
        after == "function_call" for own, after in pairwise([*items, None]) if own == "reasoning"
    )
    assert not whole or "function_call" not in items or "reasoning" in items


def selection(dice, pieces, share):
    for piece in pieces:
        if dice.random() < share:
            if dice.random() < 0.6 and piece.pieces:
                yield from (piece.shell, *selection(dice, piece.pieces, dice.random()))
            else:
                yield piece


def structure_of(api, works=None):
    other = works and parse_body(works, api)
    return Structure(parse_body(BODIES[api](), api), other, [("max_tokens",)])


@every_protocol
def test_every_candidate_and_every_cure_is_valid(api):
    structure, dice = structure_of(api), random.Random(1)
    assert structure.body(structure.pieces) == BODIES[api]()
    for _ in range(150):
        kept = [*selection(dice, structure.pieces, dice.random() ** 2)]
        check_valid(structure.body(kept), api, True)
        check_valid(structure.body(all_but(structure, causes_among(kept, structure))), api, True)
        assert all(each.text for each in lay_out(structure.root, kept, []))
    assert structure.body(structure.pieces) == BODIES[api]()


@every_protocol
def test_every_mixture_of_two_requests_is_valid(api):
    whole, dice = structure_of(api), random.Random(2)
    for _ in range(40):
        works = json.loads(json.dumps(whole.body([*selection(dice, whole.pieces, 0.7)])))
        structure = structure_of(api, works)
        assert (structure.body([]), structure.body(structure.pieces)) == (works, BODIES[api]())
        for _ in range(4):
            kept = [*selection(dice, structure.pieces, 0.5)]
            check_valid(structure.body(kept), api, False)
            lay_out(structure.root, kept, [])


@every_protocol
def test_the_whole_body_is_the_request_that_was_given(api):
    logged = LoggedBody(api, json.dumps({"model": "m", **BODIES[api]()}))
    request = request_of(parsed(logged), "m", logged)
    bodies = Bodies(request)
    assert bodies.whole.fields == json.loads(logged.text)
    again = bodies.request(json.dumps(bodies.whole.fields))
    assert (again.messages, again.params, again.tools) == (
        request.messages,
        request.params,
        request.tools,
    )
