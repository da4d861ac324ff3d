"""The real command on a real pseudo-terminal, where keys go through Textual's parser."""

import signal

import pytest

from tests.support.bench import SMOL, ended, workers
from tests.support.server import HANG, chat_answer
from tests.support.terminal import Terminal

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
