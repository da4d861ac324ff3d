"""Tokens' figures in the two shapes of OpenAI's protocol."""

import re
from collections.abc import Iterable
from typing import Any

from playground.core.events import Token

# An alternative that is part of a character is spelt so. No such byte is a character by itself.
_PART_OF_A_CHARACTER = re.compile(rb"\\x([89a-f][0-9a-f])")


def chat_logprobs(tokens: Iterable[Token], count: int | None) -> dict[str, Any] | None:
    """Return the entries of the tokens that have a logprob, or None if none has or is wanted."""
    content = [
        {
            "token": token.as_written,
            "logprob": token.logprob,
            "bytes": list(_bytes_of(token.as_written) if token.raw else token.text.encode()),
            "top_logprobs": [
                {"token": text, "logprob": logprob, "bytes": list(_bytes_of(text))}
                for text, logprob in token.top[:count]
            ],
        }
        for token in (() if count is None else tokens)
        if token.logprob is not None
    ]
    return {"content": content, "refusal": None} if content else None


def completion_logprobs(
    tokens: list[Token], count: int | None, offset: int
) -> dict[str, Any] | None:
    """Return an entry for every token, with null for one that has no logprob."""
    if count is None:
        return None
    offsets = []
    for token in tokens:
        offsets.append(offset)
        offset += len(token.text)
    return {
        "tokens": [_spelling(token.as_written) for token in tokens],
        "token_logprobs": [token.logprob for token in tokens],
        "top_logprobs": [_top(token, count) for token in tokens],
        "text_offset": offsets,
    }


def _top(token: Token, count: int) -> dict[str, float] | None:
    """Return the alternatives by their text, and the token itself too, as OpenAI does."""
    if token.logprob is None:
        return None
    top: dict[str, float] = {}
    for text, logprob in (*token.top[:count], (token.as_written, token.logprob)):
        top.setdefault(_spelling(text), logprob)
    return top


def _bytes_of(text: str) -> bytes:
    return _PART_OF_A_CHARACTER.sub(lambda found: bytes([int(found[1], 16)]), text.encode())


def _spelling(text: str) -> str:
    return f"bytes:{text}" if _PART_OF_A_CHARACTER.search(text.encode()) else text
