"""The lines of a set's grid: its heading, its rows, and the chosen cell in full."""

import math
from collections.abc import Iterator
from itertools import zip_longest
from string import ascii_lowercase
from typing import NamedTuple

from rich.cells import cell_len
from rich.style import Style

from playground.analysis.confidence import ramp_step
from playground.checks import Verdict
from playground.core.text import excerpt
from playground.reports.quantities import percent
from playground.runs.eval.record import Result
from playground.runs.eval.reports.text import (
    MARKS,
    format_accuracy,
    format_agreement,
    format_cell,
    format_finding,
    format_no_verdict,
    format_range,
    format_verdict,
    lists_checks,
    verdict,
)
from playground.runs.eval.scoreboard import State, state_of
from playground.runs.eval.set_run import RowResults, SetRun
from playground.runs.eval.summary import Summary
from playground.tui.bar import Span, clip, padded, paragraph, wrap_line
from playground.tui.themes import Styles

_NARROWEST_CELL, _NARROWEST_PROMPT, _GAP = 18, 20, 2
_LABEL_LINES, _MOST_CHECK_LINES, _CAPTION = 3, 3, 9
_MOST_RATES, _MOST_LETTERS = 4, 3


class Columns(NamedTuple):
    number: int
    prompt: int
    cell: int
    variants: range
    """The variants that are in view."""

    @classmethod
    def fitting(cls, width: int, run: SetRun, first: int, chosen: int) -> "Columns":
        """Return the columns' widths, scrolling from variant `first` until `chosen` is in view."""
        number, count = len(str(run.outline.rows - 1)) + 4, len(run.variants)
        room = width - number
        shown = max(1, min(count, (room - _NARROWEST_PROMPT) // _NARROWEST_CELL))
        cell = max(_NARROWEST_CELL, 2 * room // (2 * shown + 3))
        first = min(max(first, chosen - shown + 1), chosen, count - shown)
        return cls(number, max(0, room - shown * cell), cell, range(first, first + shown))

    def variant_at(self, x: int) -> int | None:
        place = (x - self.number - self.prompt) // self.cell
        return self.variants[place] if 0 <= place < len(self.variants) else None


def heading(
    run: SetRun, summary: Summary | None, columns: Columns, width: int, styles: Styles
) -> Iterator[list[Span]]:
    """Yield the finding, and the variants' names and figures, less any line that none has."""
    shown, variants = columns.variants, run.variants
    if summary and (finding := format_finding(run, summary)):
        yield from paragraph(finding, styles.strong, width)
    models = [variant.title for variant in variants]
    hidden = len(variants) - len(shown)
    # Each setting of a label has a line, since the one that tells two apart may be the last.
    labels = ((v.label or v.title).split(" · ", _LABEL_LINES - 1) for v in variants)
    room = columns.cell - _GAP - len(f"{len(variants)} ")
    names = ([_with_its_number(setting, room) for setting in label] for label in labels)
    first, *rest = zip_longest(*names, fillvalue="")
    lines = [
        (
            f"←→ {hidden} more" if hidden else "",
            [f"{at} {name}" for at, name in enumerate(first, 1)],
            styles.strong,
        ),
        *(("", [f"  {name}" for name in line], styles.strong) for line in rest),
        ("", [f"  {models[at]}" if v.label else "" for at, v in enumerate(variants)], styles.muted),
    ]
    if summary:
        each = summary.variants
        changes = [f"{c.fixed} fixed {c.broke} broke" if (c := v.changes) else "" for v in each]
        unjudged = [v.changes.unjudged if v.changes else 0 for v in each]
        rates = [v.votes.rate if v.votes else None for v in each]
        lines += [
            ("accuracy (95% interval)", [*map(format_accuracy, each)], styles.strong),
            ("judge agrees with labels", _agreement(summary), styles.text),
            ("with unjudged rows", [format_range(v, 0) for v in each], styles.text),
            *((*line, styles.text) for line in _pass_rates(run, summary)),
            ("", _counts([v.failed for v in each], "failed"), styles.warning),
            ("", _counts([v.no_verdict for v in each], "no verdict"), styles.warning),
            ("paired test", [verdict(summary, at) for at in range(len(each))], styles.success),
            (f"since {run.baseline_name}", changes, styles.text),
            ("", _counts(unjudged, "unjudged"), styles.muted),
            (
                "votes won",
                ["" if rate is None else percent(rate, 0) for rate in rates],
                styles.text,
            ),
        ]
    for caption, cells, style in lines:
        if any(cells):
            lead = Span(padded(f" {caption}", columns.number + columns.prompt), styles.muted)
            yield [lead, *(Span(padded(cells[at], columns.cell), style) for at in shown)]


def grid_row(
    run: SetRun,
    row: int,
    read: RowResults | None,
    columns: Columns,
    styles: Styles,
    chosen: int | None,
) -> list[Span]:
    """Return a row's line, which shows only its number until it is read. `chosen` is a variant."""
    lead = f" {' ' if chosen is None else '▸'}{row:>{columns.number - 4}}  "
    spans = [
        Span(lead, styles.muted if chosen is None else styles.primary),
        Span(
            padded(read.case.gist if read else "", columns.prompt),
            styles.text if chosen is None else styles.strong,
        ),
    ]
    for at in columns.variants if read else ():
        results = read.repeats(at, run.outline.task.repeat) if read else []
        flags = _flags(run, min(results, key=state_of))
        cell = _cell(results, run.change(row, at), flags, columns.cell - _GAP, styles)
        spans += (span._replace(style=styles.selected) if at == chosen else span for span in cell)
        spans.append(Span(" " * _GAP, styles.text))
    return spans


def detail_rule(run: SetRun, variant: int, width: int, styles: Styles) -> list[Span]:
    """Return the rule above the chosen cell's lines, with its variant's whole name."""
    name = clip(f"─ {variant + 1} {run.variants[variant].name}", width - 2)
    return [Span(f"{name} {'─' * (width - cell_len(name) - 1)}", styles.muted)]


def detail(
    run: SetRun, read: RowResults, variant: int, width: int, spare: int, styles: Styles
) -> list[list[Span]]:
    """Return `detail_height` lines on the chosen cell, and up to `spare` more for long texts."""
    case, results = read.case, read.repeats(variant, run.outline.task.repeat)
    state, answer, _ = format_cell(results)
    first = results[0]
    if first and first.logprobs:
        weights = [math.exp(logprob - max(first.logprobs)) for logprob in first.logprobs]
        ranked = sorted(zip(weights, case.choices, strict=True), key=lambda pair: -pair[0])
        length = max(12, width // min(4, len(ranked)) - 12)
        answer = " · ".join(
            f"{excerpt(t, length)} {percent(w / sum(weights), 0)}" for w, t in ranked[:20]
        )
    own = run.variants[variant]
    prompt = own.prompt(case) if own.edits.prompt else case.gist
    lines = [("prompt", prompt), ("expected", case.expected or "")]
    by_check = lists_checks(run.outline.task)
    if state is State.NO_VERDICT and not by_check:
        answer = f"{format_no_verdict(results)} {answer}"
    captions = {State.FAILED: "failed", State.NO_VERDICT: "unjudged"}
    lines.append((captions.get(state, "answer"), answer))
    if by_check:
        worst = min(results, key=state_of)
        count, verdicts = (
            detail_height(run) - 2,
            sorted(worst.checks if worst else (), key=_interest),
        )
        texts = [*map(format_verdict, verdicts), *[""] * count]
        texts[count - 1 :] = ["  ".join(texts[count - 1 :]).strip()]
        lines = [line for line in lines if line[0] != "expected"]
        lines += zip(["checks", *[""] * (count - 1)], texts, strict=True)
    room = max(1, width - _CAPTION - 2)
    wrapped = [wrap_line(text[: 4 * room * (1 + spare)], room) or [""] for _, text in lines]
    shown = []
    for (name, _), rows, count in zip(lines, wrapped, _share_rows(wrapped, spare), strict=True):
        texts = [*rows[: count - 1], clip(" ".join(rows[count - 1 :]), room)]
        shown += [
            [Span(f" {caption:{_CAPTION}}", styles.muted), Span(text, styles.text)] if text else []
            for caption, text in zip_longest([name], texts, fillvalue="")
        ]
    return shown


def _share_rows(texts: list[list[str]], spare: int) -> list[int]:
    """Return each text's number of rows. The spare ones go first to the texts that need least."""
    counts = [1] * len(texts)
    for done, at in enumerate(sorted(range(len(texts)), key=lambda at: len(texts[at]))):
        counts[at] += min(len(texts[at]) - 1, spare // (len(texts) - done))
        spare -= counts[at] - 1
    return counts


def detail_height(run: SetRun) -> int:
    checks = min(len(run.board.checks) or _MOST_CHECK_LINES, _MOST_CHECK_LINES)
    return 2 + checks if lists_checks(run.outline.task) else 3


def _interest(verdict: Verdict) -> tuple[bool, bool, bool]:
    """Order verdicts: those that failed, those that are open, and those that have a reason."""
    return verdict.passed is not False, verdict.passed is True, not verdict.reason


def _letter(run: SetRun, check: str) -> str:
    """Return the letter by which the grid names a check, if a row can have several."""
    names = run.board.checks[: len(ascii_lowercase)]
    return ascii_lowercase[names.index(check)] if check in names and len(names) > 1 else ""


def _flags(run: SetRun, result: Result | None) -> str:
    """Return the letters of the checks that a result failed, and ~ if its judge is unsure."""
    verdicts = result.checks if result else ()
    failed = "".join(_letter(run, each.check) for each in verdicts if each.passed is False)
    return failed[:_MOST_LETTERS] + "~" * any(v.opinion and v.opinion.unsure for v in verdicts)


def _agreement(summary: Summary) -> list[str]:
    said = (
        format_agreement(summary.judge.agreement).removeprefix("agrees ") if summary.judge else ""
    )
    return [said] * len(summary.variants)


def _pass_rates(run: SetRun, summary: Summary) -> Iterator[tuple[str, list[str]]]:
    """Yield each check with its pass rates, or if there are many, those that pass least."""
    rates = [{each.check: each.pass_rate for each in v.checks} for v in summary.variants]
    names = [*dict.fromkeys(name for own in rates for name in own)]
    worst = sorted(names, key=lambda name: min(own.get(name) or 0 for own in rates))[:_MOST_RATES]
    for name in names if len(names) > 1 else ():
        if name in worst:
            cells = ["" if (rate := own.get(name)) is None else percent(rate, 0) for own in rates]
            yield excerpt(f"{_letter(run, name)} {name}", 200), cells


def _counts(counts: list[int], what: str) -> list[str]:
    return [f"{count:,} {what}" if count else "" for count in counts]


def _with_its_number(setting: str, width: int) -> str:
    """Shorten a setting's name, where cutting its end would lose its value."""
    name, _, value = setting.rpartition(" ")
    if name and value[-1:].isdigit() and (room := width - cell_len(value) - 1) > 3:
        return f"{clip(name, room)} {value}"
    return setting


def _cell(
    results: list[Result | None], change: str, flags: str, width: int, styles: Styles
) -> list[Span]:
    state, answer, figure = format_cell(results)
    colours = {State.RIGHT: styles.success, State.WRONG: styles.error, State.PENDING: styles.muted}
    colour = colours.get(state, styles.warning)
    mark = (
        ""
        if state is State.UNJUDGED
        else f"{MARKS[state]}{ {'fixed': '↑', 'broke': '↓'}.get(change, '') }{flags} "
    )
    room = width - cell_len(mark) - len(figure)
    return [
        Span(mark, colour + Style(bold=bool(change))),
        Span(
            padded(excerpt(answer, width), room, bool(figure)),
            styles.muted if state is State.FAILED else styles.text,
        ),
        Span(figure, _tint(results, styles)),
    ]


def _tint(results: list[Result | None], styles: Styles) -> Style:
    confidence = results[0].confidence if len(results) == 1 and results[0] else None
    return styles.ramp[ramp_step(math.log(confidence))] if confidence else styles.text
