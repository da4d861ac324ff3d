"""Why, diff and samples in the app."""

import itertools

import pytest

from tests.support.bench import until
from tests.support.server import chat_answer
from tests.tui.test_traces import SIZES

pytestmark = pytest.mark.slow

STORY = "The storm came at night. The cat slept. The bell rang."


def chosen_line(user):
    return next(line for line in user.lines if "▸" in line)


async def ask_why(user, *keys):
    await user.ask(STORY)
    await user.press("tab", *keys, "question_mark")
    await user.see("Send up to 5 requests")
    await user.press("down", "enter")
    turn = user.panes[0].tree.current
    await until(lambda: turn.attributions and turn.attributions[-1].status == "completed")
    await user.see("x stop", absent=True)
    return turn


@SIZES
async def test_why_follows_the_selection_and_reruns_without_a_source(open_app, server, size):
    server.script("m", chat_answer("The", " storm", " and", " the", " cat"))
    async with open_app("lab:m", "demo:trigram", size=size, max_tokens=3) as user:
        turn = await ask_why(user, "home", "right")
        await user.see("demo:trigram's view of a reply by lab:m")
        assert "1 token of the reply" in user.text
        assert "The storm came" in chosen_line(user)
        assert user.style_at("night. The cat").bgcolor != user.style_at("bell rang").bgcolor

        measured = len(turn.attributions[-1].ablations)
        await user.press("right", "right", "right")
        assert "The cat slept" in chosen_line(user)
        assert len(turn.attributions[-1].ablations) == measured

        await user.press("r")
        await user.wait_for_replies()
        assert server.posts[-1].body["messages"][-1]["content"] == STORY.replace(
            "The cat slept. ", ""
        )
        await user.see("Asked without")
        assert len(user.panes) == 3


async def test_marked_sources_are_cut_together_and_the_unit_can_change(open_app, server):
    server.script("m", chat_answer("The", " storm", " and", " the", " cat"))
    async with open_app("lab:m", "demo:trigram", max_tokens=3) as user:
        await ask_why(user)
        await user.press("space", "down", "space", "t")
        await user.see("2 together")
        await user.press("b")
        await user.type_ahead(*"message", "enter")
        await user.see("message 1 of 1")
        await user.press("r")
        await user.see("Nothing would be left")


@SIZES
async def test_a_diff_goes_to_its_worst_token_and_from_there_to_the_panes(open_app, size):
    async with open_app("demo:trigram", "demo:bigram", size=size, history=True) as user:
        await user.paste("The keeper of the boats. The sea is calm.")
        await user.press("tab", "D", "enter")
        await user.see("·boats · KL 1.62 · 1 of 11")
        assert all(figure in chosen_line_of_token(user) for figure in ("21.3%", "5.0%"))
        await user.press("n")
        await user.see("2 of 11")
        await user.press("N", "enter")
        await user.wait_for_replies()
        assert [pane.reply.request.messages[-1].text for pane in user.panes] == [
            "The keeper of the"
        ] * 2

        assert await user.app.state.recorder.query(lambda history: history.find(kind="diff"))
        await user.press("ctrl+p")
        await user.type_ahead(*"diff from history", "enter")
        await user.see("The keeper of the boats.")
        await user.press("down", "enter")
        await user.see("·boats · KL 1.62")


async def test_ranks_begin_again_under_another_model(open_app):
    models, providers = ["demo:trigram", "demo:bigram", "again:bigram"], {"again": {"kind": "demo"}}
    async with open_app(*models, providers=providers) as user:
        await user.paste("The keeper of the boats. The sea is calm.")
        await user.press("tab", "D", "enter")
        await user.see("KL 1.62 · 1 of 11")
        await user.press("n", "n", "m", "n")
        await user.see("· 1 of 11")


def chosen_line_of_token(user):
    return next(line for line in user.lines if "▸ ·boats" in line)


async def test_a_diff_is_refused_for_a_servers_top_n(open_app):
    async with open_app("demo:trigram", "lab:m") as user:
        await user.press("tab", "D")
        await user.see("two local models")


@SIZES
async def test_a_sampled_answer_opens_in_its_pane(open_app, server, size):
    ports = itertools.cycle(["Hull", "Hull", "Hull", "Dover"])
    server.script("m", lambda seen: chat_answer("It is ", next(ports)))
    async with open_app("lab:m", size=size) as user:
        await user.ask("Port?")
        await user.press("tab", "A", "enter")
        await user.see("2 distinct answers in 20 samples.")
        assert "75% (53–89)  It is Hull" in user.text
        await user.press("tab")
        await user.see("└ Dover")
        await user.type_ahead(*"dover", "enter")
        await user.see("‹ 2/2 ›")
        assert (user.panes[0].reply.text, len(user.panes), len(server.posts)) == (
            "It is Dover",
            1,
            21,
        )
