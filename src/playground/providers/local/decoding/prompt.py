"""All that a model reads before it writes: the prompt, and the text that a reply starts with."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, Notice
from playground.core.request import BaseRequest, Continuation, Mode, ScoreRequest
from playground.core.request_record import LocalPromptRecord
from playground.providers.chat_format import still_open
from playground.providers.local.decoding.backend import Backend, Prompt, TokenPiece, spell
from playground.providers.local.decoding.truncation import fit_prompt, too_long
from playground.providers.tokens import RESPELT

_MOST_NAMED = 4
# A shorter text can have more tokens than the longest.
_SPARE_TOKENS = 4


class PreparedPrompt(NamedTuple):
    """A prompt, the tokens that its reply starts with, and the events that describe them."""

    prompt: Prompt
    kept: list[int]
    forced: list[TokenPiece]
    events: list[Event]

    @property
    def ids(self) -> list[int]:
        """The ids that the model reads before the forced text."""
        return [*self.prompt.ids, *self.kept]

    @property
    def opening(self) -> bool:
        return self.prompt.opens_text and not self.kept


def prepare_prompt(
    backend: Backend, request: BaseRequest, continuation: Continuation, room: int
) -> PreparedPrompt:
    """Tokenize a prompt and its continuation, leaving up to `room` tokens for the reply."""
    if request.token_ids:
        return _prepare_ids(backend, request)
    kept_exactly = _ids_end_with(backend, continuation.kept_ids, continuation.kept)
    forced_exactly = _ids_end_with(
        backend, continuation.forced_ids, continuation.forced, "backslashreplace"
    )
    # The model's own tokens follow the prompt that it had. Any other text is put where answers go.
    own_tokens = kept_exactly or (forced_exactly and not continuation.kept)
    answering = bool(continuation.kept or continuation.forced) and not own_tokens
    answering &= not continuation.verbatim  # it has the markers, and so starts where a reply does
    answering |= isinstance(request, ScoreRequest) and bool(request.calls)
    encode = partial(backend.encode, answering=answering)
    prompt, cut = fit_prompt(request, encode, backend.context_length, room)
    events: list[Event] = [*map(Notice, prompt.notices)]
    events += _control_token_notices(backend, request, "" if own_tokens else continuation.forced)

    def split(text: str, first: bool) -> list[TokenPiece]:
        gap = prompt.gap if first and not text.startswith(" ") else ""
        opening = prompt.opens_text and first and not prompt.gap
        pieces = backend.split(gap + text, opening) if text else []
        if pieces:
            pieces[0] = pieces[0]._replace(data=pieces[0].data.removeprefix(gap.encode()))
        if _text_of(pieces) != text:
            events.append(Notice(RESPELT))
        return pieces

    kept = (
        list(continuation.kept_ids)
        if kept_exactly
        else [p.id for p in split(continuation.kept, True)]
    )
    if forced_exactly:
        forced = spell(backend, continuation.forced_ids, prompt.opens_text and not kept)
    else:
        forced = split(continuation.forced + prompt.scored_calls, not kept)
    if prompt.scored_calls and forced and forced[-1].id in backend.end_ids:
        del forced[-1]  # a score leaves out the end token, after calls as after text
    if request.mode is Mode.CHAT:
        written = _text_of(spell(backend, kept, False)) if kept_exactly else ""
        events.append(still_open(prompt.reasoning, "" if continuation.verbatim else written))
    may_call = request.calls if isinstance(request, ScoreRequest) else request.tool_choice != "none"
    if prompt.calls and may_call:
        events.append(prompt.calls)
    text = prompt.text + prompt.gap + continuation.kept
    events.append(LocalPromptRecord(text, backend.placement, backend.context_length, cut))
    return PreparedPrompt(prompt, kept, forced, events)


def prepare_score(backend: Backend, request: ScoreRequest) -> PreparedPrompt:
    """Tokenize a prompt, with the text and the calls that are to be scored as its forced text."""
    if written := request.written:  # after the very prompt that it was written after
        return prepare_prompt(backend, request.continuing(None), written, len(written.forced_ids))
    room = len(request.text) + sum(len(call.name + call.text) for call in request.calls)
    if request.longest_rival and request.may_be_cut:
        room = len(backend.split(request.longest_rival, False)) + _SPARE_TOKENS
    return prepare_prompt(backend, request, Continuation(forced=request.text), room)


def _prepare_ids(backend: Backend, request: BaseRequest) -> PreparedPrompt:
    """Take token ids as they are, with nothing put before them and no space dropped."""
    ids = request.token_ids
    if wrong := [token for token in ids if not 0 <= token < backend.size]:
        problem = (
            f"The prompt has token {wrong[0]}, but this model's ids end at {backend.size - 1}."
        )
        raise ModelError(ErrorKind.INVALID_REQUEST, f"{problem} Use its own tokenizer.")
    if len(ids) > backend.context_length:
        raise too_long(len(ids), backend.context_length)
    pieces, scored = spell(backend, ids, False), isinstance(request, ScoreRequest)
    text = "" if scored else _text_of(pieces)
    record = LocalPromptRecord(text, backend.placement, backend.context_length)
    prompt = Prompt(() if scored else ids, scored, text=text)
    return PreparedPrompt(prompt, [], pieces if scored else [], [record])


def _control_token_notices(backend: Backend, request: BaseRequest, forced: str) -> list[Notice]:
    texts = [part.text for message in request.messages for part in message.parts]
    texts += [msgspec.json.encode(request.tools).decode(), request.prefill, forced]
    if found := backend.control_tokens("\n".join(texts)):
        tokens = ", ".join(sorted(found)[:_MOST_NAMED])
        return [Notice(f"The model reads {tokens} here as a control token, and not as text.")]
    return []


def _ids_end_with(backend: Backend, ids: Sequence[int], text: str, errors: str = "replace") -> bool:
    """Return whether `ids` end in `text`. Those from history may be another model's."""
    if not ids or not all(0 <= token < backend.size for token in ids):
        return False
    return _text_of(spell(backend, ids, False), errors).endswith(text)


def _text_of(pieces: Iterable[TokenPiece], errors: str = "replace") -> str:
    return b"".join(piece.data for piece in pieces).decode(errors=errors)
