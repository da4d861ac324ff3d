"""What an option means when it is given more than once, so that none is ever dropped.

A setting that can differ between models is shared when it is given once, and applies to the model
before it when it is repeated. Any other option that takes one value cannot be repeated.
"""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from playground.core.errors import UsageError
from playground.core.text import well_formed

_BEFORE_ALL = -1
PLACEMENT = ("device", "dtype")


class _Given(NamedTuple):
    option: "Setting"
    place: int
    """The place of the model before it, from 0."""
    value: Any


class Once(argparse.Action):
    """An option with one value. A second, different value is refused."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        earlier = vars(namespace).setdefault("_given_once", {})
        if flag and earlier.setdefault(self.dest, value) != value:
            raise UsageError(
                f"{flag} was given twice, and a run takes only one. Leave one out, or run the "
                "command once for each."
            )
        setattr(namespace, self.dest, value)


class OfLastModel(argparse.Action):
    """An option that applies to the model before it. Its values are kept by that model's place."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if not namespace.model:
            parser.error(f"{flag} applies to the model before it, so put it after a -m")
        values = getattr(namespace, self.dest) or {}
        if values.setdefault(len(namespace.model) - 1, well_formed(value)) != well_formed(value):
            raise _twice_for_one_model([str(flag)], namespace.model[-1])
        setattr(namespace, self.dest, values)


class Setting(argparse.Action):
    """A setting that can differ between models. `assign_settings` decides which it applies to."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        given = _Given(self, len(namespace.model) - 1, value)
        vars(namespace).setdefault("_settings", []).append(given)


class UsuallyShared(Setting):
    """A setting, such as --tools, that every model gets unless it is given different values."""


class ListSetting(Setting):
    """A setting whose values add up to a list, such as --stop."""


class SharedList(ListSetting):
    """A list that all models share, such as that of the images."""


def assign_settings(arguments: argparse.Namespace) -> None:
    """Store each shared setting under its name, and each model's own in `own`, by its place."""
    settings: dict[str, list[_Given]] = {}
    for given in vars(arguments).pop("_settings", ()):
        settings.setdefault(given.option.dest, []).append(given)
    arguments.own = {}
    for name, values in settings.items():
        is_list = isinstance(values[0].option, ListSetting)
        by_place = _lists(values) if is_list else _single_values(values, arguments.model)
        if _BEFORE_ALL in by_place:
            setattr(arguments, name, by_place.pop(_BEFORE_ALL))
        for place, value in by_place.items():
            arguments.own.setdefault(place, {})[name] = value
    for values in settings.values():
        if len({each.place for each in values}) == 1 and not _is_plainly_shared(values):
            _check_meant_for_all(values[0], arguments)


def _single_values(values: Sequence[_Given], models: Sequence[str]) -> dict[int, Any]:
    by_place: dict[int, Any] = {}
    for each in values:
        if by_place.setdefault(each.place, each.value) != each.value:
            model = "" if each.place == _BEFORE_ALL else models[each.place]
            raise _twice_for_one_model(_flags(values), model)
    if len(by_place) == 1 or _is_plainly_shared(values):
        return {_BEFORE_ALL: values[0].value}
    if _BEFORE_ALL in by_place:
        raise UsageError(
            f"{' and '.join(_flags(values))} came before the first -m and again after it. Put "
            "each one after the model that it is for."
        )
    return by_place


def _is_plainly_shared(values: Sequence[_Given]) -> bool:
    first = values[0]
    return isinstance(first.option, UsuallyShared) and all(v.value == first.value for v in values)


def _lists(values: Sequence[_Given]) -> dict[int, Any]:
    by_place: dict[int, list[Any]] = {}
    for each in values:
        by_place.setdefault(each.place, []).append(each.value)
    if len(by_place.keys() - {_BEFORE_ALL}) < 2:
        return {_BEFORE_ALL: [each.value for each in values]}
    if isinstance(values[0].option, SharedList):
        raise UsageError(
            f"{_flags(values)[0]} follows several models, but it cannot differ between them. Put "
            "them all after the last -m, or run the command once for each model."
        )
    return by_place


def _check_meant_for_all(given: _Given, arguments: argparse.Namespace) -> None:
    """Refuse a setting that stands between two models, where it may be meant for the first alone.

    So it may be when other settings differ between the models, or when nothing else would.
    """
    models = arguments.model
    if not 0 <= given.place < len(models) - 1:
        return
    distinct = {
        (model, *((getattr(arguments, key) or {}).get(place) for key in PLACEMENT))
        for place, model in enumerate(models)
    }
    if arguments.own or len(distinct) < len(models):
        raise UsageError(
            f"{_flags([given])[0]} follows only one model, but every model would get it. If that "
            "is what you want, put it before the first -m. If not, give each model its own."
        )


def _flags(values: Iterable[_Given]) -> list[str]:
    return [*dict.fromkeys(each.option.option_strings[-1] for each in values)]


def _twice_for_one_model(flags: Sequence[str], model: str) -> UsageError:
    what = " and ".join(flags) + (" were both given" if len(flags) > 1 else " was given twice")
    return UsageError(
        f"{what}{f' for {model}' if model else ''}. Leave one out, or put each after the -m that "
        "it is for."
    )
