"""A prompt's tokens as the model reads them, and how likely it found each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from playground.core.events import Event, Notice, Token
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import BaseRequest, Continuation, Request, ScoreRequest
from playground.providers.detokenizer import Detokenizer
from playground.providers.local.decoding.backend import Backend, Prompt
from playground.providers.local.decoding.figures import check_logits, measure_token
from playground.providers.local.decoding.generate import Steps
from playground.providers.local.decoding.kv_cache import KVCachePool
from playground.providers.local.decoding.prompt import PreparedPrompt, prepare_prompt
from playground.providers.local.decoding.sampler_setup import with_defaults
from playground.providers.local.decoding.score_prompt import prepare_text
from playground.providers.tokens import NO_CONTEXT

_TOKENS_PER_REPORT = 512
# A model that cannot read in chunks holds the logits of all that it is given at once.
_LONGEST_PASS = 8192
_ENCODER_HAS_NO_FIGURES = (
    "This model's encoder reads the whole prompt at once and predicts none of it, so these tokens "
    "have no probabilities."
)
_PREFILL_IS_APART = "The prefill is not shown, since the decoder reads it apart from the prompt."


def prompt_tokens(
    pool: KVCachePool, request: BaseRequest, measured: bool, abandoned: Callable[[], bool]
) -> Steps[PromptTokens]:
    """Yield the prompt's tokens a few at a time, and return all else that is known of them."""
    backend = pool.backend
    prepared = _prepare(backend, request)
    prompt = prepared.prompt
    notices = [event.text for event in prepared.events if isinstance(event, Notice)]
    if prompt.encoder_ids and measured:
        notices.append(_ENCODER_HAS_NO_FIGURES)
    if prompt.encoder_ids and request.prefill:
        notices.append(_PREFILL_IS_APART)

    if measured and prompt.ids and not prompt.encoder_ids:
        batches = _measured(pool, prompt, request.params.get("top_n") or 1, abandoned)
    else:
        batches = _unmeasured(prompt.encoder_ids or prompt.ids)
    count, special = 0, set[int]()
    for tokens in _with_text(backend, batches):
        for place, token in enumerate(tokens, count):
            if any(map(backend.is_special, token.ids)):
                special.add(place)
        count += len(tokens)
        yield list[Event](tokens)
    return PromptTokens((), frozenset(special), backend.context_length, notices)


def _prepare(backend: Backend, request: BaseRequest) -> PreparedPrompt:
    """What follows a prompt decides where its template ends, and how much of it fits."""
    if isinstance(request, ScoreRequest):
        return prepare_text(backend, request)
    continuation = request.continuation if isinstance(request, Request) else None
    room = with_defaults(request.params, backend)["max_tokens"]
    return prepare_prompt(backend, request, continuation or Continuation(), room)


def _unmeasured(ids: Sequence[int]) -> Iterator[list[Token]]:
    for start in range(0, len(ids), _TOKENS_PER_REPORT):
        yield [Token("", id=token, span=1) for token in ids[start : start + _TOKENS_PER_REPORT]]


def _measured(
    pool: KVCachePool, prompt: Prompt, top_n: int, abandoned: Callable[[], bool]
) -> Iterator[list[Token]]:
    ids, later = prompt.ids, iter(prompt.ids[1:])
    yield [Token("", id=ids[0], span=1, note=NO_CONTEXT)]
    # The demo takes its topic from the prompt that it is opened with, which would be seeing ahead.
    with pool.lend(replace(prompt, ids=ids[:1]), (), abandoned) as cache:
        for start in range(0, len(ids) - 1, _LONGEST_PASS):
            end = min(start + _LONGEST_PASS, len(ids) - 1)
            for rows in cache.rows(ids[start:end], after=[ids[end]]):
                check_logits(rows)
                yield [
                    measure_token(pool.backend, logits, token, top_n, False)
                    for logits, token in zip(rows, later, strict=False)
                ]


def _with_text(backend: Backend, batches: Iterator[list[Token]]) -> Iterator[list[Token]]:
    detokenizer = Detokenizer()
    for batch in batches:
        yield [
            whole
            for token in batch
            for whole in detokenizer.push(backend.piece(token.ids[0], False), token)
        ]
    yield detokenizer.flush()
