"""Conversations, presets, history and export, as a user meets them."""

import json

import pytest

from playground.config.folders import config_folder
from tests.support.bench import until
from tests.support.server import chat_answer, chat_end

pytestmark = pytest.mark.slow


def numbered(server, model="m"):
    server.script(model, *(chat_answer(f"Reply{n}", " here") for n in range(1, 9)))


def prompts(server):
    return [message["content"] for message in server.posts[-1].body["messages"]]


async def test_follow_up_run_again_flip_edit_and_start_afresh(server, open_app):
    numbered(server)
    async with open_app("lab:m") as user:
        await user.ask("one")
        await user.see("ctrl+l new chat")
        await user.ask("two")
        await user.press("f2", *"0.5", "enter", "enter")
        await user.see("‹ 2/2 › temperature 0.50")
        await user.see("Reply3")
        await user.click("‹ 2/2")
        await user.see("Reply2")
        await user.press("]")
        await user.see("Reply3")

        await user.press("f9", "up", "enter", *" more", "enter")
        await user.see("Reply4")
        assert prompts(server) == ["one more"]
        await user.press("[")
        await user.see("Reply3")
        await user.press("ctrl+l")
        await user.ask("new")
        assert (prompts(server), "Reply1" in user.text) == (["new"], False)


async def test_the_cursor_and_a_selection_cross_turns(server, open_app):
    numbered(server)
    async with open_app("lab:m") as user:
        await user.ask("one")
        await user.ask("two")
        await user.press("tab", "home", "right", "shift+right", "c")
        assert user.app.clipboard == " here\n\ntwo\nReply2"
        await user.press("up", "c")
        assert user.app.clipboard == "Reply1 here"


async def test_continue_adopt_and_reopen(server, open_app):
    server.script("a", chat_answer("Cut", end=chat_end("length")), chat_answer(" short"))
    numbered(server, "b")
    async with open_app("lab:a", "lab:b") as user:
        await user.ask()
        await user.press("tab")
        await user.click("g continue")
        await user.see("Cut short")
        await user.wait_for_replies()
        await user.press("a")
        await user.see("from lab:a")
        await user.press("2", "w", "W", "[")
        await user.see("Reply1")
        await user.press("1", "w", "W")
        assert [str(pane.model) for pane in user.panes] == ["lab:a", "lab:b"]


async def test_a_system_prompt_for_one_pane_keeps_its_lines(server, open_app):
    numbered(server)
    async with open_app("lab:m", "lab:m") as user:
        await user.press("tab", "2", "p", *["up"] * 5)
        await user.paste("Be\rbrief")
        await user.see('system "Be brief"')
        assert [user.workbench.system_for(pane) for pane in user.panes] == ["", "Be\nbrief"]


async def test_markdown_is_rendered_and_nothing_in_it_is_obeyed(server, open_app):
    text = (
        "# Title\n\n**bold** <b>tag</b> [x](http://a.example) \x1b[2J\n\n```python\nimport os\n```"
    )
    server.script("m", chat_answer(text))
    async with open_app("lab:m") as user:
        await user.ask()
        await user.press("tab", "v")
        await user.see("bold <b>tag</b> x (http://a.example) ␛[2J")
        assert user.style_at("bold").bold
        assert user.style_at("import").color != user.style_at("os ").color
        assert not user.style_at("x (http").link
        assert "v tokens" in user.text
        await user.press("down", "c")
        assert user.app.clipboard == text
        await user.press("right", "escape")
        await user.see("**bold**")


async def test_details_of_a_server_and_of_a_local_model(server, open_app):
    numbered(server)
    async with open_app("lab:m", "demo:bigram", max_tokens=3, seed=1, size=(160, 50)) as user:
        await user.ask("the sea")
        assert "ctx 1%" in user.text
        await user.press("tab", "y")
        await user.see("curl --no-buffer")
        await user.press("c")
        await until(lambda: user.app.clipboard)
        assert json.loads(user.app.clipboard.split("JSON")[1][1:]) == server.posts[0].body
        await user.press("escape", "2", "y")
        await user.see("6 of 4,096 tokens")


async def test_presets_and_line_ups_are_saved_and_used(open_app):
    async with open_app("demo:bigram", "demo:trigram", seed=7) as user:
        await user.press("f5", *"mine", "enter")
        await user.see("Saved to")
        await user.press("f5", *"pair", "down", "enter")
        await until(lambda: (config_folder() / "lineups" / "pair.toml").exists())
    async with open_app("lab:m", top_k=1) as user:
        await user.press("f5", "enter")
        await until(lambda: user.workbench.params == {"seed": 7})
        await user.press("f5", *"pair", "enter")
        await user.see("2 demo:trigram")
        await user.press("f5", "ctrl+d", "ctrl+d")
        await user.see("Deleted the preset")


async def test_history_reopens_with_colours_and_goes_on(server, open_app):
    numbered(server)
    async with open_app("lab:m", history=True, seed=3) as user:
        await user.ask("herons")
        tint = user.style_at("Reply1").bgcolor
        await user.press("ctrl+l")
        await user.ask("otters")
    async with open_app("demo:bigram", history=True) as user:
        await user.press("up")
        assert user.main.prompt.text == "otters"
        await user.press("down", "ctrl+o", *"reply1", "ctrl+r", *"Birds", "enter")
        await user.see("Birds")
        await user.press("enter")
        await user.see("1 lab:m")
        await user.see("Reply1")
        assert user.style_at("Reply1").bgcolor == tint
        await user.hover("Reply1")
        await user.see("25.0%")
        await user.ask("more")
        assert prompts(server) == ["herons", "Reply1 here", "more"]
        assert server.posts[-1].body["seed"] == 3
        await user.press("ctrl+o", "ctrl+d", "ctrl+d")
        await user.see("Birds", absent=True)
        await user.press("escape")
        await user.see("Reply1", absent=True)
        await until(lambda: user.main.prompt._history == ["otters"])


async def test_export_asks_before_replacing_and_json_opens_again(server, open_app, home):
    numbered(server)
    (home / "a.json").write_text("mine")
    async with open_app("lab:m") as user:
        await user.ask()
        await user.press("ctrl+s", *"a.json", "enter")
        await user.see("there already")
        assert (home / "a.json").read_text() == "mine"
        await user.press("enter")
        await user.see("Wrote")
        await user.press("ctrl+l", "ctrl+o", *"b.json", "enter")
        await user.see("Cannot read b.json")
        await user.press("ctrl+o", *"a.json", "enter")
        await user.see("Reply1 here")


async def test_a_prompt_from_a_file(open_app, home):
    (home / "notes").mkdir()
    (home / "notes" / "p.txt").write_bytes("one\r\ntwo\r\n".encode("utf-16"))
    async with open_app("demo:bigram") as user:
        await user.press(*"So ", "ctrl+t", *"not", "enter", "enter")
        await until(lambda: user.main.prompt.text == "So one\ntwo")


async def test_a_config_keeps_a_key_that_a_later_action_would_have(open_app):
    async with open_app("demo:bigram", config={"keys": {"run_again": "f5", "cancel": "g"}}) as user:
        await user.ask()
        await user.press("f5", "tab", "g")
        assert (user.app.screen, len(user.panes[0].tree.turns)) == (user.main, 2)
        assert user.app.state.keymap.keys("presets") == []


async def test_looking_at_an_earlier_prompt_does_not_lose_the_draft(open_app):
    async with open_app("demo:bigram", max_tokens=1) as user:
        await user.ask("a")
        await user.press(*"mine", "up")
        assert (user.main.prompt.text, user.main.prompt.draft) == ("a", "mine")
