"""Reading logprobs in every shape that servers report, and writing them in OpenAI's two."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

from playground.core.events import Alternative, Token
from playground.core.text import well_formed

# Servers pad with -3000, -9999 and the like. No real token is this unlikely.
_SENTINEL = -1000
_ROUNDING = 1e-3
_LOGPROB = itemgetter(1)
LOST = "\ufffd".encode()
_SPELT_BYTES = re.compile(r"(?:bytes:)((?:\\x[0-9a-fA-F]{2}|[ -~])+)")

_PLACEHOLDER = "The server sent a placeholder instead of a probability."
_LAST_ONLY = "The server joined several tokens here, and gave only the last one's probability."

# An alternative that is part of a character is spelt so. No such byte is a character by itself.
_PART_OF_A_CHARACTER = re.compile(rb"\\x([89a-f][0-9a-f])")


class Entry(NamedTuple):
    """A token's bytes and logprobs as a server reported them, before they are aligned with text."""

    piece: bytes
    token: Token


def read_logprobs(
    logprobs: Any, text: str, stops: Sequence[str] = (), joins: bool = False
) -> list[Entry]:
    """Return a chunk's entries. `text` is the chunk's, for the shape that names no token.

    `joins` says that the server is known to send a split character as one entry.
    """
    if isinstance(logprobs, list):  # Ollama and OpenAI's Responses
        logprobs = {"content": logprobs}
    if not isinstance(logprobs, dict):
        return []
    if logprobs.get("content"):
        return [_read_object(item, stops, joins) for item in logprobs["content"]]
    tops = logprobs.get("top_logprobs") or []
    if tokens := logprobs.get("tokens"):
        values = logprobs.get("token_logprobs") or []
        return [
            entry(encode(token), _at(values, index), read_top(_at(tops, index)))
            for index, token in enumerate(tokens)
        ]
    if len(tops) == 1 and text:
        top = read_top(tops[0])
        return [entry(text.encode(), dict(top).get(text.encode()), top)]
    return []


def joint_logprob(values: Sequence[Any]) -> float | None:
    real = [value for value in map(_real, values) if value is not None]
    return sum(real) if real and len(real) == len(values) else None


def entry(
    piece: bytes,
    logprob: Any,
    top: Sequence[tuple[bytes, Any]] = (),
    token_id: int | None = None,
    span: int = 1,
    trust_zero: bool = False,
) -> Entry:
    """Make an entry. `trust_zero` is for protocols with no alternatives to check a 0 against."""
    known = [
        Alternative(piece_text(other), value)
        for other, raw in top
        if (value := _real(raw)) is not None
    ]
    known.sort(key=_LOGPROB, reverse=True)
    value = _real(logprob)
    # Servers that have no figure say 0: with no alternatives, or with padding for all the others.
    if value == 0 and len(top) != 1 and len(known) <= 1 and not trust_zero:
        value, known = None, []
    note = _PLACEHOLDER if value is None and logprob is not None else ""
    spelt = piece_text(piece)
    own = (spelt, value)
    rank = known.index(own) + 1 if own in known else None
    if type(token_id) is not int or not 0 <= token_id < 2**31:
        token_id = None
    return Entry(piece, Token(spelt, value, tuple(known), rank, id=token_id, span=span, note=note))


def _read_object(item: Mapping[str, Any], stops: Sequence[str], joins: bool) -> Entry:
    piece, others = _piece(item), item.get("top_logprobs") or []
    token_id, logprob, top = item.get("id"), item.get("logprob"), read_top(others)
    if token_id is None:
        joined = _is_joined_without_ids(piece, logprob, top, joins)
    else:
        joined = _is_joined(piece, token_id, others, stops)
    if piece and joined:
        return Entry(piece, Token("", note=_LAST_ONLY))
    return entry(piece, logprob, top, token_id)


def _is_joined(
    piece: bytes, token_id: int, others: Iterable[Mapping[str, Any]], stops: Sequence[str]
) -> bool:
    """Return whether llama-server has joined several tokens here, and described only the last."""
    for other in others:
        if other.get("id") == token_id:
            return _piece(other) != piece
    # The token is outside the top N, so there is nothing to compare: go by the circumstances.
    if any(b"\x80" <= _piece(other)[:1] <= b"\xbf" for other in others):
        return True
    return any(stop.encode()[:1] in piece[:-1] for stop in stops)


def _is_joined_without_ids(
    piece: bytes, logprob: Any, top: Sequence[tuple[bytes, Any]], joins: bool
) -> bool:
    """Return whether several tokens were joined, for a server such as Ollama that sends no ids."""
    if LOST in piece or piece in dict(top):
        return False
    for other, value in top:
        fragment = not piece.isascii() and (LOST in other or not other or 0x80 <= other[0] <= 0xBF)
        if (fragment and joins) or (value == logprob and other and piece.endswith(other)):
            return True
    return False


def read_top(top: Any) -> list[tuple[bytes, Any]]:
    if isinstance(top, dict):
        return [(encode(text), value) for text, value in top.items()]
    return [(_piece(item), item.get("logprob")) for item in top or ()]


def _piece(item: Mapping[str, Any]) -> bytes:
    return bytes(data) if isinstance(data := item.get("bytes"), list) else encode(item.get("token"))


def encode(token: str | None) -> bytes:
    if token and "\\x" in token and (spelt := _SPELT_BYTES.fullmatch(token)):
        return re.sub(rb"\\x([0-9a-fA-F]{2})", _unspell, spelt[1].encode())
    return well_formed(token or "").encode()


def piece_text(piece: bytes) -> str:
    """Return a token's text. Bytes that are only part of a character are spelt as \\xNN."""
    return piece.decode("utf-8", "backslashreplace")


def _unspell(escape: re.Match[bytes]) -> bytes:
    return bytes.fromhex(escape[1].decode())


def _real(value: Any) -> float | None:
    if type(value) in (int, float) and _SENTINEL < value <= _ROUNDING:  # and so is finite
        return float(value) if value < 0 else 0.0
    return None


def _at(values: Sequence[Any], index: int) -> Any:
    return values[index] if index < len(values) else None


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
    return _PART_OF_A_CHARACTER.sub(_unspell, text.encode())


def _spelling(text: str) -> str:
    return f"bytes:{text}" if _PART_OF_A_CHARACTER.search(text.encode()) else text


def within_top(token: Token, top_n: int) -> Token:
    """Return a token with no more alternatives than were asked for."""
    if not 0 < top_n < len(token.top):
        return token
    # Servers add the chosen token to the top N, where its place is not its rank.
    rank = token.rank if (token.rank or 0) <= top_n else None
    return replace(token, top=token.top[:top_n], rank=rank)
