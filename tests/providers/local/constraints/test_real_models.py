"""Schemas and tools on both local backends, in the real worker."""

import json

import jsonschema
import pytest

import playground
from playground.core.token_place import TokenPlace, end_place
from playground.core.tools import OutputSchema, Tool
from playground.session import branching
from tests.conftest import need_llama
from tests.support.bench import ask

pytestmark = pytest.mark.models

PORT = {
    "type": "object",
    "properties": {"port": {"enum": ["Dover", "Calais"]}},
    "required": ["port"],
    "additionalProperties": False,
}
TIDE = {"name": "tide", "parameters": PORT}
SHIP = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "crew": {"type": "integer", "minimum": 1, "maximum": 40},
        "flags": {"type": "array", "items": {"enum": ["é", None]}, "maxItems": 2},
    },
    "required": ["name", "crew"],
    "additionalProperties": False,
}
QUESTION = "Tide at Dover?"


@pytest.fixture(scope="module", params=["transformers", "llama"])
def model(request, smol):
    if request.param == "transformers":
        return f"transformers:{smol}"
    need_llama()
    return f"llama:{request.getfixturevalue('smol_gguf')}"


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    """One for each backend, which loads its model once."""
    (config := tmp_path_factory.mktemp("client") / "config.toml").touch()
    with playground.Client(config) as client:
        yield client


@pytest.fixture
def generate(client, model):
    return lambda prompt=QUESTION, **options: client.generate(
        model, prompt, **{"temperature": 0, "max_tokens": 60, **options}
    )


def test_over_200_seeds_every_finished_reply_is_valid(client, model):
    options = {"schema": SHIP, "temperature": 1.2, "mode": "completion", "top_n": 0}
    ran = client.eval(model, ["A ship:"], seed=0, repeat=200, max_tokens=60, jobs=32, **options)
    finished = [json.loads(row.answer) for row in ran.rows if not row.cut_off]
    for answer in finished:
        jsonschema.validate(answer, SHIP)
    assert len({answer["name"] for answer in finished}) > 50


def test_figures_stay_raw_and_show_where_the_schema_fought_the_model(generate):
    free, held = generate(max_tokens=1, seed=1), generate(schema=PORT, seed=1)
    assert json.loads(held.text) == {"port": "Dover"}
    first = held.tokens[0]
    assert (first.top, first.entropy) == (free.tokens[0].top, free.tokens[0].entropy)
    assert (first.forced, first.ruled_out[0], first.logprob < -4) == (True, 0, True)
    assert [token.forced for token in held.tokens] == [token.rank > 1 for token in held.tokens]
    assert held.end.cause == "end_token"
    spelling = [token for token in held.tokens if token.text.strip('"') in "Dover"]
    (field,) = held.fields
    assert (field.path, field.value) == ("/port", "Dover")
    assert field.logprob <= sum(t.logprob for t in spelling if t.text.strip('"')) + 1e-6


def test_a_prefill_begins_the_json_or_is_refused(generate):
    assert generate(schema=PORT, prefill='{"port": "Ca').text.startswith("lais")
    with pytest.raises(
        playground.ModelError, match=r'rules out "Sure" at the start in the prefill'
    ):
        generate(schema=PORT, prefill="Sure")


def test_a_forced_call_its_result_and_the_answer(generate):
    question = [{"role": "user", "content": QUESTION}]
    tools = [{"name": "wind"}, TIDE]
    reply = generate(question, tools=tools, tool_choice="tide")
    (call,) = reply.tool_calls
    assert (call.name, call.problems, reply.finish_reason) == ("tide", (), "tool_calls")
    rated = [token for part in reply.parts for token in part.tokens if token.logprob is not None]
    assert sum(token.span for token in rated) == reply.usage.completion_tokens
    assert "tide" in "".join(token.as_written for token in rated)
    result = {"role": "tool", "tool_call_id": call.id, "content": "High water is at noon."}
    answer = generate([*question, reply, result], tools=tools, tool_choice="none", max_tokens=9)
    assert answer.usage.prompt_tokens > reply.usage.prompt_tokens + reply.usage.completion_tokens
    assert (bool(answer.text), answer.tool_calls) == (True, [])


def test_a_logged_call_is_scored(client, model):
    call = {"id": "c1", "function": {"name": "tide", "arguments": '{"port": "Dover"}'}}
    messages = [{"role": "user", "content": QUESTION}, {"role": "assistant", "tool_calls": [call]}]
    score = client.score(model, request={"model": "m", "messages": messages, "tools": [TIDE]})
    ((path, value, logprob, _),) = score.fields
    assert (score.tool_calls[0].name, path, value, logprob < 0) == ("tide", "/port", "Dover", True)


def test_an_image_is_refused(generate):
    with pytest.raises(playground.ModelError, match="cannot take images"):
        generate(image="data:image/png;base64,iVBORw0KGgo=")


async def test_branches_inside_a_call_under_a_schema_and_at_the_end(model, bench):
    workbench = bench(model, temperature=0, max_tokens=60)
    (pane,) = workbench.panes

    async def branch(place, choice):
        turn = branching.branch(workbench, pane, pane.tree.current, place, choice)
        await workbench.wait()
        return turn.reply

    def port_at(tokens):
        return next(at for at, text in enumerate(tokens.texts) if text.startswith(("D", "C")))

    workbench.tools, workbench.tool_choice = (Tool("tide", parameters=PORT),), "tide"
    (call,) = (await ask(workbench, QUESTION)).tool_calls
    at = port_at(call.token_list)
    (other,) = (await branch(TokenPlace(1, at), "Cal")).tool_calls
    assert json.loads(other.text) == {"port": "Calais"}
    assert list(other.token_list)[:at] == list(call.token_list)[:at]

    workbench.tools, workbench.tool_choice, workbench.schema = (), "", OutputSchema(PORT)
    held = await ask(workbench, QUESTION)
    refused = await branch(TokenPlace(0, port_at(held.tokens)), "Hull")
    assert "The schema rules out" in refused.error.message

    workbench.schema, workbench.prefill = None, "The answer is"
    ended = await ask(workbench, "What is 2+2? Answer with one number.")
    assert (ended.end_token.text, ended.end_token.rank) == ("<|im_end|>", 1)
    more = await branch(end_place(ended), 1)
    assert more.text.startswith(ended.text + ended.end_token.top[1].text)
