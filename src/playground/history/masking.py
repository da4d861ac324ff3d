"""Overwriting the keys in messages and replies, on their way into history."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from playground.core.messages import ImagePart, Message, Part
from playground.core.secrets import keys_in, mask_keys
from playground.core.token_list import Columns

_UNKNOWN = -1


def mask_message(message: Message) -> Message:
    parts = tuple(map(_mask_part, message.parts))
    return message if parts == message.parts else dataclasses.replace(message, parts=parts)


def mask_tokens(chunks: Sequence[Columns]) -> list[Columns]:
    """Mask the keys that consecutive tokens spell, and the ids and alternatives that would too."""
    text = mask_keys("".join("".join(chunk.texts) for chunk in chunks))
    masked, start = [], 0
    for chunk in chunks:
        texts, ids, more_ids = [*chunk.texts], [*chunk.ids], {**chunk.more_ids}
        top_texts, top_ids, marks = [*chunk.top_texts], [*chunk.top_ids], {**chunk.marks}
        for at, old in enumerate(chunk.texts):
            texts[at], start = text[start : start + len(old)], start + len(old)
            if texts[at] != old:
                ids[at] = _UNKNOWN
                more_ids.pop(at, None)
                marks.pop(at, None)
                top = slice(chunk.top_bounds[at], chunk.top_bounds[at + 1])
                top_texts[top] = [texts[at] if each == old else "*" for each in top_texts[top]]
                top_ids[top] = [_UNKNOWN] * len(top_ids[top])
        masked.append(
            chunk._replace(
                texts=texts,
                ids=ids,
                more_ids=more_ids,
                top_texts=top_texts,
                top_ids=top_ids,
                marks=marks,
            )
        )
    return masked


def _mask_part(part: Part) -> Part:
    if isinstance(part, ImagePart):
        is_data = part.url.startswith("data:")
        return part if is_data else replace(part, url=mask_keys(part.url))
    return replace(part, text=mask_keys(part.text)) if keys_in(part.text) else part
