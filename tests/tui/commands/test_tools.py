"""Tools, their results, schemas and images in the app."""

import json

import pytest

from tests.support.requests import PIXEL, PORT, TIDE, call_answer, rated_answer, said
from tests.support.server import chat_answer

pytestmark = pytest.mark.slow


async def choose(user, words):
    await user.press("ctrl+p", *"tool choice", "enter", *words, "enter")


async def test_a_result_is_typed_once_for_the_panes_that_made_the_same_call(server, open_app):
    server.script("a", call_answer('{"port": "Hull"}'), chat_answer("Noon"))
    server.script("b", call_answer('{ "port":"Hull" }'), chat_answer("Midday"))
    server.script("c", call_answer('{"port": 7}'), chat_answer("Sorry"))
    async with open_app("lab:a", "lab:b", "lab:c", size=(150, 30)) as user:
        await choose(user, "paste tools")
        await user.paste(json.dumps([TIDE]))
        await user.press("enter")
        await user.ask("Tide?")
        assert user.text.count("→ tide ✓ valid") == 2
        await user.see("✗ /port")
        await user.press("enter")
        await user.see("Result for panes 1, 2 · call 1 of 2")
        await user.press(*"12:04", "enter")
        await user.see("Result for pane 3")
        await user.press(*"no port", "enter")
        await user.wait_for_replies()
        results = {post.body["model"]: said(post)[-1] for post in server.posts}
        assert results == {"a": ("tool", "12:04"), "b": ("tool", "12:04"), "c": ("tool", "no port")}
        assert all(text in user.text for text in ("← 12:04", "Noon", "Midday", "Sorry"))


async def test_broken_tools_keep_their_dialog_open(open_app):
    async with open_app("lab:a", size=(80, 24)) as user:
        await choose(user, "paste tools")
        await user.paste('[{"name": "tide",\n oops}]')
        await user.press("enter")
        await user.see("line 2, column 2")
        await user.see("oops}]")
        assert user.workbench.tools == ()


async def test_the_fields_of_an_answer_lead_to_its_least_sure_token(server, open_app, home):
    (home / "port.json").write_text(json.dumps(PORT))
    tokens = [('{"a": "', 1), ("x", 0.9), ('", "port": "', 1), ("Hu", 0.8), ("ll", 0.25), ('"}', 1)]
    server.script("a", rated_answer(*tokens))
    async with open_app("lab:a") as user:
        await choose(user, "schema from")
        await user.press(*"port", "enter")
        await user.ask()
        assert server.posts[0].body["response_format"]["json_schema"]["schema"] == PORT
        await user.see("does not follow the schema")
        await user.press("tab", "F")
        first = user.find('/port = "Hull"')[1]
        assert "20.0%" in user.lines[first]
        assert '/a = "x"' in user.lines[first + 1]
        await user.press("enter")
        assert user.body().cursor.token.text == "ll"


async def test_an_image_goes_with_one_prompt_and_a_local_model_declines_it(server, open_app, home):
    (home / "dot.png").write_bytes(PIXEL)
    server.script("a", chat_answer("A dot"))
    async with open_app("lab:a", "demo:bigram") as user:
        await user.press("ctrl+p", *"picture", "enter", *"dot", "enter")
        await user.see("1 image")
        await user.ask("What is it?")
        (_, (text, image)), *_ = said(server.posts[0])
        assert text["text"] == "What is it?"
        assert image["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
        await user.see("cannot take images")
        await user.see("1 image", absent=True)


async def test_two_calls_of_one_tool_are_told_apart_and_a_typed_result_is_kept(server, open_app):
    server.script("a", call_answer('{"port": "Hull"}', '{"port": "Looe"}'), chat_answer("Noon"))
    async with open_app("lab:a") as user:
        await user.ask("Tide?")
        await user.press("tab", "F")
        await user.see('tide#2/port = "Looe"')
        await user.press("escape", "T", *"12:04", "enter")
        await user.see("call 2 of 2")
        await user.press("escape", "T", "enter", *"13:10", "enter")
        await user.wait_for_replies()
        assert said(server.posts[-1])[-2:] == [("tool", "12:04"), ("tool", "13:10")]
        await user.see("← 12:04")
