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
from tests.tui.monkey import world
from tests.tui.monkey.monkey import Monkey
from tests.tui.monkey.terminal import WatchedDriver

pytestmark = pytest.mark.slow

LONG_RUNS = os.environ.get("MONKEY_SEEDS")
"""The first and last seed, as in 1-200."""
FIRST, LAST = map(int, (LONG_RUNS or "1-3").split("-"))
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
def let_loose(server, bench, home, monkeypatch):
    @asynccontextmanager
    async def let_loose(seed):
        world.script(server, seed)
        models = ["lab:late", "demo:bigram", f"lab:{world.MODELS[seed % len(world.MODELS)]}"]
        workbench = bench(*random.Random(seed).sample(models, 3), max_tokens=40)
        assert workbench.registry.names() == ["lab", "demo"]
        app = PlaygroundApp(workbench, config_of(**world.furnish(home)))
        app.state.recorder, app.driver_class = recording(workbench, slot=True), WatchedDriver
        app.state.startup.port = 0
        loop, unhandled = asyncio.get_running_loop(), []
        loop.set_exception_handler(lambda _, context: unhandled.append(context))
        async with app.run_test(headless=False, size=(120, 30), notifications=True):
            loop.remove_signal_handler(signal.SIGINT)  # so that ctrl+c stops the tests
            monkey = Monkey(app, seed)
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
        world.fence_in(home, monkeypatch)
        yield let_loose
    finally:
        catalog.cache_clear()


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
async def test_random_input_never_crashes_the_app_or_sends_it_an_escape(seed, let_loose):
    async with let_loose(seed) as monkey:
        for _ in range(ACTIONS_PER_RUN):
            await monkey.act()


def dialog_classes(base=Dialog):
    return {each for child in base.__subclasses__() for each in (child, *dialog_classes(child))}


async def test_the_monkey_reaches_every_dialog(let_loose):
    for module in pkgutil.walk_packages(playground.tui.__path__, "playground.tui."):
        importlib.import_module(module.name)
    # Placement and steering are only for a real local model.
    unseen = dialog_classes() - {
        Chooser,
        Finder,
        Form,
        ToolScreen,
        JobScreen,
        PlacementDialog,
        SteeringForm,
    }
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
