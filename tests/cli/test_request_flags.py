"""The flags of a real request, and what they add to the JSON."""

import json
import math

import pytest

from tests.cli.test_run import run
from tests.support.requests import (
    BODY,
    PIXEL,
    PORT,
    TIDE,
    call_answer,
    log_line,
    rated_answer,
    said,
)
from tests.support.server import chat_answer

pytestmark = pytest.mark.slow


@pytest.fixture
def as_json(lab_config):
    def as_json(*arguments, stdin=""):
        done = run(*arguments, "--config", lab_config, "--format", "json", stdin=stdin)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return as_json


def test_flags_outrank_a_piped_request(server, as_json):
    server.script("m", call_answer('{"port": 7}'))
    flags = ["--temperature", "0", "--system", "Be kind.", "--tool-choice", "tide"]
    output = as_json("run", "-m", "lab:m", "--request", "-", *flags, stdin=json.dumps(BODY))
    body = server.posts[0].body
    assert body["messages"] == [{"role": "system", "content": "Be kind."}, *BODY["messages"][1:]]
    assert (body["temperature"], body["tools"]) == (0, [TIDE])
    assert body["tool_choice"]["function"] == {"name": "tide"}
    ((call,),) = (result["parts"] for result in output["results"])
    assert (output["id"], call["id"], call["name"], call["text"]) == (
        1,
        "c0",
        "tide",
        '{"port": 7}',
    )
    assert call["problems"][0].startswith("/port")
    assert output["results"][0]["fields"] == [
        {"path": "/port", "value": 7, "logprob": None, "call": 0}
    ]


def test_a_schema_an_image_and_a_system_file(server, as_json, home):
    server.script("m", rated_answer(('{"port":"', 1), ("Hu", 0.5), ("ll", 0.5), ('"}', 1)))
    (home / "s.json").write_text(json.dumps(PORT))
    (home / "dot.png").write_bytes(PIXEL)
    (home / "system.txt").write_text("Be brief.\n")
    flags = ["--schema", "s.json", "--image", "dot.png", "--system-file", "system.txt"]
    (result,) = as_json("run", "-m", "lab:m", "--label", "terse", *flags, "Where?")["results"]
    assert (result["label"], result["system"]) == ("terse", "Be brief.")
    assert result["fields"] == [
        {"path": "/port", "value": "Hull", "logprob": pytest.approx(math.log(0.25))}
    ]
    assert [part["type"] for part in said(server.posts[0])[1][1]] == ["text", "image_url"]


def test_a_log_needs_an_entry_and_its_reply_is_scored(as_json, home):
    (home / "l.jsonl").write_text(log_line("The sea", " is") + log_line("The keeper", " of the"))
    done = run("run", "-m", "demo:trigram", "--request", "l.jsonl")
    assert (done.returncode, "2 requests. Choose one with --entry" in done.stderr) == (2, True)
    (logged,) = as_json("score", "-m", "demo:trigram", "--request", "l.jsonl", "--entry", "-1")[
        "results"
    ]
    (typed,) = as_json("score", "-m", "demo:trigram", "--prompt", "The keeper", " of the")[
        "results"
    ]
    assert logged["tokens"] == typed["tokens"]


def test_panes_on_one_model_say_how_they_differ(server, as_json):
    server.script("m", chat_answer("Hi"))
    sweeps = ["--sweep", 'system=["Yes, sir.", ""]', "--sweep", "prefill=A,B"]
    results = as_json("run", "-m", "lab:m", *sweeps, "Hello")["results"]
    assert [(r["system"], r["prefill"], r["label"]) for r in results] == [
        ("Yes, sir.", "A", 'system "Yes, sir." · prefill "A"'),
        ("Yes, sir.", "B", 'system "Yes, sir." · prefill "B"'),
        (None, "A", 'system none · prefill "A"'),
        (None, "B", 'system none · prefill "B"'),
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--max-tokens", "2"], "max_tokens"), (["--stop", " of"], "stop_sequence")],
)
def test_the_json_says_why_a_reply_ended(flags, cause, as_json):
    (result,) = as_json("run", "-m", "demo:trigram", "--temperature", "0", *flags, "The keeper")[
        "results"
    ]
    assert result["end"]["cause"] == cause


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--label", "x", "-m", "demo:bigram"], "put it after a -m"),
        (["-m", "demo:bigram", "--entry", "1"], "--entry chooses from"),
        (["-m", "demo:bigram", "--tool-choice", "required"], "needs tools"),
        (["-m", "demo:bigram", "--tools", "absent.json"], "absent.json"),
        (["-m", "demo:bigram", "--request", "-", "--stdin"], "not both"),
    ],
)
def test_bad_usage_names_its_cause(flags, words):
    done = run("run", *flags, "Hi")
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
