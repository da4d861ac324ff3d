"""Choosing a file name and a format."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from playground.core.errors import UsageError
from playground.reports.formats import (
    FORMATS,
    Format,
    PathTakenError,
    Report,
    format_of,
    render,
    write_report,
)
from playground.tui.background import start_latest
from playground.tui.clipboard import copy
from playground.tui.dialogs.chooser import Chooser, Finder, Item
from playground.tui.errors import logged

_COPY, _WRITING = "clipboard", "writing"


class FileWriter:
    """Writes a dialog's file and closes it. A file is replaced only if it is accepted twice."""

    def __init__(self, dialog: Chooser[None]) -> None:
        self._dialog = dialog
        self._taken: Path | None = None

    def start(self, path: Path, write: Callable[[bool], Awaitable[str]]) -> None:
        """`write` is told whether it may replace the file, and returns what to tell the user."""
        start_latest(self._dialog, _WRITING, partial(self._write, path, write))

    async def _write(self, path: Path, write: Callable[[bool], Awaitable[str]]) -> None:
        try:
            done = await write(path == self._taken)
        except PathTakenError:
            self._taken = path
            self._dialog.show_error(f"{path} is there already. Accept again to replace it.")
        except UsageError as error:
            self._dialog.show_error(logged(error))
        else:
            self._dialog.app.notify(done)
            self._dialog.dismiss()


class ExportDialog(Finder[None]):
    """Writes a run's report to a file, or copies it as Markdown."""

    def __init__(
        self,
        title: str,
        report: Callable[[], Report],
        on_thread: Callable[[Callable[[], Any]], Awaitable[Any]] = asyncio.to_thread,
        formats: Mapping[str, Format] = FORMATS,
    ) -> None:
        """`report` may read the disk, so it is called only through `on_thread`."""
        self._stem = "-".join(re.findall(r"\w+", title.lower())[:5])[:50] or "playground"
        super().__init__("Export", f"A name or a path, in place of {self._stem}")
        self._report, self._on_thread, self._formats = report, on_thread, formats
        self._writer = FileWriter(self)
        self._paths: dict[str, Path] = {}

    async def find(self, query: str) -> Mapping[str, Item]:
        stem = query + self._stem if query.endswith("/") else query or self._stem
        if named := format_of(Path(stem), formats := self._formats):
            self._paths = {named: Path(stem)}
        else:
            self._paths = {name: Path(stem + form.endings[0]) for name, form in formats.items()}
        items = {name: Item(str(path), formats[name].summary) for name, path in self._paths.items()}
        return items | {_COPY: Item("Copy as Markdown")}

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen == _COPY:
            start_latest(self, _WRITING, self._copy)
        elif chosen:
            path = self._paths[chosen]
            self._writer.start(path, partial(self._write, path, chosen))

    async def _copy(self) -> None:
        text = await self._on_thread(lambda: "".join(render(self._report(), "markdown")))
        copy(self, text, "as Markdown")
        self.dismiss()

    async def _write(self, path: Path, name: str, replace: bool) -> str:
        written = await self._on_thread(lambda: write_report(self._report(), path, replace, name))
        return f"Wrote {written}."
