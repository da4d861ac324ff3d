"""The form that measures a training file, and the dialog that copies some of its rows."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from playground.core.comparison import PaneSetup
from playground.core.errors import UsageError
from playground.core.training import TrainOn
from playground.reports.quantities import format_count
from playground.runs.job import Spec
from playground.runs.loss.filters import write_rows
from playground.runs.loss.job import LossJob
from playground.runs.loss.record import Loss
from playground.tui.dialogs.chooser import Chooser, Item
from playground.tui.dialogs.export import FileWriter
from playground.tui.dialogs.file_chooser import FileChooser
from playground.tui.dialogs.form import Field, Form
from playground.tui.screens.job_screen import job_context
from playground.tui.state import AppState

_TRAINED = {
    TrainOn.ASSISTANT: "every turn of the assistant's",
    TrainOn.LAST: "the assistant's last turn",
    TrainOn.ALL: "all the tokens",
}


class LossForm(Form[LossJob]):
    def __init__(
        self, state: AppState, panes: Sequence[PaneSetup], options: Mapping[str, Any]
    ) -> None:
        super().__init__(state, "The loss of a training file", "Measure")
        self._panes, self._options = [*panes], {"train_on": TrainOn.ASSISTANT, **options}

    def fields(self) -> list[Field]:
        options, title_of = self._options, self.state.workbench.title_of
        names = " → ".join(each.label or title_of(each.model) for each in self._panes)
        return [
            Field("File", options.get("path") or "none yet", self._choose_file),
            Field("Models", names, self._rotate, "  The base goes first, and then the fine-tune."),
            Field("Train on", _TRAINED[options["train_on"]], self._next_mask),
            self._count("Max length", "max_length", "no limit", "The trainer's limit, in tokens."),
            self._count("Rows", "limit", "all", "How many of the first rows to measure."),
        ]

    async def submit(self) -> LossJob:
        if not self._options.get("path"):
            raise UsageError("Choose the training file.")
        job = LossJob(Spec(self._panes, self._options), job_context(self.state))
        await asyncio.to_thread(job.prepare)
        return job

    def on_mount(self) -> None:
        if not self._options.get("path"):
            self._choose_file()

    def _choose_file(self) -> None:
        self.ask(FileChooser("The training file"), partial(self._options.__setitem__, "path"))

    def _rotate(self) -> None:
        self._panes.append(self._panes.pop(0))
        self.refill()

    def _next_mask(self) -> None:
        every = [*TrainOn] * 2
        self._options["train_on"] = every[every.index(self._options["train_on"]) + 1]
        self.refill()

    def _count(self, title: str, name: str, unset: str, about: str) -> Field:
        keep = partial(self._options.__setitem__, name)
        return self.count_field(title, self._options.get(name), unset, keep, about)


class WriteRowsDialog(Chooser[None]):
    """Asks for a path, and copies either some rows to it, or all the others."""

    def __init__(self, loss: Loss, rows: Sequence[int], what: str) -> None:
        stem, dot, ending = Path(loss.data.path).name.partition(".")
        self._usual = f"{stem}-kept{dot}{ending}"
        super().__init__("Copy rows to a new file", f"A path, in place of {self._usual}")
        self._loss, self._what, self._writer = loss, what, FileWriter(self)
        self._rows = {"chosen": rows, "others": sorted({*range(loss.count)} - {*rows})}

    def items(self, query: str) -> Mapping[str, Item]:
        names = {"chosen": f"The {self._what}", "others": "All the others"}
        return {
            key: Item(f"{name}: {format_count(len(self._rows[key]), 'row')}", query or self._usual)
            for key, name in names.items()
        }

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            path = Path(query or self._usual)
            self._writer.start(path, partial(self._write, self._rows[chosen], path))

    async def _write(self, rows: Sequence[int], path: Path, replace: bool) -> str:
        await asyncio.to_thread(write_rows, self._loss, rows, path, replace)
        return f"Copied {format_count(len(rows), 'row')} to {path}."
