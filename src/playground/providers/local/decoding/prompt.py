"""All that a model reads before it writes: the prompt, and the words that a reply starts with."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from playground.core.events import Event, Notice, Reasoning
from playground.core.request import Continuation, Mode, Request
from playground.core.request_record import LocalPromptRecord
from playground.providers.local.decoding.backend import Backend, Prompt, TokenPiece, spell
from playground.providers.local.decoding.truncation import fit_prompt

_NO_THOUGHT = "</think>\n\n"
_RESPELT = "This model's tokenizer cannot spell the given text exactly. Its own spelling was used."


class PreparedPrompt(NamedTuple):
    prompt: Prompt
    kept: list[int]
    given: list[TokenPiece]
    news: list[Event]

    @property
    def ids(self) -> list[int]:
        """Up to the given words."""
        return [*self.prompt.ids, *self.kept]

    @property
    def opening(self) -> bool:
        return self.prompt.opens_text and not self.kept


def prepare_prompt(backend: Backend, request: Request, room: int) -> PreparedPrompt:
    """`room` is what the reply would like to have left."""
    start = request.start or Continuation()
    prompt = fit_prompt(request, backend.encode, backend.context_length, room)
    news: list[Event] = [*map(Notice, prompt.notices)]
    exact = _still_spell(backend, start.kept_ids, start.kept, prompt.opens_text)
    if prompt.thinking and (start.kept or start.given) and not exact:
        ids = [*prompt.ids, *(piece.id for piece in backend.split(_NO_THOUGHT, False))]
        prompt = replace(prompt, ids=ids, text=prompt.text + _NO_THOUGHT, thinking=False)

    def split(text: str, opening: bool) -> list[TokenPiece]:
        pieces = backend.split(text, opening) if text else []
        if _text_of(pieces) != text:
            news.append(Notice(_RESPELT))
        return pieces

    kept = list(start.kept_ids) if exact else [p.id for p in split(start.kept, prompt.opens_text)]
    opening = prompt.opens_text and not kept
    if _still_spell(backend, start.given_ids, start.given, opening, "backslashreplace"):
        given = spell(backend, start.given_ids, opening)
    else:
        given = split(start.given, opening)
    thought = _text_of(spell(backend, kept, False))
    opened = prompt.thinking or (
        request.mode is Mode.CHAT and thought.lstrip().startswith("<think>")
    )
    if opened and "</think>" not in thought:
        news.append(Reasoning(""))
    news.append(
        LocalPromptRecord(prompt.text + start.kept, backend.placement, backend.context_length)
    )
    return PreparedPrompt(prompt, kept, given, news)


def _still_spell(
    backend: Backend, ids: Sequence[int], text: str, opening: bool, errors: str = "replace"
) -> bool:
    """Ids out of history may be those of another file under the same name."""
    if not ids or not all(0 <= token < backend.size for token in ids):
        return False
    return _text_of(spell(backend, ids, opening), errors).endswith(text)


def _text_of(pieces: Iterable[TokenPiece], errors: str = "replace") -> str:
    return b"".join(piece.data for piece in pieces).decode(errors=errors)
