"""The keyword arguments of `Client.eval` that a single request does not have."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from playground.api.options import Options

Data: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any] | str]
"""The path of a file of rows, the rows themselves, or a data frame."""


class EvalOptions(Options, total=False):
    prompt: str | None
    expect: str | None
    expect_index: str | None
    check: Literal["equals", "contains", "regex", "number", "json"] | None
    exact: bool | None
    choice: Sequence[str] | None
    choices: str | None
    target: str | None
    repeat: int | None
    limit: int | None
    encoding: str | None
    sheet: str | None
    jobs: int | None
    resume: int | None
    baseline: int | None
    fail_under: float | None
    lineup: str | None
    sweep: str | Sequence[str] | Mapping[str, Sequence[object]] | None
