"""All that a pane sends is part of its variant, when a set is run from the app."""

import json

import pytest

from playground.core.messages import ImagePart
from playground.runs.eval.set_run import SetRun
from tests.cli.test_run import run
from tests.support.bench import until
from tests.support.server import chat_answer
from tests.support.sets import write_rows
from tests.tui.test_sets import choose_file

pytestmark = pytest.mark.slow

ROWS = [{"prompt": "One", "lang": "French"}, {"prompt": "Two", "lang": "Dutch"}]
EXAMPLES = ["Q", "A"]


@pytest.fixture(autouse=True)
def models(server, home):
    write_rows(home / "rows.jsonl", ROWS)
    for name in ("good", "lazy"):
        server.script(name, chat_answer("Fine"))


def talk(*texts):
    roles = ["user", "assistant"] * len(texts)
    return {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]}


def texts_of(post):
    return [message["content"] for message in post.body["messages"]]


async def submit(user, server):
    """Run the form, and return the texts of each cell's request, whether new or reused."""
    old = user.app.state.open_set
    await user.see("▸ Run")
    await user.press("pageup", "enter")
    await until(lambda: user.app.state.open_set is not old)
    await user.see("enter open")
    await until(lambda: user.app.state.open_set.runner is None)
    ran = user.app.state.open_set.run
    replies = await ran.on_thread(
        lambda: [ran.replies(cell, read.case)[0] for read in ran.rows() for cell in read.results]
    )
    bodies = [json.loads(reply.request_record.body) for reply in replies]
    assert all(body in [post.body for post in server.posts] for body in bodies)
    return sorted([message["content"] for message in body["messages"]] for body in bodies)


async def open_first_row(user, server):
    await choose_file(user)
    await submit(user, server)
    await user.press("enter")
    await user.see("Fine")


async def add_examples(user):
    """Put a question and its answer before the only message."""
    await user.press("E", "down", "down", "a", "enter")
    await user.type_ahead("A", "enter")
    await user.press("<", "a")
    await user.type_ahead(*"user", "enter")
    await user.type_ahead("Q", "enter")
    await user.press("<", "ctrl+r")
    await user.wait_for_replies()


async def test_example_turns_go_with_every_row_and_are_saved(open_app, server, lab_config):
    async with open_app("lab:good", history=True) as user:
        await open_first_row(user, server)
        await add_examples(user)
        await user.press("f10", "r")
        await user.see("with 2 added turns")
        assert await submit(user, server) == [[*EXAMPLES, "One"], [*EXAMPLES, "Two"]]
        await user.press("down", "enter")
        await user.see("Two")
        await user.press("f10", "r")
        assert await submit(user, server) == [[*EXAMPLES, "One"], [*EXAMPLES, "Two"]]
    saved = SetRun.open(user.app.state.open_set.run.number)
    saved.close()
    assert [message.text for message in saved.variants[0].edits.before] == EXAMPLES
    resumed = run("eval", "--resume", str(saved.number), "--config", lab_config, "--format", "json")
    assert json.loads(resumed.stdout)["variants"][0]["answered"] == 2


async def test_each_pane_has_its_own_turns_which_stay_for_the_next_row(open_app, server):
    async with open_app("lab:good") as user:
        await open_first_row(user, server)
        await user.press("d", "1", "e", "2")
        await add_examples(user)
        await user.press("1", "e", "f10", "down", "enter")
        await user.see("not in the set's run")
        await user.press("f10", "r")
        sent = await submit(user, server)
        assert sent == [["One"], [*EXAMPLES, "One"], [*EXAMPLES, "Two"], ["Two"]]


async def test_a_new_set_takes_the_panes_examples_unless_told_not_to(open_app, server):
    async with open_app("lab:good") as user:
        await user.ask("A trial")
        await user.press("tab")
        await add_examples(user)
        await choose_file(user)
        assert await submit(user, server) == [[*EXAMPLES, "One"], [*EXAMPLES, "Two"]]
        await user.press("o", "enter")
        await user.type_ahead(*"rows.jsonl", "enter")
        await user.see("▸ Run")
        await user.press("down", "enter")
        await user.see("without their added turns")
        assert await submit(user, server) == [["One"], ["Two"]]


async def test_a_muted_message_is_left_out_of_every_row_or_refused(open_app, server, home):
    rows = [talk("Q", "A", "One"), talk("Q", "A", "Two")]
    write_rows(home / "rows.jsonl", rows)
    async with open_app("lab:good") as user:
        await open_first_row(user, server)
        await user.press("E", "down", "down", "m", "down", "m", "ctrl+r")
        await user.wait_for_replies()
        await user.press("f10", "r")
        assert await submit(user, server) == [["One"], ["Two"]]
        write_rows(home / "rows.jsonl", [*rows, talk("Other", "A", "Three")])
        await user.press("r")
        await user.see("▸ Run")
        await user.press("enter")
        await user.see("changes the message")


async def test_the_rows_own_reply_is_never_sent_with_the_others(open_app, server):
    async with open_app("lab:good") as user:
        await open_first_row(user, server)
        await user.press("E", "down", "down", "down", "m", "a", "enter")
        await user.type_ahead(*"Sure?", "enter")
        await user.press("ctrl+r")
        await user.wait_for_replies()
        await user.press("f10", "r")
        await user.see("this row's own reply")
        await user.press("enter", "down", "enter")
        await user.see("those of this run")
        assert len(server.posts) == 3
        assert await submit(user, server) == [["One"], ["Two"]]


async def test_an_opened_row_has_its_system_prompt_filled_in_for_itself_alone(open_app, server):
    async with open_app("lab:good") as user:
        user.app.state.workbench.system = "Use {{ lang }}."
        await open_first_row(user, server)
        await user.press("r")
        await user.wait_for_replies()
        assert texts_of(server.posts[-1]) == ["Use French.", "One"]
        await user.press("f10", "down", "enter")
        await user.see("Two")
        assert user.app.state.workbench.system == "Use Dutch."
        user.app.state.workbench.system = "Only use Dutch, please."
        await user.press("f10", "r")
        sent = await submit(user, server)
        assert sent == [["Only use Dutch, please.", "Two"], ["Only use French, please.", "One"]]


async def test_an_image_that_a_pane_attaches_goes_with_every_row(open_app, server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    async with open_app("lab:good") as user:
        user.app.state.workbench.images.append(ImagePart(image["image_url"]["url"]))
        await user.ask("A trial")
        await choose_file(user)
        await user.see("with 1 image")
        await user.press("enter")
        await until(lambda: len(server.posts) == 3)
    sent = {post.body["messages"][0]["content"][0]["text"]: texts_of(post) for post in server.posts}
    for text in ("One", "Two"):
        assert sent[text] == [[{"type": "text", "text": text}, image]]


async def test_a_rows_own_system_prompt_can_be_added_to_or_muted(open_app, server, home):
    write_rows(home / "rows.jsonl", [row | {"system": row["lang"]} for row in ROWS])
    async with open_app("lab:good") as user:
        await open_first_row(user, server)
        user.app.state.workbench.system += " only"
        await user.press("f10", "r")
        assert await submit(user, server) == [["Dutch only", "Two"], ["French only", "One"]]
        await user.press("enter")
        await user.see("Fine")
        await user.press("E", "down", "down", "m", "ctrl+r")
        await user.wait_for_replies()
        await user.press("f10", "r")
        assert await submit(user, server) == [["One"], ["Two"]]
