"""Rewriting a JSON Schema into the part of the standard that Anthropic enforces.

The SDK's `transform_schema` does much the same. But it gives up `pattern` and `definitions`, and
closes an object of arbitrary keys, after which the model can only write `{}`.
"""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from playground.providers.remote.schemas import (
    LOOKAROUND_OR_BACKREFERENCE,
    STRICT_FORMATS,
    subschemas,
)
from playground.providers.remote.tool_fitting import refusal

_TAKEN = frozenset({
    "type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf",
    "allOf", "$ref", "$defs", "definitions", "$schema", "title", "description", "default",
})  # fmt: skip


def enforceable(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return a schema with its objects closed, and its other limits told in descriptions.

    The answer is checked against the schema as the user wrote it, so those limits still count.
    """
    rewritten = deepcopy(dict(schema))
    for place, _, each in subschemas(rewritten):  # which goes on into what is left of each
        if not isinstance(each, dict):
            continue
        if "oneOf" in each and "anyOf" not in each:
            each["anyOf"] = each.pop("oneOf")
        types = each["type"] if isinstance(each.get("type"), list) else [each.get("type")]
        if "object" in types or "properties" in each:
            _close(each, place)
        if told := {key: each.pop(key) for key in list(each) if not _is_taken(key, each[key])}:
            lines = (each.get("description"), json.dumps(told, ensure_ascii=False))
            each["description"] = "\n\n".join(map(str, filter(None, lines)))
    return rewritten


def _close(schema: dict[str, Any], place: str) -> None:
    others = schema.get("additionalProperties", "properties" not in schema)
    if "patternProperties" in schema or (others is not False and not schema.get("properties")):
        raise refusal(
            f"Anthropic writes only the keys that a schema lists, and {place} is an object of any "
            'keys. List them under "properties", or choose another model.'
        )
    schema["additionalProperties"] = False


def _is_taken(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return value in (*STRICT_FORMATS, "uri")
    if keyword == "pattern":
        return not (LOOKAROUND_OR_BACKREFERENCE.search(str(value)) or "\\b" in str(value).lower())
    return value in (0, 1) if keyword == "minItems" else keyword in _TAKEN
