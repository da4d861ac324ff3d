"""What each protocol's module writes, it reads back."""

import json
from dataclasses import replace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground.core.events import Finish, FinishReason, Token, Usage
from playground.core.messages import ImagePart, Message, TextPart, ToolCallPart, ToolResultPart
from playground.core.reply import Reply
from playground.core.request import Api, Mode, ModelRef, Request
from playground.core.tools import OutputSchema, Tool
from playground.wire import anthropic, json_text, ollama, responses
from playground.wire.body import parse_body
from playground.wire.chat import replies, requests
from playground.wire.chunks import Text
from playground.wire.served import Choice, ServedModel
from playground.wire.settings import SCHEMA, TOOL_CHOICE

seeded = settings(derandomize=True, max_examples=40, deadline=None)
texts = st.text(min_size=1, max_size=12)
names = st.text("abc_", min_size=1, max_size=6)
OBJECT = {"type": "object", "properties": {"a": {"type": "string"}}, "additionalProperties": False}
IMAGE = ImagePart("data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAAB")
MODEL = ModelRef("demo", "m")


@st.composite
def chats(draw, api):
    messages = [Message.of("system", text) for text in draw(st.lists(texts, max_size=1))]
    image = ImagePart(IMAGE.url, "auto") if api is Api.RESPONSES else IMAGE
    # Two protocols carry arguments as an object, and so keep no spacing of their own.
    dumps = json_text.dumps if api is Api.OLLAMA else json_text.as_text
    for turn in range(draw(st.integers(0, 3))):
        messages.append(Message("user", (TextPart(draw(texts)), *[image] * draw(st.booleans()))))
        calls = [
            ToolCallPart(dumps({"a": text}), draw(names), f"c{turn}{at}")
            for at, text in enumerate(draw(st.lists(texts, max_size=2)))
        ]
        messages.append(Message("assistant", (TextPart(draw(texts)), *calls)))
        messages += [Message("tool", (ToolResultPart(draw(texts), call.id),)) for call in calls]
    own_names = draw(st.lists(names, max_size=2, unique=True))
    strict = False if api is Api.RESPONSES else None
    choices = ["", "auto", "required", *own_names] if own_names and api is not Api.OLLAMA else [""]
    return Request(
        "m",
        (*messages, Message.of("user", draw(texts))),
        prefill=draw(st.just("") | texts),
        tools=tuple(Tool(name, draw(texts), OBJECT, strict) for name in own_names),
        tool_choice=draw(st.sampled_from(choices)),
        schema=draw(st.sampled_from([None, OutputSchema(OBJECT)])),
    )


@pytest.mark.parametrize(
    ("api", "module"),
    [
        (Api.CHAT, requests),
        (Api.RESPONSES, responses),
        (Api.ANTHROPIC, anthropic),
        (Api.OLLAMA, ollama),
    ],
)
@seeded
@given(st.data())
def test_a_written_request_is_read_back(api, module, data):
    request = data.draw(chats(api))
    body = parse_body(json.loads(json.dumps(module.write_request(request))), api)
    assert (body.conversation, body.prefill_text) == (request.messages, request.prefill)
    assert (body.functions, body.value(SCHEMA)) == (request.tools, request.schema)
    assert (body.value(TOOL_CHOICE) or "") == request.tool_choice


@pytest.mark.parametrize("mode", Mode)
@seeded
@given(
    st.lists(st.tuples(st.text("ab é🦙", min_size=1), st.floats(-20, -0.01)), min_size=1),
    st.sampled_from([FinishReason.STOP, FinishReason.LENGTH]),
)
def test_a_served_stream_is_read_back(mode, tokens, reason):
    protocol = replies.CHAT if mode is Mode.CHAT else replies.COMPLETIONS
    sent = Request("m", (Message.of("user", "Hi"),), mode, params={"top_n": 1})
    served = protocol.read_request(requests.write_request(sent), lambda _: ServedModel(MODEL))
    assert replace(served.requests[0], logged=None, may_be_cut=sent.may_be_cut) == sent

    reply = Reply(MODEL, sent)
    served.choices.append(Choice(reply))
    writer, events = protocol.writer(served), []
    for text, logprob in tokens:
        reply.apply(Token(text, logprob), 0)
        events += writer.events()
    reply.apply(Finish(reason), 0)
    *last, _done = writer.last_events(Usage(3, len(tokens)), [])

    reader = replies.StreamReader({}, None)
    received = msgspec.json.decode(msgspec.json.encode(events + last))
    chunks = [chunk for event in received for chunk in reader.read(event)]
    pieces = [chunk for chunk in chunks if isinstance(chunk, Text)]
    assert [(piece.text, piece.entries[0].token.logprob) for piece in pieces] == tokens
    assert [chunk.reason for chunk in chunks if isinstance(chunk, Finish)] == [reason]
    assert chunks[-1] == Usage(3, len(tokens))
