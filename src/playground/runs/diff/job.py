"""`diff` as a job: where a quantisation or a fine-tune parts from its original."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.request import ScoreRequest
from playground.core.text import well_formed
from playground.runs.diff.report import findings, input_differences
from playground.runs.diff.store import save_diff
from playground.runs.diff.views import DiffReport, diff_view
from playground.runs.diff.work import Differ, diff_request
from playground.runs.job import Job, Option, Outcome, Progress


class DiffJob(Job):
    DESCRIPTION = (
        "Measure each model's KL divergence from the first, at every token of a text.\n"
        "The models run on this machine, and share a vocabulary."
    )
    EPILOG = (
        "exit status: 0 all compared, 1 a model failed, 2 bad usage or no shared vocabulary,\n"
        "130 interrupted"
    )
    OPTIONS = (
        Option(
            "window", "measure the second half of each N tokens, as llama-perplexity does", "N", int
        ),
        Option(
            "prompt",
            "take the text as the reply to this, in each model's own chat template",
            "TEXT",
        ),
        Option("system", "goes before --prompt", "TEXT"),
    )

    @classmethod
    def check_flags(cls, flags: dict[str, Any]) -> None:
        if len(flags["model"]) < 2:
            raise UsageError("Name the reference with -m, and then each model to compare with it")

    def prepare(self, request: ScoreRequest | None = None) -> None:
        """`request` replaces the spec's text, to compare on a reply in a whole conversation."""
        options = self.spec.options
        prompt, system = (well_formed(options.get(name) or "") for name in ("prompt", "system"))
        request = request or diff_request(self.spec.text, prompt, system)
        models = [(pane.model, pane.label) for pane in self.spec.panes]
        self._differ = Differ(self.context.client, models, request, options.get("window"))
        self.diff = self._differ.diff
        self.diff.name = self.spec.name

    async def work(self) -> None:
        await self._differ.run()
        if all(each.error for each in self.diff.models):
            self.error = ModelError(ErrorKind.LOCAL_MODEL, self.diff.models[0].error)

    async def save(self) -> None:
        if self.diff.reference.logprobs:
            await self.add_entry(lambda to: save_diff(to.database, self.diff))

    @property
    def progress(self) -> Progress:
        return Progress(self._differ.share_done, self._differ.progress_text)

    @property
    def has_results(self) -> bool:
        return bool(self.diff.reference.logprobs) or not self.cancelled

    @property
    def outcome(self) -> Outcome:
        failed = not self.cancelled and any(each.error for each in self.diff.models)
        return Outcome.FAILED if failed else super().outcome

    def report(self) -> DiffReport:
        return DiffReport(self.diff, self.number)

    def view(self) -> Iterator[RenderableType]:
        if self.diff.reference.logprobs:
            yield diff_view(self.diff)

    def findings(self, with_view: bool) -> Iterator[str]:
        if not (with_view and self.diff.reference.logprobs):
            yield from input_differences(self.diff)
        yield from findings(self.diff)


JOB = DiffJob
