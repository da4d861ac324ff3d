import json
import signal
import subprocess
import sys

import pytest

from tests.support.server import HANG, chat_answer
from tests.support.terminal import COMMAND, Terminal


def run(*arguments, stdin=""):
    return subprocess.run([COMMAND, *arguments], input=stdin, capture_output=True, text=True)


def test_json_is_in_order_and_whole_even_when_a_model_fails(server, lab_config):
    server.script("m", chat_answer("Hi", " there"))
    models = ["-m", "lab:absent", "-m", "lab:m", "-m", "demo:trigram"]
    done = run("run", *models, "--config", lab_config, "--format", "json", "--top-n", "3", "Hello")
    assert done.returncode == 1
    assert done.stderr.startswith("lab:absent: lab answered HTTP 404")
    output = json.loads(done.stdout, parse_constant=pytest.fail)
    failed, remote, local = output["results"]
    assert output["version"] == 1
    assert (failed["status"], failed["error"]["kind"]) == ("failed", "invalid_request")
    assert (remote["model"], remote["text"], remote["finish_reason"]) == (
        "lab:m",
        "Hi there",
        "stop",
    )
    assert "".join(token["text"] for token in local["tokens"]) == local["text"]
    assert local["usage"]["completion_tokens"] == len(local["tokens"])
    assert {len(token["top"]) for token in local["tokens"]} == {3}
    assert set(local) >= {"reasoning", "error", "timing", "notices"}
    assert min(local["timing"]["ttft_s"], local["timing"]["tokens_per_s"]) > 0


def test_jsonl_is_flushed_as_it_comes_and_an_interrupt_keeps_the_text(server, lab_config):
    server.script("m", chat_answer("Part", end=HANG))
    command = [COMMAND, "run", "-m", "lab:m", "--config", lab_config, "--format", "jsonl", "Hi"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        events = [json.loads(process.stdout.readline()) for _ in range(4)]
        process.send_signal(signal.SIGINT)
        rest, errors = process.communicate()
    assert [event.get("status") for event in events] == ["loading", "waiting", "streaming", None]
    assert (events[3]["index"], events[3]["event"], events[3]["text"]) == (0, "token", "Part")
    done = json.loads(rest)
    assert (done["event"], done["status"], done["text"]) == ("done", "cancelled", "Part")
    assert (process.returncode, errors) == (130, b"")


def test_text_in_a_pipe_is_the_reply_and_nothing_else(server, lab_config):
    server.script("m", chat_answer("[/x]", " é"))
    done = run("run", "-m", "lab:m", "--config", lab_config, stdin="From a pipe\n")
    assert (done.returncode, done.stdout, done.stderr) == (0, "[/x] é\n", "")
    assert server.posts[0].body["messages"][0]["content"] == "From a pipe"


def test_text_on_a_terminal_is_tinted_and_cannot_command_it(server, lab_config):
    server.script("m", chat_answer("Hi", " \x1b[2J"))
    with Terminal("run", "-m", "lab:m", "--config", lab_config, "Hello") as terminal:
        assert terminal.wait_for_exit() == 0
        assert terminal.screen.display[0].rstrip() == "Hi ␛[2J"
        assert terminal.screen.buffer[0][0].bg == "302a55"


def test_a_prompt_from_a_file_and_every_kind_of_flag(server, lab_config, home):
    server.script("m", chat_answer("Hi"))
    (home / "p.txt").write_bytes("one\r\ntwo\r\n".encode("utf-16"))
    flags = ["--stop", "a", "--stop", "b, c", "--logit-bias", "1=2", "--logit-bias", "3=-4"]
    flags += ["--mode", "completion", "--presence-penalty", "-1", "--file", "p.txt"]
    run("run", "-m", "lab:m", "--config", lab_config, *flags)
    body = server.posts[0].body
    assert (body["prompt"], body["stop"], body["logprobs"]) == ("one\ntwo", ["a", "b, c"], 10)
    assert (body["logit_bias"], body["presence_penalty"]) == ({"1": 2, "3": -4}, -1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run Hi", "Name a model"),
        ("run -m demo:bigram", "no prompt"),
        ("run -m gpt Hi", "provider:name"),
        ("run -m owner/model Hi", "transformers:owner/model"),
        ("run -m dmeo:bigram Hi", 'Did you mean "demo"'),
        ("run -m demo:bigram --top-p 7 Hi", "from 0 to 1"),
        ("run -m demo:bigram --file absent.txt", "absent.txt"),
        ("run -m demo:bigram --config absent.toml Hi", "absent.toml"),
        ("-m demo:bigram run Hi", "Options follow the command"),
        ("-m demo:bigram", "needs a terminal"),
        ("rnu", 'Did you mean "run"'),
    ],
)
def test_bad_usage_is_one_plain_line(arguments, words):
    done = run(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_a_closed_pipe_ends_quietly():
    command = [
        COMMAND,
        "run",
        "-m",
        "demo:bigram",
        "--logit-bias",
        "0=-100",
        "--format",
        "jsonl",
        "a",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
    assert json.loads(run("export").stdout)["results"][0]["status"] == "cancelled"


def test_nothing_heavy_is_imported_before_the_first_frame():
    script = (
        "import sys, playground.cli.app, playground.cli.resume, playground.tui.app;"
        "heavy = 'torch transformers numpy httpx2 huggingface_hub openai keyring jinja2'.split();"
        "heavy += ['playground.client.call', 'playground.importers'];"
        "heavy += ['playground.providers.local.ipc', 'playground.providers.plugin_adapter'];"
        "print(set(heavy) & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
