"""Choosing a set or a diff in history, or a new one."""

import time
from collections.abc import Mapping
from typing import Literal

from playground.core.text import well_formed
from playground.history.entries import Entry, History
from playground.session.recorder import Recorder
from playground.tui.dialogs.chooser import Finder, Item

_NEW: Literal["new"] = "new"
_MOST_LISTED, _MOST_NUMBERED = 60, 1000


class RunChooser(Finder[int | Literal["new"]]):
    def __init__(self, recorder: Recorder | None, kind: str, title: str, new: Item) -> None:
        super().__init__(title, "Search by number, name or model")
        self._kind, self._new = kind, new
        self._recorder = recorder

    async def find(self, query: str) -> Mapping[str, Item]:
        items: dict[str, Item] = {_NEW: self._new}
        if self._recorder is None:
            return items

        def search(history: History) -> list[Entry]:
            latest = history.find("", _MOST_NUMBERED, self._kind) if query.isdecimal() else []
            numbered = [entry for entry in latest if str(entry.id) == query]
            return numbered + history.find(well_formed(query), _MOST_LISTED, self._kind)

        entries = await self._recorder.query(search)
        saved = {
            str(entry.id): Item(
                f"{entry.id}  {entry.title}",
                time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.updated)),
                ", ".join(model.rpartition("/")[2] for model in entry.models),
            )
            for entry in entries
        }
        return {**saved, **items} if query else {**items, **saved}

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(_NEW if chosen == _NEW else int(chosen))
