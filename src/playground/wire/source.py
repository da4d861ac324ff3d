"""The messages, tools and settings of a logged body, each paired with its original JSON."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from playground.core.messages import ImagePart, Message, Part, TextPart
from playground.core.tools import Tool

FieldPath: TypeAlias = tuple[str, ...]

OUTSIDE = -1
"""The place of a system prompt that has a field of its own."""
DEVELOPER_ROLE = "the developer role"
_PROVIDERS_OWN_CALL = re.compile(r"\w+_tool_(use|result)")


class UnreadableError(ValueError):
    """A record is invalid. The message is a clause that follows the file's name and line."""


class NoRequestError(UnreadableError):
    """A record is not a request at all. It may be a line of plain text, for example."""


class Unseen(str):
    """Describes content that the model was meant to read, but that a `Message` cannot hold."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class MessageSource:
    message: Message
    items: tuple[Any, ...]
    """The entries of the body's message list that it was read from."""
    place: int
    """The index of its first entry. Anthropic's tool results are several messages in one entry."""
    extras: tuple[str, ...] = ()
    """A description of each thing in those entries that the message leaves out."""


@dataclass(frozen=True, slots=True)
class ToolSource:
    tool: Tool | None
    """None for a tool that is not a function, such as a provider's own web search."""
    item: Any
    extras: tuple[str, ...] = ()
    call_data: Mapping[str, Any] = field(default_factory=dict)
    """The provider data that a call of it has in the body's own protocol."""


@dataclass(frozen=True, slots=True)
class Setting:
    """A parameter, the tool choice or the schema."""

    value: Any
    """The parsed value, or None if playground cannot represent it."""
    paths: tuple[FieldPath, ...]
    extras: tuple[str, ...] = ()


def is_set(value: object) -> bool:
    return value is not None and not (isinstance(value, str | list | dict) and not value)


def other_fields(given: Mapping[str, Any], known: Container[str]) -> list[str]:
    return [key for key, value in given.items() if key not in known and is_set(value)]


def extras_of(given: Mapping[str, Any], known: Container[str], holder: str) -> list[str]:
    return [f'the "{key}" of {holder}' for key in other_fields(given, known)]


def other_content(block: Mapping[str, Any]) -> str:
    words = f'content of type "{block.get("type")}"'
    return words if _PROVIDERS_OWN_CALL.fullmatch(str(block.get("type"))) else Unseen(words)


def result_text(parts: Sequence[Part], extras: list[str]) -> str:
    """Return the text of a tool's result, and add any image in it to `extras`."""
    if any(isinstance(part, ImagePart) for part in parts):
        extras.append(Unseen("an image in a tool result"))
    return "\n".join(part.text for part in parts if isinstance(part, TextPart))


def typed_blocks(content: object) -> list[dict[str, Any]]:
    """Return a message's content as a list of objects that each have a type."""
    blocks: list[Any] = (
        content if isinstance(content, list) else [] if content is None else [content]
    )
    blocks = [{"text": each} if isinstance(each, str) else each for each in blocks]
    if not all(isinstance(each, dict) and isinstance(each.get("type", ""), str) for each in blocks):
        raise ValueError("its content is neither text nor a list of blocks")
    return [{"type": "text", **each} if "text" in each else {"type": "", **each} for each in blocks]


def text_at(given: Mapping[str, Any], key: str, default: str | None = None) -> str:
    value = default if given.get(key) is None else given[key]
    if not isinstance(value, str):
        raise ValueError(f"it has no `{key}`" if value is None else f"its `{key}` is not text")
    return value


def message_name(field: str, index: int) -> str:
    return f"message {index + 1} ({field}[{index}])"


@contextmanager
def reading_message(field: str, index: int, item: object) -> Iterator[None]:
    """Name the message in any error that reading it raises."""
    try:
        if not isinstance(item, dict):
            raise ValueError("it is not a JSON object")
        yield
    except ValueError as error:
        raise UnreadableError(f"{message_name(field, index)} cannot be read: {error}") from None
