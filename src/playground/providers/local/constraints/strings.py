"""A schema's formats and patterns, as patterns that llguidance compiles."""

import re

from playground.analysis.patterns import LARGEST_PATTERN, from_ecmascript

OWN_FORMATS = (
    "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri",
)  # fmt: skip
"""The formats that llguidance holds a value to."""
ANY_TEXT_FORMATS = ("binary", "password", "path", "file-path", "directory-path", "regex")

_HEX, _OCTET = "[0-9a-fA-F]", "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4, _IPV6 = rf"{_OCTET}(?:\.{_OCTET}){{3}}", rf"{_HEX}{{1,4}}(?::{_HEX}{{1,4}}){{7}}"
_LEAP_YEAR = "(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)"
_DATE = (
    "(?:(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]"
    f"|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)|{_LEAP_YEAR}-02-29)"
)
_HOURS = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_HOURS}:[0-5][0-9](?:\.[0-9]+)?(?:Z|[+-]{_HOURS})"
_DAYS = "(?:[0-9]+Y(?:[0-9]+M)?(?:[0-9]+D)?|[0-9]+M(?:[0-9]+D)?|[0-9]+D)"
_SECONDS = _DAYS.replace("Y", "H").replace("D", "S")
_HOST = r"[A-Za-z0-9]+(?:[.-][A-Za-z0-9]+)*"
_BASE64 = "(?:{0}{{4}})*(?:{0}{{2}}==|{0}{{3}}=)?"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P(?:[0-9]+W|{_DAYS}(?:T{_SECONDS})?|T{_SECONDS})",
    "email": rf"[A-Za-z0-9_+-]+(?:\.[A-Za-z0-9_+-]+)*@{_HOST}\.[A-Za-z]{{2,}}",
    "hostname": _HOST,
    "uri": rf"[a-z][a-z0-9+.-]*://{_HOST}(?::[0-9]{{1,4}})?(?:[/?#][A-Za-z0-9._~/?#&=+:@-]*)?",
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "uuid": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    **{
        f"uuid{version}": f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-[89abAB]{_HEX}{{3}}"
        f"-{_HEX}{{12}}"
        for version in range(1, 9)
    },
    **dict.fromkeys(
        ["ipv4network", "ipv4interface", "ipvanynetwork", "ipvanyinterface"],
        f"{_IPV4}/(?:3[0-2]|[12]?[0-9])",
    ),
    **dict.fromkeys(
        ["ipv6network", "ipv6interface"], f"{_IPV6}/(?:12[0-8]|1[01][0-9]|[1-9]?[0-9])"
    ),
    "base64": _BASE64.format("[A-Za-z0-9+/]"),
    "base64url": _BASE64.format("[A-Za-z0-9_-]"),
    "jwt": r"[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]*",
    "fraction": "-?[0-9]+(?:/[1-9][0-9]*)?",
}
# It has look-aheads in its middle, and allows all that the format does.
_ZOD_DURATION = (
    r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$"
)
_CLASS = r"\[(?:\\.|[^\]\\])*+\]"
_ONE = rf"(?P<one>{_CLASS}|\\[^pPbB0-9]|[^\\.^$|()\[\]{{}}*+?])"
# What may not follow the start, and the pattern that says the same without a look-ahead.
_NEGATIONS = {
    _ONE: "^(?:[^{0}]|$)",
    rf"\.\*{_ONE}": "^[^{0}]*$",
    rf"\.\*{_ONE}(?P=one)": "^{0}?(?:[^{0}]+{0}?)*$",
    rf"\^?{_ONE}\*\$": "[^{0}]",
}
_RUN = re.compile(rf"\^({_CLASS}|\\p\{{\w+\}}|\\[sS]|\.)([+*])\$")


def format_pattern(name: object) -> str | None:
    """Return a pattern for the usual ways to write a format, if we know it."""
    return f"^(?:{_FORMATS[name]})$" if isinstance(name, str) and name in _FORMATS else None


def plain_patterns(pattern: str) -> list[str]:
    """Return patterns that together imply one, with its leading look-aheads taken apart."""
    if pattern == _ZOD_DURATION:
        return [f"^{_FORMATS['duration']}$"]
    if len(pattern) > LARGEST_PATTERN:
        return [pattern]
    pattern, found = from_ecmascript(pattern, end="$"), []
    while pattern.startswith(("^(?=", "^(?!")) and (end := _group_end(pattern)):
        ahead = pattern[4:end]
        same = (
            _negation(ahead)
            if pattern[3] == "!"
            else f"^({ahead})"
            if "|" in ahead
            else f"^{ahead}"
        )
        if same is None or pattern[end + 1 : end + 2] in ("?", "*", "{"):
            break
        found.append(same)
        pattern = f"^{pattern[end + 1 :]}"
    return [*found, pattern]


def within_lengths(pattern: str, least: int, most: int | None) -> str | None:
    """Return one pattern for a pattern and lengths together, where it is a run of one class."""
    if not least and most is None:
        return pattern
    if not (run := _RUN.fullmatch(pattern)):
        return None
    return f"^{run[1]}{{{max(least, int(run[2] == '+'))},{'' if most is None else most}}}$"


def _negation(ahead: str) -> str | None:
    matches = ((re.fullmatch(form, ahead), same) for form, same in _NEGATIONS.items())
    return next((same.format(match["one"]) for match, same in matches if match), None)


def _group_end(pattern: str) -> int:
    """Return where the pattern's first group closes, or 0 if it never does."""
    depth = 0
    for piece in re.finditer(rf"\\.|{_CLASS}?|[()]", pattern):
        depth += (piece[0] == "(") - (piece[0] == ")")
        if not depth:
            return piece.start()
    return 0
