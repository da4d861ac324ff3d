"""A chat template tells how its model calls a tool, and calls are read back token by token."""

import json
from itertools import pairwise
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import render_jinja_template

from playground.client.splitting import ReplySplitter
from playground.core.capabilities import Capabilities
from playground.core.events import Finish, FinishReason, Token
from playground.core.messages import Message, ToolCallPart, ToolResultPart
from playground.core.reply import Reply
from playground.core.request import ModelRef, Request
from playground.core.tools import Tool
from playground.providers.chat_format import render
from playground.providers.chat_renderer import make_template
from playground.providers.tool_calls.prompting import tool_definition

TYPES = {"port": "string", "days": "integer", "exact": "boolean", "marks": "array"}
TIDE = Tool(
    "tide",
    "The next high tide.",
    {"type": "object", "properties": {key: {"type": kind} for key, kind in TYPES.items()}},
)
QUESTION = Message.of("user", "When?")
_FRAME = (
    "{% if tools %}<|tools|>{{ tools | tojson }}<|end|>{% endif %}"
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content or '' }}"
    "{% if m.tool_calls %}CALLS{% endif %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_EACH = "{% for c in m.tool_calls %}{% set f = c.function %}CALL{% endfor %}"
_VALUE = "{{ v if v is string else v | tojson }}"
FORMS = {
    name: _FRAME.replace("CALLS", around.replace("EACH", _EACH).replace("CALL{", call + "{"))
    for name, around, call in [
        (
            "tagged json",
            "EACH",
            '<call>\n{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}\n</call>',
        ),
        (
            "a list",
            "[USE][EACH]",
            '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
            "{{ '' if loop.last else ', ' }}",
        ),
        ("name, then json", "EACH", "[USE]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"),
        (
            "nested tags",
            "EACH",
            "<call>\n<function={{ f.name }}>\n{% for k, v in f.arguments.items() %}"
            "<parameter={{ k }}>\n" + _VALUE + "\n</parameter>\n{% endfor %}</function>\n</call>",
        ),
        (
            "keys and values",
            "EACH",
            "<call>{{ f.name }}{% for k, v in f.arguments.items() %}<key>{{ k }}</key>"
            "<value>" + _VALUE + "</value>{% endfor %}</call>",
        ),
    ]
}
ARGUMENTS = st.fixed_dictionaries(
    {"port": st.text('ab 7"\\{}<é日\n', min_size=1).filter(lambda text: text == text.strip())},
    optional={
        "days": st.integers(-9, 999),
        "exact": st.booleans(),
        "marks": st.lists(st.text('a]"', max_size=3), max_size=2),
    },
)


def rendered(source, *messages, **fields):
    request = Request("m", messages or (QUESTION,), **{"tools": (TIDE,), **fields})
    return render(request, make_template(source))


def written(source, text, arguments):
    """Return a reply as the template itself writes it."""
    calls = [
        {"id": f"c{at}", "type": "function", "function": {"name": "tide", "arguments": each}}
        for at, each in enumerate(arguments)
    ]
    chat = [{"role": "assistant", "content": text, "tool_calls": calls}]
    whole = make_template(source)(chat, add_generation_prompt=False)
    return whole.removeprefix("<|assistant|>").removesuffix("<|end|>")


def read(prompt, *pieces):
    reply = Reply(ModelRef("lab", "m"), Request("m", (QUESTION,), tools=(TIDE,)))
    splitter = ReplySplitter(reply, Capabilities({}))
    tokens = [Token(piece, -1.0 - at, id=at, span=1) for at, piece in enumerate(pieces)]
    events = [e for each in (prompt.reasoning, prompt.calls, *tokens) for e in splitter.push(each)]
    for event in (*events, *splitter.flush(), splitter.finish(Finish(FinishReason.STOP))):
        reply.apply(event, 0)
    return reply


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=25)
@given(st.sampled_from(["", "Let me see."]), st.lists(ARGUMENTS, min_size=1, max_size=3), st.data())
def test_calls_are_read_back_however_they_are_cut_into_tokens(form, text, arguments, data):
    whole = written(FORMS[form], text, arguments)
    cuts = sorted({0, len(whole), *data.draw(st.sets(st.integers(1, len(whole))))})
    pieces = [whole[start:end] for start, end in pairwise(cuts)]
    reply = read(rendered(FORMS[form]), *pieces)
    assert (reply.text, reply.finish_reason) == (text, "tool_calls")
    assert [(call.name, json.loads(call.text)) for call in reply.tool_calls] == [
        ("tide", each) for each in arguments
    ]
    rated = [token for part in reply.parts for token in part.tokens() if token.id is not None]
    assert [(token.as_written, token.logprob) for token in rated] == [
        (piece, -1.0 - at) for at, piece in enumerate(pieces)
    ]


@pytest.mark.parametrize("form", FORMS)
def test_tools_calls_and_results_reach_the_template_as_transformers_gives_them(form):
    call = ToolCallPart('{"port": "Hull"}', "tide", "c1")
    earlier = (Message("assistant", (call,)), Message("tool", (ToolResultPart("12:04", "c1"),)))
    function = {"name": "tide", "arguments": {"port": "Hull"}}
    chat = [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "tool_calls": [{"id": "c1", "function": function}]},
        {"role": "tool", "content": "12:04"},
    ]
    ((expected,), _) = render_jinja_template(
        [chat], [tool_definition(TIDE)], chat_template=FORMS[form], add_generation_prompt=True
    )
    prompt = rendered(FORMS[form], QUESTION, *earlier)
    assert (prompt.text, prompt.notices) == (expected, ())


def test_a_value_without_quotes_takes_its_type_from_the_tool():
    text = written(FORMS["nested tags"], "", [{"port": "7", "days": 7}])
    (call,) = read(rendered(FORMS["nested tags"]), text).tool_calls
    assert call.text == '{"port": "7", "days": 7}'


@pytest.mark.parametrize("reference", ["#/$defs/a~1b", "#/$defs/a%20b", "#/$defs/any/anyOf/0"])
def test_a_value_without_quotes_takes_its_type_through_any_reference(reference):
    text = {"type": "string"}
    definitions = {"a/b": text, "a b": text, "any": {"anyOf": [text]}}
    tool = Tool("tide", "", {"properties": {"port": {"$ref": reference}}, "$defs": definitions})
    source = FORMS["nested tags"]
    (call,) = read(rendered(source, tools=(tool,)), written(source, "", [{"port": "7"}])).tool_calls
    assert call.text == '{"port": "7"}'


def test_a_tag_that_no_call_follows_stays_text_and_is_pointed_out():
    reply = read(rendered(FORMS["tagged json"]), "Write <call>", " first.")
    assert (reply.text, reply.tool_calls) == ("Write <call> first.", [])
    assert "stays as text" in reply.notices[0]


def test_a_call_that_is_cut_off_is_shown_and_does_not_count_as_made():
    reply = read(rendered(FORMS["tagged json"]), '<call>{"name": "tide", "arguments": {"po')
    assert (reply.tool_calls[0].text, reply.finish_reason) == ('{"po', "stop")


def test_a_template_without_tools_has_them_described_and_says_so():
    plain = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}<|assistant|>"
    prompt = rendered(plain, Message.of("system", "Be brief."), QUESTION)
    assert prompt.text.startswith("<|system|>Be brief.\n\nYou can call these tools:")
    assert "described in the system prompt" in prompt.notices[0]
    reply = read(prompt, '<tool_call>{"name": "tide", "arguments": {}}</tool_call>')
    assert [(call.name, call.text) for call in reply.tool_calls] == [("tide", "{}")]


@pytest.fixture(scope="session")
def smollm3():
    return Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja")).read_text()


@pytest.mark.models
def test_a_real_template_that_thinks_and_calls(smollm3):
    prompt = rendered(smollm3)
    assert ("The next high tide." in prompt.text, prompt.notices) == (True, ())
    call = '<tool_call>\n{"name": "tide", "arguments": {"port": "Hull"}}\n</tool_call>'
    reply = read(prompt, "<think>", "\nAsk.\n", "</think>", "\n", call)
    assert (reply.reasoning_text, reply.text) == ("Ask.", "")
    result = Message("tool", (ToolResultPart("12:04", reply.tool_calls[0].id),))
    later = rendered(smollm3, QUESTION, reply.message, result)
    assert (call in later.text, "12:04" in later.text, "Ask." in later.text) == (True, True, False)
    assert later.notices == ("The chat template leaves out the reasoning of earlier replies.",)
