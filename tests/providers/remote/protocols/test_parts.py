"""Typed parts, in and out of each protocol: a reply's parts go back as its provider needs them."""

import pytest

from tests.support.protocols import line, typed
from tests.support.server import sse

PIXEL = "iVBORw0KGgo="
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
LOOK = {"role": "user", "content": [{"type": "text", "text": "What is it?"}, IMAGE]}
ASK = {"role": "user", "content": "Tide?"}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "High"}
CALL = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"port": "A"}'}}
ITEM = {"type": "reasoning", "id": "r1", "summary": [], "encrypted_content": "sealed"}


def delta(**fields):
    return sse({"choices": [{"index": 0, "delta": fields}]})


def block(index, **fields):
    return typed("content_block_delta", index=index, delta=fields)


def cohere(kind, **message):
    return typed(kind, index=0, delta={"message": message})


# For each protocol: a stream that thinks and calls a tool, and how the two go back with the result.
ROUND_TRIPS = {
    "compatible-chat": (
        [
            delta(reasoning="Hm."),
            delta(tool_calls=[{"index": 0, **CALL, "extra_content": {"signature": "s"}}]),
        ],
        [
            {
                "role": "assistant",
                "content": None,
                "reasoning": "Hm.",
                "tool_calls": [{**CALL, "extra_content": {"signature": "s"}}],
            },
            RESULT,
        ],
    ),
    "openai-responses": (
        [
            typed("response.reasoning_summary_text.delta", output_index=0, delta="Hm."),
            typed("response.output_item.done", output_index=0, item=ITEM),
            typed(
                "response.output_item.done",
                output_index=1,
                item={"type": "function_call", "call_id": "c1", **CALL["function"]},
            ),
        ],
        [
            ITEM,
            {"type": "function_call", "call_id": "c1", **CALL["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": "High"},
        ],
    ),
    "anthropic": (
        [
            block(0, type="thinking_delta", thinking="Hm."),
            block(0, type="signature_delta", signature="signed"),
            typed(
                "content_block_start",
                index=1,
                content_block={"type": "redacted_thinking", "data": "sealed"},
            ),
            typed(
                "content_block_start",
                index=2,
                content_block={"type": "tool_use", "id": "c1", "name": "tide", "input": {}},
            ),
            block(2, type="input_json_delta", partial_json='{"port"'),
            block(2, type="input_json_delta", partial_json=': "A"}'),
        ],
        [
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "signed"},
                    {"type": "redacted_thinking", "data": "sealed"},
                    {"type": "tool_use", "id": "c1", "name": "tide", "input": {"port": "A"}},
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "High"}],
            },
        ],
    ),
    "cohere": (
        [cohere("tool-plan-delta", tool_plan="Hm."), cohere("tool-call-start", tool_calls=CALL)],
        [{"role": "assistant", "tool_plan": "Hm.", "tool_calls": [CALL]}, RESULT],
    ),
    "ollama": (
        [
            line(message={"thinking": "Hm."}),
            line(
                message={
                    "tool_calls": [
                        {"id": "c1", "function": {"name": "tide", "arguments": {"port": "A"}}}
                    ]
                }
            ),
        ],
        [
            {
                "role": "assistant",
                "content": "",
                "thinking": "Hm.",
                "tool_calls": [
                    {"id": "c1", "function": {"name": "tide", "arguments": {"port": "A"}}}
                ],
            },
            {**RESULT, "tool_name": "tide"},
        ],
    ),
}
IMAGES = {
    "compatible-chat": LOOK,
    "openai-chat": LOOK,
    "cohere": LOOK,
    "openai-responses": {
        "role": "user",
        "content": [
            {"type": "input_text", "text": "What is it?"},
            {"type": "input_image", "image_url": IMAGE["image_url"]["url"], "detail": "auto"},
        ],
    },
    "anthropic": {
        "role": "user",
        "content": [
            {"type": "text", "text": "What is it?"},
            {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
            },
        ],
    },
    "ollama": {"role": "user", "content": "What is it?", "images": [PIXEL]},
}


def last_messages(server):
    body = server.posts[-1].body
    return body.get("messages") or body["input"]


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_reasoning_and_a_call_go_back_with_the_result(name, serve, server):
    events, sent_back = ROUND_TRIPS[name]
    client = serve(name, events)
    reply = client.generate("it:m", [ASK])
    (call,) = reply.tool_calls
    assert (reply.reasoning, call.id, call.name, call.text) == (
        "Hm.",
        "c1",
        "tide",
        '{"port": "A"}',
    )
    assert all("".join(token.text for token in part.tokens) == part.text for part in reply.parts)
    client.generate("it:m", [ASK, reply, RESULT])
    assert last_messages(server) == [ASK, *sent_back]


@pytest.mark.parametrize("name", ["compatible-chat", "openai-chat", "openai-responses"])
def test_reasoning_that_another_provider_signed_is_left_out_aloud(name, serve, server):
    reply = serve("anthropic", ROUND_TRIPS["anthropic"][0]).generate("it:m", [ASK])
    notices = serve(name).generate("it:m", [ASK, reply, RESULT]).notices
    assert [notice for notice in notices if "reasoning of earlier replies was left out" in notice]
    sent = str(last_messages(server))
    assert ("tide" in sent, "signed" in sent, "Hm." in sent) == (True, False, False)


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_goes_in_each_protocols_own_shape(name, serve, server):
    serve(name).generate("it:m", [LOOK])
    assert last_messages(server) == [IMAGES[name]]


def test_a_template_is_given_the_calls_or_else_they_are_written_as_text(serve, server):
    conversation = [ASK, {"role": "assistant", "tool_calls": [CALL]}, RESULT]
    template = (
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}"
        "<{{ c.function.name }} {{ c.function.arguments.port }}>{% endfor %}{% endfor %}"
    )
    serve("tgi", template=template).generate("it:m", conversation)
    assert server.posts[-1].body["inputs"] == "Tide?<tide A>High"
    reply = serve("tgi", template="[INST] {prompt}").generate("it:m", conversation)
    assert all(word in server.posts[-1].body["inputs"] for word in ("tide", '"A"', "High"))
    assert any("tool" in notice for notice in reply.notices)


def test_parts_keep_their_order_and_the_figures_that_came_with_them(serve):
    def rated(text, **fields):
        logprobs = {"content": [{"token": text, "logprob": -0.5}]}
        return sse({"choices": [{"index": 0, "delta": fields, "logprobs": logprobs}]})

    def arguments(index, text):
        return rated(text, tool_calls=[{"index": index, "function": {"arguments": text}}])

    events = [rated("Hm", reasoning_content="Hm"), rated("A", content="A")]
    events += [arguments(0, "["), arguments(1, "{"), arguments(0, "]"), rated("B", content="B")]
    reply = serve("compatible-chat", events).generate("it:m", "Hi")
    assert [(part.kind, part.text) for part in reply.parts] == [
        ("reasoning", "Hm"),
        ("text", "A"),
        ("tool_call", "[]"),
        ("tool_call", "{"),
        ("text", "B"),
    ]
    assert {token.logprob for part in reply.parts for token in part.tokens} == {-0.5}
    assert [token.text for token in reply.tokens] == ["A", "B"]


SQL = {"name": "sql", "input": "SELECT 1"}
CUSTOM = {"id": "c1", "type": "custom", "custom": SQL}
CUSTOM_ITEM = {"type": "custom_tool_call", "call_id": "c1", **SQL}


@pytest.mark.parametrize(
    ("name", "events", "sent_back"),
    [
        (
            "openai-chat",
            [delta(tool_calls=[{"index": 0, **CUSTOM}])],
            [{"role": "assistant", "content": None, "tool_calls": [CUSTOM]}, RESULT],
        ),
        (
            "openai-responses",
            [typed("response.output_item.done", output_index=0, item=CUSTOM_ITEM)],
            [CUSTOM_ITEM, {"type": "custom_tool_call_output", "call_id": "c1", "output": "High"}],
        ),
    ],
)
def test_a_custom_tools_call_keeps_its_text_both_ways(name, events, sent_back, serve, server):
    client = serve(name, events)
    reply = client.generate("it:m", [ASK])
    assert [(call.name, call.text) for call in reply.tool_calls] == [("sql", "SELECT 1")]
    client.generate("it:m", [ASK, reply, RESULT])
    assert last_messages(server) == [ASK, *sent_back]


@pytest.mark.parametrize(
    ("deltas", "calls"),
    [
        ([("a", "{}"), ("b", "{}")], [("a", "{}"), ("b", "{}")]),
        ([("a", '{"n":1}'), ("a", '{"n":2}')], [("a", '{"n":1}'), ("a", '{"n":2}')]),
        ([("a", ""), ("a", '{"n":{}'), ("a", "}"), ("a", "")], [("a", '{"n":{}}')]),
        ([("a", ""), ("", "{}"), ("a", ""), ("", "{}")], [("a", "{}"), ("a", "{}")]),
        ([("get_", ""), ("tide", ""), ("", "{}")], [("get_tide", "{}")]),
        ([("a", '{"n":"\ud83d'), ("", '\ude00"}')], [("a", '{"n":"😀"}')]),
    ],
)
def test_calls_with_one_index_and_no_id_are_told_apart(deltas, calls, serve):
    pieces = ({"index": 0, "function": {"name": n, "arguments": text}} for n, text in deltas)
    reply = serve("compatible-chat", [delta(tool_calls=[each]) for each in pieces]).generate(
        "it:m", [ASK]
    )
    assert [(call.name, call.text) for call in reply.tool_calls] == calls


def test_the_halves_of_a_surrogate_pair_are_one_character(serve):
    halves = ("a\ud83d", "\ude00b")
    events = [delta(**{field: half}) for field in ("reasoning", "content") for half in halves]
    reply = serve("compatible-chat", events).generate("it:m", [ASK])
    assert (reply.reasoning, reply.text) == ("a😀b", "a😀b")


def test_logprobs_that_repeat_all_before_them_count_once(serve):
    entries = [{"token": text, "logprob": -at} for at, text in enumerate("AAB", 1)]
    choices = (
        {"delta": {"content": each["token"]}, "logprobs": {"content": entries[:end]}}
        for end, each in enumerate(entries, 1)
    )
    reply = serve("compatible-chat", [sse({"choices": [c]}) for c in choices]).generate(
        "it:m", [ASK]
    )
    assert [token.logprob for token in reply.tokens] == [-1, -2, -3]


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("compatible-chat", delta(content="Hi", annotations=[{"type": "url_citation"}])),
        ("openai-responses", typed("response.output_text.annotation.added", output_index=0)),
        ("anthropic", block(0, type="citations_delta", citation={})),
    ],
)
def test_what_a_reply_has_beyond_its_parts_is_left_out_aloud(name, event, serve):
    notices = serve(name, [event]).generate("it:m", [ASK]).notices
    assert [notice for notice in notices if "tions, which playground leaves out" in notice]
