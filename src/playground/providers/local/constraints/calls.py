"""The part of a grammar that makes a model call its tools, or keeps it from calling any."""

from collections.abc import Iterator, Sequence
from typing import Any

from llguidance import regex_to_lark

from playground.core.call_format import NAME, ArgumentTags, CallFormat
from playground.core.tools import Tool
from playground.providers.local.constraints.grammar import ANY_TEXT, BLANK, Grammar, either, literal
from playground.providers.local.constraints.narrowing import ANNOTATIONS, narrowed, with_definitions
from playground.providers.local.constraints.schemas import OPTIONS, check_schema, listed
from playground.providers.local.constraints.strings import format_pattern
from playground.providers.local.constraints.subschemas import (
    CHOICES,
    DEFINITIONS,
    Schema,
    applying,
    target_of,
)
from playground.providers.tool_calls.arguments import types_of
from playground.providers.tool_calls.patterns import TAG, atoms, openings

_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}
_NEVER: Schema = {"not": {}}
_HELD_AT_TOP = {"type", "properties", "required", "additionalProperties", OPTIONS, *DEFINITIONS}
_HELD_IN_TEXT = {
    "type", "enum", "const", "pattern", "format", "minLength", "maxLength", "allOf", "$ref",
    *DEFINITIONS,
}  # fmt: skip


def check_tools(form: CallFormat, tools: Sequence[Tool]) -> Iterator[str]:
    """Refuse parameters that cannot be enforced. Yield notices of what in them has no effect."""
    for tool in tools:
        subject = f'The schema of the tool "{tool.name}"'
        yield from check_schema(_parameters(tool), subject)
        if form.tags and (loose := [*_not_held(_tagged_root(tool))]):
            yield (
                f"{subject} is not enforced in full, since this model does not write arguments as "
                f"JSON. These are only checked afterwards: {listed(loose)}."
            )


def calls(grammar: Grammar, form: CallFormat, tools: Sequence[Tool], several: bool) -> str:
    """Match a call of any of the tools or, if `several` and the form has room, one or more."""

    def call(opening: str) -> str:
        # Of the forms that we can read, leave out those that need a tag which this model lacks.
        forms = [each for each in openings(opening) if grammar.has_tokens_for(_new(each, opening))]
        return either(
            f"{either(grammar.frame(each, tool.name) for each in forms)} "
            f"{_arguments(grammar, form.tags, tool, forms)} "
            f"{grammar.frame(form.closing, tool.name)}"
            for tool in tools
        )

    more = f"{call(form.next_opening)}*" if several and form.next_opening else ""
    return f"{call(form.opening)} {more} {grammar.frame(form.ending)}"


def without_calls(grammar: Grammar, form: CallFormat) -> str:
    """Match any text in which no call begins."""
    start = form.opening.partition(NAME)[0].strip()
    pieces = [literal(atom) for atom in atoms(start) if not atom.isspace()]
    trigger = pieces[0] if TAG.match(start) else f" {BLANK} ".join(pieces)
    # Without a tag, an opening could be any JSON, so it counts only where no text came before.
    before = ANY_TEXT if TAG.search(form.opening) else r"/\s*/"
    return grammar.terminal(f"{ANY_TEXT} & ~({before} {trigger} {ANY_TEXT})")


def _new(variant: str, opening: str) -> str:
    return "".join(tag for tag in TAG.findall(variant) if tag not in opening)


def _parameters(tool: Tool) -> Schema:
    parameters = {"type": "object", **tool.parameters}
    # As providers read it, an object that lists no properties is a tool that takes nothing.
    takes_any = any(value for key, value in parameters.items() if key not in {"type", *ANNOTATIONS})
    return parameters if takes_any else parameters | _NO_ARGUMENTS


def _arguments(grammar: Grammar, tags: ArgumentTags | None, tool: Tool, forms: list[str]) -> str:
    if tags is None:
        return grammar.json(_parameters(tool), (each.replace(NAME, tool.name) for each in forms))
    root = _tagged_root(tool)
    required = root.get("required", [])
    properties = root.get("properties", {})
    each = (
        f"({_tagged(grammar, tags, key, properties.get(key), root)})"
        + ("" if key in required else "?")
        for key in dict.fromkeys([*properties, *required])
        if properties.get(key) is not False and _resolved(properties.get(key), root) != _NEVER
    )
    return " ".join(each)


def _tagged_root(tool: Tool) -> Schema:
    """Return a tool's parameters with their properties at the top, where a model's are defined."""
    root = with_definitions(_parameters(tool))
    if "properties" in root or not isinstance(to := target_of(root.get("$ref"), root), dict):
        return root
    return {key: rule for key, rule in root.items() if key != "$ref"} | to


def _tagged(grammar: Grammar, tags: ArgumentTags, key: str, schema: Any, root: Schema) -> str:
    """Match one argument between its tags, where a string has no quotes."""
    shared = {name: root[name] for name in (*DEFINITIONS, OPTIONS) if name in root}
    schema = _resolved(schema, root)
    texts, others = _texts_and_others(schema, root)
    patterns = [_text_pattern(shared | text) for text in texts]
    opening = tags.before_key + NAME + (tags.before_string if texts else tags.before_other)
    if not all(patterns):  # any text, which includes the other choices
        return f"{grammar.frame(opening, key)} {grammar.up_to(tags.after_value)}"
    ways = []
    if patterns:
        value = grammar.text_up_to(either(patterns), tags.after_value)
        ways.append(f"{_exactly(grammar, opening, key)} {value}")
    if others:
        opening = tags.before_key + NAME + tags.before_other
        value = grammar.json(shared | {"anyOf": others}, [opening.replace(NAME, key)])
        before = _exactly(grammar, opening, key) if patterns else grammar.frame(opening, key)
        ways.append(f"{before} {value} {grammar.frame(tags.after_value)}")
    return either(ways)


def _exactly(grammar: Grammar, opening: str, key: str) -> str:
    """Match an opening with just its own blank space, since any more would be part of the value."""
    padding = opening[len(opening.rstrip()) :]
    return f"{grammar.frame(opening.rstrip(), key)} {literal(padding) if padding else ''}"


def _texts_and_others(schema: Schema, root: Schema) -> tuple[list[Schema], list[Schema]]:
    """Return the choices of a value that are written as text, and those written as JSON."""
    choices, waiting = [], [schema]
    seen: list[Schema] = []
    while waiting:
        if (each := _resolved(waiting.pop(), root)) == _NEVER or each in seen:
            continue
        seen.append(each)
        if len(keywords := each.keys() & CHOICES) == 1 and each.keys() - ANNOTATIONS <= {
            *keywords,
            "type",
        }:
            own = {"type": each["type"]} if "type" in each else {}
            resolved = [_resolved(choice, root) for choice in each[keywords.pop()]]
            waiting += [own | choice for choice in resolved] if own else resolved
        else:
            choices.append(each)
    if not (texts := [each for each in choices if _is_text(each, root)]):
        return [], [schema]
    return texts, [each for each in choices if not _is_text(each, root)]


def _text_pattern(schema: Schema) -> str:
    """Return the terminal for a string that a schema limits, or nothing if it allows any."""
    if choices := _choices(schema):
        return either(map(literal, choices))
    root = narrowed(schema)
    parts = []
    for rule in applying([{k: v for k, v in root.items() if k not in CHOICES}], root):
        if False in rule.get("allOf", ()):
            return '("a" & "b")'  # no text at all
        if pattern := rule.get("pattern") or format_pattern(rule.get("format")):
            is_closed = pattern.endswith("$") and not pattern.endswith("\\$")
            whole = f"{'' if pattern[0] == '^' else '.*'}{pattern}{'' if is_closed else '.*'}"
            parts.append(f"/{regex_to_lark(whole)}/")
        if rule.keys() & {"minLength", "maxLength"}:
            parts.append(f"/(?s:.{{{rule.get('minLength', 0)},{rule.get('maxLength', '')}}})/")
    return " & ".join(parts)


def _resolved(schema: Any, root: Schema) -> Schema:
    if not isinstance(schema, dict):
        return {}
    is_reference = schema.keys() - ANNOTATIONS == {"$ref"}
    return (
        to if is_reference and isinstance(to := target_of(schema["$ref"], root), dict) else schema
    )


def _is_text(schema: Schema, root: Schema) -> bool:
    types = types_of(schema, root)
    return not types or "string" in types


def _choices(schema: Schema) -> list[str]:
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return [value for value in values if isinstance(value, str)]


def _not_held(root: Schema) -> Iterator[str]:
    yield from (f'"{key}"' for key in root if key not in _HELD_AT_TOP | ANNOTATIONS)
    for name, each in root.get("properties", {}).items():
        for text in _texts_and_others(_resolved(each, root), root)[0]:
            loose = (key for key in text if key not in _HELD_IN_TEXT | ANNOTATIONS)
            yield from (f'"{key}" of {name}' for key in loose)
