"""The distinct answers of many samples, as JSON and in words."""

from collections.abc import Iterator
from typing import Any

from playground.analysis.answer_tree import Branch, answer_tree
from playground.analysis.statistics import wilson_interval
from playground.core.notices import Code, Notice, notice_fields
from playground.core.samples import Samples, answer_text
from playground.core.text import excerpt
from playground.reports.quantities import EMPTY_ANSWER, format_count, format_interval, percent
from playground.reports.tables import Table

_MOST_LISTED, _MOST_BRANCHES, _DEEPEST, _EXCERPT = 20, 40, 12, 100


def answers_json(samples: Samples) -> list[dict[str, Any]]:
    """Return the answers, the commonest first. Scripts depend on these fields."""
    total = samples.count
    return [
        {
            "text": answer_text(each.reply).strip(),
            "count": each.count,
            "interval": list(wilson_interval(each.count / total, total)),
        }
        for each in samples.ranked
    ]


def samples_json(samples: Samples) -> dict[str, Any]:
    """Return the fields that sampling adds to a result."""
    figures = {"count": samples.count, "failed": samples.failed, **notice_fields(findings(samples))}
    return {"answers": answers_json(samples), "samples": figures}


def format_samples(samples: Samples) -> str:
    failed = f", and {samples.failed:,} failed" if samples.failed else ""
    distinct = format_count(len(samples.answers), "distinct answer")
    return f"{distinct} in {format_count(samples.count, 'sample')}{failed}"


def findings(samples: Samples) -> list[Notice]:
    failed = f"{format_count(samples.failed, 'sample')} failed. {samples.error}"
    return ([Notice(Code.SAMPLES_FAILED, failed)] if samples.failed else []) + samples.notices


def format_share(count: int, total: int) -> tuple[str, str]:
    """Return a share, and its 95% interval."""
    return percent(count / total, 0), format_interval(wilson_interval(count / total, total), 0)


def branches(samples: Samples) -> Iterator[tuple[str, Branch]]:
    """Yield the tree's lines. Each branch names its answers by their places in `ranked`."""
    texts = [(answer_text(each.reply).strip(), each.count) for each in samples.ranked]
    for branch in answer_tree(texts):
        indent = "  " * (min(branch.depth, _DEEPEST) - 1) + "└ " if branch.depth else ""
        yield indent + (excerpt(branch.text, _EXCERPT) or "(ends here)"), branch


def samples_tables(samples: Samples, name: str = "") -> Iterator[Table]:
    total, answers = samples.count, samples.ranked
    rows = [
        [
            f"{each.count:,}",
            *format_share(each.count, total),
            excerpt(answer_text(each.reply), _EXCERPT) or EMPTY_ANSWER,
        ]
        for each in answers[:_MOST_LISTED]
    ]
    if rest := answers[_MOST_LISTED:]:
        rows.append([f"{sum(each.count for each in rest):,}", "", "", f"{len(rest):,} others"])
    title = " · ".join(filter(None, [name, format_samples(samples)]))
    yield Table(title, ["times", "share", "95% interval", "answer"], rows, (3,))
    tree = list(branches(samples))
    if len(tree) > len(answers):  # or else they part at their first words
        least = sorted((branch.times for _, branch in tree), reverse=True)[:_MOST_BRANCHES][-1]
        shown = [[f"{branch.times:,}", line] for line, branch in tree if branch.times >= least]
        yield Table("Where they part", ["times", "words"], shown[: 2 * _MOST_BRANCHES], (1,))
