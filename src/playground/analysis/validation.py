"""Checks an answer, or a tool call's arguments, against a JSON Schema."""

import json
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn, cast

from playground.core.text import well_formed

if TYPE_CHECKING:
    from jsonschema import ValidationError

MAX_PROBLEMS = 5
_MAX_QUOTE = 80
_NOT_CHECKED = "Not checked:"


def schema_problems(text: str, schema: dict[str, Any] | None) -> list[str]:
    """Return a sentence for each way in which `text` fails `schema`, or none if it follows it.

    With no schema, any JSON object will do. What keeps the check from being made is a sentence too.
    `format` is not checked, as in the standard. The first call imports jsonschema, which is slow.
    """
    try:
        value = json.loads(text, parse_constant=_refuse_constant, parse_int=_whole_number)
    except ValueError as error:
        return [f"Not JSON: {_why_not_json(text, error)}."]
    except RecursionError:
        return [f"{_NOT_CHECKED} the JSON is nested too deeply."]
    try:
        return _problems(value, {"type": "object"} if schema is None else schema)
    except RecursionError:
        return [
            f"{_NOT_CHECKED} the schema refers to itself without end, or the nesting is too deep."
        ]
    except Exception as error:  # a faulty schema can make jsonschema raise anything
        return [f"{_NOT_CHECKED} the schema cannot be applied ({_short(str(error))})."]


def is_unchecked(problems: Sequence[str]) -> bool:
    """Return whether the problems say only that the check could not be made."""
    return bool(problems) and problems[0].startswith(_NOT_CHECKED)


def _problems(value: object, schema: dict[str, Any]) -> list[str]:
    import regex
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import extend, validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    standard: Any = validator_for(schema, default=Draft202012Validator)
    validator = extend(standard, {"multipleOf": _multiple_of, "pattern": _pattern})  # type: ignore[no-untyped-call]
    try:
        standard.check_schema(schema, format_checker=None)
        # A reference to a root that names its draft would go back to the standard keywords.
        schema = {key: rule for key, rule in schema.items() if key != "$schema"}
        # jsonschema's own registry would fetch a remote $ref. An empty one fetches nothing.
        errors = validator(schema, registry=Registry()).iter_errors(value)
        problems = [_sentence(error) for error in islice(errors, MAX_PROBLEMS + 1)]
    except SchemaError as error:
        where = _pointer(error.absolute_path) or "its top level"
        return [f"{_NOT_CHECKED} the schema is invalid at {where} ({_short(error.message)})."]
    except regex.error as error:
        return [f"{_NOT_CHECKED} a pattern of the schema cannot be read ({_short(str(error))})."]
    except TimeoutError:
        return [f"{_NOT_CHECKED} a pattern of the schema took too long."]
    except Unresolvable as error:
        return [f"{_NOT_CHECKED} the schema refers to {_quote(error.ref)}, which it does not hold."]
    if len(problems) > MAX_PROBLEMS:
        problems[-1] = "There are more problems."
    return problems


def _multiple_of(validator: Any, step: float, value: Any, _: object) -> Iterator["ValidationError"]:
    """Check in decimal, as JSON is written. In binary, 19.99 is no multiple of 0.01."""
    from jsonschema import ValidationError

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("multipleOf")


def _pattern(validator: Any, pattern: str, value: Any, _: object) -> Iterator["ValidationError"]:
    from jsonschema import ValidationError

    from playground.analysis.patterns import is_found

    if validator.is_type(value, "string") and not is_found(pattern, value):
        yield ValidationError("pattern")


def _sentence(error: "ValidationError") -> str:
    where = _pointer(error.absolute_path) or "The top level"
    keyword, wanted = error.validator, cast(Any, error.validator_value)
    if keyword in ("required", "additionalProperties"):
        return f"{where}: {_short(error.message)}."  # Only the message names the property.
    if keyword is None:
        rule = "the schema allows no value"
    elif keyword == "type":
        rule = "its type must be " + " or ".join(wanted if isinstance(wanted, list) else [wanted])
    elif keyword == "enum":
        rule = f"it must be one of {_quote(wanted)}"
    else:
        rule = f'the schema has "{keyword}": {_quote(wanted)}'
    return f"{where} is {_quote(error.instance)}, but {rule}."


def _why_not_json(text: str, error: ValueError) -> str:
    if not text.strip():
        return "it is empty"
    if text.lstrip().startswith("```"):
        return "it is in a Markdown fence"
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
        return "it stops before it is complete"
    what = error.msg.removesuffix(" at")
    return f"{what[0].lower()}{what[1:]} at line {error.lineno}, column {error.colno}"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number that JSON has")


def _whole_number(digits: str) -> float:
    try:
        return int(digits)
    except ValueError:  # Python limits the digits of an int, and JSON does not.
        return float(digits)


def _pointer(steps: Iterable[str | int]) -> str:
    return _short("".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps))


def _quote(value: object) -> str:
    return _short(json.dumps(value, ensure_ascii=False))


def _short(text: str) -> str:
    line = well_formed(text[: _MAX_QUOTE + 1].replace("\n", " "))
    return line if len(line) <= _MAX_QUOTE else line[: _MAX_QUOTE - 1] + "…"
