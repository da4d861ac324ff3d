"""Traces that have ended, in the app. tests/runs/trace stops running ones."""

import pytest

from tests.history.test_migration import FORMATS, install
from tests.runs.trace.test_imported import LOGS

SIZES = pytest.mark.parametrize("size", [(80, 24), (160, 48)])


async def open_file(user, path):
    await user.press("ctrl+o")
    await user.paste(str(path))
    await user.press("enter")


@SIZES
async def test_a_step_opens_in_the_panes_with_the_reply_that_was_withheld(size, open_app):
    async with open_app("demo:bigram", size=size, history=True) as user:
        await open_file(user, FORMATS / "trace-1.json")
        await user.see("lookup_order(id=77)")
        await user.press("down")
        await user.see("withheld   issue_refund(amount_usd=4999)")
        await user.press("c")
        await user.see("No program is stopped")
        await user.press("enter")
        await user.see("2 tools")
        turns = user.panes[0].tree.turns
        assert [each.reply.is_edited for each in turns] == [True, False]
        await user.press("ctrl+f")
        await user.see("3 steps")


async def test_a_served_call_leads_to_its_trace_and_to_what_changed(open_app):
    install("history-6.db")
    async with open_app("demo:bigram", size=(80, 24), history=True) as user:
        await user.press("f12")
        await user.see("2 calls")
        await user.press("t")
        await user.see("2 steps")
        await user.press("s")
        await user.see("It is Monday.")
        assert "the system prompt changed" in user.text


async def test_a_logged_step_runs_again_on_another_model(open_app, server, home):
    (home / "log.json").write_text(LOGS["OTLP"])
    async with open_app("demo:bigram", "lab:m", size=(80, 24), history=True) as user:
        await open_file(user, "log.json")
        await user.see('tide(port="Hull")')
        await user.press("down", "enter")
        await user.see("At noon.")
        await user.press("3", "r")
        await user.wait_for_replies()
    assert [message["role"] for message in server.posts[0].body["messages"]] == [
        "user",
        "assistant",
        "tool",
    ]


@pytest.mark.parametrize("clicks", [["enter"], ["lookup_order(id=77)"] * 2], ids=["hint", "double"])
async def test_the_mouse_opens_a_step_and_so_closes_the_screen_that_it_is_in(clicks, open_app):
    async with open_app("demo:bigram", history=True) as user:
        await open_file(user, FORMATS / "trace-1.json")
        await user.see("lookup_order(id=77)")
        user.app.CLICK_CHAIN_TIME_THRESHOLD = 600
        for text in clicks:
            await user.click(text)
        await user.see("2 tools")
        await user.press("ctrl+f")
        await user.see("3 steps")
