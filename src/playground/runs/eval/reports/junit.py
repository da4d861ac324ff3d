"""A set as JUnit XML: a test suite for each variant, and a test case for each result."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from playground.core.secrets import mask_keys
from playground.core.text import excerpt, printable
from playground.runs.eval.record import Case, Result
from playground.runs.eval.reports.text import format_agreement, format_why
from playground.runs.eval.scoreboard import State, state_of
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.summary import Summary

_ELEMENTS = {
    State.PENDING: "error",
    State.FAILED: "error",
    State.UNJUDGED: "skipped",
    State.NO_VERDICT: "skipped",
    State.WRONG: "failure",
}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_LONGEST_NAME, _LONGEST_TEXT = 80, 10_000
_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def write_junit(run: SetRun, summary: Summary) -> Iterator[str]:
    states, repeats = run.board.states, run.outline.task.repeat
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f"<testsuites{_attributes(name=run.title, **_counts(states))}>\n"
    for at, variant in enumerate(run.variants):
        figures = summary.variants[at]
        yield f"  <testsuite{_attributes(name=variant.name, **_counts(states[:, at]))}>\n"
        properties = {"model": figures.model, "accuracy": figures.accuracy}
        properties |= {f"pass rate of {each.check}": each.pass_rate for each in figures.checks}
        properties |= {"judge": format_agreement(summary.judge.agreement)} if summary.judge else {}
        yield "    <properties>\n"
        for name, value in properties.items():
            if value is not None:
                yield f"      <property{_attributes(name=name, value=value)}/>\n"
        yield "    </properties>\n"
        for read in run.rows():
            for repeat, result in enumerate(read.repeats(at, repeats)):
                name = f"row {read.row}{f', repeat {repeat}' * (repeats > 1)}"
                name += f": {excerpt(mask_keys(read.case.gist), _LONGEST_NAME)}"
                seconds = f"{result.seconds or 0:.3f}" if result else 0
                opening = _attributes(classname=variant.name, name=name, time=seconds)
                broke = run.change(read.row, at) == "broke"
                yield f"    <testcase{opening}>{_outcome(read.case, result, broke)}</testcase>\n"
        yield "  </testsuite>\n"
    yield "</testsuites>\n"


def _outcome(case: Case, result: Result | None, broke: bool) -> str:
    if not (element := _ELEMENTS.get(state_of(result))):
        return ""
    why = ("It broke. " if broke else "") + format_why(case, [result])
    lines = {"prompt": case.prompt, "expected": case.expected, "answer": result and result.answer}
    texts = (f"{name}: {mask_keys(text)[:_LONGEST_TEXT]}" for name, text in lines.items() if text)
    body = escape(_as_text("\n".join([why, *texts])))
    return f"<{element}{_attributes(message=why)}>{body}</{element}>"


def _counts(states: np.ndarray) -> dict[str, int]:
    kinds = {
        name: [s for s, each in _ELEMENTS.items() if each == tag] for name, tag in _COUNTS.items()
    }
    return {"tests": states.size} | {
        name: int(np.isin(states, of).sum()) for name, of in kinds.items()
    }


def _attributes(**values: object) -> str:
    return "".join(f" {name}={quoteattr(_as_text(str(value)))}" for name, value in values.items())


def _as_text(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(text))
