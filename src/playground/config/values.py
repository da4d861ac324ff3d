"""The types of the config's values. Each accepts loose spellings, such as "2" for 2."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Annotated, Any, TypeAlias

from msgspec import Meta

from playground.config.validation import After, Before, Location, OwnKeys
from playground.core.errors import UsageError, suggest
from playground.core.params import PARAMS, Value
from playground.core.secrets import remember_secrets

_LIKE_A_KEY = re.compile(r"(?=.*[a-z])(?=.*\d)\w{20,}")


def _strip(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _as_list(value: object) -> object:
    return [_strip(item) for item in value] if isinstance(value, list) else [_strip(value)]


def _as_number(value: object) -> object:
    with suppress(ValueError):
        if isinstance(value, str):
            return float(value)  # msgspec takes only JSON's spelling, and so not ".5"
    return value


def between(low: float, high: float, noun: str = "number") -> Meta:
    return Meta(ge=low, le=high, description=f"a {noun} from {low} to {high}")


def whole_between(low: int, high: int) -> Meta:
    return between(low, high, "whole number")


def one_of(*choices: str) -> After:
    return After(lambda value, location: location.choose(value, choices))


def some_of(choices: Collection[str]) -> After:
    def check(written: tuple[str, ...], location: Location) -> tuple[str, ...]:
        names = tuple(name.lower().replace("-", "_") for name in written)
        for name in names:
            if name not in choices:
                raise location.error(f'cannot have "{name}". {suggest(name, choices)}')
        return names

    return After(check)


def _check_variables(written: tuple[str, ...], location: Location) -> tuple[str, ...]:
    names = tuple(name.removeprefix("$") for name in written if name)
    if not all(name.isidentifier() for name in names):
        # The value is not repeated: it is most likely the key itself.
        raise location.error("must name an environment variable, such as LAB_KEY.")
    # Some providers' keys are identifiers too.
    remember_secrets(*(n for n in names if _LIKE_A_KEY.fullmatch(n) and n not in os.environ))
    return names


def _check_json(table: dict[str, Any], location: Location) -> dict[str, Any]:
    try:
        json.dumps(table, allow_nan=False)
    except (TypeError, ValueError):
        raise location.error("cannot be sent as JSON. Put dates in quotes.") from None
    return table


def is_jinja(template: str) -> bool:
    return "{%" in template or "{{" in template


def _check_template(source: str, location: Location) -> str:
    if not is_jinja(source) and "{prompt}" not in source:
        raise location.error("must be Jinja, or text with a {prompt} slot.")
    return source


def _check_params(written: dict[str, Any], location: Location) -> dict[str, Value]:
    params = {}
    for name, value in written.items():
        try:
            params[name] = PARAMS[name].read(value)
        except UsageError as error:
            raise location.at(name).error(f"is wrong: {error}") from None
    return params


BY_PARAM = OwnKeys(tuple(PARAMS))

Text: TypeAlias = Annotated[str, Before(_strip)]
Word: TypeAlias = Annotated[str, Before(_lower)]
Flag: TypeAlias = Annotated[bool, Before(_lower), Meta(description="true or false")]
Number: TypeAlias = Annotated[float, Before(_as_number)]
Integer: TypeAlias = Annotated[int, Before(_as_number)]
Version: TypeAlias = Annotated[Integer, whole_between(1, 1000)]
Texts: TypeAlias = Annotated[
    tuple[str, ...], Before(_as_list), Meta(description='a list of texts, such as ["a", "b"]')
]
Variables: TypeAlias = Annotated[Texts, After(_check_variables)]
JsonTable: TypeAlias = Annotated[dict[str, Any], After(_check_json)]
Template: TypeAlias = Annotated[str, After(_check_template)]
ParamNames: TypeAlias = Annotated[Texts, some_of(PARAMS)]
ParamValues: TypeAlias = Annotated[dict[str, Any], BY_PARAM, After(_check_params)]
