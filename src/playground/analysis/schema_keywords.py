"""jsonschema's validators, with our own version of each keyword that a schema could make slow."""

import ipaddress
import time
from collections.abc import Callable, Iterator
from datetime import date
from fractions import Fraction
from typing import Any, TypeAlias

import regex
from jsonschema import ValidationError
from jsonschema.validators import extend
from referencing import Registry

from playground.analysis.json_identity import identity
from playground.analysis.patterns import from_ecmascript, is_found

_Errors: TypeAlias = Iterator[ValidationError]

_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d(?::(?:[0-5]\d|60)(?:[.,]\d++)?)?(?:[Zz]|[+-]\d\d(?::?\d\d)?)?"


def _matches(pattern: str) -> Callable[[str], object]:
    return lambda text: regex.fullmatch(pattern, text, regex.ASCII)


def _is_date(text: str) -> object:
    return _matches(r"\d{4}-\d\d-\d\d")(text) and date.fromisoformat(text)


# Each is as lenient as zod and pydantic are between them, so a time needs no offset.
_FORMATS: dict[str, Callable[[str], object]] = {
    "date": _is_date,
    "time": _matches(_TIME),
    "date-time": lambda text: _is_date(text[:10]) and _matches(f"[Tt ]{_TIME}")(text[10:]),
    "duration": _matches(r"[+-]?P(?=.*\d)(?:[\d.,]++[YMWD])*+(?:T(?:[\d.,]++[HMS])++)?"),
    "uuid": _matches(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    "email": _matches(r'(?:[^@\s]++|".*")@[^@\s]++'),
    "uri": _matches(r"[A-Za-z][A-Za-z0-9+.-]*+:\S*+"),
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
}


def bounded_validator(draft: Any, schema: object, seconds: float) -> Any:
    """Return a validator that raises `TimeoutError` once it has worked for `seconds`."""
    deadline = time.thread_time() + seconds  # so that a busy machine changes no verdict

    def check_time(_: object = None) -> None:
        if time.thread_time() > deadline:
            raise TimeoutError

    own = {name: check for name, check in _KEYWORDS.items() if name in draft.VALIDATORS}
    kind = extend(draft, own)  # type: ignore[no-untyped-call]
    standard_evolve = kind.evolve

    def evolve(validator: Any, **changes: Any) -> Any:
        """Enter a subschema, without its `$schema`, which would restore the standard keywords."""
        check_time()
        if isinstance(inner := changes.get("schema"), dict) and "$schema" in inner:
            changes["schema"] = {key: rule for key, rule in inner.items() if key != "$schema"}
        return standard_evolve(validator, **changes)

    kind.evolve, kind.check_time = evolve, check_time
    # jsonschema's own registry would fetch a remote $ref. An empty one fetches nothing.
    return kind(schema, registry=Registry())


def _is_found(validator: Any, pattern: str, text: str) -> bool:
    validator.check_time()
    return is_found(from_ecmascript(pattern), text)


def _holds(validator: Any, value: Any, schema: Any) -> bool:
    return next(validator.descend(value, schema), None) is None


def _multiple_of(validator: Any, step: float, value: Any, _: Any) -> _Errors:
    """Check in decimal, as JSON is written. In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("multipleOf")


def _pattern(validator: Any, pattern: str, value: Any, _: Any) -> _Errors:
    if isinstance(value, str) and not _is_found(validator, pattern, value):
        yield ValidationError("pattern")


def _format(_: Any, name: str, value: Any, schema: Any) -> _Errors:
    if isinstance(value, str) and name in _FORMATS:
        try:
            if _FORMATS[name](value):
                return
        except ValueError:
            pass
        yield ValidationError("format")


def _unique_items(_: Any, wanted: bool, value: Any, schema: Any) -> _Errors:
    if wanted and isinstance(value, list) and len(set(map(identity, value))) < len(value):
        yield ValidationError("uniqueItems")


def _any_of(validator: Any, choices: list[Any], value: Any, _: Any) -> _Errors:
    """Check `anyOf` without collecting the errors of each choice, which grow as choices nest."""
    if not any(_holds(validator, value, choice) for choice in choices):
        yield ValidationError("anyOf")


def _one_of(validator: Any, choices: list[Any], value: Any, _: Any) -> _Errors:
    if sum(_holds(validator, value, choice) for choice in choices) != 1:
        yield ValidationError("oneOf")


def _pattern_properties(validator: Any, rules: dict[str, Any], value: Any, _: Any) -> _Errors:
    for key in value if isinstance(value, dict) else ():
        for pattern, rule in rules.items():
            if _is_found(validator, pattern, key):
                yield from validator.descend(value[key], rule, path=key, schema_path=pattern)


def _additional_properties(validator: Any, rule: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict) and rule is not True:
        yield from _other_properties(validator, rule, value, _named(validator, value, schema))


def _unevaluated_properties(validator: Any, rule: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict) and rule is not True:
        rest = {key: each for key, each in schema.items() if key != "unevaluatedProperties"}
        yield from _other_properties(validator, rule, value, _evaluated(validator, value, rest))


def _other_properties(validator: Any, rule: Any, value: dict[str, Any], known: set[str]) -> _Errors:
    others = [key for key in value if key not in known]
    if rule is not False:
        for key in others:
            yield from validator.descend(value[key], rule, path=key)
    elif others:
        names = f"{', '.join(map(repr, others))} {'were' if others[1:] else 'was'}"
        yield ValidationError(f"Additional properties are not allowed ({names} unexpected)")


def _named(validator: Any, value: dict[str, Any], schema: dict[str, Any]) -> set[str]:
    names, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    return {k for k in value if k in names or any(_is_found(validator, p, k) for p in patterns)}


def _evaluated(validator: Any, value: dict[str, Any], schema: Any) -> set[str]:
    """Return the keys that a schema evaluates, either itself or through its subschemas."""
    if not isinstance(schema, dict):
        return set()
    if schema.keys() & {"additionalProperties", "unevaluatedProperties"}:
        return set(value)
    keys = _named(validator, value, schema)
    for keyword in schema.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}:
        target = validator._resolver.lookup(schema[keyword])
        inner = validator.evolve(schema=target.contents, _resolver=target.resolver)
        keys |= _evaluated(inner, value, target.contents)
    choices = (*schema.get("anyOf", ()), *schema.get("oneOf", ()))
    applied = [
        *schema.get("allOf", ()),
        *(choice for choice in choices if _holds(validator, value, choice)),
        *(rule for key, rule in schema.get("dependentSchemas", {}).items() if key in value),
    ]
    if "if" in schema:
        taken = ("if", "then") if _holds(validator, value, schema["if"]) else ("else",)
        applied += map(schema.get, taken)
    return keys.union(*(_evaluated(validator, value, each) for each in applied))


_KEYWORDS = {
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "format": _format,
    "uniqueItems": _unique_items,
    "anyOf": _any_of,
    "oneOf": _one_of,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "unevaluatedProperties": _unevaluated_properties,
}
