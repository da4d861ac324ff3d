from contextlib import asynccontextmanager

import pytest
from textual import events
from textual.geometry import Size
from textual.keys import _character_to_key, key_to_character
from textual.notifications import Notification

from playground.tui.app import PlaygroundApp
from playground.tui.background import REQUESTS
from playground.tui.compat import is_busy
from tests.support.bench import config_of, until
from tests.support.comparisons import recording


class User:
    """Sends the app the events that a terminal would, and reads what is on its screen.

    Every action returns once the app has finished with it. Pilot is not used for this, since it
    takes a process that gets little CPU time, as on a busy machine, for one with nothing to do.
    Replies stream on their own: wait for them with `see` or `wait_for_replies`.
    """

    def __init__(self, app):
        self.app = app
        self.workbench = app.state.workbench
        self.main = app.screen

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def panes(self):
        return self.workbench.panes

    def body(self, number=1):
        return self.main.grid.views[number - 1].body

    def find(self, text):
        return next((line.index(text), y) for y, line in enumerate(self.lines) if text in line)

    def style_at(self, text):
        return self.app.screen.get_style_at(*self.find(text))

    async def press(self, *keys):
        """Press each key once the one before it has taken effect."""
        for key in keys:
            await self.type_ahead(key)

    async def type_ahead(self, *keys):
        """Send keys and pastes all at once, as they arrive over a slow connection."""
        await self._send(*(key_event(key) if isinstance(key, str) else key for key in keys))

    async def paste(self, text):
        await self._send(events.Paste(text))

    async def ask(self, prompt="Hi"):
        await self.type_ahead(*prompt, "enter")
        await self.wait_for_replies()

    async def hover(self, target):
        """Move the mouse to a text on the screen, or to a cell (x, y)."""
        await self._mouse(events.MouseMove, target, button=0)

    async def mouse_down(self, target):
        await self._mouse(events.MouseDown, target)

    async def click(self, text, button=1):
        cell = self.find(text)
        await self._mouse(events.MouseDown, cell, button)
        await self._mouse(events.MouseUp, cell, button)

    async def drag(self, start, end):
        await self.mouse_down(start)
        await self._mouse(events.MouseMove, end)
        await self._mouse(events.MouseUp, end)

    async def resize(self, width, height):
        self.app._driver._size = size = Size(width, height)
        await self._send(events.Resize(size, size))

    async def see(self, text, absent=False):
        await self._wait(
            lambda: (text in self.text) != absent and not self._unfinished(),
            lambda: f"{text!r} {'stayed' if absent else 'never appeared'}",
        )

    async def wait_for_replies(self):
        await self.workbench.wait()
        await self.wait_until_idle()

    async def wait_until_idle(self):
        await self._wait(lambda: not self._unfinished(), lambda: "The app never became idle")

    def _unfinished(self):
        """List what the app has still to do, other than streaming."""
        app, screen = self.app, self.app.screen
        if app._exception:
            raise app._exception
        unfinished = [node for node in (app, *app._registry) if is_busy(node)]
        unfinished += [w for w in app.workers if not w.is_finished and w.group != REQUESTS]
        unfinished += [
            pane
            for pane in self.panes
            if not pane.running and (pane.tasks or pane in self.main.grid._stale)
        ]
        pending = {
            "resize": app._resize_event,
            "animation": app.animator._animations,
            "layout": screen._layout_required or screen._scroll_required,
            "paint": screen._repaint_required or screen._dirty_widgets,
            "call_after_refresh": screen._callbacks,
        }
        return unfinished + [name for name, due in pending.items() if due]

    async def _wait(self, condition, failure):
        try:
            await until(condition)
        except TimeoutError:
            pytest.fail(f"{failure()}. Unfinished: {self._unfinished()}\n{self.text}")

    async def _send(self, *messages):
        for message in messages:
            self.app.post_message(message)
        await self.wait_until_idle()

    async def _mouse(self, kind, target, button=1):
        x, y = self.find(target) if isinstance(target, str) else target
        await self._send(kind(None, x, y, 0, 0, button, False, False, False))


def key_event(key):
    if len(key) == 1:
        return events.Key(_character_to_key(key), key)
    return events.Key(key, key_to_character(key))


@pytest.fixture(autouse=True)
def lasting_toasts(monkeypatch):
    """No test has to see a toast before it expires, and none can pass because one has."""
    monkeypatch.setattr(Notification, "time_left", 3600)


@pytest.fixture
def open_app(bench):
    @asynccontextmanager
    async def open_app(*models, size=(120, 30), config=None, history=False, driver=None, **options):
        app = PlaygroundApp(bench(*models, **options), config_of(**config or {}))
        if history:
            app.state.recorder = recording(app.state.workbench, slot=True)
        app.driver_class = driver or app.driver_class
        async with app.run_test(headless=driver is None, size=size, notifications=True):
            user = User(app)
            await user.wait_until_idle()
            yield user

    return open_app
