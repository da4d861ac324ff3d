import msgspec
import pytest

from playground.core.tools import Tool
from playground.session.conversation import follow_up, run_again
from playground.session.tool_results import CallKey, earlier_result, give_results, waiting_calls
from tests.support.bench import ask
from tests.support.requests import TIDE, call_answer, said
from tests.support.server import chat_answer

HULL, LEITH = (CallKey("tide", f'{{"port": "{port}"}}') for port in ("Hull", "Leith"))


@pytest.fixture
async def called(server, bench):
    server.script("a", call_answer(HULL.arguments, LEITH.arguments), chat_answer("Both"))
    server.script("b", call_answer('{"port":"Hull"}'), chat_answer("One"))
    workbench = bench("lab:a", "lab:b")
    workbench.tools = (msgspec.convert(TIDE["function"], Tool),)
    workbench.tool_choice = "required"
    await ask(workbench)
    return workbench


async def test_a_pane_goes_on_once_all_of_its_calls_have_results(called, server):
    both, one = called.panes
    assert waiting_calls(called) == {HULL: [both, one], LEITH: [both]}
    give_results(called, {HULL: "noon"}, called.panes)
    await called.wait()
    assert (one.reply.text, list(waiting_calls(called))) == ("One", [HULL, LEITH])
    assert (earlier_result(called, HULL), earlier_result(called, LEITH)) == ("noon", "")

    give_results(called, {HULL: "noon", LEITH: "dusk"}, called.panes)
    await called.wait()
    *_, call, first, second = server.posts[-1].body["messages"]
    assert [each["id"] for each in call["tool_calls"]] == ["c0", "c1"]
    assert [(m["tool_call_id"], m["content"]) for m in (first, second)] == [
        ("c0", "noon"),
        ("c1", "dusk"),
    ]


async def test_a_forced_choice_is_relaxed_after_a_result_and_that_is_said(called, server):
    give_results(called, {HULL: "noon"}, called.panes)
    await called.wait()
    assert [post.body["tool_choice"] for post in server.posts] == ["required", "required", "auto"]
    assert "tool choice is auto" in called.panes[1].reply.notices[0]


async def test_running_again_keeps_the_results(called, server):
    give_results(called, {HULL: "noon", LEITH: "dusk"}, called.panes)
    await called.wait()
    run_again(called, called.panes[:1])
    await called.wait()
    assert said(server.posts[-1])[2:] == [("tool", "noon"), ("tool", "dusk")]


async def test_a_call_with_no_result_is_left_out_of_a_follow_up(called, server):
    follow_up(called, "Never mind")
    await called.wait()
    assert said(server.posts[-1]) == [("user", "Never mind")]
    assert "has no result" in called.panes[0].reply.notices[0]
