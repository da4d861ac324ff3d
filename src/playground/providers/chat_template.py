"""Compiling a chat template that we are given as text."""

import json
import re
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

from playground.config.values import is_jinja

Template: TypeAlias = Callable[..., str]
"""Takes the messages, then `add_generation_prompt` and any variables of its own as keywords."""

_TRAINING_TAGS = re.compile(r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})")


def make_template(source: str, bos: str = "", eos: str = "") -> Template:
    """Compile Jinja as in a tokenizer's config, or plain text with {prompt} and maybe {system}."""
    if not is_jinja(source):
        return partial(_fill_slots, source)
    from playground.analysis.sandbox import BoundedEnvironment  # a model's file is not trusted

    environment = BoundedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _raise, "strftime_now": time.strftime}
    compile_once = cache(lambda: environment.from_string(_TRAINING_TAGS.sub(_as_block, source)))
    return lambda messages, **variables: compile_once().render(
        {"bos_token": bos, "eos_token": eos, **variables}, messages=messages
    )


def _as_block(tag: re.Match[str]) -> str:
    """Return a tag that does nothing in place of one for training, and trims the same space."""
    return f"{tag[1]} {'endif' if tag[2] else 'if true'} {tag[3]}"


def _fill_slots(
    source: str, messages: list[dict[str, Any]], add_generation_prompt: bool, **_: object
) -> str:
    texts = [message["content"] for message in messages]
    answer = "" if add_generation_prompt else texts.pop()
    has_system = "{system}" in source and messages[0]["role"] == "system"
    slots = {"system": texts.pop(0) if has_system else "", "prompt": "\n\n".join(texts)}
    return re.sub(r"\{(system|prompt)\}", lambda slot: slots[slot[1]], source) + answer


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> None:
    raise ValueError(message)
