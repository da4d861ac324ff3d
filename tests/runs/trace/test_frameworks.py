"""Real agent frameworks, on their defaults: traced, replayed offline, and taken live again."""

import pytest

from tests.runs.trace.conftest import exported
from tests.support import agents

pytestmark = pytest.mark.slow

APIS = {
    "with_agents_sdk": "responses",
    "with_pydantic_ai": "responses",
    "with_langchain": "chat",
    "with_anthropic": "messages",
}


@pytest.mark.parametrize("way", ["whole", "stream"])
@pytest.mark.parametrize("framework", APIS)
def test_an_agent_is_traced_replayed_and_taken_live(framework, way, trace, server):
    command = agents.command(framework, way)
    server.script("m", agents.refunding())
    live = trace("-m", "lab:m", "--record", "run.json", command=command)
    assert (live.returncode, live.stdout) == (0, "Refunding $4999\nRefunded.\n"), live.stderr
    first, second = exported(1)["steps"]
    assert (first["api"], second["follows"], second["changed"]) == (APIS[framework], 1, None)
    assert [(call["name"], call["result"]) for call in first["calls"]] == [("issue_refund", "done")]

    server.script("m", agents.refunding("Done."))
    for source in ("run.json", 1):
        offline = trace("--replay", source, command=command)
        assert (offline.returncode, offline.stdout) == (0, live.stdout), offline.stderr
    assert len(server.posts) == 2

    again = trace("-m", "lab:m", "--replay", "run.json", "--live-from", 2, command=command)
    assert (again.returncode, again.stdout) == (0, "Refunding $4999\nDone.\n"), again.stderr
    assert len(server.posts) == 3
    assert (
        'Step 2 parts from the old run: the reply is "Done.", and was "Refunded."' in again.stderr
    )
    assert [step["origin"] for step in exported(4)["steps"]] == ["replayed", "live"]
