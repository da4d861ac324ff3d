"""Choosing the reader for a body or a message that is in another format than those we send."""

from collections.abc import Callable
from typing import Any, TypeAlias

from playground.importers.formats import bedrock, cohere, gemini, langchain, otel
from playground.wire.json_text import Json
from playground.wire.messages import CallIds

_Reader: TypeAlias = Callable[[Json], list[Json]]

_READERS: tuple[tuple[Callable[[Json], bool], _Reader], ...] = (
    (otel.is_message, otel.read_message),
    (lambda item: "parts" in item and not item.get("content"), gemini.read_message),
    (langchain.is_message, langchain.read_message),
    (cohere.is_message, cohere.read_message),
    (lambda item: item.get("role") != "tool" and bedrock.is_message(item), bedrock.read_message),
)


def is_foreign_body(record: Json) -> bool:
    """Return whether a record is a request that keeps its turns elsewhere than in `messages`."""
    return gemini.is_body(record) or cohere.is_first_version(record)


def is_foreign_message(item: object) -> bool:
    return _reader_of(item) is not None


def converted(body: Json, is_known_whole: bool) -> Json | None:
    """Return the chat body for one in another format, or None if it is in none that we convert.

    Args:
        is_known_whole: Whether all its fields are the request's, so that `k` is not a column.
    """
    read = body
    if gemini.is_body(body):
        read = gemini.read_body(body)
    elif cohere.is_first_version(body) or (is_known_whole and body.keys() & cohere.FIELDS):
        read = cohere.read_settings(body)
    elif body.keys() & {"modelId", *bedrock.FIELDS}:
        read = bedrock.read_settings(body)
    if not isinstance(items := read.get("messages"), list):
        return None
    if read is body and not any(map(is_foreign_message, items)):
        return None
    if read is not body and "anthropic_version" in body:  # Anthropic's own, sent through Bedrock
        return None
    return read | {"messages": chat_messages(items)}


def chat_messages(items: list[Any]) -> list[Any]:
    """Return messages of any format as chat's. One that is in none is left for chat to refuse."""
    ids = CallIds()
    read = (reader(item) if (reader := _reader_of(item)) else [item] for item in items)
    return [ids.given(each) if isinstance(each, dict) else each for some in read for each in some]


def _reader_of(item: object) -> _Reader | None:
    if not isinstance(item, dict):
        return None
    return next((reader for is_its, reader in _READERS if is_its(item)), None)
