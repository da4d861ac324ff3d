"""What the client returns for a run, or for embeddings."""

import html
import json
import operator
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from rich.console import Group
from rich.jupyter import JupyterMixin

from playground.analysis.confidence import ramp_step
from playground.core.embedding import Embedded
from playground.core.errors import UsageError
from playground.core.request import ModelRef
from playground.core.text import excerpt
from playground.reports.embeddings import embedding_json
from playground.reports.formats import write_report
from playground.reports.notebook import Tinted, passages_html
from playground.reports.tables import tables_view
from playground.runs.diff.job import DiffJob
from playground.runs.diff.kl import figures_of
from playground.runs.diff.report import (
    diff_json,
    format_diff,
    format_kl,
    input_differences,
    name_of,
)
from playground.runs.diff.report import findings as diff_findings
from playground.runs.diff.views import diff_view, tinted_text
from playground.runs.job import Job
from playground.runs.layers.job import LayersJob
from playground.runs.layers.report import layers_json
from playground.runs.loss import report as loss_report
from playground.runs.loss import wording as loss_wording
from playground.runs.loss.filters import select, worst_first, write_rows
from playground.runs.loss.job import LossJob
from playground.runs.shrink.job import ShrinkJob
from playground.runs.shrink.report import shrink_json
from playground.runs.verify.job import VerifyJob
from playground.runs.verify.report import verify_json, verify_view
from playground.runs.verify.wording import format_headline
from playground.runs.why import report as why
from playground.runs.why.job import WhyJob

_ROWS_SHOWN = 10


class _JsonFields:
    """Gives each field of `to_dict` as an attribute."""

    def __init__(self, fields: dict[str, Any]) -> None:
        vars(self).update(vars(_with_attributes(fields)))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class RunResult(_JsonFields):
    """A run of any kind, with the fields of its JSON as attributes."""

    def __init__(self, job: Job) -> None:
        self._job = job
        super().__init__(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Return what its command prints with `--format json`."""
        return dict(json.loads("".join(self._job.report().document())))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a report, in place of any file there. The path's ending chooses the format."""
        write_report(self._job.report(), Path(path), True)


class Explanation(RunResult):
    """The effect of each source of a prompt on a reply."""

    def __init__(self, job: WhyJob) -> None:
        (self._turn,) = job.turns
        super().__init__(job)

    def to_dict(self) -> dict[str, Any]:
        """Return one result of `playground why --format json`."""
        return why.why_json(self._turn)

    def __repr__(self) -> str:
        return f"<Explanation of {excerpt(self.text, 40)!r} by {len(self.sources):,} sources>"

    def __rich__(self) -> Group:
        return tables_view([why.ranking_table(self._turn.reply, self._turn.attributions[-1])])

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each token of the reply under each source, with its effect."""
        return [*why.token_records(self._turn, self._turn.attributions[-1])]

    def _repr_html_(self) -> str:
        turn, found = self._turn, self._turn.attributions[-1]
        prompt = (
            Tinted(text, step, effect) for text, step, effect in why.tinted_prompt(turn, found)
        )
        reply = (
            Tinted(
                t.text,
                None if t.logprob is None else ramp_step(t.logprob),
                why.format_chance(t.logprob),
            )
            for t in found.tokens
        )
        said = filter(None, [why.format_finding(turn.reply.request, found), *why.findings(found)])
        legend = "A stronger tint is a source that raised the reply more, or a less likely token."
        return passages_html(said, [("prompt", prompt), ("reply", reply)], legend)


class Diff(RunResult):
    """The divergence of some models from a reference."""

    def __init__(self, job: DiffJob) -> None:
        self._diff = job.diff
        super().__init__(job)

    def to_dict(self) -> dict[str, Any]:
        """Return what `playground diff --format json` prints, without its `record`."""
        return diff_json(self._diff, self._job.number)

    def __repr__(self) -> str:
        return f"<Diff: {format_diff(self._diff)}>"

    def __rich__(self) -> Group:
        return diff_view(self._diff)

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each measured token of each model."""
        return [*map(dict, self._job.report().records())]

    def _repr_html_(self) -> str:
        diff = self._diff
        passages = (
            (
                f"{name_of(diff, each)} · mean KL {format_kl(figures_of(diff, each).mean)}",
                tinted_text(diff, each),
            )
            for each in diff.models
        )
        said = [format_diff(diff), *input_differences(diff), *diff_findings(diff)]
        return passages_html(said, passages, "A stronger tint is a larger KL divergence.")


class Shrunk(RunResult):
    """The smallest request that still goes wrong, and its cause."""

    def __init__(self, job: ShrinkJob) -> None:
        self._shrink = job.shrink
        super().__init__(job)
        bodies = self.to_dict()
        self.request: dict[str, Any] = bodies["request"]
        self.rest: dict[str, Any] | None = bodies["rest"]

    def to_dict(self) -> dict[str, Any]:
        """Return what `playground shrink --format json` prints, without its `record`."""
        return shrink_json(self._shrink, self._job.number)

    def __repr__(self) -> str:
        return f"<Shrunk: {self.finding}>"


class Verification(RunResult, JupyterMixin):
    """Whether some models are the same as a reference, and if not, why."""

    def __init__(self, job: VerifyJob) -> None:
        self._record = job.verification
        super().__init__(job)

    def to_dict(self) -> dict[str, Any]:
        """Return what `playground verify --format json` prints, without its `record`."""
        return verify_json(self._record, self._job.number)

    def __repr__(self) -> str:
        return f"<Verification: {format_headline(self._record)}>"

    def __rich__(self) -> Group:
        return verify_view(self._record)


class Loss(RunResult):
    """The loss of each row of a training file, and what is wrong with it."""

    def __init__(self, job: LossJob) -> None:
        self._job, self._run = job, job.meter.run
        _JsonFields.__init__(self, loss_report.summary_json(job.loss, job.number))

    @cached_property
    def rows(self) -> list[SimpleNamespace]:
        """Each row under each model, in the file's order."""
        return [SimpleNamespace(**each) for each in loss_report.rows_json(self._run.loss)]

    def to_dict(self) -> dict[str, Any]:
        """Return what `playground loss --format json` prints, without its `record`."""
        loss = self._run.loss
        return loss_report.summary_json(loss, self.id) | {"rows": [*loss_report.rows_json(loss)]}

    def where(self, *filters: str) -> list[int]:
        """Return the rows that pass every filter, the worst first under the last model."""
        order = worst_first(loss := self._run.loss)
        return [*map(int, order[np.isin(order, select(loss, filters))])]

    def records(self, rows: Iterable[int] | None = None) -> list[dict[str, Any]]:
        """Return a record for each token of some rows, or of all, under each model."""
        return [*loss_report.token_records(self._run, self._checked(rows))]

    def write_rows(self, path: str | os.PathLike[str], rows: Iterable[int]) -> None:
        """Copy some rows to a new file, exactly as they are in the training file."""
        write_rows(self._run.loss, self._checked(rows), Path(path), True)

    def _checked(self, rows: Iterable[int] | None) -> Sequence[int]:
        every = range(self._run.loss.count)
        own = every if rows is None else [*map(operator.index, rows)]
        if (wrong := next((row for row in own if row not in every), None)) is not None:
            raise UsageError(
                f"There is no row {wrong}. They are numbered from 0 to {len(every) - 1}."
            )
        return own

    def __repr__(self) -> str:
        return f"<Loss: {loss_wording.format_headline(self._run.loss)}>"

    def __rich__(self) -> Group:
        return Group(*self._job.view())

    def _repr_html_(self) -> str:
        readings = loss_report.worst_readings(self._run, _ROWS_SHOWN)
        passages = ((heading, loss_report.tinted_tokens(each)) for heading, each in readings)
        legend = "A stronger tint is a higher loss. Grey tokens are not trained."
        return passages_html(loss_wording.sentences_of(self._run.loss), passages, legend)


class Layers(RunResult):
    """How a token forms in each model's layers, and which states carry it."""

    def __init__(self, job: LayersJob) -> None:
        self._record = job.record
        super().__init__(job)

    def to_dict(self) -> dict[str, Any]:
        """Return what `playground layers --format json` prints, without its `record`."""
        return layers_json(self._record, self._job.number)

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each layer of each model."""
        return [*map(dict, self._job.report().records())]

    def __repr__(self) -> str:
        return f"<Layers: {self.results[0].finding}>"

    def __rich__(self) -> Group:
        return Group(*self._job.view())

    def _repr_html_(self) -> str:
        page = html.escape("".join(self._job.report().page()))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40em;border:0"></iframe>'


class Embeddings(_JsonFields):
    """The embedding of each of some texts."""

    def __init__(self, model: ModelRef, embedded: Embedded) -> None:
        self._fields = embedding_json(model, "", embedded)
        super().__init__(self._fields | {"embeddings": None})
        self.embeddings: list[list[float]] = self._fields["embeddings"]

    def to_dict(self) -> dict[str, Any]:
        """Return one result of `playground embed`."""
        return dict(self._fields)

    def __repr__(self) -> str:
        return f"<Embeddings: {len(self.embeddings):,} of {self.dimensions:,} dimensions>"


def result_of(command: str, job: Job) -> object:
    """Return a job's results in the class that its kind has, or else as a `RunResult`."""
    if command == "eval":
        from playground.api.evaluation import Evaluation

        return Evaluation(cast(Any, job))
    classes = {
        "why": Explanation,
        "diff": Diff,
        "shrink": Shrunk,
        "verify": Verification,
        "loss": Loss,
        "layers": Layers,
    }
    return classes.get(command, RunResult)(job)


def _with_attributes(value: Any) -> Any:
    if isinstance(value, dict):
        return SimpleNamespace(**{name: _with_attributes(each) for name, each in value.items()})
    return [*map(_with_attributes, value)] if isinstance(value, list) else value
