"""A diff as JSON and in words. Scripts depend on the fields: add to them, but change none."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

from playground.analysis.confidence import format_percent
from playground.core.diff import Compared, Diff
from playground.core.events import Status
from playground.core.text import format_bytes, spell_out
from playground.reports.quantities import format_count, percent
from playground.reports.tables import Table
from playground.runs import EXPORT_VERSION
from playground.runs.diff import kl

KL_FIGURES = ("mean", "error", "median", "p99", "max")
_ONLY_THE_WORST = "The file held each model's figures and worst tokens. The rest is not known."
KL_FLOORS = (0.01, 0.03, 0.1, 0.3, 1)
"""The least divergence of each tint, in nats."""
_WORST_IN_JSON, _WORST_LISTED, _CONTEXT = 20, 5, 30


def diff_json(diff: Diff, number: int | None) -> dict[str, Any]:
    reference = diff.reference
    return {
        "version": EXPORT_VERSION,
        "id": number,
        "reference": reference.model,
        "reference_bytes": reference.weight_bytes,
        "reference_tokens_per_s": reference.tokens_per_s,
        "reference_prompt": diff.prompt,
        "window": diff.window,
        "notices": list(diff.notices),
        "results": [_result_json(diff, each) for each in diff.models],
    }


def _result_json(diff: Diff, model: Compared) -> dict[str, Any]:
    spans, divergences = kl.token_spans(diff), kl.floats(model.kl)
    figures, positions = kl.figures_of(diff, model), positions_of(diff)
    worst = [
        {
            "at": positions[at],
            "text": diff.text[spans[at, 0] : spans[at, 1]],
            "kl": kl.finite(divergences[at]),
            "top": [
                {"text": each.text, "reference_logprob": each.reference, "logprob": each.model}
                for each in model.candidates.get(int(at), ())
            ],
        }
        for at in kl.worst_first(model)[:_WORST_IN_JSON]
    ]
    return {
        "model": model.model,
        "label": model.label or None,
        "status": model.status.value,
        "error": model.error or None,
        "differences": list(model.differences),
        "prompt": prompt_of(diff, model),
        "tokens": figures.tokens,
        "kl": {name: getattr(figures, name) for name in KL_FIGURES},
        "same_top": figures.same_top,
        "perplexity": figures.perplexity,
        "reference_perplexity": figures.reference_perplexity,
        "bytes": model.weight_bytes,
        "tokens_per_s": model.tokens_per_s,
        "worst": worst,
        "notices": [*model.differences, *model.notices],
    }


def positions_of(diff: Diff) -> list[int]:
    """Return the character of the whole text at which each measured token begins."""
    return diff.positions or kl.token_spans(diff)[:, 0].tolist()


def prompt_of(diff: Diff, model: Compared) -> str:
    return diff.prompt if model.prompt is None else model.prompt


def kl_step(divergence: float) -> int:
    return bisect_right(KL_FLOORS, divergence)


def format_kl(divergence: float | None) -> str:
    if divergence is None or math.isnan(divergence):
        return "–"
    return "<0.0001" if 0 < divergence < 0.0001 else f"{divergence:.{4 if divergence < 1 else 2}f}"


def format_chance(logprob: float | None) -> str:
    return "0%" if logprob is None else format_percent(max(math.exp(logprob), math.ulp(0)))


def name_of(diff: Diff, model: Compared) -> str:
    """Return its label, or else the end of its name if that tells it from the others."""
    names = {each.model for each in (diff.reference, *diff.models)}
    short = model.model.rpartition("/")[2].removeprefix("llama:")
    is_clear = short and sum(name.endswith(short) for name in names) == 1
    return model.label or (short if is_clear else model.model)


def format_diff(diff: Diff) -> str:
    window = f" in windows of {diff.window:,}" if diff.window else ""
    stated = [model.figures.tokens for model in diff.models if model.figures]
    tokens = max(stated, default=diff.count)
    count = f" · {format_count(tokens, 'token')}{window}" if tokens else ""
    title = f"Divergence from {name_of(diff, diff.reference)}{count}"
    return f"{diff.name} · {title}" if diff.name else title


def format_finding(diff: Diff, model: Compared) -> str:
    """Return how often a finished model would write something else, if that was measured."""
    same = kl.figures_of(diff, model).same_top if model.status is Status.COMPLETED else None
    if same is None:
        return ""
    if same == 1:
        return f"{name_of(diff, model)} has the reference's likeliest token at every place."
    return f"{name_of(diff, model)} prefers another token at {percent(1 - same)} of the places."


def figures_table(diff: Diff) -> Table:
    header = ["model", "mean KL", "±", "p99", "same top", "ppl", "size", "tok/s"]
    rows = []
    for number, model in enumerate((diff.reference, *diff.models)):
        figures = kl.figures_of(diff, model)
        same, perplexity = figures.same_top, figures.perplexity
        divergence = [*map(format_kl, (figures.mean, figures.error, figures.p99))]
        divergence.append("–" if same is None else percent(same))
        rows.append(
            [
                f"{number or 'R'} {name_of(diff, model)}",
                *(divergence if number else [""] * len(divergence)),
                f"{perplexity:.2f}" if perplexity else "–",
                format_bytes(model.weight_bytes) if model.weight_bytes else "–",
                f"{model.tokens_per_s:.{0 if model.tokens_per_s > 10 else 1}f}"
                if model.tokens_per_s
                else "–",
            ]
        )
    return Table(format_diff(diff), header, rows)


def worst_tables(diff: Diff) -> Iterator[Table]:
    spans = kl.token_spans(diff)
    for model in diff.models:
        rows, divergences = [], kl.floats(model.kl)
        for at in kl.worst_first(model)[:_WORST_LISTED]:
            if divergences[at] and (candidates := model.candidates.get(int(at))):
                wanted = max(candidates, key=lambda each: _or_least(each.reference))
                given = max(candidates, key=lambda each: _or_least(each.model))
                before = diff.text[max(0, spans[at, 0] - _CONTEXT) : spans[at, 0]]
                rows.append(
                    [
                        format_kl(float(divergences[at])),
                        "unknown" if diff.positions else "…" + " ".join(before.split()),
                        f"{spell_out(wanted.text)} {format_chance(wanted.reference)}",
                        f"{spell_out(given.text)} {format_chance(given.model)}",
                    ]
                )
        if rows:
            header = ["KL", "after", "the reference expects", "it expects"]
            yield Table(f"Furthest apart · {name_of(diff, model)}", header, rows, (1, 2, 3))


def input_differences(diff: Diff, models: Sequence[Compared] = ()) -> list[str]:
    """Return how each model's tokens differ from the reference's. That goes before any figure."""
    models = models or diff.models
    return [f"{name_of(diff, each)}: {text}" for each in models for text in each.differences]


def findings(diff: Diff) -> Iterator[str]:
    yield from diff.notices
    if is_partial := diff.positions is not None:
        yield _ONLY_THE_WORST
    for model in diff.models:
        name, done = name_of(diff, model), 0 if is_partial else len(model.same_top)
        if model.error:
            yield f"{name}: {model.error}"
        if model.status is not Status.COMPLETED and done:
            yield f"{name}: its figures are over the first {done:,} of {diff.count:,} tokens."
        if (count := len(kl.compared_places(model))) < done:
            yield (
                f"{name}: its figures are over the {count:,} of {done:,} tokens at whose start it "
                "predicts one too."
            )
        if count and kl.figures_of(diff, model).max is None:
            yield f"{name}: it rules out a token that the reference allows, so its KL is infinite."
        yield from (f"{name}: {notice}" for notice in model.notices)
    for model in (diff.reference, *diff.models):
        logprobs = kl.floats(model.logprobs)
        if (logprobs <= 0).any() and kl.perplexity(logprobs) is None:
            name = name_of(diff, model)
            yield f"{name}: it rules out a token of the text, so its perplexity is infinite."


def _or_least(logprob: float | None) -> float:
    return -math.inf if logprob is None else logprob
