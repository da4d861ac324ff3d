"""The panes in a grid, painted once a frame, and the actions on the current one."""

import math
from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container
from textual.message import Message

from playground.core.errors import UsageError
from playground.core.params import EFFORT
from playground.core.request import ModelRef
from playground.session.conversation import latest_turn, retry, run_again
from playground.session.pane import Pane
from playground.tui.actions import Where
from playground.tui.errors import logged
from playground.tui.keymap import bindings
from playground.tui.state import AppState
from playground.tui.transcript.token_view import TokenView
from playground.tui.widgets.pane_view import PaneView

_FRAME_S = 1 / 30
# A key has to wait while a frame is painted, so a frame paints only a few panes.
_PANES_PER_FRAME = 4
_COMFORTABLE_WIDTH, _COMFORTABLE_HEIGHT, _LEAST_HEIGHT = 34, 8, 4


def grid_columns(count: int, width: int, height: int) -> int:
    """Return the most columns at which `count` panes stay readable."""

    def comfort(columns: int) -> float:
        rows = math.ceil(count / columns)
        return min(1, width / columns / _COMFORTABLE_WIDTH, height / rows / _COMFORTABLE_HEIGHT)

    return max((math.ceil(count / rows) for rows in range(1, count + 1)), key=comfort)


def _prepare(pane: Pane) -> None:
    pane.describe()
    if not pane.tree.turns:  # a saved conversation may only be there to be read
        pane.warm_up()


class PaneGrid(Container):
    """Holds a `PaneView` for each of the workbench's panes."""

    BLANK = True
    BINDINGS: ClassVar[list[BindingType]] = bindings(Where.PANE)

    class Changed(Message):
        """Something that the rest of the screen shows has changed, other than a reply's text."""

    def __init__(
        self,
        state: AppState,
        inspection_changed: Callable[[TokenView], None],
        frame_painted: Callable[[], None],
    ) -> None:
        super().__init__()
        self._frame_painted = frame_painted
        self._state = state
        self._workbench = state.workbench
        self._inspection_changed = inspection_changed
        self._views = {
            pane: PaneView(state, pane, inspection_changed) for pane in self._workbench.panes
        }
        self._current = self._workbench.panes[0]
        self._stale: dict[Pane, None] = {}
        """The panes that need painting, in order."""
        self._pane_states: object = None
        self._odd_frame = False
        self.maximised = False

    @property
    def views(self) -> list[PaneView]:
        return [self._views[pane] for pane in self._workbench.panes if pane in self._views]

    @property
    def current(self) -> PaneView:
        """The view of the pane that has focus, or had it last."""
        focused = self.screen.focused
        if isinstance(focused, TokenView) and focused.pane in self._views:
            self._current = focused.pane
        return self._views[self._current]

    def compose(self) -> ComposeResult:
        yield from self.views

    def on_mount(self) -> None:
        self._frames = self.set_interval(_FRAME_S, self._paint_frame, pause=True)
        self._workbench.listeners.append(self._mark_stale)
        for pane in self._workbench.panes:
            self.call_after_refresh(_prepare, pane)  # the first frame comes before any import

    def on_unmount(self) -> None:
        self._workbench.listeners.remove(self._mark_stale)

    def on_resize(self) -> None:
        self._lay_out()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        self.current.scroll_visible(animate=False)

    def sync(self) -> None:
        for view in self.views:
            view.sync()

    def repaint(self) -> None:
        for view in self.views:
            view.body.repaint()

    def focus_pane(self, pane: Pane) -> None:
        self._current = pane
        self.screen.set_focus(self._views[pane].body)
        self._lay_out()

    def action_go(self, number: int) -> None:
        if number <= len(self._workbench.panes):
            self.focus_pane(self._workbench.panes[number - 1])

    async def action_cancel(self) -> None:
        view = self.current
        if view.pane.running:
            view.pane.cancel()
        elif view.body.inspected or view.body.selected_text:
            view.body.clear_cursor()
        else:
            await self.run_action("screen.close_drawer")

    def action_run_pane(self) -> None:
        view = self.current
        try:
            if turn := view.body.chosen_turn:
                retry(self._workbench, view.pane, turn)
            else:
                run_again(self._workbench, [view.pane])
        except UsageError as error:
            self.notify(logged(error))

    def action_get_probabilities(self) -> None:
        pane = self.current.pane
        if effort := self._workbench.effort_for_probabilities(pane):
            pane.overrides[EFFORT] = effort
            self.post_message(self.Changed())
            if latest_turn(self._workbench):
                self.action_run_pane()
        else:
            self.notify("No setting would change this pane's probabilities.")

    def action_enter_key(self) -> None:
        from playground.tui.dialogs.model_picker import ApiKeyDialog

        registry, provider = self._workbench.registry, self.current.pane.model.provider

        def entered(saved: bool | None) -> None:
            for pane in self._workbench.panes:
                if saved and pane.model.provider == provider:
                    pane.describe()

        try:
            takes_key = registry.provider(provider).slot is not None
        except UsageError:
            takes_key = False
        if takes_key:
            self.app.push_screen(ApiKeyDialog(registry, provider), entered)
        else:
            self.notify(f"{provider} takes no key.")

    def action_enable(self) -> None:
        self._workbench.toggle(self.current.pane)

    def action_maximise(self) -> None:
        self.maximised = not self.maximised
        self.focus_pane(self.current.pane)
        self.post_message(self.Changed())

    async def action_move(self, by: int) -> None:
        pane = self.current.pane
        self._workbench.move(pane, by)
        await self.reconcile(pane)

    async def action_duplicate(self) -> None:
        await self._open_pane(lambda: self._workbench.duplicate(self.current.pane))

    async def action_reopen(self) -> None:
        await self._open_pane(self._workbench.reopen)

    def action_add_pane(self) -> None:
        self._pick_model("Add a pane", self._workbench.add)

    def action_change_model(self) -> None:
        pane = self.current.pane
        self._pick_model("Change the model", lambda model: self._workbench.replace(pane, model))

    async def action_close(self) -> None:
        panes, pane = self._workbench.panes, self.current.pane
        if len(panes) == 1:
            key = self._state.keymap.label("change_model")
            self.notify(f"The last pane stays. Press {key} to change its model.")
            return
        place = panes.index(pane)
        self._workbench.remove(pane)
        await self.reconcile(panes[min(place, len(panes) - 1)])

    def _pick_model(self, title: str, make: Callable[[ModelRef], Pane]) -> None:
        from playground.tui.dialogs.model_picker import ModelPicker

        async def picked(model: ModelRef | None) -> None:
            if model:
                await self._open_pane(lambda: make(model))

        self.app.push_screen(ModelPicker(self._state, title), picked)

    async def _open_pane(self, make: Callable[[], Pane]) -> None:
        try:
            pane = make()
        except UsageError as error:
            self.notify(logged(error), severity="warning")
            return
        self.maximised = False
        await self.reconcile(pane)

    async def reconcile(self, current: Pane | None = None) -> None:
        """Make the widgets match the workbench's panes."""
        current = current or self._workbench.panes[0]
        panes, had_focus = self._workbench.panes, isinstance(self.screen.focused, TokenView)
        gone = [self._views.pop(pane) for pane in list(self._views) if pane not in panes]
        new = {
            p: PaneView(self._state, p, self._inspection_changed)
            for p in panes
            if p not in self._views
        }
        self._views |= new
        self._current = current
        for pane in new:
            _prepare(pane)
        async with self.batch():
            await self.mount_all(new.values())
            if had_focus:
                self.focus_pane(current)
            for view in gone:
                view.body.clear_cursor()
                view.body.release_mouse()
            await self.remove_children(gone)
            self.sort_children(key=lambda view: self.views.index(view))  # type: ignore[arg-type]
            self._lay_out()
        self.post_message(self.Changed())

    def _lay_out(self) -> None:
        shown = [self._views[self._current]] if self.maximised else self.views
        width, height = self.outer_size
        columns = grid_columns(len(shown), width, height)
        rows = math.ceil(len(shown) / columns)
        in_last_row = len(shown) - (rows - 1) * columns
        # A short last row spreads out, so the grid needs columns that both kinds of row divide.
        tracks = math.lcm(columns, in_last_row)
        self.styles.grid_size_columns = tracks
        self.set_class(rows > 1 and height < rows * _LEAST_HEIGHT, "-overflowing")
        for view in self.views:
            view.display = view in shown
            share = in_last_row if view in shown[-in_last_row:] else columns
            view.styles.column_span = tracks // share

    def _mark_stale(self, pane: Pane) -> None:
        if not self._stale:
            self._frames.resume()
        self._stale[pane] = None

    def _paint_frame(self) -> None:
        if not self.app.is_running:  # it is closing, and the drawer or the card may have gone
            return
        panes, self._odd_frame = self._workbench.panes, not self._odd_frame
        crowded = len(self._stale) > _PANES_PER_FRAME
        # Under load, paint only every other frame.
        if self._odd_frame and (crowded or self._workbench.registry.decoding):
            return
        for pane in list(self._stale)[: max(_PANES_PER_FRAME, len(self._stale) // 4)]:
            del self._stale[pane]
            if view := self._views.get(pane):
                view.paint_frame()
                if pane.running:  # a waiting pane's clock ticks without events
                    self._stale[pane] = None
        self._frame_painted()
        pane_states = [(p.running, p.enabled, p.capabilities, p.tree.current) for p in panes]
        if pane_states != self._pane_states:
            self._pane_states = pane_states
            self.post_message(self.Changed())
        if not self._stale:
            self._frames.pause()
