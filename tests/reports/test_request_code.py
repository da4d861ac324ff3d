"""A copied request, when it is run, sends what was sent."""

import os
import subprocess
import sys

import pytest

from playground.reports.request_code import python_of
from tests.support.bench import ask
from tests.support.comparisons import HOSTILE
from tests.support.server import chat_answer

KEY = "sk-0123456789abcdefghij"


def output_of(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | variables, check=True, capture_output=True, text=True
    ).stdout


async def test_python_for_a_server_reads_its_key_from_a_variable(server, bench, lab, monkeypatch):
    server.script("m", chat_answer("Hi"))
    monkeypatch.setenv("LAB_KEY", KEY)
    providers = {"lab": lab["lab"] | {"api_key_env": "LAB_KEY"}}
    code = python_of(await ask(bench("lab:m", providers=providers), "".join(HOSTILE)))
    assert KEY not in code
    output_of(code, LAB_KEY="another")
    first, second = server.posts
    assert (second.body, second.headers["authorization"]) == (first.body, "Bearer another")


@pytest.mark.parametrize("prefill", ["", "The"])
async def test_python_for_a_local_model_gives_the_same_reply(prefill, bench):
    workbench = bench("demo:trigram", seed=3, max_tokens=8, stop=("zz",), logit_bias={5: -9.0})
    workbench.system, workbench.prefill = "Be 'brief'.", prefill
    reply = await ask(workbench, "The keeper")
    assert output_of(python_of(reply)) == reply.text + "\n"
