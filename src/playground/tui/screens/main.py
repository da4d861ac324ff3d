"""The main screen, which lays out the parts and moves the focus between them."""

import asyncio
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

from textual import events, on
from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.geometry import Size
from textual.screen import Screen
from textual.widget import Widget

from playground.core.errors import UsageError
from playground.core.text import well_formed
from playground.session.conversation import latest_turn, run_again
from playground.tui.actions import ACTIONS, Where
from playground.tui.background import start_latest
from playground.tui.dialogs.dialog import Dialog
from playground.tui.errors import logged, warn
from playground.tui.inspector.widget import Inspector
from playground.tui.keymap import bindings
from playground.tui.screens.chrome import Hints, TopBar
from playground.tui.screens.pane_grid import PaneGrid
from playground.tui.sidebar.controls import Adjusted, Slider
from playground.tui.sidebar.panel import Sidebar
from playground.tui.state import AppState
from playground.tui.transcript.token_view import TokenView
from playground.tui.widgets.drawer import Drawer
from playground.tui.widgets.prompt import Prompt

Answer = TypeVar("Answer")

_MIN_WIDTH_FOR_SIDEBAR = 110
_COMMANDS = "playground.tui.commands"
_PRELOAD_DELAY_S = 0.7


class MainScreen(Screen[None], inherit_bindings=False):
    """The panes, the prompt, the sidebar and the actions that involve more than one of them."""

    BLANK = True
    AUTO_FOCUS = "Prompt"
    BINDINGS: ClassVar[list[BindingType]] = [*bindings(Where.ANYWHERE), *bindings(Where.TOKEN)]

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state = state
        self._sidebar_wanted: bool | None = None
        """Whether the user wants the sidebar. With None, it shows if there is room."""
        self.inspector = Inspector(state, self._room_for_card)
        self.drawer = Drawer(state)
        self.grid = PaneGrid(state, self._inspection_changed, self.drawer.sync)
        self.sidebar = Sidebar(state)
        self.prompt = Prompt(state)
        self.top_bar = TopBar(state, lambda: self.sidebar.display)
        self._hints = Hints(state)

    def compose(self) -> ComposeResult:
        self._update_sidebar_visibility()
        yield self.top_bar
        yield Horizontal(self.grid, self.sidebar, id="body")
        yield self.drawer
        yield self.prompt
        yield self._hints
        yield self.inspector

    def on_mount(self) -> None:
        startup, recorder = self.state.startup, self.state.recorder
        if recorder:
            recorder.warn = self._warn_of_history
            recorder.draft = lambda: well_formed(self.prompt.draft)
        self.set_timer(_PRELOAD_DELAY_S, self._start_imports)
        if startup.news:
            self.notify(startup.news)
        if startup.warning:
            self._warn_of_history(startup.warning)
        if startup.requests:
            self.call_after_refresh(self.action_command, "requests:open_given")
        elif startup.command:
            self.call_after_refresh(self.action_command, *startup.command)

    def on_resize(self) -> None:
        self._update_sidebar_visibility()

    @on(Adjusted)
    @on(PaneGrid.Changed)
    @on(events.DescendantFocus)
    def sync(self) -> None:
        """Bring every part of the screen up to date with the state."""
        hints, where = self._hints, self._where()
        panes = [self.grid.current.pane] if where is Where.PANE else self.state.workbench.panes
        hints.where, hints.maximised = where, self.grid.maximised
        hints.body = self.grid.current.body
        hints.cancellable = any(pane.running for pane in panes)
        for view in self.grid.views:
            view.body.keeps_cursor = where is Where.SLIDER and view is self.grid.current
        for part in (hints, self.top_bar, self.sidebar, self.grid, self.drawer, self.prompt):
            part.sync()
        self.state.touch()

    def on_screen_resume(self) -> None:
        self.inspector.hide(False)
        self.sync()

    def repaint(self) -> None:
        self.grid.repaint()
        self.sync()

    def on_paste(self, event: events.Paste) -> None:
        if isinstance(self.focused, TokenView):
            self.action_to_prompt()
            self.prompt.post_message(events.Paste(event.text))

    async def on_prompt_request_pasted(self, event: Prompt.RequestPasted) -> None:
        await self.action_command("requests:open_pasted", [event.text])

    def action_tune(self) -> None:
        self.sidebar.set_scope(self.grid.current.pane)
        self.show_sidebar(True)

    async def action_perform(self, name: str) -> bool:
        """Run an action by its id, wherever the focus is, or show why it is unavailable.

        Return whether it was handled.
        """
        action, view = ACTIONS[name], self.grid.current
        method = f"action_{action.call.partition('(')[0]}"
        if action.where is Where.SLIDER and not hasattr(self.sidebar.current, method):
            self.sidebar.select_param("temperature")
        targets: dict[Where, Widget] = {
            Where.PROMPT: self.prompt,
            Where.PANE: self.grid,
            Where.REPLY: view.body,
            Where.SIDEBAR: self.sidebar,
            Where.SLIDER: self.sidebar.current,
        }
        if action.where in (Where.REPLY, Where.TOKEN):
            self.grid.focus_pane(view.pane)
        elif action.where in (Where.SIDEBAR, Where.SLIDER):
            self.show_sidebar(True)
        if action.where is Where.TOKEN and not view.body.cursor:
            view.body.action_step(1)
        try:
            await self.check_available(name)
        except UsageError as error:
            warn(self, logged(error))
            return True
        return await self.app.run_action(action.call, targets.get(action.where, self))

    async def action_perform_on_token(self, name: str) -> None:
        """Run an action if the cursor is on a token, or else leave its key to other actions."""
        if not (isinstance(self.focused, TokenView) and self.focused.cursor):
            raise SkipAction
        await self.action_perform(name)

    async def check_available(self, name: str) -> None:
        """Raise `UsageError` if the action `name` cannot be done now."""
        if check := ACTIONS[name].check:
            await _awaited((await _import_command(check))(self))

    async def action_run_again(self) -> None:
        workbench = self.state.workbench
        if not self.sidebar.commit_input():
            return
        if latest_turn(workbench) and workbench.enabled:
            run_again(workbench)
        elif latest_turn(workbench) or self.prompt.text.strip():
            await self.prompt.action_run()
        else:
            self.action_to_prompt()

    async def action_command(self, name: str, arguments: Sequence[object] = ()) -> None:
        """Import and run a function of the `commands` package, named as "module:function"."""
        command = await _import_command(name)
        await self._run_or_warn(lambda: command(self, *arguments))

    async def _run_or_warn(self, work: Callable[[], object]) -> None:
        """Run `work`, and show a `UsageError` from it as a warning."""
        try:
            await _awaited(work())
        except UsageError as error:
            warn(self, logged(error))
        self.sync()

    def ask(self, dialog: Dialog[Answer], then: Callable[[Answer], object]) -> None:
        """Open a dialog, and pass its answer to `then` unless the user cancels."""

        async def answered(answer: Answer | None) -> None:
            if answer is not None:
                await self._run_or_warn(lambda: then(answer))

        self.app.push_screen(dialog, answered)

    async def show_other_panes(self) -> None:
        """Rebuild the grid after the workbench has opened another comparison or line-up."""
        self.drawer.show(None)
        self.grid.maximised = False
        await self.grid.reconcile()

    async def come_to_front(self) -> None:
        """Close every screen that covers the panes."""
        while self.app.screen is not self:
            await self.app.pop_screen()

    def action_close_drawer(self) -> None:
        self.drawer.show(None)

    def action_leave_parameters(self) -> None:
        view = self.grid.current
        if view.body.cursor and view.body.keeps_cursor:
            self.grid.focus_pane(view.pane)
        else:
            self.action_to_prompt()

    def action_add_pane(self) -> None:
        self.grid.action_add_pane()

    def action_to_prompt(self) -> None:
        self.set_focus(self.prompt)

    def action_cycle(self, by: int) -> None:
        views = [self.grid.current] if self.grid.maximised else self.grid.views
        areas: list[Widget] = [self.prompt, *views]
        if self.sidebar.display:
            areas.append(self.sidebar)
        inside = self.focused.ancestors_with_self if self.focused else []
        place = next((at for at, area in enumerate(areas) if area in inside), 0)
        place = (place + by) % len(areas)
        if place == 0:
            self.action_to_prompt()
        elif place <= len(views):
            self.grid.focus_pane(views[place - 1].pane)
        else:
            self.sidebar.focus_current()

    def action_parameters(self) -> None:
        self.show_sidebar(self._where() not in (Where.SIDEBAR, Where.SLIDER))

    def action_more_samplers(self) -> None:
        self.sidebar.show_rare()
        self.show_sidebar(True)

    def action_colours(self) -> None:
        self.state.coloured = not self.state.coloured
        self.repaint()

    def action_help(self) -> None:
        from playground.tui.dialogs.help import HelpScreen

        self.app.push_screen(HelpScreen(self.state))

    def action_palette(self) -> None:
        from playground.tui.dialogs.palette import Palette

        self.ask(Palette(self.state), self.action_perform)

    def _inspection_changed(self, view: TokenView) -> None:
        self.inspector.follow(view)
        self._hints.follow_cursor(view)

    def _start_imports(self) -> None:
        # In a worker, since keys and painting wait for the screen's own handlers.
        start_latest(self, "imports", _import_ahead)

    def _warn_of_history(self, text: str) -> None:
        self.notify(text, severity="warning", timeout=15)
        self.call_later(self.top_bar.sync)

    def _room_for_card(self) -> Size:
        """Return the area that the inspector may cover, which excludes a slider in use."""
        tuning = self._where() is Where.SLIDER
        return self.size.with_width(self.grid.region.right) if tuning else self.size

    def _where(self) -> Where:
        if isinstance(self.focused, TokenView):
            return Where.PANE
        if isinstance(self.focused, Slider):
            return Where.SLIDER
        return (
            Where.SIDEBAR
            if self.focused and self.sidebar in self.focused.ancestors
            else Where.PROMPT
        )

    def show_sidebar(self, shown: bool | None) -> None:
        """Show or hide the sidebar. With None, show it if there is room."""
        self._sidebar_wanted = shown
        self._update_sidebar_visibility()
        if shown:
            self.sidebar.focus_current()

    def _update_sidebar_visibility(self) -> None:
        wanted = self._sidebar_wanted
        shown = self.app.size.width >= _MIN_WIDTH_FOR_SIDEBAR if wanted is None else wanted
        if not shown and self._where() in (Where.SIDEBAR, Where.SLIDER):
            self.action_to_prompt()
        self.sidebar.display = shown
        self.top_bar.sync()


async def _awaited(outcome: object) -> None:
    if inspect.isawaitable(outcome):
        await outcome


async def _import_command(name: str) -> Callable[..., object]:
    """Return a "module:function" of `commands`, which is imported off the event loop."""
    command: Callable[..., object] = await asyncio.to_thread(
        pkgutil.resolve_name, f"{_COMMANDS}.{name}"
    )
    return command


async def _import_ahead() -> None:
    """Import what keys need while the user is still reading, so that none waits for an import."""
    commands = (
        f"{_COMMANDS}.{name}" for name in ("history", "analysis", "menu", "prompt", "requests")
    )
    for name in ("playground.client.call", *commands):
        await asyncio.to_thread(pkgutil.resolve_name, name)
