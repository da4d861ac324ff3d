"""The base of a screen that runs a job and shows its results as they come, or shows a saved run."""

from collections.abc import Callable
from typing import ClassVar

from playground.core.errors import UsageError
from playground.reports.formats import Report
from playground.runs.job import Job
from playground.tui.background import REQUESTS
from playground.tui.bar import Span, clip, spread, width_of
from playground.tui.dialogs.export import ExportDialog
from playground.tui.errors import logged
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import Result, ToolScreen, product_name, progress_spans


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

    def reporter(self) -> Callable[[], Report]:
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
            self.app.push_screen(ExportDialog(self.KIND, self.reporter()))

    @property
    def still_working(self) -> str:
        return f"Wait for it to end, or stop it with {self.state.keymap.label(self.STOP)}."

    def top_bar(self, words: str, width: int) -> list[Span]:
        """Return the screen's name, then some words, and the job's progress while it runs."""
        styles, right = self.state.styles, list[Span]()
        left = [product_name(self.state), Span(f" {self.KIND} ", styles.selected)]
        if job := self.running_job:
            right = [Span(f"{job.progress.text} ", styles.text)]
            right += [*progress_spans(self.state, job.progress.share), Span(" ", styles.text)]
        words = clip(words, width - width_of([*left, *right]) - 2)
        return spread(
            [*left, Span(f" {words}", styles.muted)], Span(" ", styles.text), right, width
        )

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
