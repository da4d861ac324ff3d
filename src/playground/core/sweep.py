"""A sweep: several values for one setting, each of which gives a variant."""

import json
import re
from typing import Any, NamedTuple

from playground.core.errors import UsageError, suggest
from playground.core.limits import MOST_PANES
from playground.core.params import PARAMS, UNSET, Kind, Param, Value
from playground.core.text import well_formed

_TEXTS = ("system", "prefill", "prompt", "mode")
SWEEPABLE = (*PARAMS, *_TEXTS, "tools", "tool_choice", "schema")
_RANGE = re.compile(r"\s*([0-9]{1,19})\s*\.\.\s*([0-9]{1,19})\s*")


class Sweep(NamedTuple):
    name: str
    values: list[Any]
    """Each is as the setting's keyword takes it, or None for unset. Files are not yet read."""

    @classmethod
    def parse(cls, text: str) -> "Sweep":
        """Read a sweep such as temperature=0,0.7,unset, seed=1..4 or system=["Yes, sir.", ""]."""
        written, _, listed = text.partition("=")
        name = re.sub(r"[-\s]", "_", written.strip().lower().lstrip("-"))
        name = next((p.name for p in PARAMS.values() if p.label == name), name)
        if name not in SWEEPABLE:
            raise UsageError(f'There is no parameter "{written}". {suggest(name, SWEEPABLE)}')
        items = _json_list(listed, strict=name not in PARAMS)
        if name == "stop" and not any(isinstance(item, str | list | None) for item in items or ()):
            items = None  # such as [1], which is a stop sequence
        values: list[Any]
        if items is not None:
            values = [_read_item(name, item) for item in items]
        elif name not in PARAMS:
            values = [None if each == UNSET else each for each in _texts(listed)]
        else:
            values = _read_values(PARAMS[name], listed)
        if not values:
            raise UsageError(f"Give the values after it, with commas: {name}=A,B,C.")
        return cls(name, values)


def _json_list(text: str, strict: bool) -> list[object] | None:
    """Return the items if `text` is a JSON list. If `strict`, one that begins like it must be."""
    try:
        items = json.loads(text)
    except json.JSONDecodeError as error:
        if strict and re.match(r"\s*\[\s*[\"']", text):
            problem = f"{error.msg} at character {error.pos + 1}"
            raise UsageError(
                f'These values are not a JSON list: {problem}. Write ["A", "B"].'
            ) from None
        return None
    except (ValueError, RecursionError):
        return None
    return items if isinstance(items, list) else None


def _read_item(name: str, item: object) -> object:
    if item is None or name not in _TEXTS:
        value = PARAMS[name].read(item) if item is not None and name in PARAMS else item
        return None if name == "stop" and not value else value
    if not isinstance(item, str):
        raise UsageError(f"Each {name} of a sweep must be text in quotes, or null.")
    return well_formed(item)


def _texts(text: str) -> tuple[str, ...]:
    texts = PARAMS["stop"].parse(text)
    assert isinstance(texts, tuple)
    return texts


def _read_values(param: Param, text: str) -> list[Value | None]:
    if param.kind is Kind.STRINGS:
        return [None if each == UNSET else (each,) for each in _texts(text)]
    values: list[Value | None] = []
    for item in filter(str.strip, text.split(",")):
        if param.kind is Kind.INT and (ends := _RANGE.fullmatch(item)):
            low, high = int(ends[1]), int(ends[2])
            if not 0 <= high - low < MOST_PANES:
                raise UsageError(f"A range goes upwards, over at most {MOST_PANES} values.")
            values += [param.parse(str(number)) for number in range(low, high + 1)]
        else:
            values.append(None if item.strip().lower() == UNSET else param.parse(item))
    return values
