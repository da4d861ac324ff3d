"""Scoring a text: the figures that the model would have had, had it written it."""

from collections.abc import Callable, Sequence
from itertools import count

from playground.core.events import Event, Finish, Notice, Token, Usage
from playground.core.request import ScoreRequest
from playground.providers.detokenizer import Detokenizer
from playground.providers.local.decoding.backend import Backend
from playground.providers.local.decoding.figures import check_logits, measure_token
from playground.providers.local.decoding.generate import Steps
from playground.providers.local.decoding.kv_cache import KVCachePool, Sharing
from playground.providers.local.decoding.score_prompt import prepare_text
from playground.providers.local.decoding.truncation import too_long
from playground.providers.tokens import NO_CONTEXT
from playground.providers.windows import WIDEST_WINDOW, has_prompt, windows, windows_notice
from playground.sampling.sampler import Logits

_SEES_AHEAD = (
    "This model attends to later tokens too, so each token was scored in a pass of its own, "
    "over only those before it."
)


def score(pool: KVCachePool, request: ScoreRequest, abandoned: Callable[[], bool]) -> Steps[None]:
    yield from Scoring(pool.backend, request).alone(pool, abandoned)


class Scoring:
    """One text to score, which turns the figures of its tokens into events as they come."""

    def __init__(self, backend: Backend, request: ScoreRequest) -> None:
        self.prepared = prepare_text(backend, request)
        self.ids = [*self.prepared.ids, *(piece.id for piece in self.prepared.forced)]
        self.first = len(self.prepared.ids)
        """The place in `ids` of the text's first token."""
        if len(self.ids) > backend.context_length + 1 and not request.may_be_cut:
            what = "The prompt and the text have" if has_prompt(request) else "The text has"
            raise too_long(len(self.ids), backend.context_length, what)
        # A later window lacks the prompt, so a reply is read whole wherever that can be done.
        self.width = backend.context_length
        if request.may_be_cut and not has_prompt(request):
            self.width = min(self.width, WIDEST_WINDOW)
        is_exact = request.repeatable and backend.rounds_by_batch
        self.sharing = Sharing.EXACT if is_exact else Sharing.BATCHED
        self._backend = backend
        self._top_n = request.params.get("top_n", 1)
        self._detokenizer = Detokenizer(request.joins_characters)
        self._all_likeliest = True

    def begin(self) -> list[Event]:
        return [*self.prepared.events, Usage(prompt_tokens=self.prepared.prompt.length)]

    def rate(self, at: int, logits: Logits) -> Sequence[Event]:
        """Measure the token at a place in `ids`, given the logits before it."""
        opening = self.prepared.opening and at == self.first
        figures = measure_token(self._backend, logits, self.ids[at], self._top_n, opening)
        self._all_likeliest &= figures.rank == 1
        return self._detokenizer.push(self.prepared.forced[at - self.first].data, figures)

    def end(self) -> list[Event]:
        usage = Usage(self.prepared.prompt.length, len(self.prepared.forced))
        return [*self._detokenizer.flush(), usage, Finish(None, all_likeliest=self._all_likeliest)]

    def alone(
        self, pool: KVCachePool, abandoned: Callable[[], bool], reuses_any: bool = False
    ) -> Steps[None]:
        """Score it in passes of its own, and in windows if it is longer than the context."""
        prepared, ids, first, sharing = self.prepared, self.ids, self.first, self.sharing
        yield self.begin()
        if len(ids) > self.width + 1:
            yield [windows_notice(self.width)]
        if not first and ids:
            unrated = Token("", id=ids[0], span=1, note=NO_CONTEXT)
            yield [*self._detokenizer.push(prepared.forced[0].data, unrated)]
        for start, begin, end in windows(max(1, first), len(ids), self.width):
            # Models lean on the token that opens every text, where they have one.
            before = [ids[0] if first else ids[start], *ids[start + 1 : begin]]
            while not pool.has_room(sharing):
                yield []
            with pool.lend(prepared.prompt, before[:-1], abandoned, reuses_any, sharing) as cache:
                if cache.sees_ahead and begin == max(1, first):
                    yield [Notice(_SEES_AHEAD)]
                if sharing is Sharing.EXACT:
                    yield from pool.read(cache, before[:-1], sharing)
                else:
                    yield from cache.catch_up(before[:-1])
                places = count(begin)
                for rows in cache.rows([before[-1], *ids[begin : end - 1]], after=[ids[end - 1]]):
                    check_logits(rows)
                    yield [event for logits in rows for event in self.rate(next(places), logits)]
        yield self.end()
