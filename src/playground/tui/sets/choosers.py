"""Small dialogs of sets: choosing one, searching one, and adding a row to one."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from playground.core.errors import UsageError
from playground.core.prompt_set import DataFile
from playground.core.text import well_formed
from playground.session.recorder import Recorder
from playground.sets.files.appending import append_row, check_appendable
from playground.sets.templates import cell_text
from playground.tui.dialogs.chooser import Chooser, Finder, Item
from playground.tui.dialogs.file_chooser import FileChooser
from playground.tui.dialogs.form import Field, Form
from playground.tui.state import AppState

_NEW: Literal["new"] = "new"
_MOST_LISTED = 60


class SetChooser(Finder[int | Literal["new"]]):
    """Chooses a set in history, or to start a new one."""

    def __init__(self, recorder: Recorder | None) -> None:
        super().__init__("Prompt sets", "Search by file or model")
        self._recorder = recorder

    async def find(self, query: str) -> Mapping[str, Item]:
        items: dict[str, Item] = {
            _NEW: Item("Run a file of prompts in these panes", "CSV, TSV, JSONL, JSON, xlsx")
        }
        if self._recorder is None:
            return items
        entries = await self._recorder.query(
            lambda history: history.find(well_formed(query), _MOST_LISTED, "set")
        )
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


class SearchDialog(Chooser[int | str]):
    """Asks for a row's number, or for words to look for."""

    def __init__(self, query: str, rows: int) -> None:
        super().__init__("Search the rows", "Words from the cells or the answers, or a number")
        self._rows = rows
        self.search_for(query)

    def items(self, query: str) -> Mapping[str, Item]:
        is_row = query.isdecimal() and len(query) < 10 and int(query) < self._rows
        words = Item(f"Show the rows that have {query}" if query else "Show every row")
        return ({"row": Item(f"Go to row {query}")} if is_row else {}) | {"words": words}

    def accept(self, chosen: str | None, query: str) -> None:
        self.dismiss(int(query) if chosen == "row" else well_formed(query.strip()))


class SetFileChooser(FileChooser):
    """Chooses the file to add a row to, which may be a new one."""

    def __init__(self, path: str) -> None:
        super().__init__(
            "Add this prompt to a set", "Type a path, or a new name such as cases.jsonl"
        )
        self.search_for(path)

    async def find(self, query: str) -> Mapping[str, Item]:
        try:
            check_appendable(Path(query))
        except UsageError:
            return await super().find(query)
        found: Mapping[str, Item] = {}
        with suppress(UsageError):
            found = await super().find(query)
        return {query: Item(query, "a new file"), **found}


class RowForm(Form[DataFile]):
    """Fills in a new row, and adds it to its file."""

    def __init__(self, state: AppState, data: DataFile, cells: dict[str, Any]) -> None:
        super().__init__(state, f"A new row of {Path(data.path).name}", "Add it")
        self._data, self._cells = data, cells

    def fields(self) -> list[Field]:
        def field(name: str, text: str) -> Field:
            keep = partial(self._cells.__setitem__, name)
            return Field(name, text, partial(self.edit, name, text, keep))

        return [field(name, cell_text(value)) for name, value in self._cells.items()]

    async def submit(self) -> DataFile:
        await asyncio.to_thread(append_row, self._data, self._cells)
        return self._data
