"""What is wrong with a training file, and what a fine-tune learnt, in sentences and tables."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from playground.core.text import excerpt, spell_out
from playground.core.training import Problem
from playground.reports.quantities import format_count
from playground.reports.tables import Table
from playground.runs.loss.filters import OF_A_ROW, changes, passing, worst_first
from playground.runs.loss.record import BITS, Loss, LossRun, TokenChange, Variant, problems_in

LOSS_FLOORS = (0.5, 1, 2, 4, 8)
"""The least loss of each tint, in nats."""
_SENTENCES = {
    Problem.UNREADABLE: "cannot be read{detail}. Mend or remove it.",
    Problem.NO_MASK: "has no loss, since what is trained cannot be known{detail}.",
    Problem.TOO_LONG: "does not fit the model's context{detail}. Set --max-length.",
    Problem.NOTHING_TO_TRAIN: "has nothing to train on{detail}. Give it an answer, or remove it.",
    Problem.CUT_OFF: (
        "is cut off by --max-length before its answer ends{detail}, so it does not teach the model "
        "to stop. Raise the length, or shorten it."
    ),
    Problem.END_NOT_TRAINED: (
        "trains no end token, so the model does not learn to stop. The template must close the "
        "turn with the model's end token, inside any generation marks."
    ),
    Problem.DOUBLED_BOS: "begins with two BOS tokens. Take the BOS out of its text or the "
    "template.",
    Problem.SPECIAL_TOKEN: "has a special token in its text{detail}. The template adds those "
    "itself.",
    Problem.TEMPLATE_REWRITES: (
        "is rewritten by the template{detail}. Use a template that keeps it. To keep earlier "
        "reasoning, give each turn a row of its own."
    ),
    Problem.DUPLICATE: "repeats an earlier row{detail}. Remove it.",
    Problem.CONFLICT: "has the prompt of another row with another answer{detail}. Keep the right "
    "one.",
}
_BARS = " ▁▂▃▄▅▆▇█"
_MOST_TOKENS, _MOST_ROWS, _BINS = 6, 10, 24


def loss_step(loss: float) -> int:
    return bisect_right(LOSS_FLOORS, loss)


def format_loss(value: float | None, signed: bool = False) -> str:
    return "–" if value is None or math.isnan(value) else f"{value:{'+' * signed}.2f}"


def name_of(variant: Variant) -> str:
    return variant.label or variant.model


def count_of(variant: Variant, problem: Problem) -> int:
    return int(np.count_nonzero(variant.table["problems"] & BITS[problem]))


def _count_bad(variant: Variant) -> int:
    return int(np.count_nonzero(variant.table["problems"] & OF_A_ROW))


def format_row_problem(problem: Problem, detail: str) -> str:
    """Return what is wrong with one row, as a sentence without its subject."""
    return _SENTENCES[problem].format(detail=f" ({detail})" if detail else "")


def format_problem(variant: Variant, problem: Problem) -> str:
    count, (row, detail) = count_of(variant, problem), variant.examples[problem]
    if problem is Problem.END_IS_PADDING:
        return (
            f"In {format_count(count, 'row')}, the end token {detail} is also the padding token. A "
            "collator that masks padding by its id never trains it, though TRL's does. If yours "
            "does so, set another pad_token."
        )
    return (
        f"{format_count(count, 'row')}: row {row}{', for one,' * (count > 1)} "
        f"{format_row_problem(problem, detail)}"
    )


def problems_of(loss: Loss) -> Iterator[tuple[int, Problem]]:
    """Yield each problem with a model that has it. Another is named only if its rows differ."""
    for problem in Problem:
        seen = []
        for at, variant in enumerate(loss.variants):
            if problem in variant.examples and (count := count_of(variant, problem)) not in seen:
                seen.append(count)
                yield at, problem


def format_problems(loss: Loss) -> list[str]:
    lines = []
    for at, problem in problems_of(loss):
        counts = {count_of(each, problem) for each in loss.variants}
        under = f"Under {name_of(loss.variants[at])}: " * (len(counts) > 1)
        lines.append(f"[{problem}] {under}{format_problem(loss.variants[at], problem)}")
    return lines


def format_finding(loss: Loss, variant: int = -1, is_running: bool = False) -> str:
    own = loss.variants[variant]
    bad = _count_bad(own)
    rows = format_count(loss.count, "row")
    text = (
        f"{bad:,} of {rows} {'has' if bad == 1 else 'have'} a problem."
        if bad
        else f"No problem was found in {rows}."
    )
    if own.tokens:
        row = int(worst_first(loss, variant)[0])
        worst = format_loss(own.table["loss"][row])
        text += f" The loss is {format_loss(own.loss)}, and row {row} is the worst, at {worst}."
    if loss.count < loss.total and not is_running:
        text += f" The other {loss.total - loss.count:,} were not measured."
    return text


def format_learning(loss: Loss, variant: int) -> str:
    """Return what a model learnt and forgot, beside the first."""
    own, compared = loss.variants[variant], int(np.count_nonzero(~np.isnan(changes(loss, variant))))
    if not compared:
        return (
            f"{name_of(own)} reads the rows as other tokens than the first model, so their losses "
            "cannot be compared."
        )
    learnt, forgot = (int(passing(loss, name, variant).sum()) for name in ("learnt", "forgot"))
    text = (
        f"{name_of(own)} learnt {learnt:,} of {format_count(compared, 'row')}, and forgot "
        f"{forgot:,}."
    )
    for verb, tokens in (("learnt", own.learnt), ("forgot", own.forgot)):
        text += f" The tokens that it {verb} most: {_format_tokens(tokens)}." * bool(tokens)
    return text


def _format_tokens(tokens: Sequence[TokenChange]) -> str:
    return ", ".join(f"{spell_out(each.text)} {each.change:+.1f}" for each in tokens[:_MOST_TOKENS])


def format_headline(loss: Loss) -> str:
    figures = " → ".join(format_loss(each.loss) for each in loss.variants)
    bad = _count_bad(loss.variants[-1])
    return (
        f"loss {figures} · {format_count(loss.count, 'row')}"
        + f" · {bad:,} with problems" * bool(bad)
    )


def histogram(loss: Loss, variant: int, bins: int) -> tuple[list[int], float]:
    """Return how many rows have each loss, from 0 to a top that all the models share."""
    tables = [each.table["loss"] for each in loss.variants]
    top = math.ceil(max(1, *(float(each[np.isfinite(each)].max(initial=0)) for each in tables)))
    values = np.minimum(tables[variant][~np.isnan(tables[variant])], top)
    return [*map(int, np.histogram(values, bins, (0, top))[0])], top


def format_histogram(loss: Loss, variant: int, width: int) -> str:
    counts, top = histogram(loss, variant, width)
    bars = (_BARS[math.ceil((len(_BARS) - 1) * each / max(1, *counts))] for each in counts)
    return f"0 ▕{''.join(bars)}▏ {top}"


def models_table(loss: Loss) -> Table:
    rows = [
        [
            name_of(each),
            "–" if each.loss is None else f"{each.loss:.3f}",
            f"{each.tokens:,}",
            format_histogram(loss, at, _BINS),
        ]
        for at, each in enumerate(loss.variants)
    ]
    return Table("", ["model", "loss", "tokens", "rows by their loss"], rows, (0, 3))


def format_codes(bits: int) -> str:
    return ", ".join(problems_in(int(bits) & OF_A_ROW))


def rows_table(run: LossRun, title: str, numbers: Sequence[int]) -> Table:
    loss, table = run.loss, run.loss.variants[-1].table
    moved, rows = changes(loss), []
    for number, record in run.rows(numbers):
        change = [format_loss(moved[number], True)] * (len(loss.variants) > 1)
        words = (
            f"{_shortened(record.prompt)} → {_shortened(record.answer)}".removeprefix(" → ")
            if record
            else ""
        )
        codes = format_codes(table["problems"][number])
        rows.append(
            [
                str(number),
                format_loss(table["loss"][number]),
                *change,
                f"[{codes}] {words}" if codes else words,
            ]
        )
    header = ["row", "loss", *["change"] * (len(loss.variants) > 1), "prompt → answer"]
    return Table(title, header, rows, (len(header) - 1,))


def _shortened(text: str) -> str:
    return excerpt(text, 50)


def tables_of(run: LossRun) -> list[Table]:
    loss = run.loss
    tables = [
        models_table(loss),
        rows_table(run, "The worst rows", [*worst_first(loss)[:_MOST_ROWS]]),
    ]
    for name, title, sign in (("learnt", "Learnt most", 1), ("forgot", "Forgot most", -1)):
        if len(loss.variants) > 1 and (count := int(passing(loss, name).sum())):
            ranked = np.argsort(sign * changes(loss), kind="stable")
            tables.append(rows_table(run, title, [*ranked[: min(count, _MOST_ROWS // 2)]]))
    return tables


def sentences_of(loss: Loss) -> list[str]:
    learning = [format_learning(loss, at) for at in range(1, len(loss.variants))]
    return [format_finding(loss), *format_problems(loss), *learning]
