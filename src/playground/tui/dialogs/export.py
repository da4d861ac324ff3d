"""Choosing a file name and a format."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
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
from playground.tui.clipboard import copy
from playground.tui.dialogs.chooser import Finder, Item
from playground.tui.errors import logged

_COPY = "clipboard"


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
        self._existing_path: Path | None = None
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
        if chosen:
            self.run_worker(self._write(chosen, self._paths), group="writing", exclusive=True)

    async def _write(self, name: str, paths: Mapping[str, Path]) -> None:
        if name == _COPY:
            copy(
                self,
                await self._on_thread(lambda: "".join(render(self._report(), "markdown"))),
                "as Markdown",
            )
        else:
            path = paths[name]
            try:
                overwrite = path == self._existing_path
                written = await self._on_thread(
                    lambda: write_report(self._report(), path, overwrite, name)
                )
            except PathTakenError:
                self._existing_path = path
                self.show_error(f"{path} is there already. Accept again to replace it.")
                return
            except UsageError as error:
                self.show_error(logged(error))
                return
            self.app.notify(f"Wrote {written}.")
        self.dismiss()
