"""Random input to the whole app while replies stream. `make monkey` does the long runs."""

import asyncio
import gc
import importlib
import os
import pkgutil
import random
import signal
from contextlib import asynccontextmanager

import pytest

import playground.tui
from playground.providers.catalog import catalog
from playground.tui import compat
from playground.tui.app import PlaygroundApp
from playground.tui.commands.panes import PlacementDialog
from playground.tui.dialogs.chooser import Chooser, Finder
from playground.tui.dialogs.dialog import Dialog
from playground.tui.dialogs.form import Form
from playground.tui.layers.steering import SteeringForm
from playground.tui.screens.job_screen import JobScreen
from playground.tui.screens.tool_screen import ToolScreen
from tests.support.bench import config_of
from tests.support.comparisons import recording
from tests.support.training import tiny_pair
from tests.tui.monkey import world
from tests.tui.monkey.monkey import INSIDE_A_MODEL, Monkey
from tests.tui.monkey.terminal import WatchedDriver

pytestmark = pytest.mark.slow

LONG_RUNS = os.environ.get("MONKEY_SEEDS")
"""The first and last seed, as in 1-200."""
FIRST, LAST = map(int, (LONG_RUNS or "1-3").split("-"))
OF_A_REAL_MODEL = (PlacementDialog, SteeringForm)
ACTIONS_PER_RUN = 200 if LONG_RUNS else 100


@pytest.fixture
def lasting_toasts():
    """Let toasts expire here, as they may do in the middle of a click."""


@pytest.fixture(autouse=True, scope="module")
def fewer_collections():
    """Collect garbage less often, as the command does, since that is much of a run's time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(20_000)
    yield
    gc.set_threshold(*thresholds)


@pytest.fixture
def let_loose(server, bench, home, monkeypatch, request):
    more = getattr(request, "param", [])

    @asynccontextmanager
    async def let_loose(seed, *errands):
        world.script(server, seed)
        models = ["lab:late", "demo:bigram", f"lab:{world.MODELS[seed % len(world.MODELS)]}"]
        workbench = bench(*random.Random(seed).sample(models, 3), max_tokens=40)
        assert workbench.registry.names() in (["lab", "demo", *more], ["lab", *more, "demo"])
        app = PlaygroundApp(workbench, config_of(**world.furnish(home)))
        app.state.recorder, app.driver_class = recording(workbench, slot=True), WatchedDriver
        app.state.startup.port = 0
        loop, unhandled = asyncio.get_running_loop(), []
        loop.set_exception_handler(lambda _, context: unhandled.append(context))
        async with app.run_test(headless=False, size=(120, 30), notifications=True):
            loop.remove_signal_handler(signal.SIGINT)  # so that ctrl+c stops the tests
            monkey = Monkey(app, seed, *errands)
            try:
                await monkey.type_ahead(*"Hi", "enter")
                yield monkey
                await monkey.wait_until_idle()
            finally:
                print("The last events:", *monkey.trail, sep="\n")
        replies = workbench.comparison.replies()
        assert [r.error for r in replies if r.error and r.error.kind == "internal"] == []
        assert (app._driver.escapes, unhandled, app.state.recorder.problem) == ([], [], "")

    monkeypatch.setattr(compat, "_LONGEST_KEY_DELAY_S", 60)  # so that a deadlock is a failure
    try:
        world.fence_in(home, monkeypatch, *more)
        yield let_loose
    finally:
        catalog.cache_clear()


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
async def test_random_input_never_crashes_the_app_or_sends_it_an_escape(seed, let_loose):
    async with let_loose(seed) as monkey:
        for _ in range(ACTIONS_PER_RUN):
            await monkey.act()


@pytest.mark.parametrize("let_loose", [["transformers"]], indirect=True)
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1, 25))
async def test_random_input_while_it_looks_inside_a_real_model(seed, let_loose, home):
    tiny_pair(home / "tiny")
    unseen = {*OF_A_REAL_MODEL}
    async with let_loose(seed, INSIDE_A_MODEL) as monkey:
        monkey.app.screen_change_signal.subscribe(
            monkey.main, lambda screen: unseen.discard(type(screen)), immediate=True
        )
        for count in range(200):
            await monkey.run_errand()
            for _ in range(6):
                await monkey.act()
            if count >= len(INSIDE_A_MODEL) and not unseen:
                break
    assert unseen == set()


def dialog_classes(base=Dialog):
    return {each for child in base.__subclasses__() for each in (child, *dialog_classes(child))}


async def test_the_monkey_reaches_every_dialog(let_loose):
    for module in pkgutil.walk_packages(playground.tui.__path__, "playground.tui."):
        importlib.import_module(module.name)
    unseen = dialog_classes() - {Chooser, Finder, Form, ToolScreen, JobScreen, *OF_A_REAL_MODEL}
    async with let_loose(4) as monkey:
        monkey.app.screen_change_signal.subscribe(
            monkey.main, lambda screen: unseen.discard(type(screen)), immediate=True
        )
        for _ in range(600):
            await monkey.run_errand()
            await monkey.act()
            if not unseen:
                break
    assert unseen == set()
