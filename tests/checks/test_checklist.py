"""Checks outside a set give the verdicts that they give in one."""

import threading
from contextlib import closing
from dataclasses import replace

import pytest

from playground.checks import NoVerdict
from playground.checks.checklist import Checklist
from playground.checks.judge import Judge
from playground.core.errors import UsageError
from playground.core.events import Finish, FinishReason, Token
from playground.core.request import ModelRef
from tests.support.bench import make_client, reply_of
from tests.support.sets import judging


@pytest.fixture
async def judged(server, lab):
    server.script("judge", judging("It is odd".__eq__))
    client = make_client(lab)
    with closing(Checklist(["judge:Is it?"], Judge(client, ModelRef("lab", "judge")))) as checklist:
        yield lambda reply: checklist.verdict(checklist.checks[0], reply, {})
    await client.aclose()


async def test_a_judge_reads_the_prefill_as_part_of_the_reply(judged):
    reply = reply_of(Token(" odd"), Finish(FinishReason.STOP))
    reply.request = replace(reply.request, prefill="It is")
    assert (await judged(reply)).passed


async def test_a_judge_is_not_asked_about_a_reply_that_can_have_no_verdict(judged, server):
    verdict = await judged(reply_of(Token("It"), Finish(FinishReason.LENGTH)))
    assert (verdict.no_verdict, len(server.posts)) == (NoVerdict.DEFAULT_LIMIT, 0)


def test_code_that_cannot_be_loaded_leaves_no_thread(home):
    before = set(threading.enumerate())
    with pytest.raises(UsageError):
        Checklist(["python:absent.py:f"], None)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
