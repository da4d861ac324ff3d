"""`layers` as a job: at which layer the next token forms, and which state carries it."""

from collections.abc import Iterator
from dataclasses import replace

from rich.console import RenderableType

from playground.core.errors import UsageError
from playground.core.layers import Named
from playground.core.messages import Message
from playground.core.request import BaseRequest, Request
from playground.runs.job import Input, Job, Option, Outcome, Progress
from playground.runs.layers.record import KIND
from playground.runs.layers.report import LayersReport, layers_view
from playground.runs.layers.wording import format_finding
from playground.runs.layers.work import Asked, LayerStudy
from playground.runs.options import read_text
from playground.runs.outlines import save_record


class LayersJob(Job):
    INPUT, OPEN_HINT = Input.REQUEST, "To see its plots and maps"
    DESCRIPTION = (
        "Show at which layer of a transformers model the next token forms. With a second prompt,\n"
        "show which state carries it. With a second model, show at which layer the two part."
    )
    OPTIONS = (
        Option("target", "the token to follow; default: the likeliest", "TEXT"),
        Option("versus", "another token to follow, and to measure the target against", "TEXT"),
        Option("patch_from", "a second prompt, whose states are put in one by one", "PROMPT"),
        Option("patch_prefill", "how the second prompt's reply begins; default: --prefill", "TEXT"),
        Option("patch_from_first", "put the first model's states into the others", type=bool),
        Option("map", "add each layer's likeliest token at every position", type=bool),
    )
    asked: Asked | None = None
    """What the app asks, which knows the ids. Otherwise the options say."""

    def prepare(self) -> None:
        assert self.spec.comparison
        unsent = [*self.spec.comparison.replies()]
        self.asked = self.asked or self._read_options(unsent[0].request)
        if self.asked.from_first and (self.asked.source or len(unsent) < 2):
            raise UsageError("--patch-from-first takes two models or more, and no --patch-from.")
        if self.sequential and len({each.model for each in unsent}) > 1:
            raise UsageError("The models stay loaded together, so layers cannot be sequential.")
        self.study = LayerStudy(self.context.client, unsent, self.asked)
        self.record = self.study.record
        self.record.name = self.spec.name

    async def work(self) -> None:
        await self.study.run()
        if len(self.study.errors) >= len(self.record.lenses):
            self.error = self.study.errors[0]

    async def save(self) -> None:
        record = self.record
        if self.has_results:
            first = next(each for each in record.lenses if each.layers)
            assert self.spec.comparison
            title = next(iter(self.spec.comparison.replies())).request.messages[-1].text
            models, words = [each.model for each in record.lenses], format_finding(first)
            await self.add_entry(
                lambda to: save_record(to.database, KIND, record, title, models, f"{title} {words}")
            )

    @property
    def progress(self) -> Progress:
        study = self.study
        count = f" · {study.done:,} of {study.total:,}" * bool(study.total)
        return Progress(study.done / (study.total or 1), study.activity + count)

    @property
    def has_results(self) -> bool:
        return any(each.layers for each in self.record.lenses)

    @property
    def outcome(self) -> Outcome:
        return Outcome.FAILED if self.study.errors and not self.cancelled else super().outcome

    def report(self) -> LayersReport:
        return LayersReport(self.record, self.number)

    def view(self) -> Iterator[RenderableType]:
        if self.has_results:
            yield layers_view(self.record)

    def findings(self, with_view: bool) -> Iterator[str]:
        for lens in self.record.lenses:
            if lens.error and not (with_view and lens.layers):
                yield f"{lens.model}: {lens.error}"

    def _read_options(self, request: BaseRequest) -> Asked:
        options, texts = self.spec.options, {}
        for name in ("target", "versus", "patch_from"):
            if options.get(name) is not None:
                texts[name] = read_text(name, options[name])
                if not texts[name]:
                    raise UsageError(f"--{name.replace('_', '-')} cannot be empty.")
        target, versus = (Named(texts[n]) if n in texts else None for n in ("target", "versus"))
        source = with_prompt(request, texts["patch_from"]) if "patch_from" in texts else None
        if options.get("patch_prefill") is not None:
            prefill = read_text("patch_prefill", options["patch_prefill"])
            source = replace(source or request.continuing(None), prefill=prefill)
        from_first, has_map = (bool(options.get(name)) for name in ("patch_from_first", "map"))
        return Asked(target, versus, source, from_first, has_map)


def with_prompt(request: BaseRequest, text: str) -> Request:
    """Return a request with another text in its last message."""
    *before, last = request.messages
    if last.role != "user":
        raise UsageError("A second prompt replaces the last message, and that is not the user's.")
    start = request.continuation if isinstance(request, Request) else None
    return replace(request, messages=(*before, Message.of("user", text))).continuing(start)


JOB = LayersJob
