"""`config`, and shell completion."""

import subprocess
import tomllib

import pytest

from tests.cli.test_run import run

pytestmark = pytest.mark.slow


def test_the_starter_changes_nothing_and_replaces_nothing(home):
    before = tomllib.loads(run("config").stdout)
    path = home / ".config/playground/config.toml"
    assert run("config", "--init").stdout == run("config", "--path").stdout == f"{path}\n"
    assert tomllib.loads(run("config").stdout) == before
    path.write_text("# mine")
    assert (run("config", "--init").returncode, path.read_text()) == (2, "# mine")


def test_what_is_in_force_is_a_config_itself_and_holds_no_secret(home):
    (home / "c.toml").write_text(
        '[providers.lab]\nlike = "vllm"\nbase_url = "http://box"\nheaders = { X-Auth = "hush" }\n'
        'body = { api_key = "hush" }\n[keys]\ncancel = "Q"'
    )
    shown = run("config", "--config", "c.toml").stdout
    settings = tomllib.loads(shown)
    lab = settings["providers"]["lab"]
    assert (lab["kind"], lab["base_url"], lab["retries"]) == (
        "openai-compatible",
        "http://box/v1",
        3,
    )
    assert (settings["keys"]["cancel"], "hush" in shown) == ("Q", False)
    (home / "again.toml").write_text(shown)
    assert tomllib.loads(run("config", "--config", "again.toml").stdout) == settings


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("doc", "doctor"),
        ("--temp", "--temperature"),
        ("run --format jsonl", "jsonl"),
        ("run --file p.", "p.txt"),
    ],
)
def test_completion_in_bash(words, offered, home):
    (home / "p.txt").touch()
    script = run("--completion", "bash").stdout + (
        f"\nCOMP_WORDS=(playground {words}); COMP_CWORD={len(words.split())}\n"
        '_shtab_playground; echo "${COMPREPLY[@]}"'
    )
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True)
    assert done.stdout.split() == [offered]
