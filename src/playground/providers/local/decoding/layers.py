"""Finds the tokens that a question about layers is about, and passes the rest to the backend."""

from collections.abc import Callable, Iterator
from typing import Protocol, runtime_checkable

from playground.core.errors import ErrorKind, ModelError
from playground.core.layers import NEEDS_TRANSFORMERS, Answer, Locate, Located, Named, Question
from playground.core.notices import Notice
from playground.core.request import Continuation
from playground.providers.local.decoding.prompt import prepare_prompt, too_long
from playground.providers.local.interface import Backend, spell
from playground.wire.logprobs import piece_text


@runtime_checkable
class ShowsLayers(Protocol):
    def answer(self, question: Question, abandoned: Callable[[], bool]) -> Iterator[Answer | None]:
        """Yield the answers, and None wherever other jobs may have a turn."""


def answer(
    backend: Backend, question: Question, abandoned: Callable[[], bool]
) -> Iterator[Answer | None]:
    if not isinstance(backend, ShowsLayers):
        raise ModelError(ErrorKind.INVALID_REQUEST, NEEDS_TRANSFORMERS)
    if isinstance(question, Locate):
        yield _locate(backend, question)
    else:
        yield from backend.answer(question, abandoned)


def _locate(backend: Backend, question: Locate) -> Located:
    request = question.request
    prepared = prepare_prompt(backend, request, request.continuation or Continuation(), 1)
    prompt, written = prepared.prompt, [*prepared.kept, *(piece.id for piece in prepared.forced)]
    if prompt.pictures:
        problem = "The layers are not shown for a prompt with an image."
        raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Use why, by region.")
    if not (ids := [*prompt.ids, *written]):
        raise ModelError(ErrorKind.INVALID_REQUEST, "The prompt has no tokens.", "Type some text.")
    if len(ids) > backend.context_length:
        raise too_long(len(ids), backend.context_length)
    notices = [str(each) for each in prepared.events if isinstance(each, Notice)]
    opening = prompt.opens_text and not written
    tokens = [_token(backend, each, opening, notices) for each in question.tokens]
    rest = b"".join(each.data for each in spell(backend, written, prompt.opens_text))
    texts = [piece_text(backend.piece(token, False)) for token in ids]
    return Located(ids, texts, prompt.text + rest.decode(errors="replace"), tokens, notices)


def _token(backend: Backend, named: Named, opening: bool, notices: list[str]) -> Named:
    known = [named.id] if named.id is not None and 0 <= named.id < backend.size else []
    pieces_known = (backend.piece(token, each) for token in known for each in (False, opening))
    if named.text in map(piece_text, pieces_known):
        return named
    if not (pieces := backend.split(named.text, opening)):
        raise ModelError(ErrorKind.INVALID_REQUEST, f'"{named.text}" has no token in this model.')
    first = Named(piece_text(pieces[0].data), pieces[0].id)
    if len(pieces) > 1:
        notices.append(
            f'"{named.text}" is {len(pieces)} tokens, so the figures are of its first, '
            f'"{first.text}".'
        )
    return first
