"""promptfoo's `__expected` cells, as checks that give the verdicts that promptfoo gives."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import regex

from playground.analysis.patterns import compile_pattern
from playground.core.text import excerpt
from playground.importers.data.cells import filled_cell
from playground.importers.data.columns import DataError, find_column, no_column, variable_name
from playground.importers.data.js_patterns import from_javascript
from playground.wire.json_text import as_text

_LISTS = ("contains-any", "contains-all", "icontains-any", "icontains-all")
_KINDS = (
    "equals", "contains", "icontains", *_LISTS, "starts-with", "regex", "is-json", "llm-rubric",
)  # fmt: skip
_CODE = ("javascript", "python", "ruby", "fn", "eval", "file", "package", "webhook")
_LACKED = frozenset({
    "answer-relevance", "bleu", "classifier", "contains-html", "contains-json", "contains-sql",
    "contains-xml", "context-faithfulness", "context-recall", "context-relevance",
    "conversation-relevance", "cost", "factuality", "finish-reason", "g-eval", "gleu",
    "guardrails", "human", "is-html", "is-refusal", "is-sql", "is-valid-function-call",
    "is-valid-openai-function-call", "is-valid-openai-tools-call", "is-xml", "latency",
    "levenshtein", "max-score", "meteor", "model-graded-closedqa", "model-graded-factuality",
    "moderation", "perplexity", "perplexity-score", "pi", "rouge-l", "rouge-n", "rouge-s",
    "search-rubric", "select-best", "similar", "skill-used", "tool-call-f1", "trace-error-spans",
    "trace-span-count", "trace-span-duration", "trajectory", "word-count", *_CODE,
})  # fmt: skip
_ONLY_WITH_A_VALUE = ("fn", "eval", "file", "package", "grade", "human", "trajectory")
_ASSERTION = re.compile(r"(not-)?([A-Za-z][\w-]*+)(?:\([\d.]++\))?( *+:(.*))?", re.DOTALL)
_ITEM = re.compile(r'[\s,]*+(?:"((?:\\["\\]|""|[^"])*+)"\s*+(?=,|\Z)|([^",][^,]*+)|\Z)')
_VARIABLE = re.compile(r"\{\{\s*+([^\W\d]\w*+)\s*+\}\}")
_TEMPLATE_CODE = re.compile(r"\{[{%#]")
_RUBRIC = "Does the reply meet this rubric? "


class Assertion(NamedTuple):
    name: str
    """The assertion as its cell has it, such as `icontains:bonjour`."""
    check: str
    """The same test in playground's syntax. It is literal text, and no template."""
    exact: bool


def read_assertions(cells: Mapping[str, Any]) -> list[Assertion]:
    """Return a row's assertions, which must all hold. One that we lack raises `DataError`."""
    if not (special := [column for column in cells if "__" in column]):
        return []
    given = {
        column: cells[column]
        for column in special
        if cells[column] is not None and as_text(cells[column]).strip()
    }
    expected = (value for column, value in given.items() if is_assertion_column(column))
    if assertions := [_read_assertion(value, cells) for value in expected]:
        _check_options(given, assertions)
        _check_variables(cells)
    return assertions


def is_assertion_column(column: str) -> bool:
    return variable_name(column).startswith("__expected")


def check_affixes(cells: Mapping[str, Any], used: Collection[str]) -> None:
    """Refuse text that promptfoo would put around the prompt, unless a template puts it there."""
    for name in ("__prefix", "__suffix") if any("__" in column for column in cells) else ():
        if name not in used and filled_cell(cells, name) is not None:
            example = "{{ __prefix }}…" if name == "__prefix" else "…{{ __suffix }}"
            raise DataError(
                f"its {name} is a part of the prompt. Add it, as in --prompt '{example}'"
            )


def _read_assertion(cell: object, cells: Mapping[str, Any]) -> Assertion:
    if isinstance(cell, list | dict):
        raise DataError("an assertion is a text. Give each a column: __expected1, __expected2")
    name = as_text(cell).strip()
    negated, kind, value = _parse(name)
    if value.startswith(("file://", "package:")):
        raise DataError(
            f'the assertion "{excerpt(name, 40)}" names a file or a package, and a cell never '
            "makes one be read. Put its text in the cell"
        )
    try:
        check = _check(kind, value, cells)
    except (ValueError, regex.error, RecursionError) as error:
        raise DataError(f'the assertion "{excerpt(name, 40)}" cannot be used: {error}') from None
    return Assertion(name, "not:" * negated + check, kind != "llm-rubric")


def _parse(text: str) -> tuple[bool, str, str]:
    """Return whether an assertion is negated, its kind and its value. Other text is `equals`."""
    found = _ASSERTION.fullmatch(text)
    if not found or (found[2] in _ONLY_WITH_A_VALUE and not found[3]):
        return False, "equals", text
    kind = "llm-rubric" if found[2] == "grade" else found[2]
    if kind in _KINDS:
        return bool(found[1]), kind, (found[4] or "").strip()
    as_it_is = f"To expect this very text, write equals:{excerpt(text, 30)}"
    if kind in _CODE:
        raise DataError(
            f'an assertion of the kind "{kind}" runs code or reads a file, which a cell never '
            f"does. Empty the cell, and use --check python:FILE.py:FUNCTION. {as_it_is}"
        )
    near = difflib.get_close_matches(kind.lower(), _KINDS, 1, 0.85) if found[3] else []
    if near and kind not in _LACKED:
        raise DataError(f'there is no assertion "{kind}". Did you mean "{near[0]}"? {as_it_is}')
    # promptfoo keeps adding kinds, and names them in this way.
    if kind in _LACKED or (found[3] and re.fullmatch(r"[a-z]+(-[a-z\d]+)+", kind)):
        raise DataError(
            f'playground has no assertion of the kind "{kind}". Empty the cell, or use one of '
            f"{', '.join(_KINDS)}. {as_it_is}"
        )
    return False, "equals", text


def _check(kind: str, value: str, cells: Mapping[str, Any]) -> str:
    if kind == "is-json":
        if value:
            raise ValueError("it has a schema. Write is-json alone, and give that with --schema")
        return "json"
    texts = [_filled(text, cells) for text in (_items(value) if kind in _LISTS else [value])]
    if not (texts and all(texts)):
        raise ValueError(f"its value is empty. Write {kind}:TEXT")
    if kind in ("equals", "llm-rubric"):
        return ("equals:" if kind == "equals" else f"judge:{_RUBRIC}") + texts[0]
    escaped = [*map(re.escape, texts)]
    if kind == "regex":
        pattern = from_javascript(texts[0])
    elif kind.endswith("-all"):
        pattern = r"(?s)\A" + "".join(f"(?=.*?{text})" for text in escaped)
    else:
        pattern = r"\A" * (kind == "starts-with") + "|".join(escaped)
    pattern = "(?i)" * kind.startswith("icontains") + pattern
    compile_pattern(pattern)
    return f"regex:{pattern}"


def _items(value: str) -> list[str]:
    """Split a value at its commas. An item in double quotes may hold commas."""
    items, at = [], 0
    while at < len(value):
        if not (found := _ITEM.match(value, at)):
            raise ValueError("a quote in it is not closed, or has text after it")
        if found[1] is not None:
            items.append(re.sub(r'\\(["\\])|"(")', r"\1\2", found[1]))
        elif found[2]:
            items.append(found[2].strip())
        at = found.end()
    return items


def _filled(text: str, cells: Mapping[str, Any]) -> str:
    """Put the row's cells in place of each {{ column }}."""

    def cell(found: re.Match[str]) -> str:
        if (column := find_column(found[1], cells)) is None:
            raise ValueError(no_column(found[1], cells))
        return "" if cells[column] is None else as_text(cells[column])

    if _TEMPLATE_CODE.search(_VARIABLE.sub(" ", text)):
        raise ValueError("it has template code. Only a plain {{ column }} is filled in")
    return _VARIABLE.sub(cell, text)


def _check_options(given: Mapping[str, Any], assertions: list[Assertion]) -> None:
    """Refuse a special column under which promptfoo's verdict could differ from ours."""
    has_rubric = not all(each.exact for each in assertions)
    for column, value in given.items():
        name = variable_name(column)
        if name in ("__provideroutput", "__provider_output"):
            raise DataError(f"its {column} stands in for the model's reply. Remove that column")
        if name == "__threshold" and (has_rubric or not _needs_all(value, len(assertions))):
            raise DataError(
                f"its {column} passes a row by its mean score, and here every assertion must hold. "
                "Empty that cell"
            )
        if name.startswith("__config") and (has_rubric or not name.endswith("_threshold")):
            raise DataError(
                f"its {column} sets an option of an assertion, and here each only holds or fails. "
                "Empty that cell"
            )


def _needs_all(threshold: object, count: int) -> bool:
    try:
        return (count - 1) / count < float(as_text(threshold)) <= 1
    except ValueError:
        return False


def _check_variables(cells: Mapping[str, Any]) -> None:
    for column, value in cells.items():
        if isinstance(value, str) and value.startswith("file://") and "__" not in column:
            raise DataError(
                f'its "{column}" is a file:// that promptfoo would read, and a cell never makes a '
                "file be read. Put the file's text in the cell"
            )
