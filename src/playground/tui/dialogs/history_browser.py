"""Searching history, and opening, renaming or deleting what it finds."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from playground.core.errors import UsageError
from playground.core.text import well_formed
from playground.history.entries import Entry
from playground.session.recorder import Recorder
from playground.tui.dialogs.chooser import Chooser, Finder, Item

_FILE = "file"
_MOST_LISTED = 60


class NameDialog(Chooser[str]):
    """Asks for a history entry's new name."""

    def __init__(self, title: str) -> None:
        super().__init__("Rename", title)

    def items(self, query: str) -> Mapping[str, Item]:
        return {"name": Item(f"Call it {query}" if query else "Call it by its first prompt")}

    def accept(self, chosen: str | None, query: str) -> None:
        self.dismiss(well_formed(query.strip()))


class HistoryBrowser(Finder[int | Path]):
    """Chooses a comparison to open: the id of a history entry, or the path of a JSON export."""

    HINTS = "enter open · ctrl+r rename · ctrl+d delete · esc close"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "rename", priority=True),
        Binding("ctrl+d", "delete", priority=True),
    ]

    def __init__(self, recorder: Recorder | None) -> None:
        super().__init__("History", "Search prompts and replies, or type the path of a JSON export")
        self._recorder = recorder

    async def find(self, query: str) -> Mapping[str, Item]:
        if query.lower().endswith(".json"):
            return {_FILE: Item(query, "open this file")}
        if self._recorder is None:
            raise UsageError("History is switched off. A JSON export can still be opened.")
        entries = await self._recorder.query(
            lambda history: history.find(well_formed(query), _MOST_LISTED)
        )
        if not entries:
            raise UsageError("Nothing has all these words." if query else "Nothing is saved yet.")
        return {str(entry.id): self._item(entry) for entry in entries}

    def status_message(self, query: str) -> str:
        problem = self._recorder.problem if self._recorder else ""
        return f"Nothing is being saved. {problem}" if problem else super().status_message(query)

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(Path(query.strip()) if chosen == _FILE else int(chosen))

    async def action_rename(self) -> None:
        chosen, recorder = await self.current_choice(), self._recorder
        if not (recorder and chosen and chosen != _FILE):
            return

        async def named(name: str | None) -> None:
            if name is not None:
                await self.change(recorder.rename(int(chosen), name))

        self.app.push_screen(NameDialog(self._found[chosen].label), named)

    async def action_delete(self) -> None:
        chosen, recorder = await self.current_choice(), self._recorder
        if recorder and chosen and chosen != _FILE:
            question = f'Press ctrl+d again to delete "{self._found[chosen].label}" for good.'
            if self.confirmed(chosen, question):
                await self.change(recorder.delete(int(chosen)))

    def _item(self, entry: Entry) -> Item:
        is_open = self._recorder and self._recorder.number == entry.id
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.updated))
        models = ", ".join(model.rpartition("/")[2] for model in entry.models)
        return Item(entry.title, "open now" if is_open else when, entry.match or models)
