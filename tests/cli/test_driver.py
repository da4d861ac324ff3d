"""What every kind of run shares: names, saved requests, formats and reports."""

import json
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from playground import Client, UsageError
from playground.api.driver import keywords_of
from playground.api.options import DiffOptions, EvalOptions
from playground.reports.formats import FORMATS
from tests.cli.test_lost_work import started
from tests.cli.test_run import run

pytestmark = pytest.mark.slow
SHORT = ["-m", "demo:trigram", "--max-tokens", "3", "--seed", "1"]


def titles():
    listed = json.loads(run("history", "--format", "json").stdout)["entries"]
    return [entry["title"] for entry in reversed(listed)]


def test_each_command_names_its_run_and_writes_every_format(home):
    (home / "rows.txt").write_text("prompt\nThe sea\n")
    commands = {
        "eval": [*SHORT, "rows.txt", "--data-format", "csv"],
        "why": [*SHORT, "The sea is calm. The keeper"],
        "diff": ["-m", "demo:bigram", "-m", "demo:trigram", "The keeper of the light"],
    }
    for command, flags in commands.items():
        paths = [home / f"{command}{form.endings[0]}" for form in FORMATS.values()]
        done = run(command, *flags, "--name", f"my {command}", *(f"--output={p}" for p in paths))
        assert done.returncode == 0, done.stderr
        assert all(path.read_text() for path in paths)
        assert run("export", f"{command}.json").returncode == 0
    run("run", *SHORT, "--name", "my run", "The keeper")
    assert titles() == ["my eval", "my why", "my diff", "my run"]


def test_a_name_is_refused_where_nothing_is_saved():
    done = run("run", *SHORT, "--no-history", "--name", "Lost", "Hi")
    assert (done.returncode, "nothing is being saved" in done.stderr) == (2, True)
    with Client() as client, pytest.raises(UsageError, match="nothing is being saved"):
        client.generate("demo:bigram", "Hi", name="Lost")


def test_python_names_its_runs_and_replays_a_saved_request(home):
    with Client(history=True) as client:
        first = client.generate("demo:trigram", "The keeper", max_tokens=5, seed=3, name="a")
        client.why("demo:trigram", reply=first, name="b")
        client.diff("demo:bigram", "demo:trigram", "The keeper of", name="c")
        client.eval("demo:bigram", ["The sea"], max_tokens=2, name="d")
        assert client.generate("demo:trigram", request=1, name="e").text == first.text
    assert titles() == [*"abcde"]
    assert run("run", "-m", "demo:trigram", "--request", "1").stdout == first.text + "\n"
    (home / "1").write_text("Not a request")
    assert "Cannot read 1" in run("run", "-m", "demo:trigram", "--request", "1").stderr


def test_each_template_has_its_own_prompt_in_an_export_that_opens_again(home):
    with Client() as client:
        sweep = {"prompt": ["One {{ text }}", "Two {{ text }}"]}
        evaluation = client.eval("demo:bigram", [{"text": "sea"}], sweep=sweep, max_tokens=2)
    evaluation.write(home / "set.json")
    rows = map(json.loads, run("export", "set.json", "--format", "jsonl").stdout.splitlines())
    assert [(r["prompt"], r["mode"]) for r in rows] == [("One sea", "chat"), ("Two sea", "chat")]
    assert "Two sea" in run("export", "set.json", "--format", "html").stdout


@pytest.mark.parametrize(("command", "typed"), [("eval", EvalOptions), ("diff", DiffOptions)])
def test_the_typed_keywords_are_those_that_the_kind_declares(command, typed):
    assert {*keywords_of(command)} == {*typed.__annotations__}


def test_a_server_names_each_call_and_one_can_be_sent_again():
    with started("serve", "-m", "demo:trigram", "--port", "0", "--name", "Trial") as process:
        url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
        messages = [{"role": "user", "content": "The keeper"}]
        body = {"model": "demo:trigram", "messages": messages, "max_tokens": 3, "seed": 1}
        headers = {"Content-Type": "application/json"}
        request = Request(f"{url}/chat/completions", json.dumps(body).encode(), headers)
        with build_opener(ProxyHandler({})).open(request) as response:
            answer = json.load(response)["choices"][0]["message"]["content"]
        process.terminate()
        assert process.wait() == 0
    assert "Trial" in run("history", "--kind", "call").stdout
    assert run("run", "-m", "demo:trigram", "--request", "1").stdout == answer + "\n"
