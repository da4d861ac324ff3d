"""JSON Schemas as llguidance compiles them: with bounded whitespace, or refused with a reason."""

import json
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from llguidance import LLMatcher

from playground.core.errors import ErrorKind, ModelError

Schema: TypeAlias = dict[str, Any]

WHITESPACE = r"[ \t]{1,4}|[ \t]?(\r?\n){1,2}[ \t]{0,40}"
"""What may stand between two pieces of JSON: room for any indentation, and none for a loop."""
ANNOTATIONS = frozenset({
    "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly",
    "contentMediaType", "contentEncoding", "$comment", "$schema", "$id", "id", "$anchor",
})  # fmt: skip
DEFINITIONS = ("$defs", "definitions")
OPTIONS = "x-guidance"

_BY_NAME = (*DEFINITIONS, "properties", "patternProperties")
_IN_PLACE = (
    "items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf",
)  # fmt: skip
_KNOWN = ANNOTATIONS | {
    *_BY_NAME, *_IN_PLACE, OPTIONS, "$ref", "type", "enum", "const", "required", "minProperties",
    "maxProperties", "minItems", "maxItems", "minLength", "maxLength", "pattern", "format",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
}  # fmt: skip
_MOST_NAMED = 5
_LONGEST_REASON = 200
_REASONS = {
    "Unimplemented keys": "llguidance does not support that",
    "does not fetch": "it refers to another document, and none is ever fetched",
    "oneOf constraints": 'its choices may overlap, which "anyOf" allows',
}


def json_rule(schema: Schema) -> str:
    """Return the body of a Lark rule for the JSON that follows `schema`."""
    return f"%json {json.dumps(_with_options(schema))}"


def check_schema(schema: Schema, subject: str) -> list[str]:
    """Refuse a schema that cannot be enforced. Return notices of what in it has no effect."""
    refused, messages = _compile(schema)
    if refused:
        fault, reason = _locate(schema, messages[0]), _reason(messages[0])
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"{subject} cannot be enforced{fault and f', because of {fault}'}: {reason}. "
            "Change that, or leave it out.",
        )
    notices = [f"{subject} is not enforced in full: {_one_line(each)}." for each in messages]
    unknown = [
        _place([keyword], pointer)
        for pointer, node in _subschemas(schema)
        for keyword in node
        if keyword not in _KNOWN and not any(f'"{keyword}"' in each for each in messages)
    ]
    if unknown:
        notices.append(f"{subject} has unknown keywords, which hold nothing: {listed(unknown)}.")
    return notices


def listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _with_options(schema: Schema) -> Schema:
    own = schema.get(OPTIONS, {})
    if not isinstance(own, dict):
        return schema  # llguidance says what is wrong with it
    spacing = {} if "whitespace_flexible" in own else {"whitespace_pattern": WHITESPACE}
    return schema | {OPTIONS: {"json_allow_general_unicode_escapes": True, **spacing, **own}}


def _compile(schema: Schema) -> tuple[bool, list[str]]:
    """Return whether llguidance refuses the schema, and its error or its warnings."""
    try:
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(_with_options(schema)))
    except ValueError as error:
        return True, [str(error)]
    return LLMatcher.validate_grammar_with_warnings(grammar)


def _locate(schema: Schema, error: str) -> str:
    """Name the keywords at fault, in the innermost subschema that fails alike on its own."""
    shared = {key: schema[key] for key in (*DEFINITIONS, OPTIONS, "$schema") if key in schema}

    def fails_alike(node: Schema, pointer: str) -> bool:
        refers = '"$ref"' in json.dumps(node)
        context = {key: shared[key] for key in shared if refers or key not in DEFINITIONS}
        return _compile(context | node if pointer else node) == (True, [error])

    pointer, node = next(each for each in _subschemas(schema) if fails_alike(each[1], each[0]))
    needed = [
        keyword
        for keyword in node
        if not fails_alike({key: node[key] for key in node if key != keyword}, pointer)
    ]
    # A fault often shows only beside the type or the definitions, which are not to blame.
    needed = [keyword for keyword in needed if keyword not in ("type", *DEFINITIONS)] or needed
    return _place(needed, pointer) if needed else ""


def _subschemas(schema: object, pointer: str = "") -> Iterator[tuple[str, Schema]]:
    """Yield each subschema with its JSON pointer: definitions first, children before parents."""
    if isinstance(schema, list):
        for index, each in enumerate(schema):
            yield from _subschemas(each, f"{pointer}/{index}")
    if not isinstance(schema, dict):
        return
    for keyword in _BY_NAME:
        named = schema.get(keyword)
        for name, each in named.items() if isinstance(named, dict) else ():
            step = name.replace("~", "~0").replace("/", "~1")
            yield from _subschemas(each, f"{pointer}/{keyword}/{step}")
    for keyword in _IN_PLACE:
        yield from _subschemas(schema.get(keyword), f"{pointer}/{keyword}")
    yield pointer, schema


def _place(keywords: list[str], pointer: str) -> str:
    names = " and ".join(json.dumps(keyword, ensure_ascii=False) for keyword in keywords)
    return f"{names} at {pointer or 'the top level'}"


def _reason(error: str) -> str:
    return next((ours for words, ours in _REASONS.items() if words in error), _one_line(error))


def _one_line(message: str) -> str:
    # The error of a pattern quotes it over several lines, and ends with the reason.
    line = re.sub(r"(?s).*\nerror: ", "", message).partition("\n")[0][:_LONGEST_REASON]
    return line[:1].lower() + line[1:].rstrip(".")
