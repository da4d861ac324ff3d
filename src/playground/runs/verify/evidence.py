"""Builds the evidence of a finding: two prompts as a diff, two tokenizations, and tables."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher

from playground.core.inspection import Piece
from playground.core.text import escape_invisible, one_line, shared_length, spell_out
from playground.runs.verify.record import Exhibit, Mark, Stretch

_WORD = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{3,}\]|\w+|.", re.DOTALL)
_LINES_AROUND, _TOKENS_AROUND, _MOST_TOKENS = 3, 6, 40
_MOST_LINES, _LONGEST_LINE, _LONGEST_QUOTE = 200, 2000, 70


def quote(text: str | bytes) -> str:
    """Return a short text in quotation marks, with nothing invisible in it."""
    text = text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
    text = text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 1] + "…"
    return f'"{one_line(escape_invisible(text))}"'


def first_edit(one: str, other: str) -> tuple[str, str, str]:
    """Return the words before the first difference, and what each text has there."""
    words, others = _WORD.findall(one), _WORD.findall(other)
    start, end, other_end = _first_change(words, others, _MOST_LINES)
    before = "".join(words[max(0, start - 4) : start])
    return before, "".join(words[start:end]), "".join(others[start:other_end])


def _first_change(
    one: Sequence[object], other: Sequence[object], most: int
) -> tuple[int, int, int]:
    start = shared_length(one, other)
    matcher = SequenceMatcher(None, one[start:][:most], other[start:][:most], autojunk=False)
    _, _, end, _, other_end = next(iter(matcher.get_opcodes()), ("", 0, 0, 0, 0))
    return start, start + end, start + other_end


def prompt_diff(title: str, reference: str, model: str) -> Exhibit:
    """Return the lines that differ, with a few around them. Each newline is shown."""
    old, new = (text.replace("\n", "↵\n").split("\n") for text in (reference, model))
    start = max(0, shared_length(old, new) - _LINES_AROUND)
    old, new = (lines[start : start + _MOST_LINES] for lines in (old, new))
    stretches = [
        Stretch("- the reference\n", Mark.REFERENCE),
        Stretch("+ this model\n", Mark.MODEL),
    ]
    for group in SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(_LINES_AROUND):
        stretches.append(Stretch("  …\n" if start or group[0][1] else "\n", Mark.MUTED))
        for tag, low, high, other_low, other_high in group:
            ours, theirs = old[low:high], new[other_low:other_high]
            if tag == "equal":
                stretches += (Stretch(f"  {line[:_LONGEST_LINE]}\n", Mark.MUTED) for line in ours)
            else:
                stretches += _changed_lines("-", ours, theirs, Mark.REFERENCE)
                stretches += _changed_lines("+", theirs, ours, Mark.MODEL)
    return Exhibit(title, stretches)


def _changed_lines(
    sign: str, lines: Sequence[str], others: Sequence[str], mark: Mark
) -> Iterator[Stretch]:
    for at, line in enumerate(lines):
        other = others[at] if len(others) == len(lines) else ""
        start = shared_length(line, other)
        end = len(line) - shared_length(line[start:][::-1], other[start:][::-1])
        yield Stretch(f"{sign} ", mark)
        yield Stretch(line[:start][-_LONGEST_LINE:])
        yield Stretch(escape_invisible(line[start:end][:_LONGEST_LINE]), mark)
        yield Stretch(line[end:][:_LONGEST_LINE] + "\n")


def differing_tokens(one: Sequence[Piece], other: Sequence[Piece]) -> tuple[int, int, int]:
    """Return where two tokenizations first differ, and where each has caught up with the other."""
    return _first_change([each.id for each in one], [each.id for each in other], _MOST_TOKENS)


def tokenizations(title: str, reference: Sequence[Piece], model: Sequence[Piece]) -> Exhibit:
    start, *ends = differing_tokens(reference, model)
    stretches = []
    for mark, pieces, end in zip(
        (Mark.REFERENCE, Mark.MODEL), (reference, model), ends, strict=True
    ):
        stretches.append(
            Stretch("the reference\n " if mark is Mark.REFERENCE else "\nthis model\n ")
        )
        for at in range(max(0, start - _TOKENS_AROUND), min(len(pieces), end + _TOKENS_AROUND)):
            text = spell_out(pieces[at].data.decode(errors="backslashreplace"))
            own = mark if start <= at < end else Mark.PLAIN
            stretches += Stretch(" "), Stretch(text, own), Stretch(f"({pieces[at].id})", Mark.MUTED)
    return Exhibit(title, stretches)


def table(title: str, rows: Iterable[Sequence[object]]) -> Exhibit:
    """Return rows in columns. The first row is the heading."""
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)
    return Exhibit(title, [Stretch(next(lines), Mark.MUTED), Stretch("".join(lines))])


def passage(title: str, before: str, text: str) -> Exhibit:
    """Return what a model wrote, after the end of its prompt."""
    return Exhibit(
        title, [Stretch(before[-_LONGEST_QUOTE:], Mark.MUTED), Stretch(text, Mark.MODEL)]
    )


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1 and value == int(value) else f"{value:g}"
