"""The real command on a real pseudo-terminal, where keys go through Textual's parser."""

import base64
import json
import signal
import sqlite3
import threading
from contextlib import closing

import pytest

from playground.history.entries import history_path
from tests.cli.test_run import run
from tests.support.bench import SMOL, ended, workers
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, chat_end
from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow

F2 = "\x1bOQ"


def test_a_whole_visit_with_keys_that_arrive_together(server, lab_config):
    server.script("a", chat_answer("Alpha", end=HANG))
    server.script("b", chat_answer("Beta", end=HANG))
    with Terminal("-m", "lab:a", "-m", "lab:b", "--config", lab_config) as terminal:
        terminal.wait_for("Type a prompt")
        terminal.type("onx\x7fe\ntwo \x1b[200~pasted\rline\x1b[201~\r")
        terminal.wait_for("Alpha")
        terminal.wait_for("Beta")
        assert server.posts[0].body["messages"][0]["content"] == "one\ntwo pasted\nline"
        by_model = {seen.body["model"]: seen for seen in server.posts}

        terminal.hover("Beta")
        terminal.wait_for("all others")
        terminal.type("\t2x")
        terminal.wait_until(by_model["b"].closed.is_set)
        assert not by_model["a"].closed.is_set()

        terminal.type(f"{F2}0.3\r\r")
        terminal.wait_until(lambda: len(server.posts) == 4)
        assert server.posts[-1].body["temperature"] == 0.3
        terminal.type("\x11")
        assert terminal.wait_for_exit() == 0
        terminal.wait_until(lambda: all(seen.closed.is_set() for seen in server.posts))


@pytest.mark.models
@pytest.mark.parametrize(
    ("state", "ending"),
    [("streaming", "quit"), ("loading", "kill"), ("streaming", "kill"), ("loading", "terminate")],
)
def test_no_worker_outlives_the_app(state, ending, smol):
    with Terminal("-m", f"transformers:{SMOL}", "--logit-bias", "2=-100") as terminal:
        terminal.wait_for("Runs on this machine")
        terminal.type("Tell me a story.\r")
        terminal.wait_for(state)
        (worker,) = workers(terminal.process.pid)
        if ending == "quit":
            terminal.type("\x11")
        else:
            terminal.process.send_signal(signal.SIGKILL if ending == "kill" else signal.SIGTERM)
        terminal.wait_for_exit()
        terminal.wait_until(lambda: ended(worker))
        assert b"Traceback" not in terminal.output
        assert (b"\x1b[?1049l" in terminal.output) == (ending != "kill")  # the screen is restored


def saved():
    return json.loads(run("export").stdout)["results"]


def session_is_saved(draft):
    with closing(sqlite3.connect(history_path())) as database:
        query = "SELECT 1 FROM desks WHERE draft = ? AND comparison IS NOT NULL"
        return bool(database.execute(query, [draft]).fetchall())


def halfway(server, lab_config, **options):
    server.script("m", chat_answer("Half", "way", end=HANG))
    terminal = Terminal("-m", "lab:m", "-m", "demo:bigram", "--config", lab_config, **options)
    terminal.wait_for("Type a prompt")
    terminal.type("Hi\r")
    terminal.wait_for("Halfway")
    return terminal


def test_after_a_kill_the_reply_the_panes_and_the_draft_come_back(server, lab_config):
    with halfway(server, lab_config) as terminal:
        terminal.type("a draft")
        terminal.wait_for("a draft")
        terminal.wait_until(lambda: session_is_saved("a draft"))
        terminal.wait_until(lambda: saved()[0]["text"] == "Halfway")
    with Terminal("--config", lab_config) as again:
        for text in ("1 lab:m", "2 demo:bigram", "Halfway", "a draft"):
            again.wait_for(text)
        with Terminal("-m", "demo:trigram") as second:  # does not take what the first has
            second.wait_for("Type a prompt")
            second.type("\x11")
            assert second.wait_for_exit() == 0
        again.type("\x11")
        assert again.wait_for_exit() == 0
    with Terminal("--config", lab_config) as after_quitting:
        after_quitting.wait_for("a draft")
        assert ("1 lab:m" in after_quitting.text, "Halfway" in after_quitting.text) == (True, False)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_every_ending_saves_the_reply_and_leaves_nothing_behind(ending, server, lab_config):
    with halfway(server, lab_config) as terminal:
        terminal.wait_until(lambda: workers(terminal.process.pid))
        (worker,) = workers(terminal.process.pid)
        if ending == signal.SIGHUP:
            terminal.hang_up()
        else:
            terminal.process.send_signal(ending)
        assert terminal.wait_for_exit() == 128 + ending
        assert ended(worker)
        assert b"Traceback" not in terminal.output
        if ending != signal.SIGHUP:
            assert (terminal.modes, b"\x1b[?1049l" in terminal.output) == (
                terminal.modes_before,
                True,
            )
    assert (saved()[0]["text"], saved()[0]["status"]) == ("Halfway", "cancelled")


def test_streams_go_on_and_are_saved_while_the_editor_is_open(server, lab_config, home):
    resume = threading.Event()
    many = [part for n in range(100) for part in (chat_chunk(f" w{n}", 0.5), 0.02)]
    server.script("m", Answer([chat_chunk("Start", 0.5), resume, *many, chat_end()]))
    (home / "edit.sh").write_text('trap "" INT; echo EDITING; read more; echo "$more" >> "$1"')
    with Terminal("-m", "lab:m", "--config", lab_config, env={"EDITOR": "sh edit.sh"}) as terminal:
        terminal.wait_for("Type a prompt")
        terminal.type("Hi\rdraft\x07")
        terminal.wait_for("EDITING")
        terminal.type("\x03")  # the app handles this while it is saving the stream below
        terminal.wait_for("^C")
        quiet_from = len(terminal.output)
        resume.set()
        terminal.wait_until(lambda: run("history", "w99").stdout)
        assert terminal.output[quiet_from:].strip() == b""
        terminal.type("edited\r")
        terminal.wait_for("w99")
        terminal.wait_for("│ edited")
        terminal.type("\x07")
        terminal.wait_until(lambda: terminal.output.count(b"EDITING") == 2)
        terminal.process.terminate()
        assert terminal.wait_for_exit() == 143
        assert terminal.modes == terminal.modes_before


def test_a_huge_paste_a_huge_word_and_bad_bytes_in_a_tiny_terminal(server, lab_config):
    server.script("m", chat_answer("w" * 100_000, " End"))
    paste = "some words on a line\r" * 45_000 + "x" * 100_000
    with Terminal("-m", "lab:m", "--config", lab_config, size=(20, 5)) as terminal:
        terminal.wait_for("Type a prompt")  # the pane's title scrolls out of so small a screen
        terminal.type(b"\x1b[200~caf\xe9 " + paste.encode() + b"\x1b[201~\r")
        terminal.wait_until(lambda: server.posts)
        assert server.posts[0].body["messages"][0]["content"] == "caf\ufffd " + paste.replace(
            "\r", "\n"
        )
        terminal.resize(80, 24)
        terminal.wait_for("End")
        terminal.type("\x11")
        assert terminal.wait_for_exit() == 0


def test_copying_reaches_the_terminal_itself_as_it_must_over_ssh(server, lab_config):
    with halfway(server, lab_config) as terminal:
        terminal.type("\tc")
        terminal.wait_until(lambda: b"\x1b]52;c;" + base64.b64encode(b"Halfway") in terminal.output)
