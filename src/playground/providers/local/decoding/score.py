"""Scoring a text: the figures that the model would have had, had it written it."""

from collections.abc import Callable

from playground.core.events import Event, Finish, Notice, Token, Usage
from playground.core.request import ScoreRequest
from playground.providers.detokenizer import Detokenizer
from playground.providers.local.decoding.figures import check_logits, measure_token
from playground.providers.local.decoding.generate import Steps
from playground.providers.local.decoding.kv_cache import KVCachePool
from playground.providers.local.decoding.prompt import prepare_score
from playground.providers.tokens import NO_CONTEXT
from playground.providers.windows import windows, windows_notice

# A longer window takes more memory than a small model's weights, and changes little.
_WIDEST_WINDOW = 8192
_SEES_AHEAD = (
    "This model attends to later tokens too, so each token was scored in a pass of its own, "
    "over only those before it."
)


def score(pool: KVCachePool, request: ScoreRequest, abandoned: Callable[[], bool]) -> Steps[None]:
    backend, top_n = pool.backend, request.params.get("top_n", 1)
    prepared = prepare_score(backend, request)
    ids, first = [*prepared.ids, *(piece.id for piece in prepared.forced)], len(prepared.ids)
    width = min(backend.context_length, max(_WIDEST_WINDOW, 2 * first))
    yield [*prepared.events, Usage(prompt_tokens=prepared.prompt.length)]
    if len(ids) > width + 1:
        yield [windows_notice(width)]

    detokenizer = Detokenizer()
    if not first and ids:
        unrated = Token("", id=ids[0], span=1, note=NO_CONTEXT)
        yield [*detokenizer.push(prepared.forced[0].data, unrated)]
    for start, at, end in windows(max(1, first), len(ids), width):
        # Models lean on the token that opens every text, where they have one.
        before = [ids[0] if first else ids[start], *ids[start + 1 : at]]
        with pool.lend(prepared.prompt, before[:-1], abandoned) as cache:
            if cache.sees_ahead and at == max(1, first):
                yield [Notice(_SEES_AHEAD)]
            yield from cache.catch_up(before[:-1])
            for rows in cache.rows([before[-1], *ids[at : end - 1]], after=[ids[end - 1]]):
                check_logits(rows)
                events: list[Event] = []
                for logits in rows:
                    figures = measure_token(
                        backend, logits, ids[at], top_n, prepared.opening and at == first
                    )
                    events += detokenizer.push(prepared.forced[at - first].data, figures)
                    at += 1
                yield events
    yield [*detokenizer.flush(), Usage(prepared.prompt.length, len(prepared.forced)), Finish(None)]
