"""A real agent, stopped in the real app."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.runs.trace.conftest import exported
from tests.support import agents
from tests.support.server import json_answer
from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow

REFUND = [sys.executable, str(agents.REFUND)]
SELECT_ALL = "\x1b[18~"
IMPATIENT = """
import openai, sys
client = openai.OpenAI(timeout=1.5, max_retries=int(sys.argv[2]))
ask = {"model": "x", "messages": [{"role": "user", "content": "Hello"}]}
if sys.argv[1] == "stream":
    chunks = client.chat.completions.create(**ask, stream=True)
    print("got", "".join(chunk.choices[0].delta.content or "" for chunk in chunks))
else:
    print("got", client.chat.completions.create(**ask).choices[0].message.content)
"""


@pytest.fixture
def debug(lab_config, server):
    server.script("m", agents.refunding())

    @contextmanager
    def start(*options, command=REFUND):
        words = ["trace", "--config", lab_config, "-m", "lab:m", *options, "--", *command]
        with Terminal(*words) as terminal:
            yield terminal

    return start


def rewrite(terminal, title, text):
    terminal.wait_for(title)
    terminal.type(f"{SELECT_ALL}{text}\r")
    terminal.wait_until(lambda: title not in terminal.text)


@pytest.mark.parametrize(
    "command",
    [REFUND, agents.command("with_agents_sdk", "stream"), agents.command("with_anthropic")],
    ids=["chat", "responses", "messages"],
)
def test_an_edited_argument_reaches_the_agents_tool(command, debug, server, trace):
    with debug(
        "--break", "calls:issue_refund", "--record", "run.json", command=command
    ) as terminal:
        terminal.wait_for("stopped at step")
        terminal.wait_for("issue_refund(amount_usd=4999)")
        terminal.type("e")
        terminal.wait_for("The arguments of issue_refund")
        terminal.type("\r")
        rewrite(terminal, "Edit the arguments", '{"amount_usd": 49.99}')
        terminal.wait_for("issue_refund(amount_usd=49.99) (edited)")
        assert b"Refunding" not in terminal.output
        terminal.type("c")
        assert terminal.wait_for_exit() == 0
        assert b"Refunding $49.99" in terminal.output
        assert terminal.modes == terminal.modes_before
    (call,) = server.posts[-1].body["messages"][-2]["tool_calls"]
    assert call["function"]["arguments"] == '{"amount_usd": 49.99}'
    step = exported("run.json")["steps"][-2]
    assert step["edited"]
    (saved,) = (each for each in exported(1)["steps"] if each["edited"])
    assert [token["logprob"] for token in saved["result"]["parts"][0]["tokens"]] == [None]
    assert saved["withheld"]["tool_calls"][0]["arguments"] == '{"amount_usd": 4999}'
    assert trace("--replay", "run.json", command=command).stdout.startswith("Refunding $49.99\n")


def test_stepping_and_releasing_another_models_reply(debug, server):
    server.script("other", lambda seen: agents.calling(seen, "issue_refund", amount_usd=50))
    with debug("--label", "gpt-5.4", "-m", "lab:other", "--break", "1") as terminal:
        terminal.wait_for("stopped at step 1")
        terminal.type("n")
        terminal.wait_for("stopped at step 2")
        terminal.wait_for('← {"id": 77, "total_cents": 4999}')
        terminal.type("\r")
        terminal.wait_for("R release")
        terminal.type("2r")
        terminal.wait_for('"amount_usd": 50')
        terminal.type("\x06")
        terminal.wait_for("stopped at step 2")
        terminal.type("c")
        terminal.wait_for("Release which reply")
        terminal.type("\x1b")
        terminal.wait_until(lambda: "Release which" not in terminal.text)
        terminal.type("\x06")
        terminal.wait_for("R release")
        terminal.type("R")
        assert terminal.wait_for_exit() == 0
        assert b"Refunding $50" in terminal.output
    step = exported(1)["steps"][1]
    assert (step["result"]["model"], step["edited"]) == ("lab:other", False)


def test_quitting_ends_the_program_and_releases_nothing(debug):
    with debug("--break", "calls:issue_refund") as terminal:
        terminal.wait_for("stopped at step 2")
        terminal.type("\x11")
        assert terminal.wait_for_exit() == 143
        assert b"Refunding" not in terminal.output
    assert [step["cut_off"] for step in exported(1)["steps"]] == [False, True]


def test_a_client_that_times_out_and_asks_again_is_at_the_same_step(debug, server):
    server.script("m", lambda seen: agents.saying(seen, "Hi"))
    with debug(
        "--break", "unsure:0.6", command=[sys.executable, "-c", IMPATIENT, "whole", "50"]
    ) as terminal:
        terminal.wait_for("has stopped waiting")
        terminal.type("c")
        assert terminal.wait_for_exit() == 0
        assert b"got Hi" in terminal.output
    assert (len(server.posts), len(exported(1)["steps"])) == (1, 1)


def test_a_stream_outlasts_its_timeout_and_other_output_waits_for_its_turn(debug, server):
    server.script("m", lambda seen: agents.saying(seen, "Hi"))
    # A second client without a stream shows, by timing out, that the first one's time has passed.
    code = f"""
import pathlib, subprocess, sys, time
first = subprocess.Popen([sys.executable, "-c", {IMPATIENT!r}, "stream", "0"])
while not pathlib.Path("go").exists():
    time.sleep(0.01)
subprocess.run([sys.executable, "-c", {IMPATIENT.replace("Hello", "Hey")!r}, "whole", "0"])
pathlib.Path("timed out").touch()
sys.exit(first.wait())
"""
    with debug("--break", "contains:Hi", command=[sys.executable, "-c", code]) as terminal:
        terminal.wait_for("stopped at step 1")
        Path("go").touch()
        terminal.wait_until(Path("timed out").exists)
        terminal.wait_for("stopped at step 1, 2")
        assert b"APITimeoutError" not in terminal.output
        terminal.type("c")
        terminal.wait_for("stopped at step 2")
        terminal.type("c")
        assert terminal.wait_for_exit() == 0
        assert b"APITimeoutError" in terminal.output
        assert b"got Hi" in terminal.output


def test_a_failed_request_can_be_given_a_reply(debug, server):
    server.script("m", json_answer({"error": {"message": "no such luck"}}, 400))
    with debug("--break", "error") as terminal:
        terminal.wait_for("no such luck")
        terminal.type("e")
        rewrite(terminal, "Edit the reply", "Try later.")
        terminal.wait_for("(edited)")
        terminal.type("c")
        assert terminal.wait_for_exit() == 0
        assert "Try later." in terminal.text


def test_a_breakpoint_that_never_holds_is_reported(debug):
    Path("checks.py").write_text("def is_late(reply, row):\n    return row['step'] > 5\n")
    with debug("--break", "calls:issue_refnd", "--break", "python:checks.py:is_late") as terminal:
        assert terminal.wait_for_exit() == 0
    assert b'No request had a tool "issue_refnd". Did you mean "issue_refund"?' in terminal.output
    assert b"No reply met the breakpoint python:checks.py:is_late." in terminal.output


def test_a_check_is_tried_on_every_choice_and_all_are_counted(debug, server):
    server.script("m", lambda seen: agents.saying(seen, f"Number {seen.body['seed']}"))
    code = IMPATIENT.replace('"model": "x"', '"model": "x", "n": 3, "seed": 1').replace("1.5", "60")
    with debug("--break", "contains:3", command=[sys.executable, "-c", code, "whole", "0"]) as app:
        app.wait_for("contains:3 (choice 3)")
        app.type("c")
        assert app.wait_for_exit() == 0
    assert exported(1)["steps"][0]["result"]["usage"]["completion_tokens"] == 15
