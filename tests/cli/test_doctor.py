"""`doctor` and `models`."""

import json

import pytest

from tests.cli.test_run import run
from tests.support.server import Answer, chat_answer, chat_chunk, chat_end, json_answer

pytestmark = pytest.mark.slow


def test_models_lists_what_is_set_up_and_marks_the_rest(server, lab_config):
    server.script("/v1/models", json_answer({"data": [{"id": "q\x1b", "owned_by": "llamacpp"}]}))
    done = run("models", "--config", lab_config)
    rows = dict(line.split(None, 1) for line in done.stdout.splitlines())
    assert (rows["lab:q␛"], rows["demo:bigram"]) == ("probabilities", "probabilities")
    assert rows["openai:"] == "no key (OPENAI_API_KEY)"
    assert rows["ollama:"].endswith("not asked")
    (lab,) = json.loads(run("models", "lab", "--config", lab_config, "--format", "json").stdout)[
        "providers"
    ]
    assert lab["models"] == [{"model": "lab:q\x1b", "probabilities": True}]


def test_doctor_names_what_is_wrong_and_never_the_key(server, refusing_url, home):
    server.script("/v1/models", json_answer({"data": [{"id": "m"}]}))
    (home / ".env").write_text("GROQ_API_KEY=gsk-secret")
    (home / "c.toml").write_text(
        f'[providers.groq]\nbase_url = "{server.url}"\n'
        f'[providers.vllm]\nbase_url = "{refusing_url}"'
    )
    done = run("doctor", "--config", "c.toml")
    lines = {line.split()[1]: line for line in done.stdout.splitlines()}
    assert lines["groq"].endswith("key from GROQ_API_KEY in .env; 1 model")
    assert lines["vllm"].startswith("✗")
    assert "connection refused" in lines["vllm"]
    assert (done.returncode, "gsk-secret" in done.stdout + done.stderr) == (1, False)
    assert server.seen[0].headers["authorization"] == "Bearer gsk-secret"


def test_the_probe_catches_scaled_logprobs_and_an_ignored_prefill(server, lab_config):
    warm, cold = (Answer([chat_chunk("A", p, [("B", 1 - p)]), chat_end()]) for p in (0.75, 0.9))
    server.script("m", warm, cold, chat_answer("1, 2"))
    report = run("doctor", "-m", "lab:m", "--config", lab_config).stdout
    for words in ("up to 2 (of 20 asked for)", "scaled by temperature", "not shown"):
        assert words in report
