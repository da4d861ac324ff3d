"""Telling which of a conversation's messages are a logged body's, as they were or reworded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from playground.core.messages import Message, PartKind
from playground.wire.source import OUTSIDE, MessageSource

_SAID = (PartKind.TEXT, PartKind.TOOL_RESULT)


def origins_of(
    messages: Sequence[Message], sources: Sequence[MessageSource]
) -> list[MessageSource | None]:
    """Return the logged message that each message is or is an edit of, or None for a new one.

    An edit is a message that stands where a logged one of its role is missing.
    """
    unused: defaultdict[Message, list[int]] = defaultdict(list)
    for index, source in enumerate(sources):
        unused[source.message].append(index)
    places: list[int | None] = []
    last = -1
    for message in messages:
        if equal := unused.get(message):
            last = next((index for index in equal if index > last), equal[0])
            places.append(equal.pop(equal.index(last)))
        else:
            places.append(None)
    missing = {index for indexes in unused.values() for index in indexes}
    following = 0
    for at, (message, place) in enumerate(zip(messages, places, strict=True)):
        while place is None and following in missing:
            if sources[following].message.role == message.role:
                place = places[at] = following
                missing.remove(place)
            elif message.role == "system":  # added before the rest, of which one may be edited
                break
            following += 1
        if place is not None:
            following = place + 1
    return [None if place is None else sources[place] for place in places]


def as_logged(message: Message, origin: MessageSource | None) -> MessageSource | None:
    """Return a message with the logged JSON that spells it, if no more than its text is new."""
    if origin is None or origin.message == message:
        return origin
    before = origin.message
    if not (before.text and message.text) or _unsaid(before) != _unsaid(message):
        return None
    if origin.place == OUTSIDE:
        return replace(origin, message=message, items=(_saying(origin.items[0], message),))
    holders = [item for item in origin.items if "role" in item or "call_id" in item]
    holders = [item for item in holders if item.keys() & {"content", "output"}]
    if len(holders) != 1 or any(part.kind is PartKind.REFUSAL for part in before.parts):
        return None
    items = (_reworded(item, message) if item is holders[0] else item for item in origin.items)
    return replace(origin, message=message, items=tuple(items))


def _unsaid(message: Message) -> tuple[Message, list[str]]:
    """Return all of a message but its text."""
    return message.without(*_SAID), [p.call_id for p in message.parts if hasattr(p, "call_id")]


def _reworded(item: dict[str, Any], message: Message) -> dict[str, Any]:
    key = "content" if "content" in item else "output"
    return item | {key: _saying(item[key], message)}


def _saying(content: Any, message: Message) -> Any:
    """Return content with a message's text in place of its own. Blocks of any other kind stay."""
    blocks = content if isinstance(content, list) else []
    if not blocks or not all(isinstance(block, dict) for block in blocks):
        return message.text
    if blocks[0].get("type") == "tool_result":
        return [_reworded(blocks[0], message)]
    if not (pieces := [str(block["text"]) for block in blocks if "text" in block]):
        return message.text
    texts = iter(message.spread(pieces, message.text))
    written = (block | {"text": next(texts)} if "text" in block else block for block in blocks)
    return [block for block in written if block.get("text") != ""]
