"""How much text one operation of a template is about to make, where that can dwarf its operands."""

import re
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from string import Formatter
from typing import Any

_ITEM = 16
"""What one item of a new list counts for, in characters."""
_SLOWNESS = 256
"""What a character counts for in a filter whose time grows faster than its text."""
_PERCENT_FIELD = re.compile(r"%(?:\([^)]{0,99}\))?([-+ #*.\d]*+)")


def expected_size(name: str, subject: Any, arguments: Sequence[Any], weight: int) -> int:
    """Estimate the result of a filter or a method. `weight` is the arguments' printed length."""
    estimate = _ESTIMATES.get(name)
    return estimate(subject, arguments, weight) if estimate else 0


def _length(value: object) -> int:
    return len(value) if isinstance(value, Sized) else 1


def _width(arguments: Sequence[Any]) -> int:
    """Return the padding that arguments ask for, as a count of spaces or as a text."""
    return sum(abs(each) if isinstance(each, int) else _length(each) for each in arguments)


def _text(value: object) -> Any:
    return value if isinstance(value, str | bytes) else str(value)


def _padded(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return _width(arguments)


def _padded_at(marks: str) -> Callable[[Any, Sequence[Any], int], int]:
    def estimate(subject: Any, arguments: Sequence[Any], weight: int) -> int:
        return (sum(map(str(subject).count, marks)) + 1) * _width(arguments)

    return estimate


def _indented_json(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    if not any(arguments):
        return 0
    return _padded_at(",[{")(subject, arguments, weight) + str(subject).count(",") * weight


def _replaced(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    text, old = _text(subject), _text(arguments[0]) if arguments else ""
    return int(text.count(old)) * max((len(_text(new)) for new in arguments[1:]), default=0)


def _joined(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    """Estimate `items|join(gap)` as well as `gap.join(items)`."""
    return _length(subject) * max(map(_length, arguments), default=0) + _listed(subject, (), 0)


def _formatted(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    """Estimate `%` and `format`, whose fields may have any width."""
    form = str(subject)
    specs = _PERCENT_FIELD.findall(form)
    with suppress(ValueError):  # braces are only text to `%`
        specs += (spec for _, _, spec, _ in Formatter().parse(form) if spec is not None)
    written = " ".join(specs)
    if "*" in written or "{" in written:  # the width is an argument, as in "%*d" and "{:{}}"
        written += str(arguments)
    return len(specs) * (weight + max(map(int, re.findall(r"\d{1,18}", written)), default=0))


def _split(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return _length(subject) * 4  # each piece is an object of its own


def _translated(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    table = arguments[0] if arguments else ()
    texts = table.values() if isinstance(table, Mapping) else table or ()
    return _length(subject) * max(map(_length, texts), default=1)


def _listed(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return _length(subject) * _ITEM if isinstance(subject, Sized) else 0


def _summed(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    """Estimate the copying in a sum of lists, which makes each partial sum anew."""
    lists = any(isinstance(each, list | tuple) for each in arguments)
    return _length(subject) * len(str(subject)) // _SLOWNESS if lists else 0


def _stripped(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return _length(subject) * weight // _SLOWNESS


def _slow(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return len(_text(subject)) * (_SLOWNESS + weight)


def _rounded(subject: Any, arguments: Sequence[Any], weight: int) -> int:
    return _width(arguments) ** 2


_ESTIMATES = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill", "batch", "to_bytes"), _padded),
    **dict.fromkeys(("list", "sort", "slice", "groupby", "fromkeys"), _listed),
    **dict.fromkeys(("wordwrap", "urlize", "striptags", "pprint", "encode", "decode"), _slow),
    **dict.fromkeys(("strip", "lstrip", "rstrip", "trim"), _stripped),
    **dict.fromkeys(("format", "format_map", "%"), _formatted),
    **dict.fromkeys(("split", "rsplit", "splitlines", "title", "wordcount"), _split),
    "indent": _padded_at("\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"),
    "expandtabs": _padded_at("\t"),
    "tojson": _indented_json,
    "replace": _replaced,
    "join": _joined,
    "translate": _translated,
    "sum": _summed,
    "round": _rounded,
}
