"""The requests screen: its table of calls, with the server above and the keys below."""

from collections.abc import Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from playground.core.comparison import Comparison
from playground.core.errors import UsageError
from playground.core.text import well_formed
from playground.reports.quantities import format_count
from playground.runs import SavedRun, kind_named
from playground.tui.actions import Task, Where
from playground.tui.bar import Span, clip, spread, width_of
from playground.tui.call_list import MOST_LISTED, CallList
from playground.tui.calls.table import CallTable
from playground.tui.dialogs.chooser import Chooser, Item
from playground.tui.errors import logged
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import (
    HintTable,
    ToolScreen,
    own_tab,
    screen_bindings,
)

_SHARED = {"requests": "dismiss", "help": "help", "palette": "palette"}
_POLL_S = 0.5


class CallSearch(Chooser[str]):
    def __init__(self, query: str) -> None:
        super().__init__("Search the calls", "Words from any message, the reply or the model")
        self.search_for(query)

    def items(self, query: str) -> Mapping[str, Item]:
        return {"words": Item(f"Show the calls that have {query}" if query else "Show every call")}

    def accept(self, chosen: str | None, query: str) -> None:
        self.dismiss(well_formed(query.strip()))


class CallsScreen(ToolScreen[Comparison]):
    """Its result is the call to open in the panes."""

    WHERE, TASK, SHARED = Where.CALLS, Task.CALLS, _SHARED
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", priority=True),
        *screen_bindings(Where.CALLS, _SHARED),
    ]

    def __init__(self, main: MainScreen, calls: CallList) -> None:
        super().__init__(main)
        self._list = calls
        self._table = CallTable(self.state, calls)

    def compose(self) -> ComposeResult:
        yield from (self._bars[0], self._table, self._bars[1])

    async def on_mount(self) -> None:
        await self._reload()
        self.set_interval(_POLL_S, self._reload)  # another process may be the one that serves

    async def action_back(self) -> None:
        """Show all the calls again, or else go back to the panes."""
        if self._list.query or self._list.only_failed:
            self._list.query, self._list.only_failed = "", False
            await self._reload()
        else:
            self.dismiss()

    async def action_open_call(self) -> None:
        if call := self._list.chosen:
            self._list.choose(self._list.place, follows=False)
            try:
                self.dismiss(await self._list.load(call.id))
            except UsageError as error:
                self.warn(logged(error))

    async def action_call_trace(self) -> None:
        if call := self._list.chosen:
            try:
                trace = await self._list.load_trace(call.id)
            except UsageError as error:
                self.warn(logged(error))
                return
            self.dismiss()
            run = SavedRun(kind_named("trace"), None, trace)
            self.main.call_later(self.main.action_command, "traces:open_saved", [run])

    def action_mark_call(self) -> None:
        if call := self._list.chosen:
            self._list.marked ^= {call.id}
            self._list.choose(self._list.place + 1, follows=False)
            self._sync()

    def action_mark_calls(self) -> None:
        listed = {call.id for call in self._list.calls}
        self._list.marked = set() if listed <= self._list.marked else listed | self._list.marked
        self._sync()

    async def action_failed_calls(self) -> None:
        self._list.only_failed = not self._list.only_failed
        await self._reload()

    def action_search_calls(self) -> None:
        async def search(query: str) -> None:
            self._list.query = query
            await self._reload()

        self.main.ask(CallSearch(self._list.query), search)

    async def action_serve(self) -> None:
        await self.action_command("calls:serve")
        self._sync()

    async def _reload(self) -> None:
        try:
            await self._list.reload()
            self._table.problem = ""
        except UsageError as error:
            self._table.problem = str(error)
        self._sync()

    def _sync(self) -> None:
        self._table.draw()
        for bar in self._bars:
            bar.sync()

    def _draw_top(self, width: int) -> list[Span]:
        styles, calls, count = self.state.styles, self._list, len(self._list.calls)
        left = own_tab(self.state, "requests")
        kinds = [*filter(None, ["failed" * calls.only_failed, calls.query and f'"{calls.query}"'])]
        if kinds:
            left.append(Span(f"  {clip(' '.join(kinds), 20)}", styles.warning, "screen.back"))
        words = f"latest {count:,}" if count == MOST_LISTED else format_count(count, "call")
        right = [Span(f"{len(calls.marked):,} marked · " if calls.marked else "", styles.primary)]
        right.append(Span(f"{words} ", styles.muted))
        if calls.server:
            address = clip(f"● {calls.server.url}", width - width_of([*left, *right]) - 3)
            right.insert(0, Span(f"{address}  ", styles.success))
        return spread(left, Span(" ", styles.text), right, width)

    def _hints(self) -> HintTable:
        calls = self._list
        return {
            ("open_call", "open in panes"): calls.calls,
            ("mark_call", "mark"): calls.calls,
            ("calls_to_set", "add to a set"): calls.calls,
            ("call_trace", "trace"): calls.calls,
            ("serve", "stop" if calls.server else "serve"): True,
            ("search_calls", "search"): calls.calls,
            ("failed_calls", "failed"): calls.calls,
            ("requests", "panes"): True,
        }
