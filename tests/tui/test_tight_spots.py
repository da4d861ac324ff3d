"""Input that once ended the app: with no room to draw in, or just after the screen has changed."""

import asyncio
import inspect
import threading

import pytest
from textual import events
from textual.scrollbar import ScrollBar

from playground.analysis.confidence import listed_rows
from tests.support.bench import until
from tests.support.server import HANG, Answer, chat_answer, chat_chunk

pytestmark = pytest.mark.slow


def click(user, cell):
    for kind in (events.MouseDown, events.MouseUp):
        user.app.post_message(kind(None, *cell, 0, 0, 1, False, False, False))


async def test_a_second_click_on_a_notice_that_has_just_gone(open_app):
    async with open_app("demo:bigram") as user:
        user.app.notify("A notice")
        await user.see("A notice")
        cell, toast = user.find("A notice"), user.main.query_one("Toast")
        with user.app.batch_update():  # no layout comes between the clicks
            click(user, cell)
            await until(lambda: not toast.is_attached)
            click(user, cell)
            await asyncio.sleep(0)
        await user.see("A notice", absent=True)


@pytest.mark.parametrize("size", [(80, 2), (1, 1), (4, 24)])
async def test_paging_with_no_room(size, open_app):
    async with open_app("demo:bigram") as user:
        await user.resize(*size)
        assert len(user.lines) == size[1]
        await user.press("pageup", "pagedown", "ctrl+p", "pagedown", "pageup", "escape")
        await user.resize(80, 24)
        await user.see("Type a prompt")


async def test_a_pane_with_no_room_does_not_act_on_a_conversation_that_has_gone(server, open_app):
    server.script("m", chat_answer("One", " two"))
    async with open_app("lab:m") as user:
        await user.ask()
        await user.resize(80, 2)
        await user.press("ctrl+l", "tab", "left", "f")
        assert user.panes[0].tree.turns == []


async def test_a_short_card_moves_the_chosen_token_up_and_still_branches_to_it(open_app):
    async with open_app("demo:bigram", size=(80, 14), seed=1, temperature=2, max_tokens=40) as user:
        await user.ask()
        reply = user.panes[0].reply
        at = next(at for at, token in enumerate(reply.tokens) if 7 < token.rank <= len(token.top))
        await user.press("tab", "home", *["right"] * at)
        await user.click("▸ ")
        await user.wait_for_replies()
        chosen = next(row for row in listed_rows(reply.tokens[at]) if row.chosen)
        assert user.panes[0].reply is not reply
        assert user.panes[0].reply.tokens[at].text == chosen.text


@pytest.fixture
def closing_marker(server):
    """Holds back the marker that makes lab:late's first words reasoning."""
    held = threading.Event()
    thought, answer = ("Six", " sevens", ".", "\n"), ("</think>", "\n\n", "42")
    before, after = ([chat_chunk(t, 0.5, [("or", 0.2)]) for t in ts] for ts in (thought, answer))
    server.script("late", Answer([*before, held, *after, HANG]))
    return held


async def on_a_token_of_the_thought(user):
    await user.type_ahead(*"Hi", "enter")
    await user.see("Six sevens.")
    await user.press("tab", "home", "right", "right")


@pytest.mark.parametrize("key", ["l", "b", "f", "right", "n"])
async def test_a_key_between_the_answer_becoming_reasoning_and_the_next_frame(
    key, closing_marker, open_app, monkeypatch
):
    async with open_app("lab:late") as user:
        await on_a_token_of_the_thought(user)
        reply = user.panes[0].reply
        with monkeypatch.context() as patch:
            patch.setattr(user.main.grid.current, "paint_frame", lambda: None)
            closing_marker.set()
            await until(lambda: reply.text == "42")
            await user.hover("sevens")
            await user.press(key)
        await user.see("42")
        assert (user.panes[0].reply, user.app.screen) == (reply, user.main)


async def test_a_token_that_becomes_reasoning_while_its_branch_is_chosen(closing_marker, open_app):
    async with open_app("lab:late") as user:
        await on_a_token_of_the_thought(user)
        await user.press("b")
        closing_marker.set()
        await until(lambda: user.panes[0].reply.text == "42")
        await user.press("enter")
        await user.see("That token has turned out")
        assert len(user.panes[0].tree.turns) == 1


async def test_the_disagreement_is_found_again_in_the_real_answer(server, closing_marker, open_app):
    server.script("m", chat_answer("41"))
    async with open_app("lab:late", "lab:m") as user:
        await on_a_token_of_the_thought(user)
        await user.press("u", "=")
        await user.see("pane 1: Six")
        closing_marker.set()
        await user.see("pane 1: 42")


async def test_a_click_and_the_keys_behind_it_act_in_order(open_app):
    async with open_app(*["demo:bigram"] * 4, size=(300, 30)) as user:
        await user.press("tab", "4")
        click(user, user.find("w close"))
        await user.type_ahead("w", "d", "w")
        click(user, user.find("d duplicate"))
        await user.type_ahead("w", "w")
        assert len(user.panes) == 1


async def test_a_click_on_an_entry_of_a_list_that_has_since_become_shorter(open_app):
    async with open_app("demo:bigram") as user:
        await user.press("ctrl+p")
        x, y = user.find("Add a pane")
        style, entries = user.style_at("Add a pane"), user.app.screen.query_one("OptionList")
        await user.paste("no such command")
        entries.post_message(events.Click(entries, x, y, 0, 0, 1, False, False, False, style=style))
        await user.see("No command matches")


async def test_a_selection_that_began_in_what_became_reasoning(closing_marker, open_app):
    async with open_app("lab:late") as user:
        await on_a_token_of_the_thought(user)
        await user.press("shift+left", "pageup")
        closing_marker.set()
        await user.see("42")
        await user.press("shift+right")
        assert user.body().selected_text == "42"


@pytest.mark.parametrize("keys", ["f1", "f1 s t", "y", "k", "f9", "S", "f2", "left l", "u = left"])
async def test_every_small_size_is_drawn_and_comes_to_rest(keys, server, open_app):
    server.script("m", chat_answer("One", " 日本語"))
    async with open_app("lab:m", size=(14, 12)) as user:
        await user.paste("word 日本 " * 9)
        await user.press("enter", "up", "tab")
        await user.wait_for_replies()
        await user.press(*keys.split())
        sizes = [(width, 30) for width in range(12, 0, -1)] + [(40, n) for n in range(8, 0, -1)]
        for size in sizes:
            user.app.notify("A notice")
            await user.resize(*size)
            assert len(user.lines) == size[1]


async def test_a_frame_that_is_due_while_the_app_closes(open_app):
    async with open_app("demo:bigram") as user:
        await user.press("tab", "=")
        user.app._running = False  # as it is while the widgets are removed, in no set order
        await user.main.drawer.remove()
        user.main.grid._paint_frame()


@pytest.mark.parametrize("keys", ["f1", "tab y", "ctrl+p", "f4", "f2"])
async def test_a_dragged_scroll_bar_arrives_at_once(keys, open_app, monkeypatch):
    async with open_app("demo:bigram", size=(40, 10), max_tokens=1) as user:
        await user.ask()
        await user.press(*keys.split())
        monkeypatch.setattr(user.app.animator, "_get_time", lambda: 0.0)  # so no glide can end
        widgets = user.app.screen._compositor.visible_widgets
        (bar,) = (widget for widget in widgets if isinstance(widget, ScrollBar))
        x, y = bar.region.offset
        await user.drag((x, y), (x, 9))
        assert bar.parent.scroll_y == bar.parent.max_scroll_y > 0


async def test_a_worker_that_is_cancelled_before_it_starts_closes_its_coroutine(open_app):
    async with open_app("demo:bigram") as user:
        first, second = asyncio.sleep(0), asyncio.sleep(0, "done")
        user.main.run_worker(first, exclusive=True)
        assert await user.main.run_worker(second, exclusive=True).wait() == "done"
        assert inspect.getcoroutinestate(first) == inspect.CORO_CLOSED
