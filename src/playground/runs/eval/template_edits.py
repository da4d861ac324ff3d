"""From a filled-in template that the user has edited, back to a template."""

import re
from collections.abc import Mapping
from typing import Any

from playground.core.text import shared_length
from playground.runs.eval.templates import RowTemplate, escaped


def edited_template(
    source: str, cells: Mapping[str, Any], edited: str, may_drop: bool = False
) -> str | None:
    """Return a template that gives `edited` for this row, or None if the edit changed a cell.

    If it `may_drop`, a cell that has gone altogether is left out of the template.
    """
    template = RowTemplate("", source)
    text = template.render(cells)
    if text and edited.count(text) == 1:
        before, _, after = edited.partition(text)
        return escaped(before) + source + escaped(after)
    if (pieces := template.pieces(cells)) is None:
        return None
    start = shared_length(text, edited)
    end = len(text) - shared_length(text[start:][::-1], edited[start:][::-1])
    shift, at = len(edited) - len(text), 0
    spans: list[tuple[int, int, str]] = []
    touched: dict[str, list[str]] = {}
    for value, code in pieces:
        if code and (at + len(value) <= start or at >= end):
            moved = at if at + len(value) <= start else at + shift
            spans.append((moved, moved + len(value), code))
        elif code:
            touched.setdefault(value, []).append(code)
        at += len(value)
    for value in sorted(touched, key=len, reverse=True):
        codes, found = touched[value], _free_places(value, edited, spans)
        is_dropped = may_drop and not found and _has_gone(value, edited)
        if not (is_dropped or len(found) == len(codes)):
            return None
        spans += ((at, at + len(value), code) for at, code in zip(found, codes, strict=False))
    result, at = "", 0
    for first, last, code in sorted(spans):
        result, at = result + escaped(edited[at:first]) + code, last
    return result + escaped(edited[at:])


def _free_places(value: str, text: str, taken: list[tuple[int, int, str]]) -> list[int]:
    """Return where a cell occurs outside any other: as whole words, if it does so anywhere."""
    places = [
        found.span()
        for found in re.finditer(re.escape(value), text)
        if value
        and not any(first < found.end() and found.start() < last for first, last, _ in taken)
    ]
    whole = [a for a, b in places if not (text[a - 1 : a].isalnum() or text[b : b + 1].isalnum())]
    return whole or [at for at, _ in places]


def _has_gone(value: str, text: str) -> bool:
    words = set(value.split())
    return bool(words) and 2 * len(words & set(text.split())) < len(words)
