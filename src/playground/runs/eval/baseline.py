"""Comparing a run with an earlier one: matching their variants and rows, and what has changed."""

import hashlib
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from playground.importers.data.columns import variable_name
from playground.runs.eval.record import Case, Task
from playground.runs.eval.templates import RowTemplate, cell_text
from playground.runs.eval.variants import Variant

_ID = "id"
_SAMPLED_ROWS = 256
_NO_KEY, _UNMATCHED = 0, -1
# Which of `_keys` match rows only where no other row has the same.
_MUST_BE_UNIQUE = (False, False, True, True, True)


class Side(NamedTuple):
    """One of the two runs."""

    task: Task
    variants: Sequence[Variant]
    keys: NDArray[np.int64]
    """A hash of each row's cells."""
    cases: Callable[[], Iterable[Case]]

    def columns(self) -> set[str]:
        sample = islice(self.cases(), _SAMPLED_ROWS)
        return {variable_name(name) for case in sample for name in case.cells}

    def inputs(self) -> set[str]:
        """Return the columns that its prompt templates use."""
        prompts = {self.task.prompt, *(variant.edits.prompt for variant in self.variants)}
        return {variable_name(n) for text in prompts for n in RowTemplate("", text).columns}


class Earlier(NamedTuple):
    scores: NDArray[np.float64]
    """What each row and variant scored before, or NaN."""
    names: dict[int, str]
    """The earlier name of each variant that had one."""
    notices: list[str]
    doubtful: tuple[int, ...]
    """The variants for which a new row may be one that was right, reworded."""


def earlier_scores(now: Side, then: Side, old_scores: NDArray[np.float64]) -> Earlier:
    rows, by_id = _match_rows(now, then)
    scores = np.full((len(rows), len(now.variants), *old_scores.shape[2:]), np.nan)
    matched, names, notices = rows != _UNMATCHED, {}, []
    doubtful, gone = [], np.delete(old_scores, rows[matched], axis=0)
    has_ids = _ID in now.columns() and _ID in then.columns()
    for at in range(len(now.variants)):
        if (old := _counterpart(at, now.variants, then.variants)) is not None:
            scores[matched, at], names[at] = old_scores[rows[matched], old], then.variants[old].name
            doubtful += [at] if not has_ids and (gone[:, old, 0] > 0).any() else []
    if by_id:
        notices.append(
            f"{by_id:,} of the rows match the baseline's by their id, but not their text."
        )
    return Earlier(scores, names, notices, tuple(doubtful))


def sure_changes(now: NDArray[np.float64], before: NDArray[np.float64]) -> NDArray[np.int8]:
    """Return 1 for fixed, -1 for broke, or else 0, from two `row_ranges` of the same shape.

    A change counts only if no repeat that lacks a verdict could undo it.
    """
    fixed, broke = now[..., 0] > before[..., 1], now[..., 1] < before[..., 0]
    return np.asarray(fixed.astype(np.int8) - broke, np.int8)


def regressions(
    now: NDArray[np.float64], before: NDArray[np.float64], doubtful: Sequence[int]
) -> NDArray[np.bool_]:
    """Return where a row broke, or may have.

    It may have if it was right and now lacks a verdict, or if it is new and not right under a
    `doubtful` variant.
    """
    least, is_doubtful = before[..., 0], np.isin(np.arange(before.shape[1]), doubtful)
    return np.asarray(now[..., 0] < np.where(np.isnan(least) & is_doubtful, 1, least))


def pack_scores(scores: NDArray[np.float64]) -> bytes:
    return zlib.compress(scores.astype("<f8").tobytes())


def unpack_scores(data: bytes, rows: int, variants: int) -> NDArray[np.float64]:
    """Read what `pack_scores` wrote, or raise `ValueError` or `zlib.error`."""
    inflated = zlib.decompressobj().decompress(data, 16 * rows * variants + 1)
    return np.frombuffer(inflated, "<f8").reshape(rows, variants, 2)


def _match_rows(now: Side, then: Side) -> tuple[NDArray[np.intp], int]:
    """Return each row's place in the earlier run, and how many only their id matched.

    The surest way of matching is tried first.
    """
    if np.array_equal(now.keys, then.keys):
        return np.arange(len(now.keys)), 0
    ours, theirs = now.columns(), then.columns()
    shared = ours & theirs
    inputs = next(
        (used for used in (now.inputs(), then.inputs()) if used and used <= shared), set()
    )
    # A few shared columns, such as a label alone, would match rows that have nothing in common.
    telling = shared if inputs or shared in (ours, theirs) else set()
    keys, old_keys = (
        np.fromiter((_keys(case, telling, inputs) for case in side.cases()), (np.int64, 5))
        for side in (now, then)
    )
    rows, is_free = np.full(len(keys), _UNMATCHED), np.ones(len(old_keys), np.bool_)
    for own, old, must_be_unique in zip(keys.T, old_keys.T, _MUST_BE_UNIQUE, strict=True):
        left = np.flatnonzero((rows == _UNMATCHED) & _usable(own, must_be_unique))
        old_left = np.flatnonzero(is_free & _usable(old, must_be_unique))
        _, here, there = np.intersect1d(_numbered(own[left]), _numbered(old[old_left]), True, True)
        rows[left[here]], is_free[old_left[there]] = old_left[there], False
    return rows, len(here)


def _keys(case: Case, shared: Collection[str], inputs: Collection[str]) -> list[int]:
    """Hash a row's shared cells, its request with and without its answers, its inputs, its id."""
    cells = {variable_name(name): cell_text(cell).strip() for name, cell in case.cells.items()}

    def key(value: object) -> int:
        return int.from_bytes(hashlib.sha256(msgspec.json.encode(value)).digest()[:7])

    def of_cells(names: Collection[str]) -> int:
        texts = [cells.get(name, "") for name in sorted(names)]
        return key(texts) if any(texts) else _NO_KEY

    request = key([case.messages, case.tools, case.choices, case.target, case.filled])
    return [
        of_cells(shared),
        key([request, case.answers]),
        request,
        of_cells(inputs),
        of_cells([_ID]),
    ]


def _usable(keys: NDArray[np.int64], must_be_unique: bool) -> NDArray[np.bool_]:
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray((keys != _NO_KEY) & ((counts[places] == 1) | (not must_be_unique)))


def _numbered(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Add to each key how often it has come before, so that equal rows match in their order."""
    order = np.argsort(keys, kind="stable")
    numbered = keys.copy()
    numbered[order] += np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return numbered


def _counterpart(at: int, variants: Sequence[Variant], earlier: Sequence[Variant]) -> int | None:
    """Return the earlier variant with the same name, or else label, settings, model or place."""
    own, label = variants[at], variants[at].own.label
    named = [place for place, other in enumerate(earlier) if other.name == own.name]
    labelled = [place for place, other in enumerate(earlier) if label and other.own.label == label]
    alike = [place for place, other in enumerate(earlier) if other.model == own.model]
    same = [place for place in alike if _sent_by(earlier[place]) == _sent_by(own)]
    twins = [place for place in labelled if place in alike]
    if fitting := [p for p in named if p in same] or named or twins or labelled or same or alike:
        asked_alike = [each for each in fitting if _asks_alike(earlier[each], own)]
        fitting = asked_alike or fitting
        return at if at in fitting else fitting[0]
    return at if len(variants) == len(earlier) else None


def _sent_by(variant: Variant) -> tuple[object, ...]:
    return variant.system, variant.settings, structs.replace(variant.edits, prompt="")


def _asks_alike(one: Variant, other: Variant) -> bool:
    if one.edits.prompt and other.edits.prompt:
        return one.edits.prompt == other.edits.prompt
    return one.first_prompt == other.first_prompt
