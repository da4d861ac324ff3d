"""A logged body's parameters, tool choice and schema, under each name that protocols give them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from playground.core.errors import UsageError
from playground.core.params import EFFORT, MODEL_PARAMS, PARAMS, Kind
from playground.core.request import Api, BaseRequest
from playground.core.text import excerpt
from playground.core.tools import OutputSchema, Tool, named_tool
from playground.wire.json_text import without
from playground.wire.source import FieldPath, Setting, extras_of, is_set
from playground.wire.tools import choice_in, wrapped_schema

TOOL_CHOICE, SCHEMA = "tool_choice", "schema"
STREAM_OPTIONS = "stream_options"

# Where there are several names, the first that a body has is the one that servers obey.
# A body never steers, since that would let a client name a file.
_NOT_FIELDS = ("top_n", "bias_text", *MODEL_PARAMS)
_PARAM_FIELDS = {name: (name,) for name in PARAMS if name not in _NOT_FIELDS} | {
    "max_tokens": ("max_completion_tokens", "max_output_tokens", "max_tokens"),
    "stop": ("stop", "stop_sequences"),
    "repetition_penalty": ("repetition_penalty", "repeat_penalty"),
}
_PARAM_OF = {field: name for name, fields in _PARAM_FIELDS.items() for field in fields}
_OLLAMA_OPTIONS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "min_p", "typical_p", "seed")},
    **{name: name for name in ("stop", "presence_penalty", "frequency_penalty")},
    "num_predict": "max_tokens",
    "repeat_penalty": "repetition_penalty",
}
_LEVELS = (("reasoning_effort",), ("reasoning", "effort"), ("output_config", "effort"))
_SWITCHES = (("thinking",), ("chat_template_kwargs", "enable_thinking"), ("reasoning", "enabled"))
_FORMATS = (
    ("response_format",),
    ("text", "format"),
    ("output_config", "format"),
    ("output_format",),
)
_BARE_SCHEMAS = (("json_schema",), ("guided_json",), ("structured_outputs", "json"))
_CHOICES = (("tool_choice",), ("function_call",))
SETTING_FIELDS = frozenset(
    {*_PARAM_OF, *(path[0] for path in (*_LEVELS, *_SWITCHES, *_FORMATS, *_CHOICES))}
)
MODEL_INPUTS = frozenset({
    "documents", "suffix", "chat_template", "grammar", "json_schema", "structured_outputs",
    "guided_json", "guided_choice", "guided_regex", "guided_grammar",
})  # fmt: skip
"""Fields of some servers that give the model something to read, or say what it may write."""


def read_settings(body: Mapping[str, Any], tools: Sequence[Tool], api: Api) -> dict[str, Setting]:
    """Return what a body sets, by the parameter's name, `TOOL_CHOICE` or `SCHEMA`."""
    if api is Api.OLLAMA:
        return _ollama_settings(body)
    names = dict.fromkeys(_PARAM_OF[field] for field in body if field in _PARAM_OF)
    settings = {
        name: _param(name, body, [(field,) for field in _PARAM_FIELDS[name]]) for name in names
    }
    others = {
        "top_n": _top_n(body),
        EFFORT: _effort(body),
        TOOL_CHOICE: _choice(body, tools),
        SCHEMA: _schema(body),
    }
    return settings | {name: setting for name, setting in others.items() if setting}


def settings_of(request: BaseRequest) -> dict[str, Any]:
    """Return what a request sets, under the same names as `read_settings`."""
    return {**request.params, TOOL_CHOICE: request.tool_choice or None, SCHEMA: request.schema}


def remove_field(body: dict[str, Any], path: FieldPath) -> None:
    """Remove a field, and an object that held nothing else. No object inside `body` is changed."""
    if len(path) == 1:
        body.pop(path[0], None)
    elif isinstance(holder := body.get(path[0]), dict) and path[1] in holder:
        body[path[0]] = without(holder, path[1])
        if not body[path[0]]:
            del body[path[0]]


def _found(body: Mapping[str, Any], paths: Sequence[FieldPath]) -> Iterator[tuple[FieldPath, Any]]:
    for path in paths:
        holder = body if len(path) == 1 else body.get(path[0])
        if isinstance(holder, dict) and path[-1] in holder:
            yield path, holder[path[-1]]


def _unsupported(found: Mapping[FieldPath, Any]) -> Setting:
    """Return a setting whose value playground cannot represent, so that it can be reported."""
    extras = (
        f"{'.'.join(path)} {excerpt(json.dumps(value, ensure_ascii=False), 40)}"
        for path, value in found.items()
        if is_set(value)
    )
    return Setting(None, tuple(found), tuple(extras))


def _ollama_settings(body: Mapping[str, Any]) -> dict[str, Setting]:
    paths = {name: [("options", field)] for field, name in _OLLAMA_OPTIONS.items()}
    settings = {name: _param(name, body, its) for name, its in paths.items()}
    if "think" in body:
        think = body["think"]
        level = "on" if think is True else "none" if think is False else think
        is_known = level in PARAMS[EFFORT].choices
        settings[EFFORT] = (
            Setting(level, (("think",),)) if is_known else _unsupported({("think",): think})
        )
    if (wanted := body.get("format")) == "json":
        settings[SCHEMA] = Setting(OutputSchema(), (("format",),))
    elif wanted:
        settings[SCHEMA] = _bare_schema({("format",): wanted})
    if top_n := _top_n(body):
        settings["top_n"] = top_n
    return {name: setting for name, setting in settings.items() if setting.paths}


def _bare_schema(found: Mapping[FieldPath, Any]) -> Setting:
    given = next(filter(is_set, found.values()), None)
    return (
        Setting(OutputSchema(given), tuple(found))
        if isinstance(given, dict)
        else _unsupported(found)
    )


def _param(name: str, body: Mapping[str, Any], paths: Sequence[FieldPath]) -> Setting:
    found = dict(_found(body, paths))
    value = next(filter(is_set, found.values()), None)
    if PARAMS[name].kind is Kind.INT and isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is not None:
        with suppress(UsageError):
            return Setting(PARAMS[name].read(value), tuple(found))
    return _unsupported(found)


def _top_n(body: Mapping[str, Any]) -> Setting | None:
    found = dict(_found(body, [("top_logprobs",), ("logprobs",)]))
    counts = (n for n in found.values() if type(n) is int and 0 < n <= PARAMS["top_n"].high)
    return Setting(next(counts, None), tuple(found)) if found else None


def _effort(body: Mapping[str, Any]) -> Setting | None:
    levels, switches = dict(_found(body, _LEVELS)), dict(_found(body, _SWITCHES))
    if not (found := levels | switches):
        return None
    level, switch = (next(filter(is_set, each.values()), None) for each in (levels, switches))
    extras = []
    if isinstance(switch, dict):
        extras = extras_of(switch, ("type",), "thinking")
        switch = switch.get("type") != "disabled"
    value = "none" if switch is False else level or ("on" if switch is True else None)
    if value not in PARAMS[EFFORT].choices:
        return _unsupported(found)
    return Setting(value, tuple(found), tuple(extras))


def _choice(body: Mapping[str, Any], tools: Sequence[Tool]) -> Setting | None:
    if not (found := dict(_found(body, _CHOICES))):
        return None
    given = next(filter(is_set, found.values()), None)
    choice = choice_in(given)
    if not choice or not tools or named_tool(choice) not in ("", *(tool.name for tool in tools)):
        return _unsupported(found)
    known = ("type", "name", "function")
    extras = extras_of(given, known, "the tool choice") if isinstance(given, dict) else ()
    return Setting(choice, tuple(found), tuple(extras))


def _schema(body: Mapping[str, Any]) -> Setting | None:
    if not (found := dict(_found(body, _FORMATS))):
        return _bare_schema(bare) if (bare := dict(_found(body, _BARE_SCHEMAS))) else None
    given = next(filter(is_set, found.values()), None)
    if wrapped := wrapped_schema(given):
        return Setting(wrapped[0], tuple(found), tuple(wrapped[1]))
    return Setting(None, tuple(found)) if given == {"type": "text"} else _unsupported(found)
