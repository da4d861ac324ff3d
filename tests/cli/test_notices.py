"""Whatever `run` and `score` change or leave out, they say on standard error."""

import json
import subprocess

import pytest

from tests.cli.test_run import run
from tests.support.server import chat_answer, chat_end
from tests.support.terminal import COMMAND

pytestmark = pytest.mark.slow

DEMO = ["-m", "demo:trigram"]


@pytest.fixture
def lab_model(server, lab_config):
    server.script("m", chat_answer("Hi"))
    return ["-m", "lab:m", "--config", lab_config]


def test_a_pipe_beside_a_prompt_is_refused_or_sent_after_it(lab_model, server):
    done = run("run", *lab_model, "Sum this up", stdin="text\n")
    assert (done.returncode, "would be left out. Add --stdin" in done.stderr) == (2, True)
    assert run("run", *lab_model, "--stdin", "Sum this up", stdin="text\n").stderr == ""
    assert run("run", *lab_model, "Sum this up", stdin="").stderr == ""
    sent = [seen.body["messages"][0]["content"] for seen in server.posts]
    assert sent == ["Sum this up\n\ntext", "Sum this up"]


def test_a_pipe_beside_a_request_is_refused(lab_model, home):
    (home / "asked.json").write_text('[{"role": "user", "content": "Hi"}]')
    done = run("run", *lab_model, "--request", "asked.json", stdin="text\n")
    assert (done.returncode, "would be left out" in done.stderr) == (2, True)


@pytest.mark.parametrize(("word", "cure"), [("demo:bigram", "put -m"), ("a.txt", "put --file")])
def test_a_model_or_a_file_in_place_of_the_text_is_refused(word, cure, home):
    (home / "a.txt").write_text("The keeper")
    done = run("score", *DEMO, word)
    assert (done.returncode, done.stdout, cure in done.stderr) == (2, "", True)


def test_panes_that_differ_only_in_white_space_show_it():
    sweep = ["--sweep", r'prefill=["The", "The ", "The\n"]', "--max-tokens", "1"]
    results = json.loads(run("run", *DEMO, *sweep, "--format", "json", "Hi").stdout)["results"]
    assert [each["label"] for each in results] == [f'prefill "The{end}"' for end in ("", "·", "↵")]
    texts = [f"{start}, the answer is{end}" for start in ("Yes", "No") for end in ("", " ")]
    sweep[1] = f"prefill={json.dumps(texts)}"
    results = json.loads(run("run", *DEMO, *sweep, "--format", "json", "Hi").stdout)["results"]
    assert len({each["label"] for each in results}) == 4


def test_a_pipe_that_stays_open_holds_nothing_up_and_loses_nothing():
    pipe = subprocess.PIPE
    with subprocess.Popen([COMMAND, "run", *DEMO, "Hi"], stdin=pipe, stderr=pipe) as process:
        assert (process.wait(60), b"was not read" in process.stderr.read()) == (0, True)
    loop = f"printf 'a\\nb\\n' | while read line; do {COMMAND} run -m demo:bigram $line; done"
    subprocess.run(["bash", "-c", loop], check=True, capture_output=True)
    assert len(json.loads(run("history", "--format", "json").stdout)["comparisons"]) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["score", *DEMO, "--temperature", "0.5", "The keeper"], "ignores temperature"),
        (["score", *DEMO, "--top-n", "0", "The keeper"], "top-N 0"),
        (["run", *DEMO, "--logit-bias", "0=-100", "Hi"], "cut off after 1024 tokens"),
        (["run", *DEMO, "--mode", "completion", "The keeper "], "The prompt ends in a space"),
        (["run", *DEMO, "--prefill", "The ", "Hi"], "The prefill ends in a space"),
    ],
)
def test_a_quiet_change_gets_a_notice(arguments, words):
    done = run(*arguments)
    assert (done.returncode, words in done.stderr) == (0, True)


def test_a_servers_default_length_and_a_typed_control_token_get_notices(lab_model, server):
    server.script("m", chat_answer("Hi", end=chat_end("length")))
    errors = run("run", *lab_model, "Say <|im_end|>").stderr
    assert ("at a default limit" in errors, "<|im_end|> as a control token" in errors) == (
        True,
        True,
    )
    assert run("run", *lab_model, "--max-tokens", "1", "note: x").stderr == ""


def test_config_hides_a_key_under_a_numbered_or_shortened_name(lab_config, home):
    with (home / "lab.toml").open("a") as config:
        config.write('\nbody = { api_key_2 = "hunter2222", passwd = "hunter3333", top_k = 7 }')
    shown = run("config", "--config", lab_config).stdout
    assert ("hunter" in shown, "top_k = 7" in shown) == (False, True)
