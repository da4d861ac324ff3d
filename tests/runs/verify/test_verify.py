"""`verify` as a command, a report and a saved run."""

import json
import subprocess

import pytest

import playground
from playground.reports.formats import FORMATS, render
from playground.runs import open_export
from tests.history.test_migration import FORMATS as SAMPLES
from tests.support.server import Answer, chat_chunk, json_answer, sse
from tests.support.terminal import COMMAND


def counting(extra_without_system=0):
    """A server that counts a token for each word, and gives no logprobs."""

    def answer(seen):
        messages = seen.body.get("messages") or [{"role": "system", "content": seen.body["prompt"]}]
        count = sum(len(str(each.get("content")).split()) for each in messages)
        count += extra_without_system * (messages[0]["role"] != "system")
        usage = {"choices": [], "usage": {"prompt_tokens": count, "completion_tokens": 1}}
        return Answer([chat_chunk("a", finish="length"), sse(usage), sse("[DONE]")])

    return answer


def run(lab_config, *words):
    command = [COMMAND, "verify", "--config", lab_config, *words]
    return subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False
    )


def test_counts_that_agree_are_no_all_clear(server, lab_config):
    server.script("a", counting())
    server.script("b", counting())
    done = run(lab_config, "-m", "lab:a", "-m", "lab:b", "--format", "json")
    (result,) = json.loads(done.stdout)["results"]
    assert (done.returncode, result["verdict"], result["findings"]) == (0, "unknown", [])
    assert {"template", "tokens", "numbers"} <= {each["stage"] for each in result["unchecked"]}


def test_a_difference_is_exit_status_3_and_its_report_opens_again(server, lab_config, home):
    server.script("a", counting())
    server.script("b", counting(9))
    done = run(lab_config, "-m", "lab:a", "-m", "lab:b", "-o", "r.json", "-o", "r.md")
    assert (done.returncode, "a default system prompt of its own" in done.stdout) == (3, True)
    assert "playground --open 1" in done.stderr
    saved = open_export(home / "r.json")
    markdown = "".join(render(saved.kind.report(saved.record, 1), "markdown"))
    assert markdown == (home / "r.md").read_text()
    listed = subprocess.run([COMMAND, "history"], capture_output=True, text=True, check=True)
    assert "differs: template" in listed.stdout


def test_a_model_that_fails_has_no_verdict_and_the_others_have_theirs(server, python_client):
    server.script("a", counting())
    server.script("b", counting(9))
    server.script("gone", json_answer({"error": {"message": "no such key"}}, 401))
    failed, other = python_client().verify("lab:a", ["lab:gone", "lab:b"]).results
    assert (failed.verdict, failed.status, other.verdict) == ("unknown", "failed", "differs")
    with pytest.raises(playground.ModelError, match="The reference failed"):
        python_client().verify("lab:gone", "lab:a")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["-m", "lab:a"], 2, "Name the reference"),
        (["-m", "lab:a", "-m", "lab:b", "--sequential"], 2, "device=cpu"),
        (["-m", "demo:bigram", "-m", "demo:trigram"], 1, "Name a checkpoint"),
    ],
)
def test_what_cannot_be_verified_is_refused(words, status, said, lab_config):
    done = run(lab_config, *words)
    assert (done.returncode, said in done.stderr, done.stdout) == (status, True, "")


@pytest.mark.parametrize("name", FORMATS)
def test_a_saved_verification_is_written_in_every_format(name):
    saved = open_export(SAMPLES / "verify-1.json")
    text = "".join(render(saved.kind.report(saved.record, None), name))
    assert "RoPE base is 10,000" in text
    assert name != "html" or "<|im_start|>" not in text
