"""Keys that arrive together, as over SSH, do what they would do one at a time."""

import asyncio

import pytest
from textual import events

from playground.client import directory
from playground.tui.dialogs import model_picker
from tests.support.bench import until
from tests.tui.test_flows import CAPITAL

pytestmark = pytest.mark.slow


def models(user):
    return [pane.model.name for pane in user.panes]


async def test_editing_keys_do_not_erase_what_is_typed_after_them(open_app):
    async with open_app("demo:bigram") as user:
        await user.type_ahead(
            "ctrl+n", *"no", "ctrl+u", *"demo:trx", "backspace", *"igram", "enter"
        )
        assert models(user) == ["bigram", "trigram"]
        await user.type_ahead("f2", *["up"] * 5, *"ac", "left", "b")
        assert user.workbench.system == "abc"


async def test_the_arrows_keep_their_turn_in_the_edit_dialog(open_app):
    async with open_app("demo:bigram", max_tokens=1) as user:
        await user.ask("a")
        await user.type_ahead("f9", "ctrl+j", "c", "up", "b", "enter")
        assert user.panes[0].tree.current.prompt == "ab\nc"


async def test_keys_reach_a_dialog_that_another_dialog_opens(open_app):
    async with open_app("demo:bigram") as user:
        add = ["ctrl+p", *"add a pane", "enter"]
        await user.type_ahead(*add, *"demo:trigram", "enter")
        await user.type_ahead(*add, events.Paste("demo:bigram"), "enter")
        assert models(user) == ["bigram", "trigram", "bigram"]


async def test_keys_wait_for_the_result_of_a_dialog_that_a_click_opened(open_app):
    async with open_app("demo:bigram") as user:
        await user.click("add pane")
        await user.type_ahead(*"demo:trigram", "enter", "tab", "2", "d")
        assert models(user) == ["bigram", "trigram", "trigram"]


async def test_keys_after_a_dialog_closes_reach_the_prompt(open_app):
    async with open_app("demo:bigram") as user:
        await user.type_ahead("f1", "q", "escape", "a")
        assert user.main.prompt.text == "a"
        await user.type_ahead("f5", *"mine", "enter", "b")
        assert user.main.prompt.text == "ab"


async def test_keys_wait_for_a_new_pane_to_be_laid_out(server, open_app):
    server.script("m", CAPITAL)
    async with open_app("lab:m") as user:
        await user.ask()
        await user.type_ahead("tab", "d", "right", "right")
        assert user.body(2).cursor.at == 1


async def test_a_key_waits_for_the_paste_that_moves_the_focus(open_app):
    async with open_app("demo:bigram") as user:
        await user.type_ahead("tab", events.Paste("one"), *" two")
        assert user.main.prompt.text == "one two"


async def test_an_error_outlasts_a_list_that_arrives_late(open_app, monkeypatch):
    arrive = asyncio.Event()

    async def late_survey(registry):
        await arrive.wait()
        return await directory.survey(registry)

    monkeypatch.setattr(model_picker, "survey", late_survey)
    async with open_app("demo:bigram") as user:
        typing = asyncio.create_task(user.type_ahead("ctrl+n", *"nope", "enter"))
        await until(lambda: 'nope" ' in user.text)
        arrive.set()
        await typing
        assert 'nope" ' in user.text
        await user.press("backspace")
        assert 'nope" ' not in user.text
