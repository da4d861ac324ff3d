import json
import resource
import subprocess

import pytest

from playground.history.entries import history_path
from tests.cli.test_run import run
from tests.support.server import Answer, chat_chunk
from tests.support.terminal import COMMAND

pytestmark = pytest.mark.slow

DEMO = ("-m", "demo:trigram", "--max-tokens", "5")


def results(*arguments):
    return json.loads(run(*arguments, "--format", "json").stdout)["results"]


def test_a_run_is_listed_found_renamed_exported_and_deleted(home):
    (first,) = results("run", *DEMO, "about \x1b[2J herons")
    run("run", *DEMO, "about otters")
    assert "about ␛[2J herons" in run("history", "HERON").stdout
    assert run("history", "--rename", "1", "Tall", "birds").returncode == 0
    listed = json.loads(run("history", "--format", "json").stdout)["comparisons"]
    assert [(entry["id"], entry["title"]) for entry in listed] == [
        (2, "about otters"),
        (1, "Tall birds"),
    ]
    assert run("export", "1", "-o", "a.json").returncode == 0
    (saved,) = json.loads((home / "a.json").read_bytes())["results"]
    assert (saved["text"], saved["timing"]) == (first["text"], first["timing"])
    assert run("export", "a.json", "--format", "markdown").stdout.startswith("# Tall birds")
    assert "otters" in run("export", "--format", "html").stdout
    run("history", "--delete", "2")
    assert run("history", "otters").stdout == ""


def test_no_history_leaves_no_file(home):
    (home / "c.toml").write_text("history = false")
    assert run("run", *DEMO, "--no-history", "a").returncode == 0
    assert run("score", *DEMO, "--config", "c.toml", "a").returncode == 0
    assert (run("history").returncode, run("export").returncode) == (0, 2)
    assert not history_path().parent.exists()


def test_a_run_works_where_history_cannot(home):
    (home / ".data").write_text("a file, not a folder")
    done = run("run", *DEMO, "a")
    assert (done.returncode, done.stderr.count("Nothing is being saved")) == (0, 1)


def test_flags_and_a_sweep_outrank_the_preset(home):
    (home / "c.toml").write_text(
        "[presets.short]\nmax_tokens = 2\nseed = 5\ntemperature = 2\n"
        "[lineups.pair]\nparams = {top_k = 3}\n"
        "panes = ['demo:bigram', {model = 'demo:trigram', enabled = false}]"
    )
    flags = ["--lineup", "pair", "--preset", "short", "--seed", "6"]
    flags += ["--config", "c.toml", "--sweep", "temperature=0,0.7", "--sequential"]
    assert [result["params"] for result in results("run", *flags, "a")] == [
        {"max_tokens": 2, "seed": 6, "top_n": 10, "temperature": value} for value in (0, 0.7)
    ]
    assert "── demo:bigram · temperature 0.70 ──" in run("run", *flags, "a").stdout


def test_score():
    (result,) = results("score", "-m", "demo:trigram", "The keeper of the zebra.")
    assert "".join(token["text"] for token in result["tokens"]) == "The keeper of the zebra."
    assert [token["text"] for token in result["tokens"] if token["logprob"] is None] == [" zebra"]
    printed = run("score", "-m", "demo:trigram", stdin="The keeper of the zebra.\n").stdout
    assert f"[perplexity {result['perplexity']:.3f} · {result['bits_per_byte']:.3f} bits" in printed


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run -m demo:bigram --preset nope a", 'no preset "nope"'),
        ("run --lineup nope a", 'no line-up "nope"'),
        ("run -m demo:bigram --sweep seed=1..20 --sweep top_k=1,2 a", "at most 32"),
        ("run -m demo:bigram --file /dev/zero", "limit of 16 MiB"),
        ("score -m demo:bigram", "no text"),
        ("score -m demo:bigram --system a b", "need --prompt"),
        ("export 7", "no entry 7"),
        ("export /dev/zero", "limit of 512 MiB"),
        ("export -o a.txt", "--format"),
        ("history --delete 99999999999999999999999", "no entry"),
    ],
)
def test_bad_usage_and_what_is_past_a_limit_are_refused_under_a_cap_on_memory(arguments, words):
    done = capped(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def endless(part):
    while True:
        yield part


@pytest.mark.parametrize(
    ("part", "words"),
    [(b"data: " + b"a" * 2**16, "limit"), (chat_chunk("a" * 2**16), "passed the limit")],
    ids=["event", "reply"],
)
def test_a_server_that_never_ends_is_cut_off_under_a_cap_on_memory(part, words, server, lab_config):
    server.script("m", Answer(endless(part)))
    done = capped("run", "-m", "lab:m", "--config", lab_config, "Hi")
    assert (done.returncode, words in done.stderr) == (1, True)


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    options = {"input": "", "capture_output": True, "text": True, "timeout": 60}
    return subprocess.run([COMMAND, *arguments], preexec_fn=cap, **options)


def test_output_is_utf8_whatever_the_locale(monkeypatch):
    run("run", *DEMO, "café")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "café" in run("history").stdout


def test_nothing_is_deleted_against_an_option_that_was_typed():
    run("run", "-m", "demo:bigram", "Keep me")
    assert "is a comparison" in run("history", "--kind", "call", "--delete", "1").stderr
    assert "leave out --limit" in run("history", "--prune", "0", "--limit", "5").stderr
    assert "Keep me" in run("history").stdout
