"""Logged requests, sent over another protocol than their own."""

import copy

import pytest

from playground.core.events import Status
from playground.core.messages import ImagePart, ToolResultPart
from playground.importers.draft import Draft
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
    "openai-chat": ["developer message", '"name"', '"sql"', "user", "service_tier"],
    "openai-responses": [
        *("web_search_call", 'tool "web_search"', "text.verbosity", "truncation"),
        "reasoning of earlier replies",
    ],
    "anthropic": [
        *("cache_control", 'tool "web_search"', "metadata"),
        "reasoning of earlier replies",
    ],
}
TARGETS = {
    "openai-chat": ("compatible", {}),
    "openai-responses": ("openai", {"api": "responses"}),
    "anthropic": ("anthropic", {}),
}


def without_file(source):
    body = copy.deepcopy(BODIES[source])
    asked = next(each for each in body.get("input") or body["messages"] if each["role"] == "user")
    del asked["content"][-1]
    return body


@pytest.mark.parametrize("source", BODIES)
async def test_no_model_answers_without_the_file_unless_its_message_was_edited(rig, source):
    workbench = rig.open("cohere", BODIES[source])
    drafts.send(workbench, rig.draft)
    await workbench.wait()
    assert (rig.reply.status, rig.server.posts) == (Status.FAILED, [])
    assert "would not see content of type" in str(rig.reply.error)
    rig.draft.rows[1].message = rig.draft.rows[1].message.reworded("Tide at Hull?")
    await rig.send()
    assert "content of type" in rig.notices


@pytest.mark.parametrize(("source", "target"), [(a, b) for a in BODIES for b in TARGETS if a != b])
async def test_each_protocol_is_translated_to_each_other(rig, source, target):
    provider, config = TARGETS[target]
    await rig.replay(provider, without_file(source), config=config)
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
    schema = HEIGHT | {"additionalProperties": False} if target == "anthropic" else HEIGHT
    assert (got.tool_choice, got.schema.schema, got.params["max_tokens"]) == ("auto", schema, 50)
    assert [word for word in LOST[source] if word not in rig.notices] == []


@pytest.mark.parametrize("source", BODIES)
@pytest.mark.parametrize("provider", ["cohere", "ollama"])
async def test_a_protocol_without_logs_of_its_own_gets_a_translation(rig, source, provider):
    sent = await rig.replay(provider, without_file(source))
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
