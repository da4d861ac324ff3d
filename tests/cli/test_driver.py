"""What every kind of run shares: names, saved requests, formats and reports."""

import json
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from playground import Client, UsageError
from playground.api.driver import keywords_of
from playground.api.options import DiffOptions, EvalOptions
from playground.reports.formats import FORMATS
from playground.runs.compare.requests import find_requests
from tests.cli.test_lost_work import started
from tests.cli.test_run import run

pytestmark = pytest.mark.slow
SHORT = ["-m", "demo:trigram", "--max-tokens", "3", "--seed", "1"]
COLD_AND_SHORT = {"temperature": 0, "max_tokens": 2}.items()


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


def sent_params(done):
    return json.loads(done.stdout)["results"][0]["params"]


def test_a_preset_keeps_the_other_parameters_of_a_logged_request(home):
    (home / "c.toml").write_text("[presets.cold]\ntemperature = 0")
    body = {"messages": [{"role": "user", "content": "The"}], "max_tokens": 2, "temperature": 1}
    (home / "body.json").write_text(json.dumps(body))
    flags = ["--config", "c.toml", "--request", "body.json", "--preset", "cold", "--format=json"]
    assert sent_params(run("run", "-m", "demo:bigram", *flags)).items() >= COLD_AND_SHORT
    with Client(home / "c.toml") as client:
        reply = client.generate("demo:bigram", request=body, preset="cold")
    assert reply.to_dict()["params"].items() >= COLD_AND_SHORT


def test_a_saved_score_can_be_scored_again_and_not_run(home):
    (first,) = json.loads(run("score", "-m", "demo:bigram", "--format=json", "The keeper").stdout)[
        "results"
    ]
    done = run("run", "-m", "demo:bigram", "--request", "1")
    assert (done.returncode, done.stdout, "can only be scored" in done.stderr) == (2, "", True)
    with Client() as client:
        assert client.score("demo:bigram", request=1).to_dict()["tokens"] == first["tokens"]
        with pytest.raises(UsageError, match="can only be scored"):
            client.generate("demo:bigram", request=1)


def test_each_prompt_of_a_served_call_is_a_request():
    with started("serve", "-m", "demo:trigram", "--port", "0") as process:
        url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
        body = {"model": "demo:trigram", "prompt": ["The keeper", "In the"], "n": 2, "echo": True}
        body |= {"logprobs": 1, "max_tokens": 2}
        headers = {"Content-Type": "application/json"}
        request = Request(f"{url}/completions", json.dumps(body).encode(), headers)
        build_opener(ProxyHandler({})).open(request).close()
        process.terminate()
        assert process.wait() == 0
    assert "2 requests. Choose one" in run("run", "-m", "demo:trigram", "--request", "1").stderr
    assert [each.messages[-1].text for each in find_requests(1)] == body["prompt"]


@pytest.mark.parametrize("command", ["why", "diff"])
def test_a_name_travels_with_the_json(command):
    models = ["-m", "demo:trigram", *["-m", "demo:bigram"] * (command == "diff")]
    limit = ["--max-tokens", "2"] * (command == "why")
    run(command, *models, *limit, "--name", "Lighthouse", "-o", "out.json", "The keeper")
    for source in ("out.json", "1"):
        assert run("export", source, "--format", "markdown").stdout.count("Lighthouse") == 1
    run("history", "--rename", "1", "Harbour")
    assert "Lighthouse" not in run("export", "1", "--format", "json").stdout


def test_why_labels_each_variant():
    sweep = ["--sweep", "system=Be brief.,Be long."]
    printed = run("why", "-m", "demo:trigram", *sweep, "--reply", "The", "The storm came.").stdout
    assert all(f'demo:trigram · system "Be {word}."' in printed for word in ("brief", "long"))
