"""Compiles a JSON Schema for llguidance, or refuses it and says which keyword is at fault."""

import json
import re
import subprocess
import sys
import time
from functools import lru_cache

import regex
from llguidance import LLMatcher

from playground.analysis.validation import InvalidSchemaError, draft_of
from playground.core.errors import ErrorKind, ModelError
from playground.core.notices import Code, Notice
from playground.providers.local.constraints.narrowing import (
    ANNOTATIONS,
    ANY_TEXT_FORMATS,
    BY_NAME,
    DEFINITIONS,
    IN_PLACE,
    Schema,
    format_pattern,
    narrowed,
    subschemas,
)

WHITESPACE = r"[ \t]{1,4}|[ \t]?(\r?\n){1,2}[ \t]{0,40}"
"""The whitespace allowed between JSON tokens: enough for indentation, too little to loop in."""
OPTIONS = "x-guidance"

_KNOWN = ANNOTATIONS | {
    *BY_NAME, *IN_PLACE, OPTIONS, "$ref", "type", "enum", "const", "required", "minProperties",
    "maxProperties", "minItems", "maxItems", "uniqueItems", "minLength", "maxLength", "pattern",
    "format", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "not",
}  # fmt: skip
_LONGEST_SEARCH_S = 5
"""The time limit for finding which keyword makes a schema fail."""
_MOST_NAMED = 5
_LONGEST_REASON = 200
_REASONS = {
    "Unimplemented keys": "llguidance does not support that",
    "does not fetch": "it refers to another document, and none is ever fetched",
    "oneOf constraints": 'its choices may overlap, which "anyOf" allows',
}
_LONGEST_UNTRIED = 2000
_LONGEST_TRIAL_S = 10
_PROGRAM = "import sys, llguidance; llguidance.LLMatcher.validate_grammar(sys.stdin.read())"


class _TooCostlyError(Exception):
    """Compiling a schema, or finding the keyword at fault, took too much time or memory."""


def json_rule(schema: Schema) -> str:
    """Return the body of a Lark rule for the JSON that follows `schema`."""
    return f"%json {json.dumps(_with_options(narrowed(schema)))}"


def check_schema(schema: Schema, subject: str) -> list[Notice]:
    """Raise if a schema cannot be enforced. Return notices about keywords that are ignored."""
    try:
        draft_of(schema)
    except InvalidSchemaError as error:
        raise ModelError(
            ErrorKind.INVALID_REQUEST, f"{subject} is {_one_line(str(error))}."
        ) from None
    refused, fault = True, ""
    messages: list[str] = []
    try:
        refused, messages = _compile(schema)
        fault = _locate(schema, messages[0]) if refused else ""
    except _TooCostlyError as error:
        messages = messages or [str(error)]
    if refused:
        reason = _reason(messages[0])
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"{subject} cannot be enforced{fault and f', because of {fault}'}: {reason}.",
            "Change that, or leave it out.",
        )
    notices = [
        Notice(Code.SCHEMA_NOT_ENFORCED, f"{subject} is not enforced in full: {_one_line(each)}.")
        for each in messages
    ]
    unknown = [
        _place([keyword], pointer)
        for pointer, node in subschemas(schema)
        for keyword in node
        if not _is_known(keyword, node) and not any(f'"{keyword}"' in each for each in messages)
    ]
    if unknown:
        notices.append(
            Notice(
                Code.SCHEMA_NOT_ENFORCED,
                f"{subject} has unknown keywords, which are ignored: {listed(unknown)}.",
            )
        )
    return notices


def listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _is_known(keyword: str, node: Schema) -> bool:
    if keyword != "format" or node.get("type") != "string" or node.keys() & {"pattern", "allOf"}:
        return keyword in _KNOWN
    return bool(format_pattern(node["format"])) or node["format"] in ANY_TEXT_FORMATS


def _with_options(schema: Schema) -> Schema:
    own = schema.get(OPTIONS, {})
    if not isinstance(own, dict):
        return schema  # llguidance says what is wrong with it
    spacing = {} if "whitespace_flexible" in own else {"whitespace_pattern": WHITESPACE}
    return schema | {OPTIONS: {"json_allow_general_unicode_escapes": True, **spacing, **own}}


def _compile(schema: Schema) -> tuple[bool, list[str]]:
    """Return whether llguidance refuses the schema, and its error or its warnings."""
    try:
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(_with_options(narrowed(schema))))
    except TimeoutError:
        raise _TooCostlyError("a pattern for its names takes too long") from None
    except (ValueError, regex.error) as error:
        return True, [str(error)]
    if reason := why_unsafe(grammar):
        raise _TooCostlyError(reason)
    return LLMatcher.validate_grammar_with_warnings(grammar)


def _locate(schema: Schema, error: str) -> str:
    """Name the keywords at fault, in the innermost subschema that fails alike on its own."""
    shared = {key: schema[key] for key in (*DEFINITIONS, OPTIONS, "$schema") if key in schema}
    deadline = time.monotonic() + _LONGEST_SEARCH_S

    def fails_alike(node: Schema) -> bool:
        if time.monotonic() > deadline:
            raise _TooCostlyError
        refers = '"$ref"' in json.dumps(node)
        context = {key: shared[key] for key in shared if refers or key not in DEFINITIONS}
        return _compile(context | node) == (True, [error])

    failing = (each for each in subschemas(schema) if fails_alike(each[1]))
    pointer, node = next(failing, ("", schema))
    needed = [
        keyword
        for keyword in node
        if not fails_alike({key: node[key] for key in node if key != keyword})
    ]
    # A fault often shows only beside the type or the definitions, which are not to blame.
    needed = [keyword for keyword in needed if keyword not in ("type", *DEFINITIONS)] or needed
    return _place(needed, pointer) if needed else ""


def _place(keywords: list[str], pointer: str) -> str:
    names = " and ".join(json.dumps(keyword, ensure_ascii=False) for keyword in keywords)
    return f"{names} at {pointer or 'the top level'}"


def _reason(error: str) -> str:
    return next((ours for words, ours in _REASONS.items() if words in error), _one_line(error))


def _one_line(message: str) -> str:
    # The error of a pattern quotes it over several lines, and ends with the reason.
    line = re.sub(r"(?s).*\nerror: ", "", message).partition("\n")[0][:_LONGEST_REASON]
    return line[:1].lower() + line[1:].rstrip(".")


@lru_cache(maxsize=256)
def why_unsafe(grammar: str) -> str:
    """Compile a large grammar in a separate process, and return why it hangs or crashes, or "".

    llguidance cannot be interrupted, and a long chain of references overflows its stack. In the
    worker, either would lose the model and its other replies.
    """
    if len(grammar) <= _LONGEST_UNTRIED:
        return ""
    try:
        trial = subprocess.run(
            [sys.executable, "-P", "-X", "utf8", "-c", _PROGRAM],
            input=grammar.encode(),
            capture_output=True,
            timeout=_LONGEST_TRIAL_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"it takes over {_LONGEST_TRIAL_S} s to compile, as many patternProperties can"
    return "it is too large, or its references nest too deeply" if trial.returncode else ""
