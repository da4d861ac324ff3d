"""A program that changes only its base URL gets, and sends, what it did before."""

import json

import pytest

from tests.history.test_erasing import KEY, stored_values
from tests.support.protocols import PROTOCOLS, typed
from tests.support.requests import TIDE, call_answer
from tests.support.server import Answer, chat_answer, chat_chunk, sse
from tests.support.serving import HELLO

pytestmark = pytest.mark.slow

RESULT = {"role": "tool", "tool_call_id": "c0", "content": "12:04"}
TOOLS = [{"type": "function", "function": TIDE["function"] | {"strict": True}}]


def message_from(served, stream, **fields):
    """Ask, and return the message as the official client puts it together."""
    if not stream:
        return served.chat(**fields).choices[0].message
    with served.openai.chat.completions.stream(model="m", messages=HELLO, **fields) as events:
        return events.get_final_completion().choices[0].message


@pytest.mark.parametrize("stream", [False, True])
def test_a_servers_content_keeps_its_markers(stream, serve, server):
    served = serve()
    for texts in (["<think>", "2+2", "</think>\n", "4"], ["The tag is:\n", "</think>", "\nThere."]):
        server.script("m", chat_answer(*texts))
        assert message_from(served, stream).content == "".join(texts)


@pytest.mark.parametrize("stream", [False, True])
def test_encrypted_reasoning_goes_back_with_a_tools_result(stream, serve, server):
    thought = {
        "reasoning": "Hm.",
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "sealed", "index": 0}],
    }
    calling = call_answer('{"port": "Hull"}')
    calling.body.insert(0, sse({"choices": [{"delta": thought}]}))
    server.script("m", calling, chat_answer("Noon"))
    served = serve()
    served.chat(messages=[*HELLO, message_from(served, stream, tools=TOOLS), RESULT], tools=TOOLS)
    sent = server.posts[1].body["messages"][1]
    assert {name: value for name, value in sent.items() if "reasoning" in name} == thought


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_signed_thinking_goes_back_too(stream, serve, server, home):
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "signed"},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "tool_use", "id": "c0", "name": "tide", "input": {"port": "Hull"}},
    ]
    events = [
        typed("content_block_delta", index=0, delta={"thinking": "Hm."}),
        typed("content_block_delta", index=0, delta={"signature": "signed"}),
        typed("content_block_start", index=1, content_block=blocks[1]),
        typed("content_block_start", index=2, content_block=blocks[2] | {"input": {}}),
        typed("content_block_delta", index=2, delta={"partial_json": '{"port": "Hull"}'}),
    ]
    protocol = PROTOCOLS["anthropic"]
    server.script(protocol.path, protocol.answer(then=[*events, protocol.end(False)]))
    with (home / "lab.toml").open("a") as config:
        config.write(f'\n[providers.it]\nkind="anthropic"\nbase_url="{server.url}"')
    served = serve("-m", "it:m")
    served.chat(messages=[*HELLO, message_from(served, stream, tools=TOOLS), RESULT], tools=TOOLS)
    assert server.posts[1].body["messages"][1]["content"] == blocks


def test_only_keys_are_taken_from_a_body_and_they_are_named(serve, server):
    server.script("m", chat_answer("Hi"))
    kept = {
        "metadata": {"source_url": "https://a.example/?zipcode=94110", "pad_token": "<pad>"},
        "documents": [{"headers": "Name, Age"}],
        "chat_template_kwargs": {"token": "t"},
    }
    (notice,) = serve().post(**kept, azure_ad_token="secret").json()["notices"]
    sent = server.posts[0].body
    assert ({name: sent[name] for name in kept}, "secret" in json.dumps(sent)) == (kept, False)
    assert notice.endswith("never sent on: azure_ad_token.")


def test_text_that_came_just_before_a_failure_is_sent_before_it(serve, server):
    broken = sse({"error": {"message": "it broke"}})
    server.script("m", Answer([chat_chunk("a") + chat_chunk("b") + broken]))
    answer = serve().post(stream=True)
    *chunks, last = (
        json.loads(each.removeprefix("data:")) for each in answer.text.strip().split("\n\n")
    )
    choices = [
        (c["delta"]["content"], c["finish_reason"]) for chunk in chunks for c in chunk["choices"]
    ]
    assert "it broke" in last["error"]["message"]
    assert answer.status_code == 502 or choices == [("", None), ("a", None), ("b", None)]


def test_choices_of_a_negative_seed_differ_too(serve, server):
    server.script("m", chat_answer("Hi"))
    serve().chat(n=3, seed=-5)
    assert len({post.body["seed"] for post in server.posts}) == 3


def test_a_key_in_a_body_is_known_by_its_value(serve, server):
    server.script("m", chat_answer("Hi"))
    plain, served = "0a1b2c3d4e5f60718293a4b5c6d7e8f9", serve()
    kept = {"prompt_cache_key": "9f8a7b6c5d4e3f2a1b0c", "stop": ["x"]}
    metadata = {"openai_key": KEY, "azure_key": plain, "run": "7", "sort_key": "name", KEY: "old"}
    others = {"api_keys": ["a", "b"], "user": KEY, "extra": {"spare": [[f"Bearer {KEY}", "b"]]}}
    (notice,) = served.post(**kept, metadata=metadata, **others).json()["notices"]
    served.stop()
    sent = server.posts[0].body
    assert sent == sent | kept | {"metadata": {"run": "7", "sort_key": "name"}}
    assert ("api_keys" in sent, sent["extra"]) == (False, {"spare": [["b"]]})
    everywhere = " ".join([json.dumps(sent), notice, *stored_values()])
    assert (KEY in everywhere, plain in everywhere, "openai_key" in notice) == (False, False, True)
