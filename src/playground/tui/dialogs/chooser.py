"""A dialog that narrows a list as the user types."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from playground.core.errors import UsageError
from playground.core.text import one_line, printable
from playground.tui.background import start_latest
from playground.tui.compat import wait_for_workers
from playground.tui.dialogs.dialog import Dialog
from playground.tui.widgets.bar import clip
from playground.tui.widgets.text_input import text_input

Result = TypeVar("Result")

_MOST_SHOWN = 200


class Item(NamedTuple):
    label: str
    aside: str = ""
    detail: str = ""
    """A second row."""


def match_rank(query: str, text: str) -> tuple[int, int] | None:
    """Lower is better: whole words first, then letters in order. None if it does not match."""
    words, text = query.lower().split(), text.lower()
    if all(word in text for word in words):
        return 0, sum(text.index(word) for word in words)
    at = start = text.find(words[0][0])
    for letter in "".join(words):
        if (at := text.find(letter, at) + 1) == 0:
            return None
    return 1, at - start


class Chooser(Dialog[Result]):
    HINTS: ClassVar[str] = "↑↓ choose · enter accept · esc close"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "accept", priority=True),
        Binding("up", "list('cursor_up')", priority=True),
        Binding("down", "list('cursor_down')", priority=True),
        Binding("pageup", "list('page_up')", priority=True),
        Binding("pagedown", "list('page_down')", priority=True),
    ]

    def __init__(self, title: str, placeholder: str) -> None:
        super().__init__()
        self._heading = title
        self._input = text_input(placeholder)
        self._list = OptionList(compact=True)
        self._list.can_focus = False
        self._message = Static(id="message")
        self._error = ""
        self._listed: str | None = None
        self._first: str | None = None
        """What to highlight until something is typed."""

    def items(self, query: str) -> Mapping[str, Item]:
        """What to offer for `query`, in order, by id."""
        raise NotImplementedError

    def accept(self, chosen: str | None, query: str) -> None:
        raise NotImplementedError

    def remark(self, query: str) -> str:
        return ""

    def search_for(self, query: str) -> None:
        self._input.value = query
        self._input.cursor_position = len(query)

    def complain(self, text: str) -> None:
        """Show an error or a question above the list, until the query changes."""
        self._error = text
        self._show_message(text)

    def _show_message(self, text: str) -> None:
        self._message.update(Content(printable(text)))
        self._message.display = bool(text)

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = Content(one_line(self._heading))
            dialog.border_subtitle = self.HINTS
            yield from (self._input, self._message, self._list)

    def on_resize(self) -> None:
        self.call_after_refresh(self.refill)

    async def on_input_changed(self) -> None:
        await self.typed()

    async def typed(self) -> None:
        await self.settled()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.accept(event.option.id, self._input.value)

    async def action_list(self, action: str) -> None:
        await self.settled()
        await self._list.run_action(action)

    async def action_accept(self) -> None:
        chosen = await self.settled()
        running = set(self.workers)
        self.accept(chosen, self._input.value)
        # A worker may be about to close the dialog, and the next key is meant for what follows.
        await wait_for_workers(set(self.workers) - running)

    async def settled(self) -> str | None:
        """What is highlighted, once the list has caught up with the typing."""
        if self._input.value != self._listed:
            self.refill()
        return self._highlighted

    @property
    def _highlighted(self) -> str | None:
        return self._list.highlighted_option.id if self._list.highlighted_option else None

    def refill(self) -> None:
        # More items may come while the user is moving down the list.
        kept = (
            self._highlighted
            if self._input.value == self._listed and self._list.highlighted
            else None
        )
        if self._first and not self._input.value and self._listed is None:
            kept = self._first
        if self._input.value != self._listed:
            self._error = ""
        self._listed = self._input.value
        every = list(self.items(self._listed.strip()).items())
        place = next((at for at, (name, _) in enumerate(every) if name == kept), 0)
        items = dict(every[max(0, place + 1 - _MOST_SHOWN) :][:_MOST_SHOWN])
        self._show_message(self._error or self.remark(self._listed.strip()))
        self._list.set_options(Option(self._row(item), id=name) for name, item in items.items())
        if items:
            self._list.highlighted = list(items).index(kept) if kept in items else 0

    def _row(self, item: Item) -> Content:
        width = max(20, self._list.size.width - 3)
        aside = clip(item.aside, max(16, width - cell_len(item.label) - 2))
        room = width - cell_len(aside)
        label = clip(item.label, room - 1)
        detail = (item.detail and f"\n  {clip(item.detail, width - 2)}", "dim")
        return Content.assemble(label, " " * (room - cell_len(label)), (aside, "dim"), detail)


class Menu(Chooser[Result]):
    """A fixed list."""

    def __init__(self, title: str, options: Sequence[tuple[Item, Result]], first: int = 0) -> None:
        super().__init__(title, "Search")
        self._options = options
        self._first = str(first)

    def items(self, query: str) -> Mapping[str, Item]:
        return narrowed({str(n): item for n, (item, _) in enumerate(self._options)}, query)

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(self._options[int(chosen)][1])


class Finder(Chooser[Result]):
    """A list that takes a while to get, since it comes from the disk."""

    def __init__(self, title: str, placeholder: str) -> None:
        super().__init__(title, placeholder)
        self._found: Mapping[str, Item] = {}
        self._found_for: str | None = None
        self._trouble = ""
        self._confirming: object = None

    async def find(self, query: str) -> Mapping[str, Item]:
        raise NotImplementedError

    def items(self, query: str) -> Mapping[str, Item]:
        return self._found

    def remark(self, query: str) -> str:
        return self._trouble

    async def on_mount(self) -> None:
        await self.typed()

    async def typed(self) -> None:
        if self._input.value != self._found_for:
            start_latest(self, "finding", self.look_again)

    async def look_again(self) -> None:
        query = self._input.value
        try:
            self._found, self._trouble = await self.find(query.strip()), ""
        except UsageError as error:
            self._found, self._trouble = {}, str(error)
        if query == self._input.value:
            self._found_for = query
            self.refill()

    async def settled(self) -> str | None:
        if self._input.value != self._found_for:
            self.workers.cancel_group(self, "finding")
            await self.look_again()
        return self._highlighted

    async def change(self, work: Awaitable[object]) -> None:
        """Do something that alters the list."""
        try:
            await work
        except UsageError as error:
            self.complain(str(error))
        else:
            self.complain("")
            await self.look_again()

    def confirmed(self, deed: object, question: str) -> bool:
        """True the second time in a row that it is asked."""
        again, self._confirming = deed == self._confirming, deed
        if again:
            self._confirming = None
        self.complain("" if again else question)
        return again


def narrowed(items: Mapping[str, Item], query: str) -> dict[str, Item]:
    if not query:
        return dict(items)
    ranks = {name: rank for name, item in items.items() if (rank := match_rank(query, item.label))}
    return {name: items[name] for name in sorted(ranks, key=ranks.__getitem__)}
