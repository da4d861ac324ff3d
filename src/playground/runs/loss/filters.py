"""Chooses and orders the rows of a loss, and writes the chosen ones to a new file."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from playground.core.errors import UsageError, reason, suggest
from playground.core.training import Problem
from playground.importers.data.columns import DataError
from playground.importers.data.copying import copy_rows
from playground.importers.data.reading import PIPE, located
from playground.reports.formats import check_writable
from playground.runs.loss.examples import wanted_columns
from playground.runs.loss.record import BITS, Loss

Rows = NDArray[np.intp]
LEAST_CHANGE = 0.1
"""By how many nats a row's loss must move for it to count as learnt or forgotten."""
OF_A_ROW = sum(BITS.values()) - BITS[Problem.END_IS_PADDING]
"""The problems that taking a row out would cure."""
FILTERS = ("clean", "problems", "learnt", "forgot", *(each.value for each in Problem))
_BY_LOSS = re.compile(r"loss *([<>]) *(\d+\.?\d*|\.\d+)")
_WORST = re.compile(r"worst: *(\d{1,9})")


def changes(loss: Loss, variant: int = -1) -> NDArray[np.float32]:
    """Return how each row's loss moved from the first model, or NaN if their tokens differ."""
    first, own = loss.variants[0].table, loss.variants[variant].table
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(own["kl"]), np.float32("nan"), own["loss"] - first["loss"])


def worst_first(loss: Loss, variant: int = -1) -> Rows:
    return np.argsort(-loss.variants[variant].table["loss"], kind="stable")


def passing(loss: Loss, name: str, variant: int = -1) -> NDArray[np.bool_]:
    """Return which rows pass a filter, or raise `UsageError` if there is no such filter."""
    table, name = loss.variants[variant].table, name.strip().lower()
    if name.startswith("not:"):
        return ~passing(loss, name.removeprefix("not:"), variant)
    if compared := _BY_LOSS.fullmatch(name):
        return np.asarray(
            (np.less if compared[1] == "<" else np.greater)(table["loss"], float(compared[2]))
        )
    if worst := _WORST.fullmatch(name):
        return np.isin(np.arange(len(table)), worst_first(loss, variant)[: int(worst[1])]) & (
            table["tokens"] > 0
        )
    if name not in FILTERS:
        hint = suggest(name, [*FILTERS, "loss>N", "loss<N", "worst:N", "not:FILTER"])
        raise UsageError(f'There is no filter "{name}". {hint}')
    if name in ("learnt", "forgot"):
        if len(loss.variants) < 2:
            raise UsageError(
                f'"{name}" compares two models. Name the base first, and then the fine-tune.'
            )
        return changes(loss, variant) * (1 if name == "forgot" else -1) > LEAST_CHANGE
    has_any = table["problems"] & (BITS[Problem(name)] if name in [*Problem] else OF_A_ROW) > 0
    return np.asarray(has_any != (name == "clean"))


def select(loss: Loss, filters: Iterable[str]) -> Rows:
    """Return the rows that pass every filter, in the file's order."""
    passes = np.ones(loss.count, np.bool_)
    for name in filters:
        passes &= passing(loss, name)
    return np.flatnonzero(passes)


def digest_of(path: str) -> str:
    """Return a file's SHA-256, or nothing for a pipe, which cannot be read again."""
    file = Path(path).expanduser()
    if not path or path == PIPE or not os.path.isfile(file):  # noqa: PTH113
        return ""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def check_target(loss: Loss, path: Path, replace: bool) -> None:
    if not loss.digest:
        raise UsageError(
            "Rows are copied from their file, and these came from none. Save them first."
        )
    source, path = Path(loss.data.path).expanduser(), path.expanduser()
    if path.exists() and source.exists() and path.samefile(source):
        raise UsageError(f"{path} is the training file itself. Give the new one another name.")
    ending, own = (Path(each.name.lower().removesuffix(".gz")).suffix for each in (source, path))
    if ending and own != ending:
        raise UsageError(
            f"The rows are copied as they are, so give {path.name} the ending {ending}."
        )
    check_writable(path, replace)


def write_rows(loss: Loss, rows: Sequence[int], path: Path, replace: bool) -> None:
    """Copy some rows of the training file to a new file, in their old order."""
    check_target(loss, path, replace)
    path = path.expanduser().resolve()
    try:
        if digest_of(loss.data.path) != loss.digest:
            raise DataError("it has changed or moved since it was measured. Run loss again")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with (partial := Path(folder, "rows")).open("wb") as target:
                copy_rows(
                    loss.data, wanted_columns(loss.columns), {*map(int, rows)}, target, path.name
                )
            partial.replace(path)
    except DataError as error:
        raise UsageError(located(error, loss.data, error.line)) from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {reason(error)}.") from None
