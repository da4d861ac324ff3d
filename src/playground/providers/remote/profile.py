"""What a served model takes, built up in layers from the catalog, the server and the config."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from playground.config.table import Table
from playground.core.capabilities import Probabilities, Support
from playground.core.errors import UsageError, suggest
from playground.core.params import EFFORT, PARAMS, Params
from playground.core.request import Mode
from playground.providers.chat_format import read_template

_EFFORTS = PARAMS[EFFORT].choices
_NOT_SAMPLING = ("max_tokens", "stop")


@dataclass(frozen=True)
class ModelProfile:
    """Each field is a key of the catalog and of the config."""

    params: frozenset[str] = frozenset(PARAMS) - {EFFORT}
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=lambda: {"top_n": (0, 20)})
    defaults: Mapping[str, Any] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    efforts: tuple[str, ...] = ()
    effort_bodies: Mapping[str, Any] = field(default_factory=dict)
    sampling_needs_effort: str = ""
    modes: frozenset[Mode] = frozenset(Mode)
    prefill: bool = True
    prefill_body: Mapping[str, Any] = field(default_factory=dict)
    body: Mapping[str, Any] = field(default_factory=dict)
    probabilities: Probabilities = Probabilities.UNSTATED
    known_logprobs: bool = False
    integer_logprobs: bool = False
    api: str = "chat"
    template: str = ""
    hidden: tuple[str, ...] = ()
    price: Mapping[str, float] = field(default_factory=dict)

    def support(self) -> dict[str, Support]:
        needs = self.sampling_needs_effort
        support = {}
        for name in (name for name in PARAMS if name in self.params):
            needed = "" if name in _NOT_SAMPLING else needs
            if not needed or needed in self.efforts:
                bounds = self.ranges.get(name, (Support().low, Support().high))
                support[name] = Support(*bounds, self.defaults.get(name), needs_effort=needed)
        if self.efforts:
            support[EFFORT] = Support(default=self.defaults.get(EFFORT), choices=self.efforts)
        return support

    def wire(self, params: Params) -> dict[str, Any]:
        """The parameters as fields of a request. Each protocol asks for logprobs its own way."""
        fields: dict[str, Any] = {}
        for name, value in params.items():
            if name == EFFORT and value in self.effort_bodies:
                fields = merge(fields, self.effort_bodies[str(value)])
            elif name != "top_n":
                nested: Any = value
                for part in reversed(self.rename.get(name, name).split(".")):
                    nested = {part: nested}
                fields = merge(fields, nested)
        return fields


KEYS = (*ModelProfile.__dataclass_fields__, "without")


def merge(base: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in extra.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def matches(model: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(model, pattern) or model == pattern for pattern in patterns)


def profile_for(model: str, layers: Iterable[Table]) -> ModelProfile:
    profile = ModelProfile()
    for layer in layers:
        profile = _overlay(profile, layer)
        models = layer.verbatim("models")
        for pattern in models.values:
            if matches(model, pattern.split("|")):
                profile = _overlay(profile, models.table(pattern))
    return profile


def check_profile(layer: Table) -> None:
    """Raise now what `profile_for` would raise only once a pattern matched."""
    _overlay(ModelProfile(), layer)
    models = layer.verbatim("models")
    for pattern in models.values:
        models.table(pattern).allow_only(KEYS)
        _overlay(ModelProfile(), models.table(pattern))


def _overlay(profile: ModelProfile, table: Table) -> ModelProfile:
    changes: dict[str, Any] = {}
    for key in ModelProfile.__dataclass_fields__.keys() & table.values.keys():
        old, new = getattr(profile, key), _read(table, key)
        changes[key] = merge(old, new) if isinstance(old, Mapping) else new
    params = changes.get("params", profile.params) - {EFFORT}
    without = _names(table, "without", PARAMS)
    changes["params"] = params.difference(without)
    if EFFORT in without:
        changes["efforts"] = ()
    return replace(profile, **changes)


def _read(table: Table, key: str) -> Any:
    readers: dict[str, Callable[[], object]] = {
        "params": lambda: frozenset(_names(table, key, PARAMS)),
        "ranges": lambda: {n: _range(table.table(key), n) for n in _by_param(table, key)},
        "defaults": lambda: {n: _default(table.table(key), n) for n in _by_param(table, key)},
        "rename": lambda: {n: table.table(key).text(n) for n in _by_param(table, key)},
        "efforts": lambda: _names(table, key, _EFFORTS),
        "effort_bodies": lambda: {
            n: table.table(key).json_table(n) for n in table.table(key).values
        },
        "sampling_needs_effort": lambda: table.choice(key, ["", *_EFFORTS]),
        "modes": lambda: frozenset(map(Mode, _names(table, key, list(Mode)))),
        "prefill_body": lambda: table.json_table(key),
        "body": lambda: table.json_table(key),
        "probabilities": lambda: Probabilities(table.choice(key, list(Probabilities))),
        "api": lambda: table.choice(key, ["chat", "responses"]),
        "template": lambda: read_template(table),
        "price": lambda: _price(table.table(key)),
        "hidden": lambda: tuple(table.texts(key)),
    }
    return readers[key]() if key in readers else table.flag(key)


def _names(table: Table, key: str, known: Iterable[str]) -> tuple[str, ...]:
    names = tuple(name.lower().replace("-", "_") for name in table.texts(key))
    for name in names:
        if name not in known:
            raise table.error(key, f'cannot have "{name}". {suggest(name, known)}')
    return names


def _by_param(table: Table, key: str) -> Iterable[str]:
    table.table(key).allow_only(PARAMS)
    return table.table(key).values


def _range(table: Table, name: str) -> tuple[float, float]:
    match table.values[name]:
        case [int() | float() as low, int() | float() as high] if low <= high:
            return low, high
    raise table.error(name, "must be the lowest and the highest value, such as [0, 2].")


def _price(table: Table) -> dict[str, float]:
    table.allow_only(["input", "cached_input", "output"])
    for key in {"input", "output"} - table.values.keys():
        raise table.error(key, "is missing. Give it in dollars per million tokens.")
    return {key: table.number(key, 0, 0, 1e6) for key in table.values}


def _default(table: Table, name: str) -> object:
    try:
        value = PARAMS[name].parse(str(table.values[name]))
    except UsageError as error:
        raise table.error(name, f"is wrong: {error}") from None
    return value if isinstance(value, int | float | str) else None
