"""What the user is left with when the interface crashes, on a real pseudo-terminal."""

import sys

import pytest

from tests.support.bench import ended, workers
from tests.support.server import HANG, chat_answer
from tests.support.terminal import Terminal
from tests.tui.test_terminal import saved

pytestmark = pytest.mark.slow

F3 = "\x1bOR"
KEY = "sk-not-to-be-seen"
PROGRAM = """
import asyncio, os, sys
from playground.cli.main import main
from playground.tui.screens.main import MainScreen

def fail(*_):
    local = "a local " + "variable"
    raise RuntimeError(f"broke with {os.environ['LAB_KEY']} \\x1b]52;c;aGk=\\x07")

async def fail_in_worker():
    fail()

async def fail_in_editor():
    while not os.path.exists("editing"):
        await asyncio.sleep(0.01)
    fail()

def break_painting(screen):
    screen.grid.current.body.render_line = fail
    screen.repaint()

def break_closing(screen):
    screen.state.workbench.aclose = fail
    screen.app.exit()

def edit(screen):
    screen.run_worker(fail_in_editor())
    screen.call_later(screen.action_perform, "editor")

MainScreen.action_colours = {
    "action": fail,
    "handler": lambda screen: screen.prompt.call_later(fail),
    "timer": lambda screen: screen.set_interval(0.01, fail),
    "worker": lambda screen: screen.run_worker(fail_in_worker()),
    "thread": lambda screen: screen.run_worker(fail, thread=True),
    "painting": break_painting,
    "editor": edit,
    "closing": break_closing,
}[sys.argv.pop(1)]
sys.exit(main())
"""


@pytest.mark.parametrize(
    "place", ["action", "handler", "timer", "worker", "thread", "painting", "editor", "closing"]
)
def test_a_crash_saves_restores_the_terminal_and_prints_no_key(place, server, lab_config, home):
    server.script("m", chat_answer("Half", "way", end=HANG))
    (home / "faulty.py").write_text(PROGRAM)
    (home / "edit.sh").write_text("touch editing; read line")
    options = ("-m", "lab:m", "-m", "demo:bigram", "--config", lab_config, "--log", "debug.log")
    env = {"LAB_KEY": KEY, "EDITOR": "sh edit.sh"}
    with Terminal("faulty.py", place, *options, program=sys.executable, env=env) as terminal:
        terminal.wait_for("Type a prompt")
        terminal.type("Hi\r")
        terminal.wait_for("Halfway")
        terminal.wait_until(lambda: workers(terminal.process.pid))
        (worker,) = workers(terminal.process.pid)
        terminal.type(f"a draft{F3}")
        assert terminal.wait_for_exit() == 1
        terminal.wait_until(lambda: ended(worker))
        assert terminal.modes == terminal.modes_before
        output = terminal.output.decode()
    printed = output.rpartition("\x1b[?1049l")[2]  # after the screen was restored
    assert "\x1b[?1049h" not in printed
    assert "--log FILE" in printed
    assert printed.count("\n") < 25
    for text in (printed, (home / "debug.log").read_text()):
        assert ", in fail" in text
        assert "RuntimeError: broke with [key] ␛]52" in text
    for secret in (KEY, "a local variable", "\x1b]52"):
        assert secret not in output
    assert (saved()[0]["text"], saved()[0]["status"]) == ("Halfway", "cancelled")
    if place != "closing":  # there the user had chosen to quit
        with Terminal("--config", lab_config) as again:
            for text in ("1 lab:m", "Halfway", "a draft"):
                again.wait_for(text)
