"""What in a JSON Schema a server will not enforce."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_HOLDERS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_STRICT_KEYWORDS = frozenset({
    "type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf",
    "$ref", "$defs", "definitions", "$schema", "title", "description", "pattern", "format",
    "minLength", "maxLength", "multipleOf", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "minItems", "maxItems",
})  # fmt: skip
STRICT_FORMATS = (
    "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid",
)  # fmt: skip
LOOKAROUND_OR_BACKREFERENCE = re.compile(r"\(\?<?[=!]|\\[1-9]")
_MOST_LEVELS, _MOST_PROPERTIES, _MOST_ENUM_VALUES = 10, 5000, 1000


def subschemas(schema: Mapping[str, Any]) -> Iterator[tuple[str, int, Any]]:
    """Yield a schema and each one inside it, with its place and how deep it is nested."""
    waiting: list[tuple[str, int, Any]] = [("#", 0, schema)]
    for place, depth, each in waiting:
        yield place, depth, each
        for keyword, value in each.items() if isinstance(each, Mapping) else ():
            if keyword in _MAPS_OF_SCHEMAS and isinstance(value, Mapping):
                waiting += ((f"{place}/{keyword}/{k}", depth + 1, v) for k, v in value.items())
            elif keyword in _HOLDERS and isinstance(value, list):
                waiting += ((f"{place}/{keyword}/{n}", depth + 1, v) for n, v in enumerate(value))
            elif keyword in _HOLDERS and isinstance(value, Mapping):
                waiting.append((f"{place}/{keyword}", depth + 1, value))


def types_of(schema: Mapping[str, Any]) -> list[Any]:
    return given if isinstance(given := schema.get("type"), list) else [given]


def first_use(schema: Mapping[str, Any], keywords: Sequence[str]) -> str:
    """Return the first of these keywords that a schema uses, with its place, or else nothing."""
    for place, _, each in subschemas(schema) if keywords else ():
        for keyword in keywords if isinstance(each, Mapping) else ():
            if keyword in each and (keyword, each[keyword]) != ("uniqueItems", False):
                return f'"{keyword}" at {place}'
    return ""


def why_not_strict(schema: Mapping[str, Any]) -> str:
    """Return what OpenAI's strict mode would refuse in a schema, or nothing if it qualifies."""
    if schema.get("type") != "object" or "anyOf" in schema:
        return 'its root is not of "type": "object"'
    properties = values = 0
    for place, depth, each in subschemas(schema):
        if fault := _fault_in(each):
            return f"{'its root' if place == '#' else place} {fault}"
        properties += len(each.get("properties", ()))
        values += len(each.get("enum", ()))
        if depth > _MOST_LEVELS or properties > _MOST_PROPERTIES or values > _MOST_ENUM_VALUES:
            return "it is too large or too deep"
    return ""


def _fault_in(schema: Any) -> str:
    if not isinstance(schema, Mapping) or not schema.keys() & {"type", "anyOf", "$ref"}:
        return 'has no "type"'
    if keyword := next((key for key in schema if key not in _STRICT_KEYWORDS), None):
        return f'has "{keyword}"'
    for keyword, kind in (("properties", Mapping), ("enum", list), ("required", list)):
        if keyword in schema and not isinstance(schema[keyword], kind):
            return f'has a malformed "{keyword}"'
    if "$ref" in schema and (len(schema) > 1 or not str(schema["$ref"]).startswith("#")):
        return 'has a "$ref" that is not local and alone'
    if schema.get("format", "date") not in STRICT_FORMATS:
        return f'has the "format" {schema["format"]}'
    if LOOKAROUND_OR_BACKREFERENCE.search(str(schema.get("pattern", ""))):
        return 'has a "pattern" that looks around or refers back'
    return _fault_in_container(schema)


def _fault_in_container(schema: Mapping[str, Any]) -> str:
    types = types_of(schema)
    if "array" in types and not isinstance(schema.get("items"), Mapping):
        return 'has no schema for its "items"'
    if "object" not in types:
        return ""
    if schema.get("additionalProperties") is not False:
        return 'lacks "additionalProperties": false'
    if "properties" not in schema:
        return 'has no "properties"'
    differing = schema["properties"].keys() ^ set(map(str, schema.get("required", ())))
    return f'differs in "properties" and "required", by {min(differing)}' if differing else ""
