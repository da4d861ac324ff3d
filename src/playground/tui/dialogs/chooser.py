"""A dialog that narrows a list as the user types."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from playground.core.errors import UsageError
from playground.tui.background import start_latest
from playground.tui.bar import clip
from playground.tui.compat import PatchedOptionList, wait_for_workers
from playground.tui.dialogs.dialog import Dialog, Note, frame
from playground.tui.errors import logged
from playground.tui.widgets.text_input import text_input

Result = TypeVar("Result")

_MOST_SHOWN = 200


class Item(NamedTuple):
    """One entry of a chooser's list."""

    label: str
    aside: str = ""
    detail: str = ""
    """Text for a second row, under the label."""


def match_rank(query: str, text: str) -> tuple[int, int] | None:
    """Return a sort key that puts whole words before scattered letters, or None for no match."""
    words, text = query.lower().split(), text.lower()
    if all(word in text for word in words):
        return 0, sum(text.index(word) for word in words)
    at = start = text.find(words[0][0])
    for letter in "".join(words):
        if (at := text.find(letter, at) + 1) == 0:
            return None
    return 1, at - start


class Chooser(Dialog[Result]):
    """A dialog with a search field above a list. Subclasses define `items` and `accept`."""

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
        self._list = PatchedOptionList(compact=True)
        self._list.can_focus = False
        self._message = Note("message")
        self._error = ""
        self._listed_query: str | None = None
        self._first: str | None = None
        """The id of the item to highlight until something is typed."""

    def items(self, query: str) -> Mapping[str, Item]:
        """Return the items to list for `query`, in order, keyed by id."""
        raise NotImplementedError

    def accept(self, chosen: str | None, query: str) -> None:
        """Act on the chosen item's id, which is None if the list is empty."""
        raise NotImplementedError

    def status_message(self, query: str) -> str:
        """Return the message to show above the list when there is no error."""
        return ""

    def search_for(self, query: str) -> None:
        self._input.value = query
        self._input.cursor_position = len(query)

    def show_error(self, text: str) -> None:
        """Show an error or a question above the list, until the query changes."""
        self._error = text
        self._message.show(text)

    def compose(self) -> ComposeResult:
        yield frame(self._heading, self.HINTS, self._input, self._message, self._list)

    def on_resize(self) -> None:
        self.call_after_refresh(self.refill)

    async def on_input_changed(self) -> None:
        await self._query_changed()

    async def _query_changed(self) -> None:
        await self.current_choice()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if event.option in self._list.options:  # unless the list has changed since the click
            self.accept(event.option.id, self._input.value)

    async def action_list(self, action: str) -> None:
        await self.current_choice()
        await self._list.run_action(action)

    async def action_accept(self) -> None:
        chosen = await self.current_choice()
        running = set(self.workers)
        self.accept(chosen, self._input.value)
        # A worker may be about to close the dialog, and the next key is meant for what follows.
        await wait_for_workers(set(self.workers) - running)

    async def current_choice(self) -> str | None:
        """Bring the list up to date with the query, and return the highlighted item's id."""
        if self._input.value != self._listed_query:
            self.refill()
        return self._highlighted

    @property
    def _highlighted(self) -> str | None:
        return self._list.highlighted_option.id if self._list.highlighted_option else None

    def refill(self) -> None:
        """Rebuild the list for the current query."""
        # More items may come while the user is moving down the list.
        kept = (
            self._highlighted
            if self._input.value == self._listed_query and self._list.highlighted
            else None
        )
        if self._first and not self._input.value and self._listed_query is None:
            kept = self._first
        if self._input.value != self._listed_query:
            self._error = ""
        self._listed_query = self._input.value
        every = list(self.items(self._listed_query.strip()).items())
        place = next((at for at, (name, _) in enumerate(every) if name == kept), 0)
        items = dict(every[max(0, place + 1 - _MOST_SHOWN) :][:_MOST_SHOWN])
        self._message.show(self._error or self.status_message(self._listed_query.strip()))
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
    """A chooser over a fixed list of options."""

    def __init__(self, title: str, options: Sequence[tuple[Item, Result]], first: int = 0) -> None:
        super().__init__(title, "Search")
        self._options = options
        self._first = str(first)

    def items(self, query: str) -> Mapping[str, Item]:
        return filter_items({str(n): item for n, (item, _) in enumerate(self._options)}, query)

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(self._options[int(chosen)][1])


class Finder(Chooser[Result]):
    """A chooser whose items are loaded in the background, such as from the disk."""

    def __init__(self, title: str, placeholder: str) -> None:
        super().__init__(title, placeholder)
        self._found: Mapping[str, Item] = {}
        self._found_query: str | None = None
        self._find_error = ""
        self._confirming: object = None

    async def find(self, query: str) -> Mapping[str, Item]:
        """Load the items for `query`, or raise `UsageError` to say why there are none."""
        raise NotImplementedError

    def items(self, query: str) -> Mapping[str, Item]:
        return self._found

    def status_message(self, query: str) -> str:
        return self._find_error

    async def on_mount(self) -> None:
        await self._query_changed()

    async def _query_changed(self) -> None:
        if self._input.value != self._found_query:
            start_latest(self, "finding", self._reload)

    async def _reload(self) -> None:
        query = self._input.value
        try:
            found, problem = await self.find(query.strip()), ""
        except UsageError as error:
            found, problem = {}, logged(error)
        if query == self._input.value:
            self._found, self._find_error, self._found_query = found, problem, query
            self.refill()

    async def current_choice(self) -> str | None:
        if self._input.value != self._found_query:
            self.workers.cancel_group(self, "finding")
            await self._reload()
        return self._highlighted

    async def change(self, work: Awaitable[object]) -> None:
        """Await work that alters the items, then reload them or show its error."""
        try:
            await work
        except UsageError as error:
            self.show_error(logged(error))
        else:
            self.show_error("")
            await self._reload()

    def confirmed(self, target: object, question: str) -> bool:
        """Ask `question`, and return True when called for the same `target` twice in a row."""
        again, self._confirming = target == self._confirming, target
        if again:
            self._confirming = None
        self.show_error("" if again else question)
        return again


def filter_items(items: Mapping[str, Item], query: str) -> dict[str, Item]:
    """Return the items whose labels match `query`, best first."""
    if not query:
        return dict(items)
    ranks = {name: rank for name, item in items.items() if (rank := match_rank(query, item.label))}
    return {name: items[name] for name in sorted(ranks, key=ranks.__getitem__)}
