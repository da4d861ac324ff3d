"""Diffs as a kind of run, and reading one back from its JSON export."""

import math
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct

from playground.core.diff import Candidate, Compared, Diff, Figures
from playground.core.events import Status
from playground.core.limits import MOST_PANES
from playground.history.entries import History
from playground.runs import Kind
from playground.runs.diff.kl import FLOATS, INTS, figures_of, floats, token_spans
from playground.runs.diff.report import KL_FIGURES, format_kl
from playground.runs.diff.store import load_diff
from playground.runs.diff.views import DiffReport

_Logprob: TypeAlias = Annotated[float, Meta(le=0)] | None
_GAP = " … "


class _Candidate(Struct):
    text: str
    reference_logprob: _Logprob
    logprob: _Logprob


class _Worst(Struct):
    at: int
    text: str
    kl: float | None
    top: list[_Candidate]


class _Result(Struct):
    model: str
    label: str | None
    status: Status
    error: str | None
    tokens: int
    kl: dict[str, float | None]
    same_top: float | None
    perplexity: float | None
    reference_perplexity: float | None
    bytes: int | None
    tokens_per_s: float | None
    worst: Annotated[list[_Worst], Meta(max_length=1000)]
    notices: list[str]
    differences: list[str] = []
    prompt: str | None = None


class _Document(Struct):
    """What `diff --format json` prints. Earlier releases wrote no `record`."""

    reference: str
    reference_bytes: int | None
    reference_tokens_per_s: float | None
    window: int | None
    notices: list[str]
    results: Annotated[list[_Result], Meta(min_length=1, max_length=MOST_PANES)]
    reference_prompt: str = ""
    record: dict[str, Any] | None = None


class DiffKind(Kind[Diff]):
    screen = "diffs:open_saved"

    def load(self, history: History, number: int) -> Diff:
        return load_diff(history.database, number)

    def read(self, text: str) -> Diff:
        document = msgspec.json.decode(text, type=_Document)
        if document.record is None:
            return _checked(_from_worst_tokens(document))
        return _checked(msgspec.convert(_with_arrays(document.record), Diff, str_keys=True))

    def headline(self, history: History, number: int) -> str:
        diff = self.load(history, number)
        return "KL " + ", ".join(format_kl(figures_of(diff, each).mean) for each in diff.models)

    def report(self, record: Diff, number: int | None) -> DiffReport:
        return DiffReport(record, number)


def _with_arrays(value: Any, key: str = "") -> Any:
    """Return a record with its arrays decoded from hexadecimal."""
    if isinstance(value, dict):
        return {name: _with_arrays(each, name) for name, each in value.items()}
    if isinstance(value, list) and key == "models":
        return [*map(_with_arrays, value)]
    is_array = isinstance(value, str) and key in ("spans", "logprobs", "kl", "same_top")
    return bytes.fromhex(value) if is_array else value


def _checked(diff: Diff) -> Diff:
    spans, known = token_spans(diff), len(floats(diff.reference.logprobs))
    fits = (
        0 < len(diff.models) < MOST_PANES
        and known <= diff.count
        and (diff.positions is None or len(diff.positions) == diff.count)
        and ((spans >= 0) & (spans <= len(diff.text) + 1)).all()
        and not diff.reference.kl
    )
    for model in (diff.reference, *diff.models):
        done, logprobs = len(floats(model.kl)), floats(model.logprobs)
        fits = (
            fits
            and len(model.same_top) == done <= min(known, len(logprobs))
            and not (logprobs > 0).any()
            and all(0 <= at < done for at in model.candidates)
            and all(
                (each.reference or 0) <= 0 and (each.model or 0) <= 0
                for found in model.candidates.values()
                for each in found
            )
        )
    if not fits:
        raise ValueError("its figures do not fit its text")
    return diff


def _from_worst_tokens(document: _Document) -> Diff:
    """Return a diff whose text is the worst tokens in order, which is all that the file has."""
    tokens = dict(sorted((w.at, w.text) for result in document.results for w in result.worst))
    text, spans = "", []
    for token in tokens.values():
        text += _GAP + token
        spans.append((len(text) - len(token), len(text), 0))
    places = {position: at for at, position in enumerate(tokens)}
    unknown = np.full(len(tokens), np.nan, FLOATS).tobytes()
    reference = Compared(
        document.reference,
        weight_bytes=document.reference_bytes,
        tokens_per_s=document.reference_tokens_per_s,
        logprobs=bytearray(unknown),
        figures=Figures(
            perplexity=max(document.results, key=lambda r: r.tokens).reference_perplexity
        ),
    )
    return Diff(
        reference,
        [_compared(result, places, unknown) for result in document.results],
        text,
        document.reference_prompt,
        document.window,
        np.array(spans, INTS).tobytes(),
        document.notices,
        positions=list(tokens),
    )


def _compared(result: _Result, places: dict[int, int], unknown: bytes) -> Compared:
    divergences, candidates = np.frombuffer(unknown, FLOATS).copy(), {}
    for worst in result.worst:
        divergences[places[worst.at]] = math.inf if worst.kl is None else worst.kl
        candidates[places[worst.at]] = [
            Candidate(each.text, each.reference_logprob, each.logprob, each.text == worst.text)
            for each in worst.top
        ]
    rest = result.same_top, result.perplexity, result.reference_perplexity
    return Compared(
        result.model,
        result.label or "",
        result.bytes,
        result.tokens_per_s,
        bytearray(unknown),
        bytearray(divergences.tobytes()),
        bytearray(len(places)),
        candidates,
        result.status,
        result.error or "",
        [notice for notice in result.notices if notice not in result.differences],
        result.differences,
        result.prompt,
        Figures._make([result.tokens, *map(result.kl.get, KL_FIGURES), *rest]),
    )


KIND = DiffKind()
