"""The wheel on Windows' own CPython, under Wine: its APIs, paths, encodings and console."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import PureWindowsPath

import pytest

from scripts.windows_python import PYTHON, ROOT, WINE_ENVIRONMENT
from tests.conftest import need
from tests.support.server import chat_answer
from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    need(PYTHON.exists(), "Windows' Python is not set up (make windows)")
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder / "site")
    yield folder / "site"
    subprocess.run(["wineserver", "--kill"], env=os.environ | WINE_ENVIRONMENT)


@pytest.fixture
def environment(installed, home):
    folders = {f"WIN_PD_OVERRIDE_{name}": f"Z:{home}" for name in ("APPDATA", "LOCAL_APPDATA")}
    return WINE_ENVIRONMENT | folders | {"PYTHONPATH": f"Z:{installed}", "LC_ALL": "C.UTF-8"}


@pytest.fixture
def run(environment):
    def run(*arguments, stdin=""):
        command = ["wine", PYTHON, "-m", "playground", *arguments]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=os.environ | environment
        )

    return run


def test_a_reply_is_printed_saved_found_and_deleted(run, server, lab_config):
    server.script("m", chat_answer("café", " 🦙"))
    models = ["-m", "lab:m", "-m", "demo:trigram", "--config", lab_config, "--max-tokens", "2"]
    done = run("run", *models, "--temperature", "0", "--format", "json", stdin="Größe\r\n")
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["results"][0]["text"] == "café 🦙"
    assert server.posts[0].body["messages"][0]["content"] == "Größe"
    assert "Größe" in run("history", "größe").stdout
    assert run("history", "--delete", "1").returncode == 0
    assert run("history").stdout == ""


@pytest.mark.parametrize("history", [[], ["--no-history"]])
def test_a_set_is_judged_and_reported(run, home, history):
    (home / "rows.csv").write_bytes(b"\xef\xbb\xbfprompt;next\r\nThe keeper of;the\r\n")
    judging = ["--mode", "completion", "--choice", "the", "of", "--expect", "{{ next }}"]
    done = run("eval", "rows.csv", "-m", "demo:trigram", *judging, "-o", "out.json", *history)
    assert done.returncode == 0, done.stderr
    assert json.loads((home / "out.json").read_bytes())["variants"][0]["accuracy"] == 1


def test_an_install_hint_is_quoted_for_windows(run):
    hint = run("run", "-m", "transformers:gpt2", "Hi").stderr.splitlines()[-1]
    assert ('"torch>=2.6"' in hint, "'" in hint) == (True, False)


def test_the_app_takes_a_request_from_a_pipe_and_then_keys(environment, home):
    (home / "asked.json").write_text('[{"role": "user", "content": "Who keeps the boats?"}]')
    python = PureWindowsPath("Z:", PYTHON)
    line = f"type asked.json | {python} -m playground -m demo:trigram --request -"
    with Terminal("cmd", "/c", line, program="wine", env=environment) as terminal:
        # Wine's console does not read escapes, and wraps them as text, so the screen is garbled.
        terminal.wait_until(lambda: b"boats" in terminal.output.replace(b"\r\n", b""), timeout=120)
        terminal.type("\x11")
        assert terminal.wait_for_exit() == 0
        assert b"Traceback" not in terminal.output
