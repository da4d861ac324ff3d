"""The chunks into which every protocol's stream is read: text, parts, usage and the finish."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import (
    EndCause,
    Event,
    Finish,
    FinishReason,
    PartDelta,
    Token,
    Usage,
)
from playground.core.messages import PartKind
from playground.core.notices import Code, Notice
from playground.core.text import well_formed
from playground.wire.logprobs import Entry

_FILTERED = re.compile(
    r"filter|safety|refus|recitation|prohibited|block|spii|sensitive|moderat|guardrail|toxic"
    r"|policy|censor",
    re.IGNORECASE,
)
_ABANDONED = re.compile(r"abort|cancel|error|fail|time_?out|insufficient|interrupt|unload")
_REASONS = {
    **dict.fromkeys(
        (
            "stop", "stopped", "end", "done", "normal", "finished", "complete", "completed",
            "end_turn", "eos", "eos_token", "end_of_text", "endoftext", "stop_sequence",
            "stop_sequence_reached", "stop_word", "stop_criteria_met",
        ),
        FinishReason.STOP,
    ),
    **dict.fromkeys(
        (
            "length", "limit", "max_length", "max_tokens", "maximum_tokens", "max_output_tokens",
            "token_limit", "model_length", "context_length", "model_context_window_exceeded",
        ),
        FinishReason.LENGTH,
    ),
    **dict.fromkeys(
        ("tool_calls", "tool_call", "tool_use", "function_call"), FinishReason.TOOL_CALLS
    ),
}  # fmt: skip
"""The finish reasons of every protocol, since a gateway may pass on those of its upstream."""
_CAUSES = {
    **dict.fromkeys(
        ("end_turn", "complete", "eos", "eos_token", "end_of_text"), EndCause.END_TOKEN
    ),
    **dict.fromkeys(("stop_sequence", "stop_sequence_reached"), EndCause.STOP_SEQUENCE),
    **dict.fromkeys(
        ("model_context_window_exceeded", "model_length", "context_length"), EndCause.CONTEXT
    ),
}


class Text(NamedTuple):
    """A chunk's text and logprob entries, which need not belong together."""

    text: str
    entries: Sequence[Entry] = ()
    parts: Sequence[PartDelta] = ()
    """What the chunk has of other parts, before its text. The entries cover these too."""
    whole_calls: bool = False
    """Whether each call among the parts is whole, and in the server's spelling of its JSON."""


Chunk: TypeAlias = Text | Event


class EndingError(ModelError):
    """A reply ended for a reason that does not show it to be whole."""


def however_ended(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Yield the chunks of a reply whose own client is told how it ended, and can act on that."""
    try:
        yield from chunks
    except EndingError as error:
        yield from (Notice(Code.REPLY_INCOMPLETE, error.cause), Finish(None))


def is_filtered(reason: object) -> bool:
    return isinstance(reason, str) and bool(_FILTERED.search(reason))


def finish_chunks(
    reason: object, cause: EndCause | None = None, token: Token | None = None
) -> Iterator[Chunk]:
    """Yield the end of a reply, or raise if the server's reason does not show it to be whole."""
    name = well_formed(str(reason.get("type") if isinstance(reason, Mapping) else reason or ""))
    if name.lower() in _REASONS or not name:
        yield Finish(_REASONS.get(name.lower()), cause or _CAUSES.get(name.lower()), token)
    elif is_filtered(name):
        yield Finish(FinishReason.CONTENT_FILTER)
    elif _ABANDONED.search(name.lower()):
        raise EndingError(
            ErrorKind.SERVER, f'The server gave up on this reply ("{name[:80]}").', "Run again."
        )
    else:
        raise EndingError(
            ErrorKind.SERVER,
            f'The server ended the reply for a reason of its own ("{name[:80]}"), so it may not '
            "be whole.",
            "Run again, or look at the server's log.",
        )


def part_delta(
    kind: PartKind,
    text: str,
    *,
    index: int = 0,
    call_id: str = "",
    name: str = "",
    provider_data: Mapping[str, Any] | None = None,
) -> PartDelta:
    """Make a chunk of a part that is not the answer."""
    token = Token(well_formed(text)) if text else None
    return PartDelta(kind, token, index, well_formed(call_id), well_formed(name), provider_data)


def left_out(what: str) -> Notice:
    return Notice(Code.REPLY_INCOMPLETE, f"The reply also has {what}, which playground leaves out.")


def usage_of(counts: Mapping[str, Any] | None, prompt: str, completion: str) -> Usage:
    counts = counts or {}
    details = counts.get(f"{completion}_details") or {}
    thought = details.get("reasoning_tokens") or details.get("thinking_tokens")
    cache = counts.get(f"{prompt}_details") or {}
    cached, stored = (count(cache.get(key)) for key in ("cached_tokens", "cache_write_tokens"))
    read, written, total = (count(counts.get(key)) for key in (prompt, completion, "total_tokens"))
    if read is not None and written is not None and total and total > read + written:
        thought, written = total - read - written, total - read  # Gemini counts its thinking apart
    return Usage(read, written, count(thought), cached, stored)


def count(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value < 2**31 else None
