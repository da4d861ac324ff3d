"""Walking a JSON Schema, and following its references within itself."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias
from urllib.parse import unquote

Schema: TypeAlias = dict[str, Any]

DEFINITIONS = ("$defs", "definitions")
BY_NAME = (*DEFINITIONS, "properties", "patternProperties")
CHOICES = ("anyOf", "oneOf")
IN_PLACE = (
    "items", "prefixItems", "additionalItems", "additionalProperties", "propertyNames", "allOf",
    *CHOICES,
)  # fmt: skip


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


def target_of(reference: object, root: Schema) -> Any:
    """Return what a reference points to within `root`, or None."""
    if not isinstance(reference, str) or (steps := unquote(reference).split("/"))[0] != "#":
        return None
    target: Any = root
    for step in steps[1:]:
        if isinstance(target, list):
            target = {str(index): each for index, each in enumerate(target)}
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    return target


def applying(schemas: Iterable[object], root: Schema) -> list[Schema]:
    """Return the schemas, and each that they refer to or combine for the same value, once."""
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
