"""The schema of a [providers.NAME] table, for each kind of provider."""

import re
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct, field

from playground.config.validation import After, Location, OwnKeys
from playground.config.values import (
    BY_PARAM,
    Flag,
    Integer,
    JsonTable,
    Number,
    ParamNames,
    Template,
    Text,
    Texts,
    Variables,
    Word,
    between,
    one_of,
    some_of,
    whole_between,
)
from playground.core.capabilities import NAMED_TOOL, Probabilities
from playground.core.errors import UsageError
from playground.core.limits import MOST_PANES
from playground.core.params import EFFORT, PARAMS
from playground.core.request import Mode
from playground.core.tools import TOOL_CHOICES

_EFFORTS = PARAMS[EFFORT].choices
_RANGE = "the lowest and the highest value, such as [0, 2]"


def _check_range(bounds: tuple[float, float], location: Location) -> tuple[float, float]:
    if not bounds[0] <= bounds[1]:
        raise location.error(f"must be {_RANGE}.")
    return bounds


def _check_defaults(written: dict[str, Any], location: Location) -> dict[str, Any]:
    """Keep the defaults that a slider or a choice can show."""
    defaults = {}
    for name, value in written.items():
        try:
            defaults[name] = PARAMS[name].parse(str(value))
        except UsageError as error:
            raise location.at(name).error(f"is wrong: {error}") from None
    return {name: value for name, value in defaults.items() if isinstance(value, int | float | str)}


def _check_price(price: dict[str, float], location: Location) -> dict[str, float]:
    for key in ("input", "output"):
        if key not in price:
            raise location.at(key).error("is missing. Give it in dollars per million tokens.")
    return price


def _check_pattern(pattern: str, location: Location) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise location.error(f"is no regular expression: {error}.") from None
    return pattern


_Bound: TypeAlias = int | float | bool  # version 1 takes true and false as 1 and 0
_Range: TypeAlias = Annotated[tuple[_Bound, _Bound], Meta(description=_RANGE), After(_check_range)]
_Price: TypeAlias = Annotated[
    dict[str, Annotated[Number, between(0, 1_000_000)]],
    OwnKeys(("input", "cached_input", "cache_write", "output")),
    After(_check_price),
]
_Seconds: TypeAlias = Annotated[Number, between(0.01, 86400)]
_Concurrency: TypeAlias = Annotated[Integer, whole_between(1, 100)]


class ProviderHeader(Struct):
    """The keys that say which schema the rest of a provider's table has."""

    kind: Word | None = None
    like: Word | None = None


class PluginConfig(Struct):
    """The keys of a plugin's table that playground reads. The plugin is given all the others."""

    base_url: Text = ""
    api_key_env: Variables = ()


class ProfileConfig(Struct, forbid_unknown_fields=True):
    """One layer of a served model's profile. A key that is None leaves the layer below as it is."""

    params: ParamNames | None = None
    extra_params: ParamNames = ()
    without: ParamNames = ()
    ranges: Annotated[dict[str, _Range], BY_PARAM] | None = None
    defaults: Annotated[dict[str, Any], BY_PARAM, After(_check_defaults)] | None = None
    rename: Annotated[dict[str, Text], BY_PARAM] | None = None
    stringify: ParamNames | None = None
    efforts: Annotated[Texts, some_of(_EFFORTS)] | None = None
    effort_bodies: Annotated[dict[str, JsonTable], OwnKeys()] | None = None
    sampling_needs_effort: Annotated[Word, one_of("", *_EFFORTS)] | None = None
    modes: Annotated[Texts, some_of(list(Mode))] | None = None
    prefill: Flag | None = None
    prefill_body: JsonTable | None = None
    tools: Flag | None = None
    tool_choices: Annotated[Texts, some_of([*TOOL_CHOICES, NAMED_TOOL])] | None = None
    chat_tools_need_effort: Annotated[Word, one_of("", *_EFFORTS)] | None = None
    call_ids: Annotated[Text, After(_check_pattern)] | None = None
    schemas: Annotated[Word, one_of("none", "json", "strict", "enforced")] | None = None
    ignored_keywords: Texts | None = None
    images: Flag | None = None
    body: JsonTable | None = None
    probabilities: Annotated[Word, one_of(*Probabilities)] | None = None
    known_logprobs: Flag | None = None
    integer_logprobs: Flag | None = None
    api: Annotated[Word, one_of("chat", "responses")] | None = None
    template: Template | None = None
    hidden: Texts | None = None
    price: _Price | None = None


class ServerConfig(ProfileConfig):
    """A provider behind HTTP: its endpoint, and what its models take."""

    kind: Word = ""
    like: Word | None = None
    base_url: Text | None = None
    api_key_env: Variables | None = None
    auth: Annotated[Word, one_of("bearer", "basic")] = "bearer"
    username: Text = ""
    headers: dict[str, Text] = field(default_factory=dict)
    headers_env: dict[str, Variables] = field(default_factory=dict)
    ca_file: Text = ""
    connect_timeout: _Seconds = 10.0
    idle_timeout: _Seconds = 600.0  # long, because a server may load the model before it answers
    retries: Annotated[Integer, whole_between(0, 100)] = 3
    max_concurrency: _Concurrency = MOST_PANES
    models: dict[str, ProfileConfig] = field(default_factory=dict)


class LocalConfig(Struct, forbid_unknown_fields=True):
    """The config keys that all local providers have. The demo provider has only these."""

    kind: Word = ""
    max_concurrency: _Concurrency = MOST_PANES
    speculate: Flag = True


class TransformersConfig(LocalConfig):
    device: Word = "auto"
    dtype: Annotated[Word, one_of("auto", "float32", "bfloat16", "float16")] = "auto"
    trust_remote_code: Flag = False
    check_memory: Flag = True


class GgufOptions(Struct, forbid_unknown_fields=True):
    """How llama.cpp runs a file. An alias's own options outrank its provider's."""

    template: Template | None = None
    context: Annotated[Integer, whole_between(16, 2**24)] | None = None
    threads: Annotated[Integer, whole_between(1, 1024)] | None = None
    gpu_layers: Annotated[Integer, whole_between(-1, 10_000)] | None = None
    check_memory: Flag | None = None


class GgufAlias(GgufOptions):
    path: Text | None = None
    hub: Text = ""


class GgufConfig(GgufOptions):
    kind: Word = ""
    max_concurrency: _Concurrency = MOST_PANES
    speculate: Flag = True
    folders: Texts = ()
    models: dict[str, GgufAlias] = field(default_factory=dict)
