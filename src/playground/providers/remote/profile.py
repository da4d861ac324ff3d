"""What a served model takes, built up in layers from the catalog, the server and the config."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Any

from playground.config.providers import ProfileConfig, ServerConfig
from playground.core.capabilities import NAMED_TOOL, Probabilities, Support
from playground.core.params import EFFORT, NO_BREAKERS, PARAMS, Params
from playground.core.request import Mode
from playground.core.tools import TOOL_CHOICES
from playground.wire.json_text import merge, nested

_NOT_SAMPLING = ("max_tokens", "stop")


@dataclass(frozen=True)
class ModelProfile:
    """What a served model takes. Each field is a key of the catalog and of the config."""

    params: frozenset[str] = frozenset(n for n, p in PARAMS.items() if not p.rare) - {EFFORT}
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=lambda: {"top_n": (0, 20)})
    defaults: Mapping[str, Any] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    stringify: tuple[str, ...] = ()
    efforts: tuple[str, ...] = ()
    effort_bodies: Mapping[str, Any] = field(default_factory=dict)
    sampling_needs_effort: str = ""
    modes: frozenset[Mode] = frozenset(Mode)
    prefill: bool = True
    prefill_body: Mapping[str, Any] = field(default_factory=dict)
    tools: bool = True
    tool_choices: tuple[str, ...] = (*TOOL_CHOICES, NAMED_TOOL)
    chat_tools_need_effort: str = ""
    call_ids: str = ""
    schemas: str = "strict"
    ignored_keywords: tuple[str, ...] = ()
    images: bool = True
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
        support, free = {}, Support()
        for name in (name for name in PARAMS if name in self.params):
            needed = "" if name in _NOT_SAMPLING else needs
            if not needed or needed in self.efforts:
                bounds = self.ranges.get(name, (free.low, free.high))
                support[name] = Support(*bounds, self.defaults.get(name), needs_effort=needed)
        if self.efforts:
            support[EFFORT] = Support(default=self.defaults.get(EFFORT), choices=self.efforts)
        return support

    def body_fields(self, params: Params) -> dict[str, Any]:
        """Return the parameters as a body's fields, less top_n, which each protocol spells."""
        body: dict[str, Any] = {}
        for name, value in params.items():
            if name == EFFORT and value in self.effort_bodies:
                body = merge(body, self.effort_bodies[str(value)])
            elif name != "top_n":
                sent: Any = value
                if name == "dry_sequence_breakers" and value == NO_BREAKERS:
                    sent = ()
                if name in self.stringify:
                    sent = json.dumps(sent)
                body = merge(body, nested(self.rename.get(name, name).split("."), sent))
        return body


_KEYS = [each.name for each in fields(ModelProfile)]


def matches(model: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(model, pattern) or model == pattern for pattern in patterns)


def profile_for(model: str, layers: Iterable[ProfileConfig]) -> ModelProfile:
    """Apply each layer in turn, and after each, those of its patterns that match `model`."""
    profile = ModelProfile()
    for layer in layers:
        profile = _overlay(profile, layer)
        patterns = layer.models if isinstance(layer, ServerConfig) else {}
        for pattern, own in patterns.items():
            if matches(model, pattern.split("|")):
                profile = _overlay(profile, own)
    return profile


def _overlay(profile: ModelProfile, layer: ProfileConfig) -> ModelProfile:
    changes: dict[str, Any] = {}
    for key in _KEYS:
        old, new = getattr(profile, key), getattr(layer, key)
        if new is not None:
            changes[key] = merge(old, new) if isinstance(old, Mapping) else new
    taken = frozenset((*changes.get("params", profile.params), *layer.extra_params))
    changes["params"] = taken - {EFFORT, *layer.without}
    if layer.modes is not None:
        changes["modes"] = frozenset(map(Mode, layer.modes))
    if layer.probabilities is not None:
        changes["probabilities"] = Probabilities(layer.probabilities)
    if EFFORT in layer.without:
        changes["efforts"] = ()
    return replace(profile, **changes)
