"""Small dialogs of sets: searching one, and adding a row to one."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from playground.core.errors import UsageError
from playground.core.text import well_formed
from playground.importers.data import DataFile
from playground.runs.eval.authoring import append_row, check_appendable
from playground.runs.eval.templates import cell_text
from playground.tui.dialogs.chooser import Chooser, Item
from playground.tui.dialogs.file_chooser import FileChooser
from playground.tui.dialogs.form import Field, Form
from playground.tui.state import AppState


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

    def __init__(self, title: str, path: str) -> None:
        super().__init__(title, "Type a path, or a new name such as cases.jsonl")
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
