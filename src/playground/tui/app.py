"""The application object, which only wires the parts together."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.theme import Theme

from playground.config.loading import Config
from playground.config.saved_theme import note_config_edit, save_theme
from playground.core.errors import UsageError
from playground.core.text import printable
from playground.session.workbench import Workbench
from playground.tui import editor
from playground.tui.compat import PatchedApp
from playground.tui.errors import logged
from playground.tui.keymap import Keymap, binding
from playground.tui.screens.main import MainScreen
from playground.tui.state import AppState
from playground.tui.themes import Styles, Themes


def _print_warning(text: str) -> None:
    with suppress(OSError):  # the terminal may have gone
        print(f"playground: {printable(text)}", file=sys.__stderr__)


class PlaygroundApp(PatchedApp, inherit_bindings=False):
    """The terminal app: it owns the shared state, the theme and the signal handlers."""

    TITLE = "playground"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False  # ours shows keys, and starts faster
    VERTICAL_BREAKPOINTS = [(0, "-short"), (28, "-medium"), (50, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [binding("quit"), Binding("ctrl+c", "help_quit")]

    def __init__(self, workbench: Workbench, config: Config) -> None:
        # With ANSI colours, NO_COLOR removes them all instead of turning them grey.
        super().__init__(ansi_color=True if os.environ.get("NO_COLOR") else None)
        themes = self._find_themes()
        self._first_theme = themes.chosen(config)
        theme, styles = themes.load(self._first_theme.name)
        self.register_theme(theme)
        self.theme = theme.name
        self.state = AppState(workbench, config, Keymap(config.keys), styles)

    def get_default_screen(self) -> Screen[None]:
        self._main = MainScreen(self.state)
        return self._main

    def on_mount(self) -> None:
        self.set_keymap(self.state.keymap.changes)
        if notice := self._first_theme.notice:
            self.notify(notice, severity="warning", timeout=10)
        self.run_worker(asyncio.to_thread(note_config_edit, self.state.config))
        if not self.is_headless and self.state.startup.takes_signals:
            for name in ("SIGINT", "SIGTERM", "SIGHUP"):
                with suppress(NotImplementedError, AttributeError):  # not on Windows
                    loop, number = asyncio.get_running_loop(), getattr(signal, name)
                    loop.add_signal_handler(number, self._exit_on_signal, number)

    async def on_unmount(self) -> None:
        self.state.workbench.cancel_all()
        if open_set := self.state.open_set:
            await open_set.aclose()
        # The terminal is the shell's again, so a wait for history is announced there.
        if calls := self.state.calls:
            if calls.server:
                calls.server.warn = _print_warning
            await calls.aclose()
        if recorder := self.state.recorder:
            recorder.warn = _print_warning
            await recorder.aclose(clean_exit=self.return_code == 0 and not self.crash)
        await self.state.workbench.aclose()

    async def action_pick_theme(self) -> None:
        from playground.tui.dialogs.theme_picker import ThemePicker

        original = (self.current_theme, self.state.styles)

        async def picked(name: str | None) -> None:
            if name is None:
                self._apply_theme(*original)
            else:
                await self._save_theme(name)

        themes = await asyncio.to_thread(self._find_themes)  # again: a file may be new
        self.push_screen(ThemePicker(themes, self.theme, self._apply_theme), picked)

    async def _save_theme(self, name: str) -> None:
        try:
            overruled = await asyncio.to_thread(save_theme, name, self.state.config)
        except UsageError as error:
            problem = f"The theme is not saved, and lasts until you quit. {logged(error)}"
            self.notify(problem, severity="warning", timeout=10)
            return
        aside = f' It replaces the config\'s "{overruled}" until you change that.'
        self.notify(f'Saved the theme "{name}".' + ("" if overruled in (None, name) else aside))

    def _exit_on_signal(self, number: int) -> None:
        """Exit cleanly on a signal, except for a ctrl+c that was typed in the user's editor."""
        if not self.is_running:  # it is closing, and may be waiting for history
            if self.state.recorder:
                self.state.recorder.stop_waiting()
            if self.state.calls and self.state.calls.server:
                self.state.calls.server.stop_waiting()
            return
        editors = [worker for worker in self.workers if worker.group == editor.GROUP]
        if not editors:
            self.exit(return_code=128 + number)
        elif number != signal.SIGINT:
            for worker in editors:
                worker.cancel()
            self.call_later(self.exit, return_code=128 + number)

    def _find_themes(self) -> Themes:
        return Themes(self.console.color_system == "truecolor", self.no_color)

    def _apply_theme(self, theme: Theme, styles: Styles) -> None:
        self.register_theme(theme)
        self.theme, self.state.styles = theme.name, styles
        self.mutate_reactive(App.theme)  # its file may have changed under the same name
        self._main.repaint()
