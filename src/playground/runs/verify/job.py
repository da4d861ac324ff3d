"""`verify` as a job: why the same model answers differently after export, or on a server."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from playground.core.errors import ModelError, UsageError
from playground.core.events import Status
from playground.core.limits import MOST_PANES
from playground.core.messages import Message
from playground.core.request import BaseRequest
from playground.core.steering import check_unsteered
from playground.runs.job import Input, Job, Outcome, Progress
from playground.runs.outlines import save_record
from playground.runs.verify import probes
from playground.runs.verify.record import KIND, Verdict
from playground.runs.verify.report import VerifyReport, verify_view
from playground.runs.verify.wording import format_finding, overall_verdict
from playground.runs.verify.work import Verifier

_PAID = "It is sent about 110 short requests, with about 35,000 tokens in all."


class VerifyJob(Job):
    INPUT = Input.REQUEST
    USUAL_PROMPT = probes.QUESTION
    DESCRIPTION = (
        "Compare each model with the first, stage by stage, and name the cause of any difference:\n"
        "template, tokens, stop, context, numbers, sampler, tools or repeatability.\n"
        "It needs no prompt. One that is given is checked too."
    )
    EPILOG = (
        "example:\n"
        "  playground verify -m transformers:./my-model -m llama:./my-model.gguf -o report.md\n\n"
        "exit status: 0 nothing was found, 3 a model differs, 1 a model failed,\n"
        "2 bad usage or config, 130 interrupted"
    )
    OPEN_HINT = "To see the evidence"

    @classmethod
    def check_flags(cls, flags: dict[str, Any]) -> None:
        if len(flags["model"]) < 2 and flags["lineup"] is None:
            raise UsageError("Name the reference with -m, and then each model to compare with it")

    def prepare(self) -> None:
        assert self.spec.comparison
        asked = [*self.spec.comparison.replies()]
        if not 2 <= len(asked) <= MOST_PANES:
            raise UsageError(f"verify takes a reference, and then 1 to {MOST_PANES - 1} models.")
        if self.sequential:
            raise UsageError(
                "verify keeps the reference loaded beside one model at a time, so it cannot be "
                "sequential. To save a GPU's memory, end the reference's name with ,device=cpu."
            )
        for each in asked:
            check_unsteered(each.request.params, "verify")
        request = asked[0].request
        is_usual = request.messages == (Message.of("user", self.USUAL_PROMPT),)
        is_own = not is_usual or bool(request.tools or request.prefill)
        self.verifier = Verifier(self.context.client, asked, request if is_own else None)
        self.verification = self.verifier.verification
        self.verification.name = self.spec.name
        for model, reply in zip(self.verification.models, asked[1:], strict=True):
            if differences := [*_differences(request, reply.request)]:
                model.notes.append(
                    "The two were not asked alike, which changes a reply too: "
                    f"{'; '.join(differences)}."
                )

    async def work(self) -> None:
        registry = self.context.client.registry
        for model in dict.fromkeys(pane.model for pane in self.spec.panes):
            provider = registry.provider(model.provider)
            if provider.needs_key and not provider.on_loopback:
                self.context.notify(f"{model} may charge for this. {_PAID}")
        try:
            await self.verifier.run()
        except ModelError as error:
            self.error = ModelError(error.kind, f"The reference failed. {error.cause}", error.hint)

    async def save(self) -> None:
        record = self.verification
        if self.has_results:
            models = [record.reference, *(each.model for each in record.models)]
            title, words = " and ".join(models), " ".join(map(format_finding, record.models))
            await self.add_entry(
                lambda to: save_record(to.database, KIND, record, title, models, words)
            )

    @property
    def progress(self) -> Progress:
        verifier, models = self.verifier, self.verification.models
        if verifier.current is None or len(models) == 1:
            return Progress(verifier.share_done, verifier.activity)
        number = next(at for at, each in enumerate(models, 1) if each is verifier.current[0])
        return Progress(
            verifier.share_done, f"model {number} of {len(models)} · {verifier.activity}"
        )

    @property
    def has_results(self) -> bool:
        return any(each.results for each in self.verification.models)

    @property
    def outcome(self) -> Outcome:
        if self.cancelled or self.error:
            return super().outcome
        if overall_verdict(self.verification) is Verdict.DIFFERS:
            return Outcome.TOO_LOW
        failed = any(each.status is Status.FAILED for each in self.verification.models)
        return Outcome.FAILED if failed else Outcome.COMPLETED

    def report(self) -> VerifyReport:
        return VerifyReport(self.verification, self.number)

    def view(self) -> Iterator[RenderableType]:
        if self.has_results:
            yield verify_view(self.verification)

    def findings(self, with_view: bool) -> Iterator[str]:
        yield from super().findings(with_view)
        for model in self.verification.models:
            is_shown = with_view and self.has_results and not model.findings
            if model.error and not is_shown:
                yield f"{model.model}: {model.error}"


def _differences(reference: BaseRequest, own: BaseRequest) -> Iterator[str]:
    if reference.system != own.system:
        yield "another system prompt"
    elif reference.messages != own.messages:
        yield "another conversation"
    for name in ("mode", "prefill", "tools", "schema"):
        if getattr(reference, name) != getattr(own, name):
            yield f"other {name}" if name == "tools" else f"another {name}"
    for name in sorted({*reference.params, *own.params} - {"top_n"}):
        if (old := reference.params.get(name, "unset")) != (new := own.params.get(name, "unset")):
            yield f"{name} {new}, and not {old}"


JOB = VerifyJob
