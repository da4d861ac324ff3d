"""Logged requests, sent over another protocol than their own."""

import pytest

from playground.core.messages import ImagePart, ToolResultPart
from playground.logged.draft import Draft
from playground.session import drafts
from tests.support.logged import (
    ARGUMENTS,
    BODIES,
    HEIGHT,
    HELLO,
    LAST,
    PIXEL,
    PORT,
    QUESTION,
    RESULT,
    SYSTEM,
    read,
)
from tests.support.protocols import PROTOCOLS

LOST = {
    "openai-chat": ["developer message", '"name"', '"file"', '"sql"', "user", "service_tier"],
    "openai-responses": [
        *("web_search_call", "input_file", 'tool "web_search"', "text.verbosity", "truncation"),
        "reasoning of earlier replies",
    ],
    "anthropic": [
        *("cache_control", "document", 'tool "web_search"', "metadata"),
        "reasoning of earlier replies",
    ],
}
TARGETS = {
    "openai-chat": ("compatible", {}),
    "openai-responses": ("openai", {"api": "responses"}),
    "anthropic": ("anthropic", {}),
}


@pytest.mark.parametrize(("source", "target"), [(a, b) for a in BODIES for b in TARGETS if a != b])
async def test_each_protocol_is_translated_to_each_other(rig, source, target):
    provider, config = TARGETS[target]
    await rig.replay(provider, BODIES[source], config=config)
    assert rig.server.posts[-1].path == PROTOCOLS[target].path
    got = read(rig.body)
    assert got.body.api == target
    system, asked, called, result, last = got.messages
    assert (system.text, asked.text, last.text) == (SYSTEM, QUESTION, LAST)
    assert asked.parts_of(ImagePart)[0].url.endswith(PIXEL)
    assert [(part.name, part.id, part.text) for part in called.parts] == [
        ("tide", "call_1", ARGUMENTS)
    ]
    assert result.parts == (ToolResultPart(RESULT, "call_1"),)
    assert [(tool.name, tool.parameters) for tool in got.tools] == [("tide", PORT)]
    assert (got.tool_choice, got.schema.schema, got.params["max_tokens"]) == ("auto", HEIGHT, 50)
    assert [word for word in LOST[source] if word not in rig.notices] == []


@pytest.mark.parametrize("source", BODIES)
@pytest.mark.parametrize("provider", ["cohere", "ollama"])
async def test_a_protocol_without_logs_of_its_own_gets_a_translation(rig, source, provider):
    sent = await rig.replay(provider, BODIES[source])
    roles = [message["role"] for message in sent["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "user"]
    assert [word for word in LOST[source][:-1] if word not in rig.notices] == []


async def test_a_local_model_names_only_what_it_loses(bench):
    workbench = bench("demo:trigram")
    fields = {"n": 1, "stream": True, "max_tokens": 2, "seed": -1, "user": "u", "tools": None}
    request = read(HELLO | fields)
    drafts.use_settings(workbench, request)
    drafts.send(workbench, Draft.of_logged(request))
    await workbench.wait()
    reply = workbench.panes[0].reply
    assert len(reply.tokens) == 2
    assert reply.notices[0].endswith("was translated for this model: seed -1, user.")
