"""The options that can follow a local model's name, as in NAME,dtype=float16,context=8192."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from playground.core.errors import ErrorKind, ModelError, suggest

DTYPES = ("auto", "float32", "bfloat16", "float16")
_OPTIONS = ("dtype", "device", "context")
_CONTEXTS = range(2, 2**31)
_OPTION = re.compile(r"\s*([\w-]+)\s*=([^/\\]*)")
_NUMBERED_DEVICE = re.compile(r"(cuda|xpu):[0-9]{1,3}")


class Placement(NamedTuple):
    """A model's own name, and the options that followed it."""

    name: str
    options: Mapping[str, str]

    def titled(self, title: str) -> str:
        shown = (f"context {v}" if name == "context" else v for name, v in self.options.items())
        return " · ".join([title, *shown])

    @property
    def context(self) -> int | None:
        return int(self.options["context"]) if "context" in self.options else None


def split_placement(name: str) -> tuple[str, dict[str, str]]:
    """Take the options off the end of a name. Any other comma stays in it.

    Values are not checked. Of an option that is given twice, the later counts.
    """
    found: dict[str, str] = {}
    while True:
        rest, _, last = name.rpartition(",")
        match = _OPTION.fullmatch(last)
        if not rest.strip() or match is None or match[1].lower() not in _OPTIONS:
            return name, {option: found[option] for option in _OPTIONS if option in found}
        found.setdefault(match[1].lower(), match[2].strip().lower())
        name = rest.rstrip()


def with_placement(name: str, **options: str) -> str:
    """Return the name with these options in place of its own. An empty value removes one."""
    if unknown := options.keys() - _OPTIONS:
        raise TypeError(f"A model's name takes no option {', '.join(sorted(unknown))}.")
    name, own = split_placement(name)
    merged = own | options
    return name + "".join(f",{each}={merged[each]}" for each in _OPTIONS if merged.get(each))


def read_placement(
    name: str, exists: Callable[[str], bool], choices: Mapping[str, Collection[str]]
) -> Placement:
    """Split a name, and check its options against `choices`. This may read the disk.

    A name that `exists` as it stands has no options, whatever it looks like.
    """
    if "," not in name or exists(name):
        return Placement(name, {})
    base, options = split_placement(name)
    if "," in base and not exists(base):
        _refuse_unknown_option(base.rpartition(",")[2].strip(), choices)
    context = options.get("context", str(_CONTEXTS[0]))
    if not (re.fullmatch("[0-9]{1,10}", context) and int(context) in _CONTEXTS):
        problem = f'context cannot be "{context}". Give a number of tokens, such as context=8192.'
        raise ModelError(ErrorKind.INVALID_REQUEST, problem)
    for option, value in options.items():
        if option not in choices:
            continue  # the loader knows why it has no such option
        numbered = _NUMBERED_DEVICE.fullmatch(value)
        if (numbered[1] if numbered else value) not in choices[option]:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f'{option} cannot be "{value}" for this model. '
                f"Choose from: {', '.join(choices[option])}.",
            )
    return Placement(base, options)


def _refuse_unknown_option(item: str, choices: Mapping[str, Collection[str]]) -> None:
    """Raise an error if the end of a name that was not found is an attempt at an option."""
    for option, values in choices.items():
        if item.lower() in values:
            raise ModelError(
                ErrorKind.INVALID_REQUEST, f'Write "{option}={item}" after the comma, not "{item}".'
            )
    if (match := _OPTION.fullmatch(item)) and not item.endswith(".gguf"):
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f'A model\'s name takes no option "{match[1]}", and nothing on disk has the whole '
            f"name. {suggest(match[1], [*choices, 'context'])} Other settings go in the config.",
        )
