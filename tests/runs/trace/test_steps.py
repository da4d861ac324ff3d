"""What a trace finds out from its requests: agents, changes, repeats and broken schemas."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json as msgspec_json

from playground.core.request import Api, ModelRef
from playground.runs.trace.answers import check_arguments, read_answer
from playground.runs.trace.bodies import Bodies
from playground.runs.trace.document import step_summary
from playground.runs.trace.steps import Failure, Step, Trace
from playground.runs.trace.summary import findings
from tests.support.requests import TIDE

OTHER = {"type": "function", "function": {"name": "wind", "parameters": {"type": "object"}}}


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def called(call_id, name="tide", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments or {"port": call_id})}
    return {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]}


def result(call_id, text="noon"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def add(trace, messages, reply, cached=None, **fields):
    fields = {"model": "m", "tools": [TIDE, OTHER], "messages": messages} | fields
    body = trace.bodies.read("chat/completions", Api.CHAT, fields)
    usage = {"prompt_tokens": 1000, "completion_tokens": 1}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    choice = {"index": 0, "message": reply, "finish_reason": "stop"}
    answer = (
        reply
        if isinstance(reply, Failure)
        else {"object": "chat", "choices": [choice], "usage": usage}
    )
    step = Step(
        len(trace.steps) + 1, body, read_answer(answer, body, ModelRef("a", "m")), created=None
    )
    check_arguments(step.reply, body)
    trace.add_ended(step)
    return step_summary(step)


START = [
    system("It is 12:00. " + "Be brief. " * 50),
    user("Tides?"),
    called("a"),
    result("a"),
    user("More"),
]
NEXT = [called("b"), result("b")]


@pytest.mark.parametrize(
    ("messages", "fields", "where", "description"),
    [
        (
            [system(START[0]["content"].replace("00", "01")), *START[1:]],
            {},
            "system",
            "the system prompt changed",
        ),
        (START[1:], {}, "system", "the system prompt was dropped"),
        (START, {"tools": [OTHER, TIDE]}, "tools", "the tools are in another order"),
        (START, {"tools": [TIDE]}, "tools", "the tool wind was removed"),
        (START, {"model": "n"}, "model", "the model changed"),
        ([*START[:2], *START[4:]], {}, "messages", "messages 3 to 4 were dropped"),
        ([*START[:3], result("a", "cut"), START[4]], {}, "messages", "message 4 (tool) changed"),
        (
            [START[0], user("Note"), *START[1:]],
            {},
            "messages",
            "1 message came before message 2 (user)",
        ),
    ],
)
def test_the_first_change_is_named(messages, fields, where, description):
    add(trace := Trace(), START, NEXT[0])
    step = add(trace, [*messages, *NEXT], said("Done"), **fields)
    assert (step["follows"], step["agent"]) == (1, 1)
    assert (step["changed"]["where"], step["changed"]["description"]) == (where, description)


def test_a_loss_of_cache_is_measured_where_it_can_be_and_else_estimated():
    changed = [*START[:3], result("a", "cut"), START[4], *NEXT]
    losses = []
    for cached in (896, None):
        add(trace := Trace(), START, NEXT[0])
        change = add(trace, changed, said("Done"), cached)["changed"]
        losses.append((change["cache_tokens_lost"], change["cache_loss_measured"]))
    assert (change["before"], change["after"]) == ("noon", "cut")
    assert losses[0] == (104, True)
    assert (5 < losses[1][0] < 20, losses[1][1]) == (True, False)


def test_a_count_of_no_cached_tokens_is_a_measure_once_the_provider_has_shown_a_cache():
    add(trace := Trace(), START, NEXT[0], 500)
    change = add(trace, [*START[:3], result("a", "cut"), START[4], *NEXT], said("Done"), 0)[
        "changed"
    ]
    assert (change["cache_tokens_lost"], change["cache_loss_measured"]) == (1000, True)


def test_a_moved_cache_mark_or_another_setting_is_no_change():
    marked = {"role": "user", "content": [{"type": "text", "text": "More", "cache_control": {}}]}
    add(trace := Trace(), [*START[:4], marked], NEXT[0])
    step = add(trace, [*START, *NEXT], said("Done"), temperature=1)
    assert (step["follows"], step["changed"]) == (1, None)
    assert [message.text for message in trace.steps[1].new_messages()] == ["noon"]


def test_parallel_agents_with_the_same_prompt_and_call_ids_are_told_apart():
    trace, tasks = Trace(), [[START[0], user(port)] for port in ("Hull", "Leith")]
    calls = [called("c0", port=port) for port in ("Hull", "Leith")]
    for task, call in zip(tasks, calls, strict=True):
        add(trace, task, call)
    for at in (1, 0):
        add(trace, [*tasks[at], calls[at], result("c0", f"tide {at}")], said("Done"))
    steps = [*map(step_summary, trace.steps)]
    assert [(s["agent"], s["follows"]) for s in steps] == [(1, None), (2, None), (2, 2), (1, 1)]
    assert [step["calls"][0]["result"] for step in steps[:2]] == ["tide 0", "tide 1"]
    assert not [*findings(trace)]


@pytest.mark.parametrize("task", ["Research: the tides of Hull", "A task in other words"])
def test_a_nested_agent_is_known_by_its_task_or_by_its_answer(task):
    call = called("a", "wind", question="the tides of Hull")
    add(trace := Trace(), START[:2], call)
    add(trace, inner := [system("You research."), user(task)], called("x"))
    add(trace, [*inner, called("x"), result("x")], said("High tide is at noon."))
    add(trace, [*START[:2], call, result("a", "High tide is at noon.")], said("Done"))
    links = [(s["agent"], s["follows"], s["called_by"]) for s in map(step_summary, trace.steps)]
    assert links == [(1, None, None), (2, None, 1), (2, 2, 1), (1, 1, None)]


def test_agents_that_are_given_the_same_task_are_known_by_their_answers():
    trace, bosses = Trace(), [[START[0], user(port)] for port in ("Hull", "Leith")]
    calls = [called(name, "wind", question="the tides of today") for name in "ab"]
    answers = ["High tide is at noon.", "High tide is at one."]
    for boss, call in zip(bosses, calls, strict=True):
        add(trace, boss, call)
    for answer in answers:
        add(trace, [system("You research."), user("the tides of today")], said(answer))
    for boss, call, name, answer in zip(bosses, calls, "ab", answers, strict=True):
        add(trace, [*boss, call, result(name, answer)], said("Done"))
    assert [step_summary(step)["called_by"] for step in trace.steps[2:4]] == [1, 2]


def test_requests_that_share_only_their_examples_are_not_one_conversation():
    examples, trace = [START[0], user("Good"), said("positive")], Trace()
    steps = [add(trace, [*examples, user(text)], said("positive")) for text in ("Fine", "Nice")]
    assert [(step["follows"], step["changed"]) for step in steps] == [(None, None)] * 2


def test_a_scratchpad_that_grows_is_one_agent():
    add(trace := Trace(), [user("Question: tides?\n")], said("Action: look"))
    step = add(trace, [user("Question: tides?\nAction: look\nResult: noon")], said("Noon"))
    assert (step["follows"], step["changed"]) == (1, None)


def test_a_retry_stays_with_its_agent():
    trace = Trace()
    for messages, reply in ((START[:2], called("a")), (START[:4], said("Done"))):
        add(trace, messages, Failure(429, "Slow down."))
        add(trace, messages, reply)
    assert trace.agents == 1
    assert not [*findings(trace)]


def test_a_repeated_call_and_a_broken_schema_are_flagged():
    trace, messages = Trace(), START[:2]
    for call in (called("a", port="Hull"), called("b", port=7), called("c", port="Hull")):
        add(trace, messages, call)
        messages = [*messages, call, result(call["tool_calls"][0]["id"])]
    add(trace, [START[0], user("Another agent")], called("d", port="Hull"))
    broken, repeated = findings(trace)
    assert broken.startswith("Step 2: tide breaks its schema")
    assert repeated == "Step 3: tide repeats step 1."


MESSAGES = st.lists(st.sampled_from([*START, *NEXT, user("x" * 300), "not a message"]), max_size=8)


@settings(max_examples=200)
@given(MESSAGES, MESSAGES, st.sampled_from([[TIDE], [OTHER], None]))
def test_a_body_is_read_back_from_its_difference(earlier, later, tools):
    old, new = {"messages": earlier, "tools": [TIDE]}, {"tools": tools, "messages": later}
    base, body = (
        Bodies.read(pool, "chat", Api.CHAT, each) for pool in [Bodies()] for each in (old, new)
    )
    delta = json.loads(msgspec_json.encode(body.delta(base)))
    reader = Bodies()
    read = reader.read_delta("chat", Api.CHAT, delta, reader.read("chat", Api.CHAT, old))
    assert read.text == json.dumps(new, separators=(",", ":"))
