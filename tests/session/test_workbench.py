import asyncio
import math
import signal

import pytest

from playground.client.fitting import fit_request
from playground.core.capabilities import Capabilities, Support
from playground.core.errors import ModelError
from playground.core.messages import Message
from playground.core.params import PARAMS
from playground.core.request import Mode, Request
from playground.session.parameter_scope import ParameterScope
from tests.support.bench import ask, start, until, workers
from tests.support.server import HANG, chat_answer

ENDLESS = {"logit_bias": {0: -100.0}, "max_tokens": 4000}
TEMPERATURE = PARAMS["temperature"]


async def test_one_panes_stall_failure_or_cancel_touches_no_other(server, bench):
    server.script("stalls", chat_answer("Part", end=HANG))
    server.script("works", chat_answer("Fine"))
    workbench = bench("lab:stalls", "lab:absent", "demo:absent", "lab:works", "demo:trigram")
    start(workbench, "Hi")
    stalled, *others = workbench.panes
    await until(lambda: stalled.reply.text and not any(pane.running for pane in others))
    assert [pane.status for pane in others] == ["failed", "failed", "completed", "completed"]
    stalled.cancel()
    assert (stalled.status, stalled.reply.text) == ("cancelled", "Part")


async def test_the_demo_is_a_real_distribution_under_the_real_sampler(bench):
    reply = await ask(bench("demo:trigram", top_n=100, temperature=0, max_tokens=20))
    assert {token.rank for token in reply.tokens} == {1}
    assert all(0.9 < sum(math.exp(a.logprob) for a in t.top) <= 1 + 1e-6 for t in reply.tokens)
    hot = await ask(bench("demo:trigram", temperature=2, seed=1, **ENDLESS | {"max_tokens": 50}))
    assert hot.perplexity > 5 * reply.perplexity


async def test_a_cancel_before_anything_has_started(bench):
    workbench = bench("demo:bigram", "demo:bigram")
    start(workbench, "Hi")
    await asyncio.sleep(0)
    workbench.panes[0].cancel()
    await workbench.wait()
    assert [pane.status for pane in workbench.panes] == ["cancelled", "completed"]


async def test_a_new_run_gets_none_of_the_old_ones_tokens(bench):
    workbench = bench("demo:bigram", seed=1, **ENDLESS)
    start(workbench, "Hi")
    old = workbench.panes[0].reply
    await until(lambda: len(old.tokens) >= 5)
    workbench.params["max_tokens"] = 5
    start(workbench, "Hi")
    length = len(old.tokens)
    await workbench.wait()
    assert workbench.panes[0].reply.tokens.texts == old.tokens.texts[:5]
    assert (old.status, len(old.tokens)) == ("cancelled", length)


@pytest.mark.parametrize(
    ("how", "words"), [(signal.SIGKILL, "lack of memory"), (signal.SIGSEGV, "Segmentation")]
)
async def test_a_dead_worker_fails_its_panes_and_the_next_run_works(how, words, server, bench):
    server.script("m", chat_answer("Fine"))
    workbench = bench("demo:bigram", "lab:m", **ENDLESS)
    start(workbench, "Hi")
    pane = workbench.panes[0]
    await until(lambda: pane.reply.tokens)
    (worker,) = workers()
    worker.send_signal(how)
    await workbench.wait()
    assert words in pane.reply.error.message
    assert pane.reply.text
    assert workbench.panes[1].status == "completed"
    workbench.params["max_tokens"] = 3
    assert (await ask(workbench)).status == "completed"


async def test_a_worker_ends_with_its_last_pane_even_if_it_is_stuck(bench):
    workbench = bench("demo:bigram", "demo:bigram")
    await ask(workbench)
    (worker,) = workers()
    workbench.remove(workbench.panes[0])
    assert (await ask(workbench)).status == "completed"
    assert workers() == [worker]
    worker.suspend()
    workbench.remove(workbench.panes[0])
    await until(lambda: not workers())


async def test_a_bias_for_a_token_that_does_not_exist(bench):
    reply = await ask(bench("demo:bigram", logit_bias={999999: 1.0}))
    assert "names token 999999" in reply.error.message


def test_whatever_fitting_changes_it_announces():
    capabilities = Capabilities(
        {"temperature": Support(high=1), "top_n": Support(high=5)}, prefill=False
    )
    messages = (Message.of("user", "Hi"),)
    with pytest.raises(ModelError, match="takes no prefill"):
        fit_request(Request("m", messages, prefill="So"), capabilities)
    asked = Request("m", messages, params={"temperature": 1.5, "seed": 1})
    request, notices = fit_request(asked, capabilities)
    assert request.params == {"temperature": 1, "top_n": 5}
    assert notices == [
        "temperature was lowered from 1.50 to 1.00, this model's limit.",
        "seed was left out: this model does not take it.",
    ]


def test_a_mode_that_the_model_lacks_is_an_error():
    with pytest.raises(ModelError, match="no completion mode"):
        fit_request(Request("m", (), Mode.COMPLETION), Capabilities({}, modes={Mode.CHAT}))


async def test_a_pane_can_differ_from_the_rest_and_follow_them_again(bench):
    workbench = bench("demo:bigram", "demo:bigram")
    first, second = workbench.panes
    everyone, one = ParameterScope(workbench), ParameterScope(workbench, first)
    everyone.set(TEMPERATURE, 0.5)
    one.set(TEMPERATURE, None)
    assert (workbench.params_for(first), workbench.params_for(second)) == ({}, {"temperature": 0.5})
    assert everyone.remark(TEMPERATURE) == "Pane 1 has its own value."
    one.reset(TEMPERATURE)
    assert one.value(TEMPERATURE) == 0.5
