"""Tools, tool choices and output schemas, in the shape of any protocol."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playground.analysis.validation import InvalidSchemaError, draft_of
from playground.config.files import read_text
from playground.core.errors import UsageError, suggest
from playground.core.notices import Code, Notice
from playground.core.text import excerpt
from playground.core.tools import TOOL_CHOICES, OutputSchema, Tool, named_tool
from playground.wire.json_text import explain, loads, sendable, unwrapped
from playground.wire.source import ToolSource, UnreadableError, extras_of, text_at

_PARAMETERS = ("parameters", "input_schema", "inputSchema")
_TOOL_FIELDS = frozenset({"type", "function", "name", "description", "strict", *_PARAMETERS})
_SCHEMA_HOLDERS = ("response_format", "text", "output_config", "output_format", "format")
_WRAPPER_FIELDS = frozenset({"type", "name", "description", "strict", "schema"})
_SCHEMA_KEYWORDS = frozenset({"$schema", "$ref", "properties", "items", "enum", "anyOf", "oneOf"})


def parse_json(text: str, source: str) -> Any:
    """Return the value of a JSON text. An error names `source`, the line and the column."""
    with _errors_about(source):
        if not text.strip():
            raise UnreadableError("it is empty")
        return sendable(loads(unwrapped(text)))


def open_tools(path: Path) -> tuple[tuple[Tool, ...], list[Notice]]:
    return read_tools(parse_json(read_text(path), str(path)), str(path))


def read_tools(value: object, source: str = "the tools") -> tuple[tuple[Tool, ...], list[Notice]]:
    """Return the tools of a list, of one tool or of {"tools": [...]}, and what they lost."""
    with _errors_about(source):
        return _read_tools(sendable(value))


def open_schema(path: Path) -> OutputSchema:
    return read_schema(parse_json(read_text(path), str(path)), str(path))


def read_schema(value: object, source: str = "the schema") -> OutputSchema:
    """Return a JSON Schema that is bare, or in any protocol's wrapper."""
    with _errors_about(source):
        return _read_schema(sendable(value))


def read_tool_choice(value: object, tools: Sequence[Tool]) -> str:
    """Return one of `TOOL_CHOICES` or the name of one of `tools`, or nothing for no value."""
    names = [tool.name for tool in tools]
    if value is None or value == "":
        return ""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = parse_json(value, "the tool choice")
    choice = str(value) if value in names else choice_in(value)
    if choice is None:
        raise UsageError("The tool choice must be auto, none, required or the name of a tool.")
    if not tools and choice not in ("auto", "none"):
        raise UsageError(f'The tool choice "{choice}" needs tools, and none were given.')
    if named_tool(choice) and choice not in names:
        choices = [*names, *TOOL_CHOICES]
        raise UsageError(f'No tool is named "{choice}". {suggest(choice, choices)}')
    return choice


def choice_in(value: object) -> str | None:
    """Return the choice that a text or any protocol's object spells, if it is one that we have."""
    if isinstance(value, dict):
        function = value.get("function")
        if value.get("type") in (None, "function", "tool"):
            name = (function if isinstance(function, dict) else value).get("name")
            return name if isinstance(name, str) and name else None
        value = value["type"] if value["type"] in ("any", *TOOL_CHOICES) else None
    if not isinstance(value, str) or not value:
        return None
    word = value.strip().lower()
    return "required" if word == "any" else word if word in TOOL_CHOICES else value


def tool_sources(items: Sequence[object]) -> Iterator[ToolSource]:
    for number, item in enumerate(items, 1):
        try:
            yield _tool_source(item)
        except ValueError as error:
            raise UnreadableError(f"tool {number} cannot be read: {error}") from None


def wrapped_schema(value: object) -> tuple[OutputSchema, list[str]] | None:
    """Return the schema in a protocol's format object, and what it loses, if it holds one."""
    if not isinstance(value, dict) or value.get("type") not in (None, "json_schema", "json_object"):
        return None
    inner = value["json_schema"] if isinstance(value.get("json_schema"), dict) else value
    if not isinstance(schema := inner.get("schema"), dict):
        if inner.keys() & _SCHEMA_KEYWORDS and inner is not value:  # as Cohere has it
            return OutputSchema(inner), []
        return (OutputSchema(), []) if value.get("type") == "json_object" else None
    name, strict = inner.get("name"), inner.get("strict")
    read = OutputSchema(
        schema,
        name if isinstance(name, str) and name else OutputSchema().name,
        strict if isinstance(strict, bool) else None,
    )
    return read, extras_of(inner, _WRAPPER_FIELDS - {"description"}, "the schema")


def _tool_source(item: object) -> ToolSource:
    if not isinstance(item, dict):
        raise ValueError("it is not a JSON object")
    function = item["function"] if isinstance(item.get("function"), dict) else item
    key = next((key for key in _PARAMETERS if function.get(key) is not None), "")
    kind = item.get("type") or "function"
    if kind != "function" and not (kind == "custom" and key):
        if kind == "object":
            raise ValueError('it is a bare schema. Write {"name": NAME, "parameters": SCHEMA}')
        named = item["custom"] if isinstance(item.get("custom"), dict) else item
        return ToolSource(None, item, (f'the tool "{named.get("name") or kind}"',))
    if not isinstance(parameters := function[key] if key else {}, dict):
        raise ValueError(f"its `{key}` is not a JSON object")
    if not (name := text_at(function, "name")):
        raise ValueError("its `name` is empty")
    strict = function.get("strict", item.get("strict"))
    description = text_at(function, "description", "")
    tool = Tool(name, description, parameters, strict if isinstance(strict, bool) else None)
    return ToolSource(tool, item, tuple(extras_of(item | function, _TOOL_FIELDS, "a tool")))


def _read_tools(value: object) -> tuple[tuple[Tool, ...], list[Notice]]:
    if isinstance(value, dict) and isinstance(value.get("result"), dict):  # MCP's tools/list
        value = value["result"]
    if isinstance(value, dict):
        value = value.get("tools", value.get("functions", [value]))
    if not isinstance(value, list):
        raise UnreadableError("it is neither a tool nor a list of tools")
    sources = list(tool_sources(value))
    tools = tuple(source.tool for source in sources if source.tool)
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise UnreadableError(f'{count} tools are named "{name}". Give each its own name')
    for tool in tools:
        _check_schema(tool.parameters, f'the schema of "{tool.name}"')
    extras = ", ".join(dict.fromkeys(extra for source in sources for extra in source.extras))
    notice = Notice(
        Code.FIELD_LEFT_OUT,
        f"Left out, since a tool is only a name, a description and a schema here: {extras}.",
    )
    return tools, [notice] if extras else []


def _read_schema(value: object) -> OutputSchema:
    while isinstance(value, dict) and (
        holder := next((key for key in _SCHEMA_HOLDERS if isinstance(value.get(key), dict)), "")
    ):
        value = value[holder]
    if not isinstance(value, dict):
        raise UnreadableError('a schema is a JSON object, such as {"type": "object"}')
    wrapped = None if value.keys() & _SCHEMA_KEYWORDS else wrapped_schema(value)
    schema = wrapped[0] if wrapped else OutputSchema(value)
    if schema.schema is not None:
        _check_schema(schema.schema, "the schema")
    if schema.schema and not _has_keyword(schema.schema):
        raise UnreadableError(
            'it has no keyword of JSON Schema, such as "type", so it would allow any answer'
        )
    return schema


def _has_keyword(schema: dict[str, Any]) -> bool:
    from jsonschema import Draft202012Validator

    return bool(schema.keys() & Draft202012Validator.VALIDATORS.keys())


def _check_schema(schema: dict[str, Any], subject: str) -> None:
    try:
        draft_of(schema)
    except InvalidSchemaError as error:
        raise UnreadableError(f"{subject} is {excerpt(str(error), 300)}") from None


@contextmanager
def _errors_about(source: str) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise UsageError(f"Cannot read {source}: {explain(error)}.") from None
    except (UnreadableError, TypeError) as error:
        raise UsageError(f"Cannot read {source}: {error}.") from None
    except RecursionError:
        raise UsageError(f"Cannot read {source}: it is nested too deeply. Flatten it.") from None
