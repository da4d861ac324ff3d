"""Where a request first differs from the one that it follows, and what that costs in cache."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from playground.core.events import Usage
from playground.core.messages import Message
from playground.core.text import shared_length
from playground.reports.quantities import format_count
from playground.reports.summary import format_message
from playground.runs.trace.bodies import Body, Entry
from playground.wire.anthropic import without_cache_marks

Where: TypeAlias = Literal["model", "tools", "system", "messages"]
_BEFORE, _SHOWN = 20, 60


class Change(NamedTuple):
    where: Where
    description: str
    before: str
    after: str
    """The words around the first difference, in the earlier request and in this one."""
    share_lost: float
    """The share of the earlier prompt's characters that come after the difference."""
    message: int | None = None
    """The message's number in the earlier request, from 1, counting the system prompt."""


class CacheLoss(NamedTuple):
    tokens: int
    is_measured: bool
    """Whether the provider's count of cached tokens gave it. Otherwise it is an estimate."""


def first_change(old: Body, new: Body) -> Change | None:
    """Return the first difference in the order that providers read, or None if `new` only adds."""
    if old.model != new.model:
        return Change("model", "the model changed", old.model, new.model, 1)
    earlier, later = old.entries, new.entries
    at = shared_length([entry.key for entry in earlier], [entry.key for entry in later])
    is_extended = at == len(earlier) or _has_grown(earlier, later, at)
    if is_extended and old.fields.get("tools") is new.fields.get("tools"):
        return None
    tools = _tools(old)
    sizes = [sum(len(text) for _, text in tools), *(_size(entry.message) for entry in earlier)]
    total = max(1, sum(sizes))
    if found := _change_in_tools(tools, _tools(new)):
        description, before, after, kept = found
        return Change("tools", description, before, after, 1 - kept / total)
    if is_extended:
        return None
    description, before, after = _change_in_messages(earlier, later, at)
    kept = sum(sizes[: at + 1]) + min(shared_length(before, after), sizes[at + 1])
    roles = (entry.message.role for entry in (earlier[at], *later[at : at + 1]))
    where: Where = "system" if "system" in roles else "messages"
    return Change(where, description, *around_difference(before, after), 1 - kept / total, at + 1)


def cache_loss(change: Change, earlier: Usage, later: Usage) -> CacheLoss | None:
    """Return how much of the earlier prompt had to be read again, if its length is known."""
    if earlier.prompt_tokens is None:
        return None
    # A count of 0 may also mean that the provider has no cache.
    has_cache = later.cached_tokens or earlier.cached_tokens or earlier.cache_write_tokens
    if has_cache and later.cached_tokens is not None:
        return CacheLoss(max(0, earlier.prompt_tokens - later.cached_tokens), True)
    return CacheLoss(round(earlier.prompt_tokens * change.share_lost), False)


def around_difference(one: str, other: str, shown: int = _SHOWN) -> tuple[str, str]:
    """Return a stretch of each text that begins a little before they differ."""
    start = max(0, shared_length(one, other) - _BEFORE)
    first, second = (
        "…" * (start > 0) + text[start : start + shown] + "…" * (len(text) > start + shown)
        for text in (one, other)
    )
    return first, second


def _has_grown(earlier: Sequence[Entry], later: Sequence[Entry], at: int) -> bool:
    if at != len(earlier) - 1 or at == len(later):
        return False
    old, new = earlier[at].message, later[at].message
    is_text = old.role == new.role and old.is_plain and new.is_plain
    return is_text and new.text != old.text and new.text.startswith(old.text)


def _size(message: Message) -> int:
    return sum(len(part.text) for part in message.parts)


def _tools(body: Body) -> list[tuple[str, str]]:
    """Return each tool's name and its JSON, in which the order of keys counts too."""
    return [
        (
            source.tool.name if source.tool else str(source.item.get("type")),
            json.dumps(without_cache_marks(source.item), ensure_ascii=False),
        )
        for source in (body.settings.tools if body.settings else ())
    ]


def _change_in_tools(
    old: list[tuple[str, str]], new: list[tuple[str, str]]
) -> tuple[str, str, str, int] | None:
    """Return what changed, the texts before and after, and how many characters come before it."""
    if old == new:
        return None
    at = shared_length(old, new)
    kept = sum(len(text) for _, text in old[:at])
    names, new_names = [name for name, _ in old], [name for name, _ in new]
    if names[at : at + 1] == new_names[at : at + 1]:
        (name, before), (_, after) = old[at], new[at]
        kept += shared_length(before, after)
        return f"the tool {name} changed", *around_difference(before, after), kept
    gone, added = [n for n in names if n not in new_names], [n for n in new_names if n not in names]
    if gone and added:
        description = "the tools changed"
    elif differing := gone or added:
        subject = (
            f"the tool {differing[0]} was"
            if len(differing) == 1
            else f"{len(differing)} tools were"
        )
        description = f"{subject} {'removed' if gone else 'added'}"
    else:
        description = "the tools are in another order"
    return description, *around_difference(", ".join(names), ", ".join(new_names)), kept


def _change_in_messages(
    earlier: Sequence[Entry], later: Sequence[Entry], at: int
) -> tuple[str, str, str]:
    old = earlier[at].message
    before, after = _spelt(old), _spelt(later[at].message) if at < len(later) else ""
    old_keys, new_keys = [e.key for e in earlier[at:]], [e.key for e in later[at:]]
    name = (
        "the system prompt" if (at, old.role) == (0, "system") else f"message {at + 1} ({old.role})"
    )
    is_edited = old_keys[1:2] == new_keys[1:2] != []
    # What is left of the earlier request goes on unbroken in this one, if messages were dropped.
    cuts = (n for n in range(1, len(old_keys)) if old_keys[n] in new_keys[:1])
    dropped = next((n for n in cuts if old_keys[n:] == new_keys[: len(old_keys) - n]), 0)
    if dropped or not new_keys:
        count = dropped or len(old_keys)
        subject = f"messages {at + 1} to {at + count} were" if count > 1 else f"{name} was"
        return f"{subject} dropped", before, after
    if not is_edited and old_keys[0] in new_keys:
        count = new_keys.index(old_keys[0])
        return f"{format_count(count, 'message')} came before {name}", before, after
    return f"{name} changed", before, after


def _spelt(message: Message) -> str:
    thought = "".join(part.text for part in message.parts if part.kind == "reasoning")
    return "\n".join(filter(None, [thought, format_message(message)]))
