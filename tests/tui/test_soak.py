"""A thousand cycles of everything at random, against a server that stalls, drops and garbles."""

import asyncio
import gc
import random
import threading
from contextlib import suppress
from itertools import count

import httpx2
import psutil
import pytest

from playground.core.reply import Reply
from playground.core.request import Continuation
from playground.session.conversation import follow_up
from playground.tui.screens.tool_screen import ToolScreen
from playground.tui.widgets.pane_view import PaneView
from tests.history.test_migration import FORMATS
from tests.support.bench import until, workers
from tests.support.server import HANG, RESET, Answer, chat_chunk, chat_end, json_answer
from tests.support.serving import HELLO
from tests.tui.test_traces import open_file

pytestmark = pytest.mark.slow

CYCLES = 1000
SCREENS = ("trace", "shrink", "verify", "loss", "layers")


@pytest.fixture
def lasting_toasts():
    """Let toasts expire here, since what they leave behind is counted."""


def unruly(seen):
    """Every token names the request that it answers, by its model and its seed."""
    name = f"{seen.body['model']}.{seen.body['seed']}"
    dice = random.Random(name)
    tokens = [
        chat_chunk(f"<{name}:{n}>", 0.5, [("<alt>", 0.2)]) for n in range(dice.randint(0, 12))
    ]
    data = b"".join(tokens)
    cut = dice.randint(0, len(data))
    ending = dice.choice(
        [chat_end(), chat_end(), HANG, RESET, b"", b"data: {\xff\n\n", b"data: [1]\n\n"]
    )
    if dice.random() < 0.05:
        return json_answer({"error": "busy"}, dice.choice([400, 503]))
    return Answer([data[:cut], dice.random() / 50, data[cut:], ending])


def check(workbench):
    for reply in workbench.comparison.replies():
        assert reply.error is None or reply.error.kind != "internal", reply.error
        if reply.model.provider == "lab":
            continuation = reply.request.continuation or Continuation()
            own = reply.text[len(continuation.kept + continuation.forced) :]
            name = f"{reply.model.name}.{reply.request.params['seed']}"
            assert own == "".join(f"<{name}:{n}>" for n in range(own.count("<")))


async def let_requests_arrive(workbench, server, cycle):
    """Wait in two cycles of three, or a slow machine would cancel most requests unsent."""

    def arrived():
        bodies = (post.body for post in server.posts if post.body)  # some are cancelled midway
        seen = {(body["model"], body["seed"]) for body in bodies}
        return all(
            (reply.model.name, reply.request.params["seed"]) in seen
            for reply in (pane.busy_with for pane in workbench.enabled if pane.running)
            if reply.model.provider == "lab"
        )

    if cycle % 3:
        await until(arrived)


def count_alive(kind):
    # asyncio keeps a cancelled timeout, with its request's context, while an earlier timer is set.
    for timer in asyncio.get_running_loop()._scheduled:
        if timer.cancelled():
            timer._context = None
    gc.collect()
    return sum(issubclass(type(thing), kind) for thing in gc.get_objects())


async def memory_at_rest(user, replies_before):
    """Start a new conversation, wait for every reply to be freed, and measure what is left."""
    await user.main.action_perform("afresh")
    await user.wait_for_replies()
    recorder = user.app.state.recorder
    await recorder.save()
    user.app.clear_notifications()
    user.app.state.trace = None  # the last one stays open in its tab
    for widget in user.main.query("*"):
        widget.call_later(lambda: None)  # each keeps its last message, which may lead to a reply
    await user.wait_until_idle()
    # A pending save keeps the pane that asked for it.
    await until(lambda: not (recorder._timer or recorder._tasks))
    grid = user.main.grid
    assert list(grid.displayed_children) == grid.views  # asking drops Textual's stale copy
    await until(lambda: count_alive(Reply) <= replies_before)
    assert [task for task in asyncio.all_tasks() if "Pane." in repr(task)] == []
    views, widgets = (
        count_alive(PaneView | ToolScreen),
        len(user.main.query("*")) - len(grid.query("*")),
    )
    return psutil.Process().memory_info().rss, views, widgets


async def serve_a_call(user, seed):
    """Start a server, have it answer a call, open that, and stop it."""
    workbench, main = user.workbench, user.main
    workbench.cancel_all()
    before = workbench.lineup
    workbench.panes[0].enabled, user.app.state.startup.port = True, 0
    await main.action_perform("requests")
    await user.wait_until_idle()
    await user.press("s")
    calls, model = user.app.state.calls, str(workbench.panes[0].model)
    body = {"model": model, "messages": HELLO, "seed": seed, "max_tokens": 3}
    async with httpx2.AsyncClient(base_url=calls.server.url, timeout=1) as http:
        with suppress(httpx2.TimeoutException):
            await http.post("chat/completions", json=body)
    await user.press("s", "end", "enter")
    if user.app.screen is not main:  # the very first is not listed yet
        await user.press("escape")
    workbench.share(before)


async def visit_a_saved_run(user, name):
    """Open one of the other screens, move about in it, and leave it."""
    await open_file(user, FORMATS / f"{name}-1.json")
    await until(lambda: isinstance(user.app.screen, ToolScreen))
    await user.press("down", "tab", "right")
    while user.app.screen is not user.main:
        await user.press("escape")


async def start_afresh(user):
    await user.main.action_perform("afresh")
    for pane in user.panes:
        pane.enabled = True


async def look_around(user, cycle):
    if cycle % 50 == 49:
        await serve_a_call(user, cycle)
    if cycle % 25 == 12:
        await visit_a_saved_run(user, SCREENS[cycle // 25 % len(SCREENS)])
    if cycle % 10 == 9:
        await start_afresh(user)


async def test_soak(server, open_app):
    server.script("/v1/chat/completions", unruly)
    dice, names, process = random.Random(6), count(), psutil.Process()
    replies_before = count_alive(Reply)
    async with open_app("lab:a", "lab:b", "demo:bigram", history=True, max_tokens=9) as user:
        workbench, main = user.workbench, user.main

        async def press(*actions):
            for action in actions:
                await main.action_perform(action)

        async def run():
            follow_up(workbench, "the sea")

        async def branch():
            await press("token_left", "token_left")
            await main.action_command("analysis:branch_to", [0])

        async def add():
            if len(workbench.panes) < 4:
                workbench.add(workbench.registry.resolve(f"lab:m{next(names)}"))
                await main.grid.reconcile()

        async def resize():
            await user.resize(dice.randint(20, 120), dice.randint(5, 30))

        keys = "cancel cancel_all run_pane run_again close continue fork earlier_attempt adopt"
        keys += " disagreement strip markdown next_doubt enable"
        steps = [run, run, run, branch, branch, add, *[lambda k=k: press(k) for k in keys.split()]]
        memory = []
        for cycle in range(CYCLES):
            workbench.params["seed"] = cycle
            main.grid.focus_pane(dice.choice(workbench.panes))
            await dice.choice([run, lambda: press("run_again")])()
            await let_requests_arrive(workbench, server, cycle)
            await asyncio.sleep(dice.random() / 50)
            await (resize if cycle % 20 == 0 else dice.choice(steps))()
            check(workbench)
            await look_around(user, cycle)
            if cycle % 250 == 249:
                memory.append(await memory_at_rest(user, replies_before))
        size, views, widgets = (
            last - first for first, last in zip(memory[1], memory[-1], strict=True)
        )
        # Freed room in the heap can hide growth in size, so objects are counted too.
        assert (size < 20e6, views < 5, widgets < 30) == (True,) * 3, memory
        assert len(server.posts) > CYCLES / 2
        port = server.server_port
        await until(
            lambda: not [c for c in process.net_connections() if c.raddr and c.raddr.port == port]
        )
    assert workers() == []
    assert not [
        thread
        for thread in threading.enumerate()
        if thread.name.startswith(("history", "calls", "requests"))
    ]
