"""Stored text reaches the terminal as text, and the errors that are shown reach the log."""

import logging

from textual.widgets import Static

from tests.support.server import chat_answer
from tests.support.terminal import Terminal
from tests.tui.monkey.terminal import WatchedDriver
from tests.tui.monkey.world import HOSTILE

OSC_52 = "\x1b]52;c;aGk=\x07"


def test_a_prompts_escape_does_not_leave_historys_rename_box(server, lab_config, home):
    server.script("m", chat_answer("Done"))
    (home / "prompt.txt").write_text(f"Copy {OSC_52}")
    with Terminal("-m", "lab:m", "--config", lab_config, "--file", "prompt.txt") as terminal:
        terminal.wait_for("Copy")
        terminal.type("\r")
        terminal.wait_for("Done")
        terminal.type("\x0f\x12")
        terminal.wait_for("Call it by its first prompt")
        assert "Copy ␛]52;c;aGk=␇" in terminal.text
        assert b"\x1b]52" not in terminal.output


async def test_a_careless_widget_cannot_send_an_escape(open_app):
    async with open_app("demo:bigram", driver=WatchedDriver) as user:
        careless = Static(f"first {HOSTILE}", markup=False)
        await user.main.mount(careless, before=0)
        await user.see("first")
        careless.update(f"again {HOSTILE}")  # a part of the screen is painted in another way
        await user.see("again")
        assert user.app._driver.escapes == []


async def test_a_notice_and_a_keys_name_are_not_markup(open_app):
    keys = {"run": "[", "earlier_prompt": "]"}
    async with open_app("demo:bigram", config={"keys": keys}, max_tokens=2) as user:
        user.main.notify("[/bad] \x1b[2J")
        await user.see("[/bad] ␛[2J")
        await user.press("a", "[")
        await user.see("[ alone runs")


async def test_an_error_that_is_shown_is_logged_with_its_traceback(open_app, caplog):
    caplog.set_level(logging.INFO, "playground")
    async with open_app("demo:bigram") as user:
        await user.press("ctrl+s")
        await user.see("There is nothing to export yet.")
    assert "in export\n" in caplog.text
    assert "UsageError: There is nothing to export yet." in caplog.text
