"""The token's menu, and the rule that a user's binding wins over a default."""

import pytest

from playground.core.errors import UsageError
from playground.tui.actions import ACTIONS
from playground.tui.commands.menu import TokenMenu
from playground.tui.keymap import Keymap
from tests.support.bench import config_of
from tests.support.server import chat_answer

pytestmark = pytest.mark.slow


def is_open(user):
    return isinstance(user.app.screen, TokenMenu)


async def test_enter_opens_it_on_a_token_and_otherwise_goes_to_the_prompt(open_app):
    async with open_app("demo:trigram", seed=1, max_tokens=6) as user:
        await user.ask("The keeper")
        await user.press("tab", "enter")
        assert user.app.focused is user.main.prompt
        await user.press("tab", "right")
        await user.see("enter token menu")
        await user.press("enter")
        assert "Branch from here" in user.text
        assert "all others" not in user.text
        await user.press("escape")
        await user.see("all others")
        await user.press("enter", "i")
        assert user.app.focused is user.main.prompt


async def test_opening_it_changes_nothing_and_a_line_acts_on_the_token(open_app):
    async with open_app("demo:trigram", "demo:bigram", seed=1, max_tokens=6) as user:
        await user.ask("The keeper")
        await user.press("tab", "home", "right", "enter", "escape")
        assert [(len(p.tree.turns), p.overrides) for p in user.panes] == [(1, {})] * 2
        assert not user.panes[0].tree.current.scores
        token = user.body().cursor.token
        await user.type_ahead("enter", "down", "down", "enter")
        await user.wait_for_replies()
        assert user.panes[0].reply.request.params["logit_bias"] == {token.id: -100}


async def test_a_dimmed_line_gives_the_reason_that_its_key_gives(server, open_app):
    server.script("m", chat_answer("One", " two"))
    async with open_app("lab:m", size=(120, 52)) as user:
        await user.ask()
        await user.press("tab", "right")
        await user.press("e")  # with its only pane disabled, no model can score
        for name in ("why", "cross_score", "fields", "fold", "tool_result", "continue"):
            action = ACTIONS[name]
            await user.press(action.keys)
            (toast,) = user.app._notifications
            await user.press("enter")
            assert user.style_at(action.menu).color != user.style_at("Rerun").color
            await user.press(action.keys, "enter")
            assert is_open(user)
            assert toast.message[:25] in user.text
            await user.press("escape")


async def test_the_mouse_opens_scrolls_and_chooses(server, open_app):
    server.script("m", chat_answer("One", " two"))
    async with open_app("lab:m", size=(80, 32)) as user:
        await user.ask()
        await user.click("two", button=3)
        await user.hover("Show or fold the reasoning")
        await user.see("has no reasoning")
        await user.click("Show or fold the reasoning")
        assert is_open(user)
        await user.click("Branch from here")
        await user.see("In place of ·two")


@pytest.mark.parametrize("size", [(80, 24), (30, 12)])
async def test_it_stays_on_screen_and_off_its_token(size, open_app):
    async with open_app("demo:trigram", size=size, seed=1, max_tokens=400) as user:
        await user.ask("The keeper")
        for keys in (["tab", "home"], ["down"] * 5, ["end", "left"]):
            await user.press(*keys, "enter", "up")
            box, body = user.app.screen._box.region, user.body()
            assert "Go to the prompt" in user.text
            if size == (80, 24):
                assert user.app.size.region.contains_region(box)
                assert not box.overlaps(body.token_region(body.cursor))
            await user.press("escape")


async def test_it_shows_and_obeys_the_users_keys(open_app):
    config = {"keys": {"branch": "alt+b", "to_prompt": "j"}}
    async with open_app("demo:trigram", config=config, max_tokens=3) as user:
        await user.ask()
        await user.press("tab", "right", "enter", "b")
        assert user.find("alt+b")[1] == user.find("Branch from here")[1]
        await user.press("alt+b")
        await user.see("In place of")


async def test_a_config_that_binds_enter_keeps_it_and_the_palette_has_the_menu(open_app):
    config = {"keys": {"to_prompt": "enter"}}
    async with open_app("demo:trigram", config=config, max_tokens=3) as user:
        await user.ask()
        await user.press("tab", "right", "enter")
        assert user.app.focused is user.main.prompt
        await user.press("ctrl+p", *"what can be done", "enter")
        assert is_open(user)


def test_a_users_binding_wins_over_any_default_but_not_over_another_of_theirs():
    keymap = Keymap(config_of(keys={"cancel": "d", "history": "ctrl+p"}).keys)
    assert (keymap.keys("duplicate"), keymap.label("duplicate")) == ([], "(no key)")
    with pytest.raises(UsageError, match="which duplicate has too"):
        Keymap(config_of(keys={"cancel": "d", "duplicate": "d"}).keys)
