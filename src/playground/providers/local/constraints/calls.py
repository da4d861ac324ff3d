"""The part of a grammar that makes a model call its tools, or keeps it from calling any."""

from collections.abc import Iterator, Sequence
from typing import Any

from playground.core.call_format import NAME, ArgumentTags, CallFormat
from playground.core.tools import Tool
from playground.providers.local.constraints.grammar import ANY_TEXT, BLANK, Grammar, either, literal
from playground.providers.local.constraints.schemas import (
    ANNOTATIONS,
    DEFINITIONS,
    OPTIONS,
    Schema,
    check_schema,
    json_rule,
    listed,
)
from playground.providers.tool_calls.arguments import referred, types_of
from playground.providers.tool_calls.patterns import TAG, atoms, openings

_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}
_HELD_AT_TOP = {"type", "properties", "required", "additionalProperties", OPTIONS, *DEFINITIONS}
_HELD_IN_TEXT = {"type", "enum", "const", *DEFINITIONS}


def check_tools(form: CallFormat, tools: Sequence[Tool]) -> Iterator[str]:
    """Refuse parameters that cannot be enforced. Yield notices of what in them has no effect."""
    for tool in tools:
        subject = f'The schema of the tool "{tool.name}"'
        yield from check_schema(_parameters(tool), subject)
        if form.tags and (loose := [*_not_held(tool.parameters)]):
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
            f"{_arguments(grammar, form.tags, tool)} {grammar.frame(form.closing, tool.name)}"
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


def _arguments(grammar: Grammar, tags: ArgumentTags | None, tool: Tool) -> str:
    root = _parameters(tool)
    if tags is None:
        return grammar.rule(json_rule(root))
    required = root.get("required", [])
    properties = root.get("properties", {})
    each = (
        f"({_tagged(grammar, tags, key, properties.get(key), root)})"
        + ("" if key in required else "?")
        for key in dict.fromkeys([*properties, *required])
        if properties.get(key) is not False
    )
    return " ".join(each)


def _tagged(grammar: Grammar, tags: ArgumentTags, key: str, schema: Any, root: Schema) -> str:
    """Match one argument between its tags, where a string has no quotes."""
    schema = _resolved(schema, root)
    after = grammar.frame(tags.after_value)
    if not _is_text(schema, root):
        shared = {name: root[name] for name in (*DEFINITIONS, OPTIONS) if name in root}
        value = grammar.rule(json_rule(shared | schema))
        return f"{grammar.frame(tags.before_key + NAME + tags.before_other, key)} {value} {after}"
    before = grammar.frame(tags.before_key + NAME + tags.before_string, key)
    if choices := _choices(schema):
        return f"{before} {either(map(literal, choices))} {after}"
    return f"{before} {grammar.up_to(tags.after_value)}"


def _resolved(schema: Any, root: Schema) -> Schema:
    if not isinstance(schema, dict):
        return {}
    if schema.keys() - ANNOTATIONS == {"$ref"} and isinstance(to := referred(schema, root), dict):
        return to
    return schema


def _is_text(schema: Schema, root: Schema) -> bool:
    types = types_of(schema, root)
    return not types or "string" in types


def _choices(schema: Schema) -> list[str]:
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return [value for value in values if isinstance(value, str)]


def _not_held(root: Schema) -> Iterator[str]:
    yield from (f'"{key}"' for key in root if key not in _HELD_AT_TOP | ANNOTATIONS)
    for name, each in root.get("properties", {}).items():
        if _is_text(schema := _resolved(each, root), root):
            loose = (key for key in schema if key not in _HELD_IN_TEXT | ANNOTATIONS)
            yield from (f'"{key}" of {name}' for key in loose)
