"""The form that starts a diff: its reference, its text and its window."""

import asyncio
from functools import partial
from pathlib import Path

from playground.config.files import read_prompt
from playground.core.comparison import PaneSetup
from playground.core.errors import UsageError
from playground.core.request import ModelRef, ScoreRequest
from playground.core.text import excerpt
from playground.runs.diff.job import DiffJob
from playground.runs.diff.work import diff_request
from playground.runs.job import Spec
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.dialogs.file_chooser import FileChooser
from playground.tui.dialogs.form import Field, Form
from playground.tui.screens.job_screen import job_context
from playground.tui.state import AppState

_A_FILE = "a file"


class DiffForm(Form[DiffJob]):
    def __init__(
        self, state: AppState, models: dict[ModelRef, str], texts: dict[str, ScoreRequest]
    ) -> None:
        """`models` maps each to its label, the reference first. `texts` are the named choices."""
        super().__init__(state, "Diff", "Compare")
        self._models, self._texts = list(models.items()), texts
        self._source = next(iter(texts), "")
        """The name of one of the texts, or else the path of a file."""
        self._window: int | None = None

    def fields(self) -> list[Field]:
        title_of = self.state.workbench.title_of
        reference, *others = (label or title_of(model) for model, label in self._models)
        offered = self._texts.get(self._source)
        window = (
            f"the second half of each {self._window:,} tokens"
            if self._window
            else "all of the text"
        )
        return [
            Field("Reference", reference, self._next_reference, f"  against {', '.join(others)}"),
            Field(
                "Text",
                self._source or "none yet",
                self._choose_text,
                f"  {excerpt(offered.text, 200)}" if offered else "",
            ),
            Field("Window", window, self._edit_window),
        ]

    async def submit(self) -> DiffJob:
        if not self._source:
            raise UsageError("Choose a text to compare the models on.")
        request = self._texts.get(self._source) or diff_request(
            await asyncio.to_thread(read_prompt, Path(self._source))
        )
        panes = [PaneSetup(model, label=label) for model, label in self._models]
        job = DiffJob(Spec(panes, {"window": self._window}), job_context(self.state))
        job.prepare(request)
        return job

    def _next_reference(self) -> None:
        self._models.append(self._models.pop(0))
        self.refill()

    def _choose_text(self) -> None:
        def keep(source: str) -> None:
            if source == _A_FILE:
                self.ask(
                    FileChooser("Compare on a file"), lambda path: setattr(self, "_source", path)
                )
            else:
                self._source = source

        self.ask(Menu("Compare on", [(Item(name), name) for name in (*self._texts, _A_FILE)]), keep)

    def _edit_window(self) -> None:
        about = "A number of tokens, to measure as llama-perplexity does; or nothing."
        self.edit_count("Window", self._window, partial(setattr, self, "_window"), about)
