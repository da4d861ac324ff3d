from contextlib import asynccontextmanager

import pytest

from playground.tui.app import PlaygroundApp
from tests.support.bench import config_of, until
from tests.support.comparisons import recording


class User:
    """Drives the app through Pilot, and reads what is on its screen."""

    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app
        self.workbench = pilot.app.state.workbench
        self.main = pilot.app.screen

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
        await self.pilot.press(*keys)
        await self.pilot.pause()

    async def see(self, text, absent=False):
        try:
            await until(lambda: (text in self.text) != absent, timeout=20)
        except TimeoutError:
            pytest.fail(f"{text!r} {'stayed' if absent else 'never appeared'}:\n{self.text}")

    async def ask(self, prompt="Hi"):
        await self.press(*prompt, "enter")
        await self.settle()

    async def settle(self):
        await self.workbench.wait()
        self.main.sync()
        await self.pilot.pause()

    async def hover(self, text):
        await self.pilot.hover(offset=self.find(text))
        await self.pilot.pause()

    async def click(self, text):
        await self.pilot.click(offset=self.find(text))
        await self.pilot.pause()

    async def drag(self, start, end):
        await self.pilot.mouse_down(offset=start)
        await self.pilot.hover(offset=end)
        await self.pilot.mouse_up(offset=end)
        await self.pilot.pause()


@pytest.fixture
def open_app(bench):
    @asynccontextmanager
    async def open_app(*models, size=(120, 30), config=None, history=False, **options):
        app = PlaygroundApp(bench(*models, **options), config_of(**config or {}))
        if history:
            app.state.recorder = recording(app.state.workbench, slot=True)
        async with app.run_test(size=size, notifications=True) as pilot:
            user = User(pilot)
            await pilot.pause()
            await user.settle()
            yield user

    return open_app
