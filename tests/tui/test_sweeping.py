"""Sweeping tools and prompt templates in the app."""

import json

import pytest

from tests.support.requests import TIDE
from tests.support.server import chat_answer
from tests.support.sets import write_rows
from tests.tui.commands.test_tools import choose
from tests.tui.test_set_variants import ROWS, submit
from tests.tui.test_sets import choose_file

pytestmark = pytest.mark.slow


async def test_swept_panes_have_their_own_tools_which_can_be_changed(open_app, server, home):
    (home / "a.json").write_text(json.dumps([TIDE]))
    server.script("m", chat_answer("Fine"))
    async with open_app("lab:m", size=(150, 30)) as user:
        await user.ask("Tide?")
        await user.press("tab", "S", *"tools=a.json,unset", "enter")
        await user.see("tools none")
        await user.see("tools tide")
        await user.wait_for_replies()
        assert sorted("tools" in post.body for post in server.posts[1:]) == [False, True]
        await choose(user, "shared tools")
        assert [pane.setup.tools for pane in user.workbench.panes] == [None, ()]


async def test_a_sets_templates_are_swept_and_stay_when_it_is_run_again(open_app, server, home):
    write_rows(home / "rows.jsonl", ROWS)
    server.script("m", chat_answer("Fine"))
    expected = [["A One"], ["A Two"], ["B Dutch"], ["B French"]]
    async with open_app("lab:m", size=(150, 40)) as user:
        await choose_file(user)
        await user.see("▸ Run")
        await user.press("pagedown", "up", "enter")
        await user.see("Sweep the variants")
        await user.press(*'prompt=["A {{ prompt }}", "B {{ lang }}"]', "enter")
        await user.see("over prompt")
        assert await submit(user, server) == expected
        await user.press("enter")
        await user.see("B French")
        await user.press("f10", "r")
        assert await submit(user, server) == expected
