"""A set's summary and settings as tables, which the terminal, the app and the reports draw."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import msgspec
from rich.console import Group
from rich.text import Text

from playground.checks import NoVerdict
from playground.core.params import plain_params
from playground.core.secrets import mask_keys
from playground.core.text import excerpt, printable
from playground.reports.details import format_dollars
from playground.reports.quantities import format_count, format_interval, percent
from playground.reports.tables import Table, tables_view
from playground.runs.eval.reports.text import (
    NO_VERDICT_WORDS,
    format_agreement,
    format_finding,
    format_p_value,
    format_range,
    format_rate,
    format_run,
    format_tracebacks,
    lists_checks,
    verdict,
    with_agreement,
)
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.summary import Agreement, PairedTest, Summary, VariantSummary
from playground.runs.eval.variants import Variant, edits_record, examples_record

_Figure: TypeAlias = Callable[[VariantSummary], object]
_MOST_IN_A_MATRIX, _MOST_CONFUSIONS, _MOST_PAIRS = 8, 12, 28
_MOST_FAILURES, _LONGEST_CHECK = 24, 80
_OTHER = "(other)"
_UNSETTLED = "depends on unjudged rows"
_LIMITS = (
    NoVerdict.DEFAULT_LIMIT, NoVerdict.CONTEXT, NoVerdict.MODEL_LIMIT, NoVerdict.STILL_REASONING
)  # fmt: skip
_NOTHING_COMPARED = (
    "No row could be compared with the earlier run. Rows match by their cells, request or id."
)

_NEW_VARIANT = "The baseline has no such variant, so it is not compared."
_NOT_MEASURED = (
    "The judge has not been measured, and these figures rest on it. Mark a few replies with m in "
    "the app, or name a column of right answers with --judge-labels."
)

_ACCURACY: Mapping[str, _Figure] = {
    "accuracy": lambda v: None if v.accuracy is None else percent(v.accuracy),
    "95% interval": lambda v: v.interval and format_interval(v.interval),
    "with unjudged": lambda v: format_range(v) or None,
    "normalised": lambda v: None if v.accuracy_norm is None else percent(v.accuracy_norm),
    "perplexity": lambda v: v.token_perplexity and f"{v.token_perplexity:.2f}",
    "inverse probability": lambda v: v.perplexity and f"{v.perplexity:.2f}",
    "rows": lambda v: v.judged or None,
    "replies": lambda v: None if v.judged else v.answered,
    "failed": lambda v: v.failed,
    "no verdict": lambda v: v.no_verdict or None,
    "to do": lambda v: v.pending or None,
}
_SPEED: Mapping[str, _Figure] = {
    "median": lambda v: v.latency and f"{v.latency.median_s:.2f} s",
    "p95": lambda v: v.latency and f"{v.latency.p95_s:.2f} s",
    "reused": lambda v: v.reused or None,
    "tokens in": lambda v: v.prompt_tokens,
    "tokens out": lambda v: v.completion_tokens,
    "cost": lambda v: None if v.dollars is None else format_dollars(v.dollars),
}
_CHANGES: Mapping[str, _Figure] = {
    "judged in both": lambda v: v.changes and v.changes.rows,
    "fixed": lambda v: v.changes and v.changes.fixed,
    "broke": lambda v: v.changes and v.changes.broke,
    "may have broken": lambda v: v.changes and (v.changes.may_have_broken or None),
    "unjudged": lambda v: v.changes and (v.changes.unjudged or None),
    "p-value": lambda v: (
        v.changes and (format_p_value(v.changes.p) if v.changes.settled else _UNSETTLED)
    ),
}
_VOTES: Mapping[str, _Figure] = {
    "won": lambda v: v.votes and f"{v.votes.wins:,} of {v.votes.votes:,}",
    "win rate": lambda v: percent(v.votes.rate) if v.votes and v.votes.rate is not None else None,
    "95% interval": lambda v: v.votes and v.votes.interval and format_interval(v.votes.interval),
    "ties": lambda v: v.votes and v.votes.ties,
}


def summary_tables(run: SetRun, summary: Summary) -> Iterator[Table]:
    """Yield the tables that have something to say, the accuracy first."""
    names = [f"{at} {variant.name}" for at, variant in enumerate(run.variants, 1)]
    title = with_agreement("Accuracy", summary) if summary.judge else ""
    yield _by_variant(title, names, summary, _ACCURACY)
    if lists_checks(run.outline.task) and any(each.checks for each in summary.variants):
        yield from _check_tables(summary)
    if summary.comparisons:
        tests = sorted(summary.comparisons, key=lambda test: test.p)[:_MOST_PAIRS]
        header = ["pair", "difference", "rows won", "p-value", "the rows show"]
        rows = [_pair(test) for test in sorted(tests, key=lambda test: test.variants)]
        yield Table(with_agreement("Paired test", summary), header, rows, (0, 4))
    since = with_agreement(f"Since {run.baseline_name}", summary)
    for title, figures in ((since, _CHANGES), ("Blind votes", _VOTES), ("Speed and cost", _SPEED)):
        if len((table := _by_variant(title, names, summary, figures)).header) > 1:
            yield table
    for name, variant in zip(names, summary.variants, strict=True):
        if variant.confusion:
            yield _confusion(name, variant, run.outline.labels)
        if variant.calibration:
            yield _calibration(name, variant)


def summary_view(run: SetRun, summary: Summary) -> Group:
    accuracy, *others = summary_tables(run, summary)
    settings = [table for table in [settings_table(run)] if table.rows]
    tables = tables_view(
        [accuracy._replace(title=with_agreement(format_run(run), summary)), *others, *settings]
    )
    finding = format_finding(run, summary)
    return Group(Text(printable(finding), "bold"), Text(), tables) if finding else tables


def findings(run: SetRun, summary: Summary) -> Iterator[str]:
    """Yield a sentence for each thing that bears on how the figures are to be read."""
    first, *others = (variant.notices for variant in summary.variants)
    of_all = [notice for notice in first if others and all(notice in each for each in others)]
    yield from (f"Every variant: {notice}" for notice in of_all)
    yield from format_tracebacks(run)
    if summary.judge and summary.judge.checks and not summary.judge.agreement:
        yield _NOT_MEASURED
    for check, agreement in summary.judge.checks.items() if summary.judge else ():
        if agreement and not agreement.beats_a_constant:
            word = "yes" if 2 * agreement.labelled_yes >= agreement.labelled else "no"
            cure = "Label replies of both kinds" if agreement.rate == 1 else "Try another judge"
            name = excerpt(check, _LONGEST_CHECK)
            yield f"{name}: a judge that always said {word} would agree at least as often. {cure}."
    for at, variant in enumerate(summary.variants):
        name = run.variants[at].name
        if variant.error:
            last = ". The last:" if variant.failed > 1 else "."
            yield f"{name}: {format_count(variant.failed, 'request')} failed{last} {variant.error}"
        if run.before is not None and variant.judged and not variant.changes:
            is_new = run.names_before and at not in run.names_before
            yield f"{name}: {_NEW_VARIANT if is_new else _NOTHING_COMPARED}"
        if variant.changes and (old := run.names_before.get(at, name)) != name:
            yield f"{name}: compared with the baseline's {old}."
        for reason, count in variant.no_verdict_reasons.items():
            cause, cure = NO_VERDICT_WORDS[reason]
            yield f"{name}: no verdict on {count:,} of the replies. {cause} {cure}"
        unfinished = sum(variant.no_verdict_reasons.get(reason, 0) for reason in _LIMITS)
        if cut_off := variant.cut_off - unfinished:
            yield f"{name}: {cut_off:,} of the replies were cut off by max tokens."
        yield from (f"{name}: {notice}" for notice in variant.notices if notice not in of_all)


def _by_variant(
    title: str, names: list[str], summary: Summary, figures: Mapping[str, _Figure]
) -> Table:
    """Return a row for each variant, without the columns in which none has a figure."""
    columns = {"variant": names}
    for heading, figure in figures.items():
        values = [figure(variant) for variant in summary.variants]
        if any(value is not None for value in values):
            columns[heading] = [f"{v:,}" if isinstance(v, int) else str(v or "–") for v in values]
    if figures is _ACCURACY and any(said := [verdict(summary, at) for at in range(len(names))]):
        columns[""] = said
    words = (0, len(columns) - 1) if "" in columns else (0,)
    return Table(title, [*columns], [[*row] for row in zip(*columns.values(), strict=True)], words)


def _check_tables(summary: Summary) -> Iterator[Table]:
    """Yield each check's pass rates, then a failure of each, and then the judge's measure."""
    names = dict.fromkeys(each.check for variant in summary.variants for each in variant.checks)
    found = [(at, each) for at, v in enumerate(summary.variants, 1) for each in v.checks]
    found.sort(key=lambda pair: [*names].index(pair[1].check))
    judge = summary.judge
    columns: dict[str, list[str]] = {
        "check": [excerpt(each.check, _LONGEST_CHECK) for _, each in found],
        "variant": [str(at) * (len(summary.variants) > 1) for at, _ in found],
        "pass rate (95%)": [format_rate(each.pass_rate, each.interval) or "–" for _, each in found],
        "passed": [f"{each.passed:,} of {each.judged:,}" for _, each in found],
        "no verdict": [f"{each.no_verdict:,}" * bool(each.no_verdict) for _, each in found],
        "unsure": [f"{each.unsure:,}" * bool(each.unsure) for _, each in found],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    rates = [[*row] for row in zip(*columns.values(), strict=True)]
    yield Table(with_agreement("Checks", summary), [*columns], rates)
    failures = [
        [
            excerpt(c.check, _LONGEST_CHECK),
            str(at),
            str(first.row),
            excerpt(first.reason, 200) or "–",
        ]
        for at, c in found
        if (first := c.first_failure)
    ]
    if failures:
        header = ["check", "variant", "row", "why"]
        yield Table("First failures", header, failures[:_MOST_FAILURES], (0, 3))
    if judge and judge.checks:
        rows = [_measure(name, agreement) for name, agreement in judge.checks.items()]
        cost = f" · {format_dollars(judge.dollars)}" if judge.dollars else ""
        header = ["check", "agreement (95%)", "labels", "false yes", "false no"]
        yield Table(f"Judge · {judge.model}{cost}", header, rows)


def _measure(check: str, agreement: Agreement | None) -> list[str]:
    if agreement is None:
        return [excerpt(check, _LONGEST_CHECK), format_agreement(None), "0", "–", "–"]
    counts = (f"{n:,}" for n in (agreement.labelled, agreement.false_yes, agreement.false_no))
    return [
        excerpt(check, _LONGEST_CHECK),
        format_rate(agreement.rate, agreement.interval),
        *counts,
    ]


def _pair(test: PairedTest) -> list[str]:
    first, second = (at + 1 for at in test.variants)
    neither = "no clear difference" if test.settled else _UNSETTLED
    return [
        f"{first} and {second}",
        f"{test.difference * 100:+.1f}",
        f"{test.wins[0]:,} to {test.wins[1]:,}",
        format_p_value(test.p),
        neither if test.better is None else f"{test.better + 1} is better",
    ]


def _confusion(name: str, variant: VariantSummary, labels: tuple[str, ...]) -> Table:
    counts = Counter({(c.expected, c.answer or _OTHER): c.count for c in variant.confusion})
    if len(labels) > _MOST_IN_A_MATRIX:
        mistakes = [[*pair, f"{n:,}"] for pair, n in counts.most_common() if pair[0] != pair[1]]
        header = ["expected", "answered", "times"]
        return Table(f"Commonest mistakes · {name}", header, mistakes[:_MOST_CONFUSIONS], (0, 1))
    answers = [*labels, _OTHER] if any(answer == _OTHER for _, answer in counts) else [*labels]
    rows = [
        [
            label,
            *(f"{counts[label, answer]:,}" if counts[label, answer] else "·" for answer in answers),
        ]
        for label in labels
    ]
    return Table(f"Confusion · {name}", ["expected ↓ answered →", *answers], rows)


def _calibration(name: str, variant: VariantSummary) -> Table:
    assert variant.calibration
    rows = [
        [
            format_interval((each["low"], each["high"]), 0) + "%",
            f"{each['answers']:,}",
            percent(each["confidence"]),
            percent(each["accuracy"]),
        ]
        for each in variant.calibration.bins
    ]
    title = f"Calibration · {name} · off by {variant.calibration.error * 100:.1f} points"
    return Table(title, ["confidence", "answers", "mean", "right"], rows)


class Setting(NamedTuple):
    variants: str
    """The numbers of the variants that have it, from 1, or "all"."""
    name: str
    value: Any


def settings_record(variant: Variant) -> dict[str, Any]:
    """Return all that a variant adds to a row, as JSON. What it does not set is None.

    No report shortens these, since two variants may differ only in a last word.
    """
    request = variant.settings
    settings = {
        "system": variant.system or None,
        "prefill": request.prefill or None,
        "params": plain_params(request.params),
        "tools": request.tools or None,
        "tool_choice": request.tool_choice or None,
        "schema": request.schema,
        "edits": edits_record(variant.edits),
        "examples": examples_record(variant.edits),
        "truncate": request.may_be_cut or None,
        "mode": request.mode,
    }
    record: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(settings))
    return record


def listed_settings(run: SetRun) -> Iterator[Setting]:
    """Yield each value of each setting once, with the variants that have it."""
    records = [settings_record(variant) for variant in run.variants]
    for variant, record in zip(run.variants, records, strict=True):
        record |= record.pop("params")
        if variant.settings.mode is run.lineup.mode:
            del record["mode"]
        if variant.title != str(variant.model):
            record["model"] = str(variant.model)
    for name in dict.fromkeys(["model", *(name for record in records for name in record)]):
        holders: dict[str, list[int]] = {}
        for at, record in enumerate(records):
            if record.get(name) is not None:
                holders.setdefault(json.dumps(record[name]), []).append(at)
        for places in holders.values():
            numbers = ", ".join(str(at + 1) for at in places)
            is_shared = 1 < len(places) == len(records)
            yield Setting("all" if is_shared else numbers, name, records[places[0]][name])


def settings_table(run: SetRun) -> Table:
    """Return the settings with their values as JSON, so that white space shows."""
    rows = [
        [variants, name.replace("_", " "), mask_keys(json.dumps(value, ensure_ascii=False))]
        for variants, name, value in listed_settings(run)
    ]
    return Table("Settings", ["variant", "setting", "value"], rows, (0, 1, 2))
