"""A sweep: several values for a parameter, the system prompt or the prefill."""

import json
import re
from dataclasses import replace
from typing import NamedTuple

from playground.core.comparison import PaneSetup
from playground.core.errors import UsageError, suggest
from playground.core.limits import MOST_PANES
from playground.core.params import PARAMS, Kind, Param, Value
from playground.core.text import well_formed

TEXTS = ("system", "prefill")
SWEEPABLE = (*PARAMS, *TEXTS)
_RANGE = re.compile(r"\s*([0-9]{1,19})\s*\.\.\s*([0-9]{1,19})\s*")


class Sweep(NamedTuple):
    name: str
    values: list[Value | None]

    @classmethod
    def parse(cls, text: str) -> "Sweep":
        """Read a sweep such as temperature=0,0.7,unset, seed=1..4 or system=["Yes, sir.", ""]."""
        written, _, listed = text.partition("=")
        name = re.sub(r"[-\s]", "_", written.strip().lower().lstrip("-"))
        name = next((p.name for p in PARAMS.values() if p.label == name), name)
        if name not in SWEEPABLE:
            raise UsageError(f'There is no parameter "{written}". {suggest(name, SWEEPABLE)}')
        items = _json_list(listed, strict=name in TEXTS)
        if name == "stop" and not any(isinstance(item, str | list | None) for item in items or ()):
            items = None  # such as [1], which is a stop sequence
        if items is not None:
            values = [_read_item(name, item) for item in items]
        elif name in TEXTS:
            values = [None if each == "unset" else each for each in _texts(listed)]
        else:
            values = _read_values(PARAMS[name], listed)
        if not values:
            raise UsageError(f"Give the values after it, with commas: {name}=A,B,C.")
        return cls(name, values)

    def variations(self, setup: PaneSetup) -> list[PaneSetup]:
        """Return a copy of a pane's set-up for each value."""
        if self.name == "system":
            return [replace(setup, system=str(value or "")) for value in self.values]
        if self.name == "prefill":
            return [replace(setup, prefill=str(value or "")) for value in self.values]
        return [replace(setup, overrides={**setup.overrides, self.name: v}) for v in self.values]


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


def _read_item(name: str, item: object) -> Value | None:
    if item is None or name not in TEXTS:
        return None if item is None else PARAMS[name].read(item)
    if not isinstance(item, str):
        raise UsageError(f"Each {name} of a sweep must be text in quotes, or null.")
    return well_formed(item)


def _texts(text: str) -> tuple[str, ...]:
    texts = PARAMS["stop"].parse(text)
    assert isinstance(texts, tuple)
    return texts


def _read_values(param: Param, text: str) -> list[Value | None]:
    if param.kind is Kind.STRINGS:
        return [None if each == "unset" else (each,) for each in _texts(text)]
    values: list[Value | None] = []
    for item in filter(str.strip, text.split(",")):
        if param.kind is Kind.INT and (ends := _RANGE.fullmatch(item)):
            low, high = int(ends[1]), int(ends[2])
            if not 0 <= high - low < MOST_PANES:
                raise UsageError(f"A range goes upwards, over at most {MOST_PANES} values.")
            values += [param.parse(str(number)) for number in range(low, high + 1)]
        else:
            values.append(None if item.strip().lower() == "unset" else param.parse(item))
    return values
