"""Trying again, and doing without what a server refuses."""

import pytest

from playground.reports.summary import format_status
from tests.support.bench import ask, start, until
from tests.support.server import chat_answer, error_answer


async def test_back_off_doubles_and_then_gives_up(server, lab, bench):
    lab["lab"]["retries"] = 2
    server.script("m", error_answer("down", 502))
    reply = await ask(bench("lab:m"))
    assert [notice.partition("; ")[2] for notice in reply.notices] == [
        "retry 1 of 2 in 0.5 s.",
        "retry 2 of 2 in 1 s.",
    ]
    assert (reply.error.kind, len(server.posts)) == ("server", 3)


async def test_a_loading_model_outlasts_the_retries(server, bench):
    server.script(
        "m", *[error_answer("Loading model", 503, **{"Retry-After": "0.01"})] * 6, chat_answer("Hi")
    )
    reply = await ask(bench("lab:m"))
    assert (reply.text, reply.notices) == ("Hi", ["lab is loading the model; waiting for it."])


async def test_a_wait_is_visible_and_can_be_cancelled(server, bench):
    server.script("m", error_answer("busy", 429, **{"Retry-After": "100"}))
    workbench = bench("lab:m")
    start(workbench, "Hi")
    await until(lambda: format_status(workbench.panes[0].reply) == "retrying")
    workbench.cancel_all()
    await workbench.wait()
    assert (workbench.panes[0].status, len(server.posts)) == ("cancelled", 1)


@pytest.mark.parametrize(
    ("said", "field", "notice"),
    [
        ("`logprobs` is not supported with this model", "logprobs", "No probabilities: the server"),
        (
            "Unsupported parameter: 'top_k' with temperature",
            "top_k",
            "top-k was left out: the server",
        ),
        ("Unknown field stream_options", "stream_options", "stream_options was left out"),
    ],
)
async def test_a_refused_field_is_left_out_aloud_and_remembered(said, field, notice, server, bench):
    server.script("m", error_answer(said), chat_answer("Hi"))
    workbench = bench("lab:m", top_k=4, temperature=0.5)
    reply = await ask(workbench)
    assert reply.text == "Hi"
    assert any(text.startswith(notice) for text in reply.notices)
    await ask(workbench)
    assert [field in seen.body for seen in server.posts] == [True, False, False]
    assert server.posts[2].body["temperature"] == 0.5


@pytest.mark.parametrize("status", [403, 404, 500])
async def test_logprobs_refused_with_another_status(status, server, bench):
    server.script(
        "m", error_answer("You are not allowed to request logprobs", status), chat_answer("Hi")
    )
    assert (await ask(bench("lab:m"))).text == "Hi"
    assert ["logprobs" in seen.body for seen in server.posts] == [True, False]


async def test_a_refused_value_is_left_out_but_its_control_stays(server, bench):
    server.script("m", error_answer("temperature must be less than 1"), chat_answer("Hi"))
    workbench = bench("lab:m", temperature=1.5)
    assert "temperature was left out on a second try" in (await ask(workbench)).notices[0]
    assert "temperature" in workbench.panes[0].capabilities.params


async def test_a_cap_on_alternatives_is_learnt(server, bench):
    server.script(
        "m", error_answer("top_logprobs must be less than or equal to 5"), chat_answer("Hi")
    )
    reply = await ask(bench("lab:m"))
    assert server.posts[1].body["top_logprobs"] == 5
    assert reply.notices == ["The server gives at most 5 alternatives."]


@pytest.mark.parametrize(("said", "posts"), [("logprobs: no", 2), ("no model seed-thinking-1", 1)])
async def test_doing_without_is_tried_once_and_only_for_a_named_parameter(
    said, posts, server, bench
):
    server.script("m", error_answer(said))
    reply = await ask(bench("lab:m", seed=1, reasoning_effort="low"))
    assert (reply.error.kind, len(server.posts)) == ("invalid_request", posts)
