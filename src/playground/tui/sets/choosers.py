"""Small dialogs of sets: searching one, saving one as a suite, and adding a row to one."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from playground.core.errors import UsageError
from playground.core.text import well_formed
from playground.importers.data import DataFile
from playground.reports.formats import FORMATS, write_file
from playground.runs.eval.authoring import append_row, check_appendable
from playground.runs.eval.suite import ENDING, is_suite
from playground.runs.eval.templates import cell_text
from playground.tui.dialogs.chooser import Chooser, Item
from playground.tui.dialogs.export import FileWriter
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


class SuiteDialog(Chooser[None]):
    """Asks for a path, and writes a suite there."""

    def __init__(self, stem: str, text_for: Callable[[Path], str]) -> None:
        self._stem, self._text_for = stem, text_for
        self._writer = FileWriter(self)
        super().__init__("Save as a suite", f"A name or a path, in place of {stem}")

    def items(self, query: str) -> Mapping[str, Item]:
        name = query + self._stem if query.endswith("/") else query or self._stem
        name += "" if is_suite(name) else ENDING
        return {name: Item(name, "run it with playground eval")}

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self._writer.start(path := Path(chosen), partial(self._save, path))

    async def _save(self, path: Path, replace: bool) -> str:
        await asyncio.to_thread(lambda: write_file(path, [self._text_for(path)], replace))
        return f"Wrote {path}."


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


def check_holds_messages(path: str) -> None:
    if Path(path).suffix.lower() not in FORMATS["jsonl"].endings:
        raise UsageError("A row of messages needs JSONL. Give a name that ends in .jsonl.")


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
