"""Shrinking in the app: from a reply, a row and a step, and on to the panes and a set."""

import asyncio
import json
import subprocess

import pytest

from tests.history.test_migration import FORMATS
from tests.runs.shrink.test_shrink import ONE, TWO, short
from tests.support.causes import has_all, refunds_if
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, json_answer
from tests.support.sets import write_rows
from tests.support.terminal import COMMAND
from tests.tui.test_traces import SIZES, open_file


async def send(user, body):
    await user.paste(json.dumps(body))
    await user.see("3 tools")
    await user.press("enter")
    await user.wait_for_replies()


@SIZES
async def test_a_call_is_shrunk_and_goes_on_to_curl_a_set_and_the_panes(
    size, open_app, server, home, lab_config
):
    server.script("m", refunds_if(lambda body: ONE in body or TWO in body))
    async with open_app("lab:m", size=size, history=True) as user:
        await send(user, short(ONE, TWO))
        await user.press("tab", "Z")
        await user.see("calls:issue_refund")
        await user.see("at most 300 requests")
        assert len(server.posts) == 1
        await user.press("enter")
        await user.see("g second cause")
        await user.press("g", "enter")
        await user.see("Without this sentence, 0 of 3 replies call issue_refund.")
        await user.see(f"{user.app.screen.record.requests} requests")
        assert user.style_at("desk") != user.style_at("request ·")
        await user.press("h")
        await user.see("desk", absent=True)
        await user.press("y")
        assert f"{server.url}/v1/chat/completions" in user.app.clipboard
        assert "desk" not in user.app.clipboard
        await user.press("a", "enter")
        await user.see("not:calls:issue_refund")
        await user.press("enter")
        await user.see("1 tool")
        assert user.panes[0].reply.tool_calls[0].name == "issue_refund"
    words = [
        COMMAND,
        "eval",
        "-m",
        "lab:m",
        "--config",
        lab_config,
        "cases.jsonl",
        "--fail-under=1",
    ]
    done = await asyncio.to_thread(subprocess.run, words, capture_output=True)
    assert done.returncode == 3, done.stderr


async def test_an_error_is_proposed_and_a_stop_keeps_the_best_so_far(open_app, server):
    def model(seen):
        refused = json_answer({"error": {"message": "bad rule"}}, 400)
        fails = ONE in json.dumps(seen.body)
        return Answer([HANG]) if len(server.posts) > 8 else refused if fails else chat_answer("Hi")

    server.script("m", model)
    async with open_app("lab:m", size=(80, 24)) as user:
        await send(user, short(ONE))
        await user.press("tab", "Z", "enter")
        await user.see("8 requests")
        await user.press("ctrl+c")
        await user.see("It was stopped. The cause is not known yet.")
        assert ONE in user.app.screen.record.request


async def test_the_selected_text_is_proposed(open_app, server):
    server.script("m", chat_answer("Go", " north", " now"))
    async with open_app("lab:m") as user:
        await user.ask()
        await user.drag("north", (user.find("north")[0] + 5, user.find("north")[1]))
        await user.press("Z")
        await user.see("contains:north")


async def test_a_wrong_row_is_shrunk_while_its_check_fails(open_app, server, home):
    server.script("m", lambda seen: chat_answer("Leith" if "Scot" in str(seen.body) else "Hull"))
    prompt = "It rains. Think of Scotland. Be brief. Boats float. Which port?"
    write_rows(home / "rows.jsonl", [{"prompt": prompt, "expected": "Hull"}])
    async with open_app("lab:m", size=(80, 24), history=True) as user:
        await user.press("ctrl+p", *"file of prompts", "enter", *"rows.jsonl", "enter", "enter")
        await user.see("✗")
        await user.press("z")
        await user.see("not:equals:Hull")
        await user.press("enter")
        await user.see('3 of 3 replies equal "Hull"')
        await user.see("user: Think of Scotland.")


async def test_a_step_is_shrunk_for_the_call_that_the_model_made(open_app, server):
    server.script("m", refunds_if(has_all("total_cents")))
    async with open_app("lab:m", size=(80, 24), history=True) as user:
        await open_file(user, FORMATS / "trace-1.json")
        await user.see("3 steps")
        await user.press("down", "z", "enter")
        await user.see("Without this field")
        await user.see("result: total_cents: 4999")
        await user.press("escape")
        await user.see("3 steps")


@pytest.mark.parametrize("key", ["V", "v"])
async def test_why_this_and_not_that(key, open_app):
    async with open_app("demo:trigram", size=(160, 40), max_tokens=4, temperature=0) as user:
        await user.ask("The storm came at night. The keeper of the")
        await user.press("tab", "home")
        token = user.panes[0].reply.tokens[0]
        if key == "v":
            await user.press("question_mark")
            await user.see("strongest first")
            await user.see("x stop", absent=True)
            await user.press("v", *token.top[1].text, "enter")
        else:
            await user.press("V", "enter")
        await user.see(f"gap {token.logprob - token.top[1].logprob:+.2f} nats")
        await user.see(" over ")
        assert user.find("strongest first")[0] > 80


async def test_a_long_reply_shows_that_it_is_being_written(open_app, server):
    rambling = Answer([*(chat_chunk(" on") for _ in range(120)), HANG])
    server.script("m", lambda _: rambling if len(server.posts) > 1 else chat_answer("Lyon"))
    async with open_app("lab:m") as user:
        await send(user, short(ONE))
        await user.press("tab", "Z", "enter")
        await user.see("a reply has 360 characters")
