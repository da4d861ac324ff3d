"""Rewrites a JSON Schema using only the keywords, formats and patterns that llguidance supports.

The new schema may be stricter, but whatever it allows is valid under the original. The exception is
`uniqueItems`, which the grammar leaves out and `UniqueItems` enforces.
"""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from playground.analysis.patterns import LARGEST_PATTERN, from_ecmascript
from playground.analysis.validation import draft_of
from playground.providers.tool_calls.scanner import target_of

Schema: TypeAlias = dict[str, Any]

DEFINITIONS = ("$defs", "definitions")
BY_NAME = (*DEFINITIONS, "properties", "patternProperties")
CHOICES = ("anyOf", "oneOf")
IN_PLACE = (
    "items", "prefixItems", "additionalItems", "additionalProperties", "propertyNames", "allOf",
    *CHOICES,
)  # fmt: skip
ANNOTATIONS = frozenset({
    "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly",
    "contentMediaType", "contentEncoding", "contentSchema", "$comment", "$schema", "$id", "id",
    "$anchor", "discriminator", "errorMessage", "markdownDescription",
})  # fmt: skip

_LARGEST_BOUND = 2**53 - 1
_LONGEST_NAME_CHECK_S = 2
_NOTHING = {"allOf": [False]}
_PYDANTIC_DECIMAL = "^(?!^[-+.]*$)"
_ABOUT_NAMES = {"type", "pattern", "format", "minLength", "maxLength"}


def subschemas(schema: object, pointer: str = "") -> Iterator[tuple[str, Schema]]:
    """Yield each subschema with its JSON pointer: definitions first, children before parents."""
    if isinstance(schema, list):
        for index, each in enumerate(schema):
            yield from subschemas(each, f"{pointer}/{index}")
    if not isinstance(schema, dict):
        return
    for keyword in BY_NAME:
        named = schema.get(keyword)
        for name, each in named.items() if isinstance(named, dict) else ():
            step = name.replace("~", "~0").replace("/", "~1")
            yield from subschemas(each, f"{pointer}/{keyword}/{step}")
    for keyword in IN_PLACE:
        yield from subschemas(schema.get(keyword), f"{pointer}/{keyword}")
    yield pointer, schema


def applying(schemas: Iterable[object], root: Schema) -> list[Schema]:
    """Return the schemas, and all that apply to the same value, as through `$ref` or `allOf`."""
    found: dict[int, Schema] = {}
    waiting = list(schemas)
    while waiting:
        if isinstance(schema := waiting.pop(), dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting.append(target_of(schema.get("$ref"), root))
            waiting += (each for key in ("allOf", *CHOICES) for each in schema.get(key, ()))
    return list(found.values())


def definitions_of(root: Schema) -> Schema:
    return {key: root[key] for key in DEFINITIONS if key in root}


OWN_FORMATS = (
    "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri",
)  # fmt: skip
"""The formats that llguidance enforces itself."""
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
    """Split a pattern's leading look-aheads into separate patterns, for llguidance."""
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
    """Fold length limits into a pattern such as `^[a-z]+$`. Return None for a more complex one."""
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


def with_definitions(schema: Schema) -> Schema:
    """Return a copy in which every `$ref` points into `$defs`, so that any part can stand alone.

    zod-to-json-schema instead points to wherever a type was first used.
    """
    root = copy.deepcopy(schema)
    names: dict[str, str] = {}
    moved: Schema = {}
    waiting: list[Any] = [root]
    while waiting:
        for _, node in subschemas(waiting.pop()):
            reference = node.get("$ref")
            if (target := target_of(reference, schema)) is None or _is_definition(node["$ref"]):
                continue
            if node["$ref"] not in names:
                name = names[node["$ref"]] = f"reference-{len(names)}"
                moved[name] = copy.deepcopy(_without_definitions(target))
                waiting.append(moved[name])
            node["$ref"] = f"#/$defs/{names[node['$ref']]}"
    return root | {"$defs": root.get("$defs", {}) | moved} if moved else root


def narrowed(schema: Schema) -> Schema:
    """Rewrite a schema for llguidance. What cannot be rewritten is left for it to refuse."""
    from playground.analysis.schema_keywords import bounded_validator  # jsonschema is slow to load

    original = with_definitions(schema)
    root = copy.deepcopy(original)
    checker = None
    pairs = zip(subschemas(root), subschemas(original), strict=True)
    for (pointer, node), (_, given) in list(pairs):
        if "/propertyNames" in pointer and not pointer.endswith("properties/propertyNames"):
            continue
        if "propertyNames" in node:
            checker = checker or bounded_validator(
                draft_of(schema), original, _LONGEST_NAME_CHECK_S
            )
            _rewrite_property_names(node, given["propertyNames"], original, checker)
        _rewrite_string_rules(node)
        _clamp_bounds(node)
        node.pop("uniqueItems", None)
        if node.get("not") in ({}, True):  # zod's `never`, and its `undefined`
            node.clear()
            node.update(_NOTHING)
        if isinstance(tag := node.get("discriminator"), dict) and "propertyName" in tag:
            # A tag with a default is not required, so without it the choices could overlap.
            node["required"] = [*dict.fromkeys([*node.get("required", ()), tag["propertyName"]])]
    return root


def _is_definition(reference: str) -> bool:
    steps = reference.split("/")
    return len(steps) == 3 and steps[1] in DEFINITIONS


def _without_definitions(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {
        k: v for k, v in schema.items() if k not in (*DEFINITIONS, "$schema", "$id", "x-guidance")
    }


def _rewrite_string_rules(node: Schema) -> None:
    given, name = node.get("pattern"), node.get("format")
    patterns = plain_patterns(given) if isinstance(given, str) else []
    if name not in OWN_FORMATS:
        node.pop("format", None)
    # llguidance's own dates include 30 February.
    needs_pattern = name in ("date", "date-time") or name not in OWN_FORMATS
    if needs_pattern and not patterns and (known := format_pattern(name)):
        patterns = [known]
    if str(given).startswith(_PYDANTIC_DECIMAL) and "(?=" in patterns[-1]:
        node.clear()
        node.update(_NOTHING)  # which leaves the choice beside it: a number
    elif patterns:
        node["pattern"] = patterns[-1]
        if patterns[:-1]:
            node["allOf"] = [*node.get("allOf", ()), *({"pattern": p} for p in patterns[:-1])]
    if isinstance(rules := node.get("patternProperties"), dict):
        plain = {pattern: plain_patterns(pattern) for pattern in rules}
        node["patternProperties"] = {
            plain[pattern][0] if len(plain[pattern]) == 1 else pattern: rule
            for pattern, rule in rules.items()
        }


def _clamp_bounds(node: Schema) -> None:
    """Clamp huge bounds, such as the largest float, which llguidance cannot turn into a pattern."""
    for keywords, sign in (
        (("minimum", "exclusiveMinimum"), -1),
        (("maximum", "exclusiveMaximum"), 1),
    ):
        for keyword in node.keys() & keywords:
            if isinstance(node[keyword], int | float) and node[keyword] * sign > _LARGEST_BOUND:
                node[keyword] = _LARGEST_BOUND * sign


def _rewrite_property_names(node: Schema, names: Any, root: Schema, checker: Any) -> None:
    """Rewrite `propertyNames` as `properties` if it lists names, or else as `patternProperties`."""
    rules = applying([names], root)
    keywords = {key for rule in rules for key in rule} - ANNOTATIONS - {"$ref"}
    rest, patterned = node.get("additionalProperties", True), node.get("patternProperties", {})
    listed = [n for rule in rules for n in (*rule.get("enum", ()), rule.get("const"))]
    listed = [name for name in listed if isinstance(name, str)]
    patterns: dict[str, Any] = {}
    if names is True or (keywords <= {"type"} and checker.evolve(schema=names).is_valid("")):
        del node["propertyNames"]
        return
    if names is not False and not (
        listed and not patterned and not keywords & {"pattern", "format"}
    ):
        if keywords - _ABOUT_NAMES or sum(bool(rule.keys() & _ABOUT_NAMES) for rule in rules) != 1:
            return
        found = _name_patterns({k: v for rule in rules for k, v in rule.items()}, patterned, rest)
        if found is None:
            return
        patterns = found
    declared = node.get("properties", {})
    if patterned and any(name not in declared for name in node.get("required", ())):
        return
    allows = checker.evolve(schema=names).is_valid
    every = dict.fromkeys([*declared, *listed, *node.get("required", ())])
    properties = {name: allows(name) and declared.get(name, rest) for name in every}
    del node["propertyNames"]
    if listed and (least := node.pop("minProperties", 0)):  # llguidance cannot count optional ones
        allowed = (name for name in properties if properties[name] is not False)
        first = [*dict.fromkeys([*node.get("required", ()), *allowed])]
        node["required"] = first[: max(least, len(node.get("required", ())))]
        node |= {"minProperties": least} if len(first) < least else {}
    # A pattern would apply to the declared properties too, and they may have another type.
    if declared and not patterned:
        patterns = {}
    node.update(properties=properties, patternProperties=patterns, additionalProperties=False)


def _name_patterns(names: Schema, patterned: Schema, rest: Any) -> Schema | None:
    own = names.get("pattern") or format_pattern(names.get("format"))
    plain = plain_patterns(own) if own else []
    if len(plain) > 1 or (plain and patterned):
        return None
    rules = patterned or {plain[0] if plain else r"^[\s\S]*$": rest}
    lengths = names.get("minLength", 0), names.get("maxLength")
    bounded = {within_lengths(plain_patterns(p)[-1], *lengths): rule for p, rule in rules.items()}
    has_one_each = all(len(plain_patterns(pattern)) == 1 for pattern in rules)
    return {k: v for k, v in bounded.items() if k} if has_one_each and None not in bounded else None
