"""Reads a row of a training file as the conversation or the text that a trainer would get."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from playground.core.training import Example
from playground.importers.data import alpaca, llama_factory, sharegpt
from playground.importers.data.cells import as_list, cell_of, filled_cell, listed
from playground.importers.data.columns import (
    CONVERSATION_COLUMNS,
    PROMPT_COLUMNS,
    DataError,
    find_column,
)
from playground.importers.data.conversations import chat_messages
from playground.importers.data.samples import prompt_column, read_sample
from playground.wire.json_text import Json, as_text, decoded

COLUMNS = (*PROMPT_COLUMNS, "text")
"""The columns of which a row needs one, unless there is a template."""
_ANSWERS = ("expected", "answer", "chosen", "target", "ideal", *alpaca.OUTPUTS)
_ROLES = ("system", "developer", "user", "assistant", "tool", "ipython", "function")
_MEDIA = ("image", "image_url", "video", "audio")
_MEDIA_COLUMNS = ("image", "images", "video", "videos", "audio", "audios")


def read_example(cells: Mapping[str, Any], system: str) -> Example:
    """Read a row, or raise `DataError`. `system` is for a conversation without one."""
    if filled_cell(cells, *_MEDIA_COLUMNS) not in (None, "[]"):
        raise DataError("it has an image or other media, and loss reads only text")
    column = next((c for c in CONVERSATION_COLUMNS if filled_cell(cells, c) is not None), "")
    if find_column("completion", cells) and find_column("prompt", cells):
        prompt, completion = (_value(cells, name) for name in ("prompt", "completion"))
        if not (asked := _conversation_in(prompt)):
            return Example(
                text=as_text(prompt) + as_text(completion), prompt_length=len(as_text(prompt))
            )
        answer = _turns(completion, "assistant")
        return chat_example([*asked, *answer], cells, system, len(answer))
    if column:
        return chat_example(as_list(cell_of(cells, column), column), cells, system)
    if not (column := prompt_column(cells)):
        if find_column("text", cells) is None:
            raise DataError(f"it has none of the columns {', '.join(COLUMNS)}")
        return Example(text=as_text(_value(cells, "text")))
    targets: tuple[str, ...] = ()
    if column == "prompt":
        items = _turns(_value(cells, column), "user")
    else:
        items, targets = read_sample(cells, ())
    if isinstance(items[-1], dict) and items[-1].get("role") != "assistant":
        target = targets[0] if targets else filled_cell(cells, *_ANSWERS)
        if target is not None:
            items = [*items, _turns(target, "assistant")[-1]]
        elif (text := filled_cell(cells, "text")) is not None:
            return Example(text=as_text(text))
    return chat_example(items, cells, system)


def _value(cells: Mapping[str, Any], name: str) -> Any:
    return "" if (cell := cell_of(cells, name)) is None else cell


def _turns(cell: Any, role: str) -> list[Any]:
    return _conversation_in(cell) or [{"role": role, "content": as_text(cell)}]


def chat_example(
    items: list[Any], cells: Mapping[str, Any], system: str, completion: int | None = None
) -> Example:
    """Return a conversation with its row's tools. Its last `completion` messages are the answer."""
    given = filled_cell(cells, "tools")
    tools = [*map(decoded, as_list(given, "tools"))] if given is not None else []
    messages = _messages(items, bool(tools))
    if any(map(_is_converted, items)):
        tools = [
            each if "function" in each else {"type": "function", "function": each}
            for each in tools
            if isinstance(each, dict)
        ]
    own = as_text(filled_cell(cells, "system", "system_prompt") or system)
    if own and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": own})
    variables = decoded(filled_cell(cells, "chat_template_kwargs") or {})
    if not isinstance(variables, dict):
        raise DataError('its "chat_template_kwargs" must be an object')
    prompt_length = None if completion is None else len(messages) - completion
    return Example(messages, prompt_length=prompt_length, tools=tools, variables=variables)


def _conversation_in(cell: object) -> list[Any]:
    items = listed(cell) if isinstance(cell, list) or str(cell).lstrip()[:2] == "[{" else None
    return (
        items if items and isinstance(items[0], dict) and items[0].keys() & {"role", "from"} else []
    )


def _is_converted(item: object) -> bool:
    return (
        not isinstance(item, dict) or sharegpt.is_turn(item) or llama_factory.has_typed_parts(item)
    )


def _messages(items: list[Any], has_tools: bool) -> list[Json]:
    """Return the messages. Those in a template's own form stay as they are, as in TRL."""
    if not items:
        raise DataError("it has no messages")
    if any(map(_is_converted, items)):
        items = [*map(_with_parsed_arguments, chat_messages(items, has_tools))]
    for number, message in enumerate(items, 1):
        if message.get("role") not in _ROLES:
            raise DataError(
                f'message {number} has the role "{message.get("role")}", and not one of '
                f"{', '.join(_ROLES[:5])}"
            )
        parts = message["content"] if isinstance(message.get("content"), list) else ()
        if any(isinstance(part, dict) and part.get("type") in _MEDIA for part in parts):
            raise DataError(
                f"message {number} has an image or other media, and loss reads only text"
            )
    return [{"content": "", **{k: v for k, v in each.items() if v is not None}} for each in items]


def _with_parsed_arguments(message: Json) -> Json:
    for call in message.get("tool_calls") or ():
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            call.setdefault("type", "function")
    return message
