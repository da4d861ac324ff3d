"""Checks an answer, or a tool call's arguments, against a JSON Schema."""

import json
import math
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn, cast

from playground.core.reply_part import NOT_CHECKED, ReplyPart
from playground.core.text import well_formed

if TYPE_CHECKING:
    from jsonschema import ValidationError

MAX_PROBLEMS = 5
_MAX_QUOTE = 80
TOO_SLOW = "the schema took too long. Simplify its patterns, or how its references nest."
_LONGEST_CHECK_S = 2
_CHARACTERS_A_SECOND = 50_000
"""A check gets one more second for each this many characters of text."""


class UncheckedError(Exception):
    """A check could not be finished, so the reply is neither right nor wrong."""


class SchemaCheckError(UncheckedError):
    def __str__(self) -> str:
        return f"{NOT_CHECKED} {self.args[0]}"


class InvalidSchemaError(ValueError):
    def __init__(self, where: str, reason: str) -> None:
        super().__init__(f"not valid at {where}: {reason}")
        self.where, self.reason = where, reason


def schema_problems(text: str, schema: dict[str, Any] | None) -> list[str]:
    """Return a sentence for each way in which `text` violates `schema`, or an empty list.

    With no schema, any JSON object passes. A check that cannot run raises `SchemaCheckError`. The
    first call is slow, because it imports jsonschema.
    """
    try:
        value = json.loads(text, parse_constant=_refuse_constant, parse_int=_whole_number)
    except ValueError as error:
        return [f"Not JSON: {_why_not_json(text, error)}."]
    except RecursionError:
        raise SchemaCheckError("the JSON is nested too deeply.") from None
    try:
        seconds = check_seconds(len(text))
        return _problems(value, {"type": "object"} if schema is None else schema, seconds)
    except RecursionError:
        cause = "the schema refers to itself without end, or the nesting is too deep."
    except SchemaCheckError:
        raise
    except Exception as error:  # a faulty schema can make jsonschema raise anything
        cause = f"the schema cannot be applied ({_short(str(error))})."
    raise SchemaCheckError(cause)


def check_seconds(characters: int) -> float:
    return _LONGEST_CHECK_S + characters / _CHARACTERS_A_SECOND


def marked_problems(call: ReplyPart) -> list[str]:
    """Return a call's problems, each after a cross, or a question mark if it is unchecked."""
    return [f"{'?' if call.unchecked else '✗'} {each}" for each in call.problems or ()]


def draft_of(schema: dict[str, Any]) -> Any:
    """Return the class that validates by a schema's draft, or raise `InvalidSchemaError`."""
    from jsonschema import Draft7Validator, Draft202012Validator
    from jsonschema.validators import validator_for

    from playground.analysis.schema_keywords import bounded_validator

    # Many that name no draft are written to the seventh, whose `items` may be a list.
    drafts: list[Any] = [Draft202012Validator, Draft7Validator]
    if isinstance(schema.get("$schema"), str):
        drafts = [validator_for(schema, Draft202012Validator)]
    errors = []
    for draft in drafts:
        # A schema's own references are not followed, so this takes time in step with its size.
        checker = bounded_validator(draft, draft.META_SCHEMA, math.inf)
        if (error := next(checker.iter_errors(schema), None)) is None:
            return draft
        errors.append(error)
    where = _pointer(errors[0].absolute_path) or "its top level"
    raise InvalidSchemaError(where, _why_invalid(errors[0]))


def _why_invalid(error: "ValidationError") -> str:
    if error.message == error.validator:  # as our own keywords leave it
        return f"{_quote(error.instance)} is not allowed there"
    return error.message


def _problems(value: object, schema: dict[str, Any], seconds: float) -> list[str]:
    import regex
    from referencing.exceptions import Unresolvable

    from playground.analysis.schema_keywords import bounded_validator

    problems: list[str] = []
    try:
        errors = bounded_validator(draft_of(schema), schema, seconds).iter_errors(value)
        problems.extend(map(_sentence, islice(errors, MAX_PROBLEMS + 1)))  # one at a time
    except InvalidSchemaError as error:
        cause = f"the schema is invalid at {error.where} ({_short(error.reason)})."
    except regex.error as error:
        cause = f"a pattern of the schema cannot be read ({_short(str(error))})."
    except TimeoutError:
        cause = TOO_SLOW
    except Unresolvable as error:
        cause = f"the schema refers to {_quote(error.ref)}, which it does not hold."
    else:
        return problems[:MAX_PROBLEMS] + ["There are more problems."] * len(problems[MAX_PROBLEMS:])
    if not problems:  # one problem is enough to fail
        raise SchemaCheckError(cause)
    return problems


def _sentence(error: "ValidationError") -> str:
    where = _pointer(error.absolute_path) or "The top level"
    keyword, wanted = error.validator, cast(Any, error.validator_value)
    if keyword in ("required", "additionalProperties", "unevaluatedProperties"):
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
