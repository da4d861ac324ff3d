"""Dropping the keys that a logged body holds."""

import re
from typing import Any

KEY_DROPPED = "The key in the request was dropped. Each model is sent its own."

_SECRET = re.compile(
    r"(?i)(api[_-]?key|(secret|access|private)[_-]?key(_id)?|secret|password|authorization|headers"
    r"|credentials?|(access|auth|authorization|bearer|session|refresh|api|hf|azure_?ad)[_-]?token)$"
    r"|^(token|auth|cookie)$"
)
# What the model reads is not searched: a tool may well have an argument named "password".
_READ_BY_THE_MODEL = frozenset({
    "messages", "input", "system", "parameters", "input_schema", "inputSchema", "input_examples",
    "schema", "json_schema", "guided_json", "structured_outputs", "variables", "properties",
    "documents", "chat_template_kwargs", "prediction",
})  # fmt: skip
_SECRET_IN_URL = re.compile(
    r"(?i)(?<=://)[^/@]*@|(?<=[?&])([\w-]*(key|token|secret|sig)|code)=[^&#]*&?"
)


def without_key(url: str) -> str:
    return _SECRET_IN_URL.sub("", url)


def drop_keys(body: dict[str, Any]) -> list[str]:
    """Remove every field that is named like a key, and return the names of those that held one."""
    dropped = ["key"] if body.pop("key", None) else []
    waiting: list[Any] = [body]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            dropped += [name for name in [*value] if _SECRET.search(name) and value.pop(name)]
            for name, item in value.items():
                if name.endswith(("url", "base")) and isinstance(item, str):
                    value[name] = without_key(item)
                    dropped += [name] if value[name] != item else []
            waiting += (item for name, item in value.items() if name not in _READ_BY_THE_MODEL)
    return list(dict.fromkeys(dropped))
