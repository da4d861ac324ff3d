"""The prompt of a text to score, which ends where this model would begin its answer.

A template can put a header or an empty thought before a finished answer, although its model
answers straight after the generation prompt. Only the model can tell, so it is asked once.
"""

from contextlib import closing
from dataclasses import replace
from functools import lru_cache

from playground.core.errors import ModelError
from playground.core.messages import Message
from playground.core.params import Params
from playground.core.request import Mode, ScoreRequest
from playground.providers.local.decoding.backend import Backend, never
from playground.providers.local.decoding.prompt import PreparedPrompt, prepare_score

_QUESTION = Message.of("user", "What is the capital of France?")


def prepare_text(backend: Backend, request: ScoreRequest) -> PreparedPrompt:
    """Tokenize a prompt and its text, after the template's header only if the model writes it."""
    # A reply that had a prefill was written after the header in any case.
    if request.mode is Mode.CHAT and not (request.prefill or request.written):
        effort = request.params.get("reasoning_effort")
        request = replace(request, after_header=_writes_header(backend, effort))
    return prepare_score(backend, request)


@lru_cache(maxsize=8)
def _writes_header(backend: Backend, effort: str | None) -> bool:
    """Return whether the model's likeliest first token begins the header, if there is one."""
    params = Params(reasoning_effort=effort) if effort else Params()
    request = ScoreRequest("", (_QUESTION,), params=params, text="Paris")
    try:
        whole, bare = (
            backend.encode(replace(request, after_header=each), True) for each in (True, False)
        )
    except ModelError:  # the real request will say what is wrong, if it fares no better
        return True
    header = whole.text.removeprefix(bare.text).encode()
    if not header or not 0 < len(bare.ids) < backend.context_length:
        return True
    with closing(backend.open(bare)) as sequence:
        for start in range(0, len(bare.ids), backend.chunk_size):
            logits = sequence.feed(bare.ids[start : start + backend.chunk_size], never, False)
    piece = backend.piece(int(logits[-1].argmax()), False)
    # Blank space may come before a marker, and the splitter takes that for part of it.
    return header.startswith(piece) or piece.startswith(header) or piece.isspace()
