"""A workbook's cell as the text that it shows, which is also what Excel saves of it as CSV."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from openpyxl.utils.escape import unescape

_DIGITS_SHOWN, _MOST_PLACES = 15, 30
_WORDS = r"""(?:"[^"]*"|\\.|_.|\*.|\[[^\]]*\]|[-+()$€£¥ %])*+"""
_NUMBER_FORMAT = re.compile(
    rf"(?P<before>{_WORDS})(?P<whole>[#,]*+0++)(?:\.(?P<places>0*+)(?P<optional>#*+))?"
    rf"(?P<after>{_WORDS})"
)
_CONDITION = re.compile(r"\[[<>=]")
_LOCALE = re.compile(r"\[\$[^\]]*\]")
# Of a format's words, quotes, an escape and [$…] give their text. Padding and colours give none.
_MARKUP = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].')


class Rounded(str):
    """A number as its format shows it, where that hides some of its digits."""

    in_full: str


def shown(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, cell.number_format or "")
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
        case datetime.time():
            since_midnight = datetime.datetime.combine(datetime.date.min, value)
            return _clock(since_midnight - datetime.datetime.min, cell.number_format)
        case datetime.timedelta():
            return _clock(value, cell.number_format)
    return re.sub(r"\r\n?", "\n", unescape(str(value)))


def _number(value: float, number_format: str) -> str:
    """Return a number in its format, or in full if that is not one of the usual ones."""
    text = str(value) if isinstance(value, int) else f"{value:.{_DIGITS_SHOWN}g}"
    number, (usual, *others) = Decimal(text), number_format.split(";")
    section = next(iter(others if value < 0 else others[1:] if value == 0 else ()), usual)
    parts = None if _CONDITION.search(number_format) else _NUMBER_FORMAT.fullmatch(section)
    if not number.is_finite() or abs(number.adjusted()) > _DIGITS_SHOWN:
        return text
    if parts is None:
        return f"{number:f}"
    before, after = _words(parts["before"]), _words(parts["after"])
    if "%" in _MARKUP.sub("", section):
        number *= 100
    places, optional = len(parts["places"] or ""), len(parts["optional"] or "")
    step = Decimal(1).scaleb(-min(places + optional, _MOST_PLACES))
    rounded = abs(number).quantize(step, ROUND_HALF_UP, Context(prec=2 * _MOST_PLACES))
    whole, _, fraction = format(rounded, ",f" if "," in parts["whole"] else "f").partition(".")
    fraction = fraction[:places] + fraction[places:].rstrip("0")
    digits = whole.zfill(parts["whole"].count("0")) + (fraction and f".{fraction}")
    # A section for negative numbers has its own sign, unless that is only a colour.
    is_signed = _words(section).strip() != _words(usual).strip()
    sign = "-" if rounded and number < 0 and not is_signed else ""
    if rounded == abs(number):
        return sign + f"{before}{digits}{after}".strip()
    result = Rounded(sign + f"{before}{digits}{after}".strip())
    result.in_full = f"{number.normalize():f}{'%' * ('%' in after)}"
    return result


def _words(section: str) -> str:
    return _MARKUP.sub(lambda found: "".join(found.groups("")), section)


def _clock(span: datetime.timedelta, number_format: str) -> str:
    form, suffix = _LOCALE.sub("", number_format).lower(), ""
    if "s.0" in form or not ("h" in form or "m:s" in form.replace("]", "")):
        return str(span)
    minutes, seconds = divmod(round(abs(span).total_seconds()), 60)
    hours, minute = divmod(minutes, 60)
    if "am/pm" in form:
        hours, suffix = (hours - 1) % 12 + 1, " PM" if hours % 24 >= 12 else " AM"
    hour = str(hours).zfill(form.count("h"))
    clock = f"{hour}:{minute:02}" if "h" in form else f"{minutes:02}"
    sign = "-" if span < datetime.timedelta() else ""
    return sign + clock + (f":{seconds:02}" if "s" in form else "") + suffix
