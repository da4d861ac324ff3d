"""`why` as a job: how much each part of a prompt caused each model's reply."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from rich.console import RenderableType

from playground.core.attribution import Attribution, Rival, Unit
from playground.core.comparison import Comparison
from playground.core.conversation_tree import Turn
from playground.core.errors import ModelError, UsageError
from playground.core.events import Status
from playground.core.request import ModelRef
from playground.core.samples import answer_text
from playground.reports.tables import tables_view
from playground.runs import EXPORT_VERSION
from playground.runs.compare.report import ComparisonReport
from playground.runs.job import Input, Job, Option, Outcome, Progress
from playground.runs.saving import save_comparison
from playground.runs.why.picture import PictureView, pictures_of
from playground.runs.why.report import findings, format_finding, ranking_table, why_json
from playground.runs.why.work import Attributor, attribution_for

_ADD_A_MODEL = "Add a local model with -m, and the reply is examined under it."
_NO_SCORER = f"This model cannot score a text, which why needs. {_ADD_A_MODEL}"


class WhyReport(ComparisonReport):
    """A comparison's report, whose JSON has one result for each of `turns`."""

    def __init__(self, comparison: Comparison, turns: Sequence[Turn], number: int | None) -> None:
        super().__init__(comparison)
        self._turns, self._number = turns, number

    def document(self) -> list[str]:
        fields = {
            "version": EXPORT_VERSION,
            "id": self._number,
            "results": [*map(why_json, self._turns)],
        }
        name = {"name": self._comparison.name} if self._comparison.name else {}
        return [json.dumps({**fields, **name}, allow_nan=False, ensure_ascii=False) + "\n"]


class WhyJob(Job):
    INPUT, NEEDS_SCORES = Input.REPLIES, True
    DESCRIPTION = (
        "Cut each source out of the prompt, and print how much that changes the\n"
        "logprob of the reply. A positive effect means that the source made the reply likelier."
    )
    OPTIONS = (
        Option("by", "default: sentence", choices=[unit.value for unit in Unit]),
        Option("exhaustive", "measure every source of a long prompt alone", type=bool),
        Option(
            "select", "explain only this text of the reply; default: a tool's name, or all", "TEXT"
        ),
        Option("versus", "explain why it is the selected text, and not this", "TEXT"),
    )
    _attributor: Attributor | None = None

    @classmethod
    def check_flags(cls, flags: dict[str, Any]) -> None:
        if flags["reply"] == "":
            raise UsageError("--reply cannot be empty")
        if flags["logged_reply"] and flags["request"] is None:
            raise UsageError("--logged-reply needs --request")
        super().check_flags(flags)

    def prepare(self) -> None:
        assert self.spec.comparison
        self._comparison = replace(self.spec.comparison, name=self.spec.name)
        pairs = zip(self.spec.panes, self._comparison.trees, strict=False)
        self._models = {tree.current: pane.model for pane, tree in pairs if tree.current}
        self.turns = [*self._models]

    async def work(self) -> None:
        if self.cancelled:
            return
        client = self.context.client
        local = [pane.model for pane in self.spec.panes if await client.is_local(pane.model)]
        for turn, model in self._models.items():
            if not turn.reply.error:
                await self._explain(turn, model, local)

    async def _explain(self, turn: Turn, own: ModelRef, local: Sequence[ModelRef]) -> None:
        """Measure under the turn's own model, or under a local one if that cannot score."""
        client, options, models = self.context.client, self.spec.options, [*local[:1]]
        with suppress(ModelError):
            models[:0] = [own] if (await client.capabilities(own)).scores else []
        if not models:
            turn.attributions = [_failed(own, _NO_SCORER)]
        by, exhaustive = Unit(options.get("by") or Unit.SENTENCE), bool(options.get("exhaustive"))
        for model in dict.fromkeys(models):  # only its answer shows whether a server can score
            try:
                rival = Rival(options["versus"]) if options.get("versus") else None
                found = await attribution_for(client, turn, model, by, exhaustive, rival)
            except UsageError as error:
                turn.attributions, self.error = [_failed(model, str(error))], error
                return
            turn.attributions = [found]
            self._attributor = attributor = Attributor(
                client, turn.reply, found, options.get("select")
            )
            if not await attributor.is_free():
                count = attributor.most_requests
                self.context.notify(f"{model}: This takes up to {count:,} requests to score.")
            await attributor.run()
            self.error = attributor.error
            if found.tokens or model in local or isinstance(self.error, UsageError):
                return
            found.error += f" {_ADD_A_MODEL}"

    async def save(self) -> None:
        if recorder := self.context.recorder:
            await recorder.aclose()
            self.number = recorder.number
        else:
            await self.add_entry(partial(save_comparison, self._comparison))

    @property
    def progress(self) -> Progress:
        if not (at := self._attributor):
            return Progress()
        return Progress(at.done / (at.total or 1), at.progress_text)

    @property
    def outcome(self) -> Outcome:
        failed = any(t.reply.error or any(a.error for a in t.attributions) for t in self.turns)
        return Outcome.FAILED if failed and not self.cancelled else super().outcome

    def report(self) -> WhyReport:
        return WhyReport(self._comparison, self.turns, self.number)

    def view(self) -> Iterator[RenderableType]:
        for turn in self.turns:
            for each in filter(lambda each: each.tokens, turn.attributions):
                yield answer_text(turn.reply) + "\n"
                yield from (
                    f"{text}\n" for text in [format_finding(turn.reply.request, each)] if text
                )
                effects = each.effects(each.span)
                yield from (PictureView(p, effects) for p in pictures_of(turn.reply.request, each))
                yield tables_view([ranking_table(turn.reply, each)])
                yield ""

    def findings(self, with_view: bool) -> Iterator[str]:
        for turn in self.turns:
            for each in turn.attributions:
                new = (text for text in findings(each) if text not in turn.reply.notices)
                yield from (f"{each.model}: {text}" for text in new)


def _failed(model: ModelRef, message: str) -> Attribution:
    return Attribution(str(model), Unit.SENTENCE, [], [], status=Status.FAILED, error=message)


JOB = WhyJob
