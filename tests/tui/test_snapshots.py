"""The main states. After a deliberate change: pytest tests/tui --snapshot-update, then look."""

import pytest

from playground.core.conversation_tree import Turn
from playground.core.events import Progress, Status
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.request import Request
from playground.session.conversation import ask
from playground.tui.app import PlaygroundApp
from tests.support.bench import config_of, make_workbench, until
from tests.support.server import HANG, chat_answer, json_answer
from tests.tui.conftest import User

DEMOS = ("demo:trigram", "demo:bigram")
SMALL, LARGE = (80, 24), (140, 42)


@pytest.fixture
def compare(snap_compare, lab):
    def compare(steps, size, models=DEMOS, theme="dark"):
        params = {"seed": 3, "temperature": 0.9, "max_tokens": 70}
        workbench = make_workbench(*models, providers=lab, clock=lambda: 0.0, **params)

        async def before(pilot):
            user = User(pilot.app)
            await user.wait_until_idle()
            await steps(user)

        app = PlaygroundApp(workbench, config_of(theme=theme))
        return snap_compare(app, terminal_size=size, run_before=before)

    return compare


def asking_then(*keys):
    async def steps(user):
        await user.ask("the cat")
        await user.press(*keys)

    return steps


def test_empty(compare):
    assert compare(lambda user: user.press(), SMALL)


def test_inspector_large(compare):
    assert compare(asking_then("tab", "right", "down", "right"), LARGE)


def test_inspector_light(compare):
    assert compare(asking_then("tab", "2", "right", "down"), SMALL, theme="light")


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])
def test_token_menu(compare, size):
    assert compare(asking_then("tab", "right", "down", "right", "enter", "t"), size)


def test_no_color(compare, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert compare(asking_then(), SMALL)


def test_one_panes_parameters(compare):
    assert compare(asking_then("tab", "p", "right"), SMALL)


def test_eight_panes(compare):
    assert compare(asking_then(), SMALL, models=DEMOS * 4)


def test_help(compare):
    assert compare(lambda user: user.press("f1"), SMALL)


def test_help_large(compare):
    assert compare(lambda user: user.press("f1"), LARGE)


def test_palette(compare):
    assert compare(lambda user: user.press("ctrl+p", *"pane"), SMALL)


def test_statuses(compare, server):
    server.script("slow", chat_answer("Half", " a", " reply", end=HANG))
    server.script("locked", json_answer({"error": "bad key"}, 401))

    async def steps(user):
        for pane in user.panes[:3]:
            ask(user.workbench, pane, [Message.of("user", "Hi")], None)
        await user.see("✗ failed")
        await user.see("Half a reply")
        await until(lambda: all(len(pane.reply.tokens) == 3 for pane in user.panes[:2]))
        user.panes[1].cancel()
        fetching = user.panes[3]
        fetching.tree.add(Turn(Reply(fetching.model, Request("m", (Message.of("user", "Hi"),)))))
        fetching.reply.apply(Progress(Status.DOWNLOADING, 120_000_000, 272_000_000), 0)
        user.main.sync()
        await user.see("3 tok")

    assert compare(steps, SMALL, models=("lab:slow", "lab:slow", "lab:locked", "demo:bigram"))
