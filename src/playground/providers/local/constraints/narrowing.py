"""Rewriting a schema in the keywords that llguidance has, so that all it allows is still valid.

`uniqueItems` is the exception. The grammar leaves it out, and `UniqueItems` holds a reply to it.
"""

import copy
from typing import Any

from playground.analysis.validation import draft_of
from playground.providers.local.constraints.strings import (
    OWN_FORMATS,
    format_pattern,
    plain_patterns,
    within_lengths,
)
from playground.providers.local.constraints.subschemas import (
    DEFINITIONS,
    Schema,
    applying,
    subschemas,
    target_of,
)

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


def with_definitions(schema: Schema) -> Schema:
    """Return a copy whose references all name definitions, so that any part can stand alone.

    zod-to-json-schema points to wherever a type was first used.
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
    """Return the schema for llguidance. What cannot be rewritten stays, for it to refuse."""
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
            _hold_names(node, given["propertyNames"], original, checker)
        _hold_text(node)
        _hold_bounds(node)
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


def _hold_text(node: Schema) -> None:
    given, name = node.get("pattern"), node.get("format")
    patterns = plain_patterns(given) if isinstance(given, str) else []
    if name not in OWN_FORMATS:
        node.pop("format", None)
    # llguidance's own dates include 30 February.
    needs_pattern = name in ("date", "date-time") or not (patterns or name in OWN_FORMATS)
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


def _hold_bounds(node: Schema) -> None:
    """Draw in bounds such as a float's own, which llguidance cannot write as a pattern."""
    for keywords, sign in (
        (("minimum", "exclusiveMinimum"), -1),
        (("maximum", "exclusiveMaximum"), 1),
    ):
        for keyword in node.keys() & keywords:
            if isinstance(node[keyword], int | float) and node[keyword] * sign > _LARGEST_BOUND:
                node[keyword] = _LARGEST_BOUND * sign


def _hold_names(node: Schema, names: Any, root: Schema, checker: Any) -> None:
    """Put `propertyNames` as properties for a list of names, and as a pattern for any other."""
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
