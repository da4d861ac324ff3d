"""All that a model reads before it writes: the prompt, and the text that a reply starts with."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from playground.core.events import Event, Notice, ReasoningOpened
from playground.core.request import BaseRequest, Continuation, Mode
from playground.core.request_record import LocalPromptRecord
from playground.providers.local.decoding.backend import Backend, Prompt, TokenPiece, spell
from playground.providers.local.decoding.truncation import fit_prompt

_NO_THOUGHT = "</think>\n\n"
_RESPELT = "This model's tokenizer cannot spell the given text exactly. Its own spelling was used."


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
    prompt = fit_prompt(request, backend.encode, backend.context_length, room)
    events: list[Event] = [*map(Notice, prompt.notices)]
    exact = _still_spell(backend, continuation.kept_ids, continuation.kept, prompt.opens_text)
    if prompt.thinking and (continuation.kept or continuation.forced) and not exact:
        ids = [*prompt.ids, *(piece.id for piece in backend.split(_NO_THOUGHT, False))]
        prompt = replace(prompt, ids=ids, text=prompt.text + _NO_THOUGHT, thinking=False)

    def split(text: str, opening: bool) -> list[TokenPiece]:
        pieces = backend.split(text, opening) if text else []
        if _text_of(pieces) != text:
            events.append(Notice(_RESPELT))
        return pieces

    kept = (
        list(continuation.kept_ids)
        if exact
        else [p.id for p in split(continuation.kept, prompt.opens_text)]
    )
    opening = prompt.opens_text and not kept
    if _still_spell(
        backend, continuation.forced_ids, continuation.forced, opening, "backslashreplace"
    ):
        forced = spell(backend, continuation.forced_ids, opening)
    else:
        forced = split(continuation.forced, opening)
    thought = _text_of(spell(backend, kept, False))
    opened = prompt.thinking or (
        request.mode is Mode.CHAT and thought.lstrip().startswith("<think>")
    )
    if opened and "</think>" not in thought:
        events.append(ReasoningOpened())
    events.append(
        LocalPromptRecord(
            prompt.text + continuation.kept, backend.placement, backend.context_length
        )
    )
    return PreparedPrompt(prompt, kept, forced, events)


def _still_spell(
    backend: Backend, ids: Sequence[int], text: str, opening: bool, errors: str = "replace"
) -> bool:
    """Return whether `ids` end in `text`. Those from history may be another model's."""
    if not ids or not all(0 <= token < backend.size for token in ids):
        return False
    return _text_of(spell(backend, ids, opening), errors).endswith(text)


def _text_of(pieces: Iterable[TokenPiece], errors: str = "replace") -> str:
    return b"".join(piece.data for piece in pieces).decode(errors=errors)
