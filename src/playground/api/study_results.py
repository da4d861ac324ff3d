"""What `Client.why`, `Client.diff` and `Client.embed` return."""

import os
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from rich.jupyter import JupyterMixin

from playground.core import diff as core
from playground.core.conversation_tree import Turn
from playground.core.embedding import Embedded
from playground.core.request import ModelRef
from playground.core.text import excerpt
from playground.reports.embeddings import embedding_json
from playground.reports.formats import write_report
from playground.reports.tables import tables_view
from playground.runs.diff.report import diff_json, format_diff
from playground.runs.diff.views import DiffReport, diff_view
from playground.runs.why.report import ranking_table, why_json

if TYPE_CHECKING:
    from rich.console import Group


class _JsonFields:
    """Gives each field of `to_dict` as an attribute."""

    def __init__(self, fields: dict[str, Any]) -> None:
        vars(self).update(vars(_with_attributes(fields)))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Explanation(_JsonFields, JupyterMixin):
    """The effect of each source of a prompt on a reply."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        super().__init__(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Return one result of `playground why --format json`."""
        return why_json(self._turn)

    def __repr__(self) -> str:
        return f"<Explanation of {excerpt(self.text, 40)!r} by {len(self.sources):,} sources>"

    def __rich__(self) -> "Group":
        return tables_view([ranking_table(self._turn.reply, self._turn.attributions[-1])])


class Diff(_JsonFields, JupyterMixin):
    """The divergence of some models from a reference."""

    def __init__(self, diff: core.Diff, number: int | None) -> None:
        self._diff, self._number = diff, number
        super().__init__(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Return what `playground diff --format json` prints, without its `record`."""
        return diff_json(self._diff, self._number)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a report, in place of any file there. The path's ending chooses the format."""
        write_report(DiffReport(self._diff, self._number), Path(path), True)

    def __repr__(self) -> str:
        return f"<Diff: {format_diff(self._diff)}>"

    def __rich__(self) -> "Group":
        return diff_view(self._diff)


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


def _with_attributes(value: Any) -> Any:
    if isinstance(value, dict):
        return SimpleNamespace(**{name: _with_attributes(each) for name, each in value.items()})
    return [*map(_with_attributes, value)] if isinstance(value, list) else value
