"""The sidebar, which sets parameters for all panes or for one."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from playground.core.capabilities import Capabilities
from playground.core.params import PARAMS, Param
from playground.core.request import Mode
from playground.core.settings import Settings
from playground.core.text import printable
from playground.session.pane import Pane
from playground.session.parameter_scope import ParameterScope
from playground.tui.actions import Where
from playground.tui.keymap import bindings
from playground.tui.sidebar.controls import Choice, Control, Field, ParamChoice, Slider, param_field
from playground.tui.state import AppState

_ORDER_HELP = "In turn, one model runs at a time and other local ones are unloaded."
_MORE_HELP = "Bias by text, top-n-sigma, XTC and DRY. One that is set stays in view."


class Sidebar(Vertical):
    """The column of controls, with an explanation of the current one beneath."""

    BINDINGS: ClassVar[list[BindingType]] = bindings(Where.SIDEBAR)

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self._workbench = state.workbench
        self.scope = ParameterScope(state.workbench)
        self._explanation = Static(id="explanation")
        self._chooser = Choice(
            state, "Parameters", self._scopes, self._pick_scope, self._scope_help
        )
        self._params = [_control(state, param, self.scope) for param in PARAMS.values()]
        pairs = zip(PARAMS.values(), self._params, strict=True)
        self._rare = {param: control for param, control in pairs if param.rare}
        self._shows_rare = False
        prefill = Field(
            "prefill",
            "none",
            read=self.scope.prefill,
            write=self.scope.set_prefill,
            explain=self._prefill_help,
        )
        self._editor_key = state.keymap.label("editor")
        prefill.unused = lambda: self.scope.all_lack(self._takes_prefill)
        self._common: list[Choice | Field] = [
            Choice(state, "mode", self._modes, self._pick_mode, self._mode_help),
            Field("system", "none", self.scope.system, self.scope.set_system, self._system_help),
            prefill,
            Choice(state, "run", self._orders, self._pick_order, lambda: _ORDER_HELP),
        ]
        usual = [control for control in self._params if control not in self._rare.values()]
        more = Choice(state, "more", self._more, self._pick_more, lambda: _MORE_HELP)
        self._controls = [self._chooser, *usual, *self._common, more, *self._rare.values()]
        self._last: Slider | Field | Choice = self._params[0]

    def compose(self) -> ComposeResult:
        yield self._chooser
        with VerticalScroll(can_focus=False):
            self._common[0].add_class("-section")
            yield from self._controls[1:]
        yield self._explanation

    @property
    def current(self) -> Slider | Field | Choice:
        """The control that has focus, or had it last."""
        focused = self.screen.focused
        self._last = next((c for c in self._controls if _focusable(c) is focused), self._last)
        return self._last

    def focus_current(self) -> None:
        self.screen.set_focus(_focusable(self.current if self.current.display else self._params[0]))

    def set_scope(self, pane: Pane | None) -> None:
        """Make the controls apply to one pane, or with None to all of them."""
        self.scope.pane = pane
        for field in self.query(Field):
            field.reload()
        self.sync()

    def commit_input(self) -> bool:
        """Apply what is being typed in the current control. Return whether it is valid."""
        control = self.current
        if isinstance(control, Field):
            control.commit()
        problem = control.problem
        if isinstance(control, Slider):
            control.finish_typing(keep=True)
        elif problem:
            self.notify(problem, severity="warning")
        return not problem

    def sync(self) -> None:
        if self.scope.pane not in self._workbench.panes:
            self.scope.pane = None
        for param, control in self._rare.items():
            in_use = self.scope.value(param) is not None or control is self.current
            control.display = self._shows_rare or in_use
        for control in self._controls:
            control.sync()
        explained: Control = self.current if self.has_focus_within else self._chooser
        text = Content(printable(explained.problem or explained.explain()))
        if text != self._explanation.content:
            self._explanation.update(text)
        self._explanation.set_class(bool(explained.problem), "-wrong")

    def action_walk(self, by: int) -> None:
        shown = [c for c in self._controls if c.display or c is self.current]
        self._last = shown[(shown.index(self.current) + by) % len(shown)]
        self.screen.set_focus(_focusable(self._last))

    async def action_leave(self) -> None:
        control = self.current
        if not (isinstance(control, Slider) and control.finish_typing(keep=False)):
            await self.run_action("screen.leave_parameters")

    async def action_apply(self) -> None:
        control = self.current
        if not (isinstance(control, Slider) and control.finish_typing(keep=True)):
            await self.run_action("screen.run_again")

    def select_param(self, name: str) -> None:
        """Make a parameter's control the one that the sidebar focuses next."""
        self._last = self._params[list(PARAMS).index(name)]
        if self.has_focus_within:
            self.screen.set_focus(_focusable(self._last))

    def _more(self) -> tuple[Sequence[str], int]:
        return ["hide", "show"], self._shows_rare

    def _pick_more(self, number: int) -> None:
        self._shows_rare = bool(number)
        self.sync()

    def show_rare(self) -> None:
        self._pick_more(True)
        self.select_param(next(iter(self._rare)).name)

    def _orders(self) -> tuple[Sequence[str], int]:
        return ["together", "in turn"], self._workbench.limiter.sequential

    def _pick_order(self, number: int) -> None:
        self._workbench.limiter.sequential = bool(number)

    def _system_help(self) -> str:
        own = [str(n) for n, pane in enumerate(self._workbench.panes, 1) if pane.system is not None]
        whom = f"all panes but {', '.join(own)}" if own else "all panes"
        whom = "this pane alone" if self.scope.pane else whom
        return f"The system prompt, for {whom}. {self._editor_key} opens it in your editor."

    def _scopes(self) -> tuple[Sequence[str], int]:
        panes = self._workbench.panes
        chosen = panes.index(self.scope.pane) + 1 if self.scope.pane in panes else 0
        names = [f"pane {n}" if n == chosen else str(n) for n in range(1, len(panes) + 1)]
        return ["all" if chosen else "all panes", *names], chosen

    def _pick_scope(self, number: int) -> None:
        self.set_scope(self._workbench.panes[number - 1] if number else None)

    def _scope_help(self) -> str:
        if self.scope.pane:
            return f"Changes are for {self.scope.pane.title} alone. The rest follows all panes."
        return "Changes are for all panes. Brackets show a default that is in force."

    @property
    def _mode(self) -> Mode:
        return self._workbench.settings_for(self.scope.pane).mode or Mode.CHAT

    def _modes(self) -> tuple[Sequence[str], int]:
        modes = self._offered_modes()
        return modes, modes.index(self._mode)

    def _offered_modes(self) -> list[Mode]:
        def offered(mode: Mode) -> bool:
            return not self.scope.all_lack(lambda model: mode in model.modes)

        return [mode for mode in Mode if mode is self._mode or offered(mode)]

    def _pick_mode(self, number: int) -> None:
        pane = self.scope.pane  # the mode is shared, unless a sweep or a flag gave the pane its own
        owner = pane if pane and pane.setup.mode else None
        self._workbench.change(owner, Settings(mode=self._offered_modes()[number]))

    def _mode_help(self) -> str:
        text = "Chat uses each model's template. Completion continues the raw text."
        panes = self.scope.lacking(lambda model: Mode.COMPLETION in model.modes)
        return f"No completion mode for {panes}. {text}" if panes else text

    def _takes_prefill(self, model: Capabilities) -> bool:
        return model.prefill or self._mode is Mode.COMPLETION

    def _prefill_help(self) -> str:
        text = "Every reply starts with this text, and goes on from it."
        panes = self.scope.lacking(self._takes_prefill)
        return f"No prefill for {panes}. {text}" if panes else text


def _control(state: AppState, param: Param, scope: ParameterScope) -> Slider | Field | Choice:
    if param.slider:
        return Slider(state, param, param.slider, scope)
    return ParamChoice(state, param, scope) if param.choices else param_field(param, scope)


def _focusable(control: Widget) -> Widget:
    return control.input if isinstance(control, Field) else control
