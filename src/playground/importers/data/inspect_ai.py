"""The samples of Inspect and of OpenAI evals: an input, its targets and any choices."""

import re
from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from playground.core.text import excerpt
from playground.importers.data.cells import filled_cell, listed
from playground.importers.data.columns import EMPTY_PROMPT, DataError, TableCells
from playground.importers.data.llama_factory import image_address
from playground.wire.json_text import Json, as_text, without

TARGETS = ("target", "ideal")
_ASK_FOR_A_LETTER = "Answer with the letter of the right choice, and nothing else."
_LIKE_MESSAGES = re.compile(r"\s*\[\s*\{\s*\W(?:role|content|from)\W\s*:")
_EXAMPLE_ROLES = {"example_user": "user", "example_assistant": "assistant"}
_NOT_FOR_THE_MODEL = ("id", "source", "model", "metadata", "internal")


def read_input(cells: Mapping[str, Any]) -> list[Any]:
    """Return a sample's messages. A text is one message from the user."""
    if (given := filled_cell(cells, "input")) is None:
        raise DataError(EMPTY_PROMPT)
    items = listed(given) if isinstance(given, list) or str(given).lstrip()[0] == "[" else None
    if items and isinstance(items[0], dict) and items[0].keys() & {"role", "from"}:
        messages = [_standard_message(each) if isinstance(each, dict) else each for each in items]
        if all(isinstance(each, dict) and each.get("role") == "system" for each in messages):
            messages[-1] |= {"role": "user"}  # most models answer nothing else
        return messages
    if isinstance(given, list | dict):
        raise DataError(
            'its "input" is neither a text nor a list of messages. Give a template, as in '
            "--prompt '{{ input }}'"
        )
    if not items and _LIKE_MESSAGES.match(as_text(given)):
        raise DataError('the messages in its "input" are not valid JSON. Mend that cell')
    return [{"role": "user", "content": as_text(given)}]


def read_targets(cells: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the answers of which any is right. Only in a table is a list written as text."""
    if isinstance(given := filled_cell(cells, *TARGETS), int):  # it may be a class label's number
        given = filled_cell(cells, "target_name", *TARGETS)
    if isinstance(cells, TableCells) and given and given.lstrip().startswith("["):
        given = given if (items := listed(given)) is None else items
    answers = given if isinstance(given, list) else [given]
    texts = (as_text(each) for each in answers if each is not None)
    return tuple(dict.fromkeys(filter(str.strip, texts)))


def read_choices(cells: Mapping[str, Any]) -> list[str]:
    """Return a sample's choices. As in Inspect, a text is split at its commas, or else spaces."""
    if (given := filled_cell(cells, "choices")) is None:
        return []
    if (items := listed(given)) is None:
        text = as_text(given)
        items = [each.strip() for each in text.split("," if "," in text else None)]
    return [*map(as_text, items)]


def chosen(choices: list[str], targets: tuple[str, ...]) -> tuple[str, ...]:
    """Return the texts of the choices that the targets name by letter."""
    by_letter = dict(zip(ascii_uppercase, choices, strict=False))
    return tuple(by_letter.get(target.strip(), target) for target in _only_one(targets))


def with_choices(messages: list[Any], choices: list[str], targets: tuple[str, ...]) -> list[Any]:
    """Return the messages with lettered choices after the question."""
    letters, last = [*ascii_uppercase[: len(choices)]], messages[-1]
    rank = "To rank the choices, add --choices choices with --expect or --expect-index"
    for target in _only_one(targets):
        if target.strip().upper() not in letters:
            problem = f'its target "{excerpt(target, 40)}" is not the letter of one of its choices'
            raise DataError(f"{problem}. {rank}")
    if len(letters) < len(choices) or not isinstance(last, dict) or last.get("role") != "user":
        raise DataError(f"only up to 26 choices can be listed, after a user's message. {rank}")
    lines = "\n".join(f"{letter}) {text}" for letter, text in zip(letters, choices, strict=True))
    added, content = f"{lines}\n\n{_ASK_FOR_A_LETTER}", last.get("content") or ""
    if isinstance(content, list):
        return [*messages[:-1], last | {"content": [*content, {"type": "text", "text": added}]}]
    return [*messages[:-1], last | {"content": f"{content}\n\n{added}"}]


def _only_one(targets: tuple[str, ...]) -> tuple[str, ...]:
    if len(targets) > 1:
        raise DataError(
            "it has choices and several targets, which Inspect requires all together. Give "
            "--prompt and --expect, or remove the row"
        )
    return targets


def _standard_message(item: Json) -> Json:
    """Return a message of Inspect's, or an example of OpenAI evals', as OpenAI's chat message."""
    message = without(item, *_NOT_FOR_THE_MODEL)
    if item.get("role") == "system" and (role := _EXAMPLE_ROLES.get(str(item.get("name")))):
        message = without(message, "name") | {"role": role}
    if item.get("role") == "tool":
        message = without(message, "function", "error")
        if isinstance(error := item.get("error"), dict):
            message["content"] = f"Error: {error.get('message')}"
    if isinstance(calls := item.get("tool_calls"), list):
        message["tool_calls"] = [*map(_standard_call, calls)]
    if isinstance(parts := message.get("content"), list):
        message["content"], thoughts = [], ""
        for part in parts:
            match part:
                case {"type": "reasoning", "reasoning": str(text)}:
                    thoughts += "" if part.get("redacted") else text
                case _:
                    message["content"].append(_standard_part(part))
        if thoughts:
            message["reasoning_content"] = thoughts
    return message


def _standard_call(call: object) -> object:
    if isinstance(call, dict) and isinstance(name := call.get("function"), str):
        function = {"name": name, "arguments": call.get("arguments") or {}}
        return {"id": call.get("id"), "function": function}
    return call


def _standard_part(part: object) -> object:
    match part:
        case str(text) | {"type": "input_text" | "output_text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "image", "image": url, **more} | {
            "type": "input_image",
            "image_url": url,
            **more,
        }:
            try:
                address = {"url": image_address(url), "detail": more.get("detail")}
            except ValueError as error:
                raise DataError(str(error)) from None
            return {"type": "image_url", "image_url": address}
        case {"type": "audio" | "video" | "document" | "data" | "tool_use" as kind}:
            raise DataError(f'its part of type "{kind}" cannot be sent. Take it out')
    return part
