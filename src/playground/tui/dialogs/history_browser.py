"""Searching history, and opening, renaming or deleting what it finds."""

import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from playground.core.errors import UsageError
from playground.core.text import well_formed
from playground.history.entries import FOLDED_KIND, Entry, History
from playground.reports.quantities import format_count
from playground.runs import list_runs
from playground.session.recorder import Recorder
from playground.tui.background import start_latest
from playground.tui.dialogs.chooser import Chooser, Finder, Item

_NEW, _FILE, _FOLDED = "new", "file", "folded"
_MOST_LISTED = 60


class NameDialog(Chooser[str]):
    """Asks for a history entry's new name."""

    def __init__(self, title: str) -> None:
        super().__init__("Rename", title)

    def items(self, query: str) -> Mapping[str, Item]:
        return {"name": Item(f"Call it {query}" if query else "Call it by its first prompt")}

    def accept(self, chosen: str | None, query: str) -> None:
        self.dismiss(well_formed(query.strip()))


class HistoryBrowser(Finder[int | Path | str]):
    """Chooses a run to open: the ID of an entry of history, or the path of a JSON export."""

    HINTS = "enter open · ctrl+r rename · ctrl+d delete · esc close"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "rename", priority=True),
        Binding("ctrl+d", "delete", priority=True),
    ]

    def __init__(self, recorder: Recorder | None, kind: str, title: str, new: Item | None) -> None:
        """It lists every kind of run unless `kind` names one. The item `new` gives the query."""
        of_file = "" if kind else ", or type the path of a JSON export"
        super().__init__(title, f"Search by words or by ID{of_file}")
        self._recorder, self._kind, self._takes_files = recorder, kind, not kind
        self._new = {_NEW: new} if new else {}
        self._titles: dict[str, str] = {}

    async def find(self, query: str) -> Mapping[str, Item]:
        if self._takes_files and query.lower().endswith(".json"):
            return {_FILE: Item(query, "open this file")}
        saved = await self._recorder.query(partial(self._search, query)) if self._recorder else {}
        if items := {**saved, **self._new} if query else {**self._new, **saved}:
            return items
        if self._recorder is None:
            raise UsageError("History is switched off. A JSON export can still be opened.")
        raise UsageError("Nothing has all these words." if query else "Nothing is saved yet.")

    def _search(self, query: str, history: History) -> dict[str, Item]:
        entries = list_runs(history, well_formed(query), _MOST_LISTED, self._kind)
        if query.isdecimal() and len(query) < 13:
            entries[:0] = list_runs(history, "", 1, self._kind, int(query))
        self._titles |= {str(entry.id): entry.title for entry in entries}
        digits = max((len(str(entry.id)) for entry in entries), default=0)
        kinds = max((len(entry.kind) for entry in entries), default=0)
        items = {
            str(entry.id): self._item(entry, f"{entry.kind:{kinds}}  {entry.id:>{digits}}")
            for entry in entries
        }
        if not (query or self._kind) and (count := history.count_folded()):
            items[_FOLDED] = Item(format_count(count, f"served {FOLDED_KIND}"), "enter lists them")
        return items

    def status_message(self, query: str) -> str:
        problem = self._recorder.problem if self._recorder else ""
        return f"Nothing is being saved. {problem}" if problem else super().status_message(query)

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen == _FOLDED:
            self._kind = FOLDED_KIND
            start_latest(self, "finding", self._reload)
        elif chosen == _FILE:
            self.dismiss(Path(query.strip()))
        elif chosen:
            self.dismiss(query.strip() if chosen == _NEW else int(chosen))

    async def action_rename(self) -> None:
        chosen, recorder = await self.current_choice(), self._recorder
        if not (recorder and chosen and chosen.isdecimal()):
            return

        async def named(name: str | None) -> None:
            if name is not None:
                await self.change(recorder.rename(int(chosen), name))

        self.app.push_screen(NameDialog(self._titles[chosen]), named)

    async def action_delete(self) -> None:
        chosen, recorder = await self.current_choice(), self._recorder
        if recorder and chosen and chosen.isdecimal():
            question = f'Press ctrl+d again to delete "{self._titles[chosen]}" for good.'
            if self.confirmed(chosen, question):
                await self.change(recorder.delete(int(chosen)))

    def _item(self, entry: Entry, columns: str) -> Item:
        is_open = self._recorder and self._recorder.number == entry.id
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.updated))
        models = ", ".join(model.rpartition("/")[2] for model in entry.models)
        detail = f"{entry.headline} · {entry.match or models}"
        return Item(f"{columns}  {entry.title}", "open now" if is_open else when, detail)
