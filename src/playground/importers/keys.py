"""Dropping the keys that a logged body holds."""

import json
import re
from contextlib import suppress
from copy import deepcopy
from typing import Any

from playground.core.key_shapes import is_random
from playground.core.notices import Code, Notice
from playground.core.secrets import is_key, keys_in

KEY_DROPPED = Notice(
    Code.SECRET_WITHHELD, "The key in the request was dropped. Each model is sent its own."
)

_SECRET = re.compile(
    r"(?i)(api[_-]?keys?|(secret|access|private)[_-]?key(s|_id)?|secrets?|password|authorization"
    r"|headers|credentials?"
    r"|(access|auth|authorization|bearer|session|refresh|api|hf|azure_?ad)[_-]?tokens?)$"
    r"|^(token|auth|cookie)$"
)
# Under one of these names, a value is a key if it looks random. A cache's key opens nothing.
_MAYBE_SECRET = re.compile(
    r"(?i)(?<!cache_)(?<!idempotency_)keys?$|tokens?$|(key|token|secret|password)[_-]?\d+$"
)
# What the model reads is not searched: a tool may well have an argument named "password".
_READ_BY_THE_MODEL = frozenset({
    "messages", "input", "system", "input_schema", "inputSchema", "input_examples",
    "schema", "json_schema", "guided_json", "structured_outputs", "variables", "properties",
    "documents", "chat_template_kwargs", "prediction", "$defs", "definitions", "description",
})  # fmt: skip
_OF_A_TOOL = ("function", "functions", "tools", "functionDeclarations", "function_declarations")
_TEXT_FOR_THE_MODEL = frozenset({"prompt", "inputs", "instructions", "suffix", "stop", "model"})
_SECRET_IN_URL = re.compile(
    r"(?i)(?<=://)[^/@]*@|(?<=[?&])([\w-]*(key|token|secret|sig)|code)=[^&#]*&?"
)


def without_key(url: str) -> str:
    return _SECRET_IN_URL.sub("", url)


def drop_keys(body: dict[str, Any]) -> list[str]:
    """Remove every key, known by its field's name or by its value, and return the fields' names."""
    dropped = ["key"] if body.pop("key", None) else []
    waiting: list[tuple[str, Any]] = [("", body)]
    while waiting:
        owner, value = waiting.pop()
        if isinstance(value, list):
            kept = [item for item in value if not _is_key_under(owner, item)]
            dropped += [owner] if len(kept) < len(value) else []
            value[:] = kept
            waiting += ((owner, item) for item in kept)
        elif isinstance(value, dict):
            for name, item in [*value.items()]:
                if value is body and name in _TEXT_FOR_THE_MODEL:
                    continue
                if _SECRET.search(name):
                    dropped += [name] if value.pop(name) else []
                elif name in _READ_BY_THE_MODEL or (name == "parameters" and owner in _OF_A_TOOL):
                    continue
                elif is_key(name) or _is_key_under(name, item) or _is_key_under(owner, item):
                    del value[name]
                    dropped.append(owner or "[key]" if is_key(name) else name)
                elif isinstance(item, str) and re.fullmatch(r"\w[\w+]*://\S+", item):
                    value[name] = without_key(item)
                    dropped += [name] if value[name] != item else []
                else:
                    waiting.append((name, item))
    return list(dict.fromkeys(dropped))


def _is_key_under(name: str, value: object) -> bool:
    """Return whether a value is a key, or a pair or a text that holds one."""
    match value:
        case [str(field), str(text)] if _SECRET.search(field):  # as headers are listed
            return is_random(text)
        case str() if value.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                return bool(drop_keys({"": json.loads(value)}))
    if not isinstance(value, str):
        return False
    return bool(keys_in(value)) or (bool(_MAYBE_SECRET.search(name)) and is_random(value))


def mcp_fields(body: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return a copy of the fields that sign a provider in to MCP servers, and their secrets."""
    fields, secrets = dict[str, Any](), list[str]()
    for name in ("tools", "mcp_servers"):
        listed = body[name] if isinstance(body.get(name), list) else []
        for server in (
            e for e in listed if isinstance(e, dict) and e.get("type") in ("mcp", "url")
        ):
            headers = server["headers"] if isinstance(server.get("headers"), dict) else {}
            given = (
                server.get("authorization"),
                server.get("authorization_token"),
                *headers.values(),
            )
            own = [each.rpartition(" ")[2] for each in given if isinstance(each, str)]
            # A secret that history could not recognise, and so mask, is never sent on.
            if own and all(map(is_random, own)):
                fields[name], secrets = fields.get(name) or deepcopy(listed), secrets + own
            elif own:
                return {}, []
    return fields, secrets
