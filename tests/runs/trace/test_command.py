"""`playground trace` around a command: its streams, its keys, its signals and what it leaves."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.history.test_erasing import KEY
from tests.runs.trace.conftest import exported
from tests.support import agents
from tests.support.terminal import COMMAND, Terminal

pytestmark = pytest.mark.slow

REFUND = [sys.executable, str(agents.REFUND)]
COUNTS_SIGNALS = """
import itertools, signal, time
got = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: got.append(number))
print("ready", flush=True)
for told in itertools.count():
    while len(got) == told:
        time.sleep(0.01)
    print("got", flush=True)
    if got[told] == signal.SIGUSR1:
        break
print("signals", *map(int, got), flush=True)
"""
LEAVES_TWO = """
import subprocess, sys
stubborn = "import signal as s; s.signal(15, s.SIG_IGN); print(flush=True); s.pause()"
for options in ({}, {"start_new_session": True}):
    child = subprocess.Popen([sys.executable, "-c", stubborn], stdout=subprocess.PIPE, **options)
    child.stdout.readline()
    print(child.pid, flush=True)
sys.stdin.read()
"""


def python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


def start(*command):
    words = [COMMAND, "trace", "-m", "demo:trigram", "--", *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(words, **pipes, start_new_session=True)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_command_keeps_its_streams_its_arguments_and_its_status(trace):
    code = "import sys; print(input(), *sys.argv[1:]); sys.exit(7)"
    done = trace("-m", "demo:trigram", command=python(code, "--log", "x", "--"), input="typed\n")
    assert (done.returncode, done.stdout) == (7, "typed --log x --\n")
    assert "made no call" in done.stderr
    assert not Path("x").exists()
    killed = trace("-m", "demo:trigram", command=python("import os; os.kill(os.getpid(), 9)"))
    assert killed.returncode == 137


def test_the_command_sees_no_key_but_ours(trace, lab_config, server):
    with Path(lab_config).open("a") as config:
        config.write('\napi_key_env="LAB_PASS"')
    names = (
        "OPENAI_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "GROQ_API_KEY",
        "LAB_PASS",
        "OPENAI_ADMIN_KEY",
    )
    keys = {name: f"{KEY}{at}" for at, name in enumerate(names)}
    others = {"A_COPY": f"Bearer {KEY}0", "SEARCH_API_KEY": "for-its-own-tool"}
    code = "import json, os; print(json.dumps(dict(os.environ)))"
    done = trace("-m", "lab:m", command=python(code), env=os.environ | keys | others)
    seen = json.loads(done.stdout)
    assert KEY not in done.stdout
    assert seen["SEARCH_API_KEY"] == "for-its-own-tool"
    assert seen["OPENAI_BASE_URL"] == seen["ANTHROPIC_BASE_URL"] + "/v1"
    assert seen["OPENAI_API_KEY"] == seen["ANTHROPIC_API_KEY"]

    server.script("m", agents.refunding())
    assert trace("-m", "lab:m", command=REFUND, env=os.environ | keys).returncode == 0
    assert server.posts[0].headers["authorization"] == f"Bearer {keys['LAB_PASS']}"


def test_another_key_is_refused(trace):
    code = "import openai; openai.OpenAI(api_key='mine').models.list()"
    assert (
        "Send the one that playground put in"
        in trace("-m", "demo:trigram", command=python(code)).stderr
    )


def test_a_signal_reaches_the_command_once_whether_it_was_for_us_or_for_the_group():
    with start(*python(COUNTS_SIGNALS)) as process:
        assert process.stdout.readline() == "ready\n"
        for send, number in ((os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)):
            send(process.pid, number)
            assert process.stdout.readline() == "got\n"
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.read() == f"got\nsignals 15 2 {signal.SIGUSR1:d}\n"
    assert process.returncode == 0


@pytest.mark.parametrize("options", [(), ("--break", "1")])
def test_the_command_has_the_terminal_and_ctrl_c(options):
    code = "import sys; print('hello', input('name? '), sys.stdout.isatty()); input()"
    with Terminal("trace", "-m", "demo:trigram", *options, "--", *python(code)) as terminal:
        terminal.wait_for("name?")
        terminal.type("Ada\r")
        terminal.wait_for("hello Ada True")
        terminal.type("\x03")
        assert terminal.wait_for_exit() == 130
        assert terminal.text.count("KeyboardInterrupt") == 1
        assert terminal.modes == terminal.modes_before


@pytest.mark.parametrize("ending", ["the command exits", "playground is killed"])
def test_nothing_is_left_behind(ending):
    with start(*python(LEAVES_TWO)) as process:
        left = [int(process.stdout.readline()) for _ in range(2)]
        ours = [child.pid for child in psutil.Process(process.pid).children()]
        if ending == "the command exits":
            process.stdin.close()
            assert process.wait() == 0
            assert all(map(is_gone, left))
        else:
            process.kill()
        deadline = time.monotonic() + 60
        while not all(map(is_gone, [*left, *ours])):
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ([], "Name the model that answers"),
        (["-m", "lab:m", "--live-from", "2"], "needs a run to replay"),
        (["--replay", "missing.json"], "Cannot read missing.json"),
        (["--replay", "9"], "History has no entry 9"),
        (["-m", "lab:m", "--record", "lab.toml"], "is not a recording, so it is not replaced"),
        (["-m", "lab:m", "--ignore", "("], "is not a regular expression"),
        (["-m", "lab:m", "--break", "0"], "Steps count from 1"),
        (["-m", "lab:m", "--break", "call:x"], 'Did you mean "calls"'),
        (["-m", "lab:m", "--break", "unsure:7"], "is not a probability"),
        (["-m", "lab:m", "--break", "judge:Is it rude?"], "--judge"),
        (["-m", "lab:m", "--break", "2"], "needs a terminal"),
    ],
)
def test_bad_usage_is_refused_before_the_command_runs(options, problem, trace):
    done = trace(*options, command=python("print('ran')"), start_new_session=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert problem in done.stderr


def test_a_trace_is_one_entry_whose_steps_can_be_run_again(trace, lab_config, server):
    server.script("m", agents.refunding())
    done = trace("-m", "lab:m", "--name", "refund", "--record", "run.json", command=REFUND)
    assert "3 steps" in done.stderr
    listed = subprocess.run([COMMAND, "history", "broken"], capture_output=True, text=True).stdout
    assert listed.split()[3:5] == ["trace", "refund"]
    document = exported(1)
    assert (document["version"], document["kind"]) == (1, "trace")
    Path("export.json").write_text(json.dumps(document))
    assert exported("export.json")["steps"] == document["steps"]
    for source in ("1", "run.json", "export.json"):
        words = ["run", "--config", lab_config, "-m", "lab:m", "--format", "json"]
        again = subprocess.run(
            [COMMAND, *words, "--request", source, "--entry", "2"], capture_output=True
        )
        (result,) = json.loads(again.stdout)["results"]
        assert server.posts[-1].body == server.posts[1].body
    step = document["steps"][1]["result"]
    assert step | {"timing": None} == result | {"timing": None}
    for form in ("html", "markdown", "csv", "jsonl"):
        assert "issue_refund" in exported(1, form)


def test_a_miss_has_status_3_whatever_the_command_makes_of_it(trace, server):
    ask = "openai.OpenAI().responses.create(model='x', input=sys.argv[1])"
    code = f"import contextlib, openai, sys\nwith contextlib.suppress(openai.APIError): {ask}"
    server.script("m", lambda seen: agents.saying(seen, "Hi"))
    trace("-m", "lab:m", "--record", "run.json", command=python(code, "It is Monday."))
    recorded = Path("run.json").read_text()
    missed = trace(
        "--replay", "run.json", "--record", "run.json", command=python(code, "It is Friday.")
    )
    assert missed.returncode == 3
    assert '  input\n  - "It is Monday."\n  + "It is Friday."' in missed.stderr
    assert Path("run.json").read_text() == recorded
