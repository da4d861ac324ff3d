"""--log: enough to find a fault by, and no key."""

import logging
import stat

import pytest

import playground
from playground.cli.main import commands
from tests.cli.test_run import run
from tests.support.server import Answer, json_answer

pytestmark = pytest.mark.slow


def test_the_log_has_requests_retries_workers_and_tracebacks_but_no_key(server, home, monkeypatch):
    monkeypatch.setenv("LAB", "sk-from-a-variable")
    (home / "c.toml").write_text(
        f'[providers.lab]\nkind = "openai-compatible"\nbase_url = "{server.url}"\n'
        'api_key_env = "LAB"\nheaders = { X-Gate = "gate-secret" }\n'
        'body = { api_key = "body-secret" }'
    )
    echo = {"error": "sk-from-a-variable gate-secret body-secret \x1b[2J"}
    busy = json_answer(echo, 429, {"Retry-After": "0"})
    server.script("m", busy, Answer([b'data: {"choices": [7]}\n\n']))
    models = ["-m", "lab:m", "-m", "demo:bigram", "-m", "demo:absent"]
    done = run("run", *models, "--config", "c.toml", "--log", "debug.log", "private words")
    log = (home / "debug.log").read_text()
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    for words in (
        "request 1: generate lab:m, chat mode, 1 messages of 13 characters",
        f"request 1: POST {server.url}/v1/chat/completions",
        "request 1 will be retried: lab answered HTTP 429: [key] [key] [key]",
        "AttributeError: 'int' object has no attribute",  # hidden from the user's message
        "started for demo:bigram",
        "request 2: completed",
        "exited with status 0",
        "In the worker process:\nTraceback",
    ):
        assert words in log
    assert [word for word in ("sk-from", "-secret", "private words", "\x1b") if word in log] == []
    assert stat.S_IMODE((home / "debug.log").stat().st_mode) == 0o600


@pytest.mark.parametrize("command", [[], *([name] for name in commands())])
def test_every_command_logs_the_traceback_behind_bad_usage(command, home):
    (home / "debug.log").write_text("earlier\n")
    flags = ["--no-such-flag", "--api-key=sk-mistaken", "--log", "debug.log"]
    assert run(*command, *flags).returncode == 2
    log = (home / "debug.log").read_text()
    assert (log.startswith("earlier\n"), "sk-mistaken" in log) == (True, False)
    assert all(words in log for words in (playground.__version__, "Traceback", "--no-such-flag"))


def test_a_log_that_cannot_be_written_is_bad_usage():
    done = run("run", "-m", "demo:bigram", "--log", "no/folder/debug.log", "Hi")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Cannot write the log to no/folder/debug.log" in done.stderr


def test_a_programs_own_handlers_get_the_records_without_keys(
    python_client, server, lab, caplog, monkeypatch
):
    monkeypatch.setenv("LAB", "sk-from-a-variable")
    server.script("m", Answer([b"data: sk-from-a-variable\n\n"]))
    client = python_client(lab=lab["lab"] | {"api_key_env": "LAB"})
    with caplog.at_level(logging.DEBUG, "playground"), pytest.raises(playground.ModelError):
        client.generate("lab:m", "Hi")
    assert ("Traceback" in caplog.text, "sk-from" in caplog.text) == (True, False)
