"""The base of a screen that runs a job and shows its results as they come, or shows a saved run."""

from typing import ClassVar

from playground.core.errors import UsageError
from playground.core.request import ModelRef
from playground.reports.formats import Report
from playground.runs.job import Context, Job
from playground.tui.background import REQUESTS
from playground.tui.bar import Span
from playground.tui.dialogs.export import ExportDialog
from playground.tui.errors import logged
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import Result, ToolScreen, progress_spans, study_bar
from playground.tui.state import AppState


def job_context(state: AppState) -> Context:
    save = state.recorder.add if state.recorder else None
    return Context(state.workbench.client, state.config, save)


class JobScreen(ToolScreen[Result]):
    """It saves the job however it ends. A subclass draws itself in `sync`."""

    KIND: ClassVar[str]
    STOP: ClassVar[str]
    """The action that stops the job."""
    FRAME_S: ClassVar[float] = 0.25

    def __init__(self, main: MainScreen, job: Job | None, number: int | None) -> None:
        super().__init__(main)
        self.job = self.running_job = job
        self.number = number
        self.refusal = ""
        """Why the job could not begin."""

    @property
    def is_working(self) -> bool:
        return self.running_job is not None

    def sync(self) -> None:
        raise NotImplementedError

    def report(self) -> Report:
        raise NotImplementedError

    def on_mount(self) -> None:
        if self.job:
            self.run_worker(self._run(self.job), group=REQUESTS)
            self._frames = self.set_interval(self.FRAME_S, self.sync)
        self.sync()

    async def on_unmount(self) -> None:
        await self._save()

    def on_resize(self) -> None:
        self.sync()

    async def action_stop_job(self) -> None:
        self.workers.cancel_group(self, REQUESTS)
        await self._end()

    def action_export(self) -> None:
        if self.is_working:
            self.warn(self.still_working)
        else:
            self.app.push_screen(ExportDialog(self.KIND, self.report))

    @property
    def still_working(self) -> str:
        return f"Wait for it to end, or stop it with {self.state.keymap.label(self.STOP)}."

    def title_of(self, model: str, label: str) -> str:
        return label or self.state.workbench.title_of(ModelRef.parse(model))

    def top_bar(self, words: str, width: int) -> list[Span]:
        """Return the screen's name, then some words, and the job's progress while it runs."""
        styles, right = self.state.styles, list[Span]()
        if job := self.running_job:
            right = [Span(f"{job.progress.text} ", styles.text)]
            right += progress_spans(self.state, job.progress.share)
        return study_bar(self.state, self.KIND, Span(words, styles.muted), right, width)

    async def _run(self, job: Job) -> None:
        try:
            await job.run()
        except UsageError as error:
            self.refusal = logged(error)
        await self._end()

    async def _end(self) -> None:
        if self.running_job:
            await self._save()
            self.running_job = None
            self._frames.stop()
            self.sync()

    async def _save(self) -> None:
        if self.job:
            await self.job.keep()
            self.number = self.job.number
