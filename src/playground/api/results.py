"""What the client returns for a run, or for embeddings."""

import json
import os
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from rich.jupyter import JupyterMixin

from playground.core.embedding import Embedded
from playground.core.request import ModelRef
from playground.core.text import excerpt
from playground.reports.embeddings import embedding_json
from playground.reports.formats import write_report
from playground.reports.tables import tables_view
from playground.runs.diff.job import DiffJob
from playground.runs.diff.report import diff_json, format_diff
from playground.runs.diff.views import diff_view
from playground.runs.job import Job
from playground.runs.shrink.job import ShrinkJob
from playground.runs.shrink.report import shrink_json
from playground.runs.verify.job import VerifyJob
from playground.runs.verify.report import verify_json, verify_view
from playground.runs.verify.wording import format_headline
from playground.runs.why.job import WhyJob
from playground.runs.why.report import ranking_table, why_json

if TYPE_CHECKING:
    from rich.console import Group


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


class Explanation(RunResult, JupyterMixin):
    """The effect of each source of a prompt on a reply."""

    def __init__(self, job: WhyJob) -> None:
        (self._turn,) = job.turns
        super().__init__(job)

    def to_dict(self) -> dict[str, Any]:
        """Return one result of `playground why --format json`."""
        return why_json(self._turn)

    def __repr__(self) -> str:
        return f"<Explanation of {excerpt(self.text, 40)!r} by {len(self.sources):,} sources>"

    def __rich__(self) -> "Group":
        return tables_view([ranking_table(self._turn.reply, self._turn.attributions[-1])])


class Diff(RunResult, JupyterMixin):
    """The divergence of some models from a reference."""

    def __init__(self, job: DiffJob) -> None:
        self._diff = job.diff
        super().__init__(job)

    def to_dict(self) -> dict[str, Any]:
        """Return what `playground diff --format json` prints, without its `record`."""
        return diff_json(self._diff, self._job.number)

    def __repr__(self) -> str:
        return f"<Diff: {format_diff(self._diff)}>"

    def __rich__(self) -> "Group":
        return diff_view(self._diff)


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

    def __rich__(self) -> "Group":
        return verify_view(self._record)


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
    classes = {"why": Explanation, "diff": Diff, "shrink": Shrunk, "verify": Verification}
    return classes.get(command, RunResult)(job)


def _with_attributes(value: Any) -> Any:
    if isinstance(value, dict):
        return SimpleNamespace(**{name: _with_attributes(each) for name, each in value.items()})
    return [*map(_with_attributes, value)] if isinstance(value, list) else value
