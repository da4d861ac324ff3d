"""Computes the logprobs of given text: one text, a batch of texts, or a request's prompt."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

from playground.core.adapter import Scored
from playground.core.errors import ModelError
from playground.core.events import Event, Finish, Token, Usage
from playground.core.notices import Code, Notice
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import BaseRequest, Continuation, Request, ScoreRequest
from playground.core.text import shared_length
from playground.providers.local.decoding.generate import (
    Steps,
    check_logits,
    measure_token,
    with_defaults,
)
from playground.providers.local.decoding.kv_cache import MOST_ROWS, KVCachePool, Sharing
from playground.providers.local.decoding.prompt import (
    common_start,
    prepare_prompt,
    prepare_text,
    too_long,
)
from playground.providers.local.interface import (
    Backend,
    PrefixTree,
    PreparedPrompt,
    Prompt,
    ReadsTrees,
    follow,
)
from playground.providers.tokens import NO_CONTEXT, Detokenizer
from playground.providers.windows import WIDEST_WINDOW, has_prompt, windows, windows_notice
from playground.sampling.sampler import Logits

_SEES_AHEAD = Notice(
    Code.MODEL_QUIRK,
    "This model attends to later tokens too, so each token was scored in a pass of its own, "
    "over only those before it.",
)
_TOKENS_PER_REPORT = 512
# A model that cannot read in chunks holds the logits of all that it is given at once.
_LONGEST_PASS = 8192
_ENCODER_HAS_NO_LOGPROBS = Notice(
    Code.NO_PROBABILITIES,
    "This model's encoder reads the whole prompt at once and predicts none of it, so these tokens "
    "have no probabilities.",
)
_IMAGES_HAVE_NO_LOGPROBS = Notice(
    Code.NO_PROBABILITIES, "A prompt with an image has no probabilities here."
)
_PREFILL_IS_APART = Notice(
    Code.MODEL_QUIRK, "The prefill is not shown, since the decoder reads it apart from the prompt."
)


def score(pool: KVCachePool, request: ScoreRequest, abandoned: Callable[[], bool]) -> Steps[None]:
    yield from Scoring(pool.backend, request).alone(pool, abandoned)


class Scoring:
    """One text to score. It turns the logits before each of its tokens into events."""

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
        self._backend, self._request = backend, request
        self._top_n = request.params.get("top_n", 1)
        self._detokenizer = Detokenizer(request.joins_characters)
        self._all_likeliest = True

    def begin(self) -> list[Event]:
        return [*self.prepared.events, Usage(prompt_tokens=self.prepared.prompt.length)]

    def rate(self, at: int, logits: Logits) -> Sequence[Event]:
        """Measure the token at a place in `ids`, given the logits before it."""
        opening = self.prepared.opening and at == self.first
        scored = measure_token(self._backend, logits, self.ids[at], self._top_n, opening)
        self._all_likeliest &= scored.rank == 1
        return self._detokenizer.push(self.prepared.forced[at - self.first].data, scored)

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
        common = common_start(self._backend, self._request, prepared.prompt)
        for start, begin, end in windows(max(1, first), len(ids), self.width):
            # Each window starts with the BOS token, if there is one, since models rely on it.
            before = [ids[0] if first else ids[start], *ids[start + 1 : begin]]
            while not pool.has_room(sharing, common):
                yield []
            how = reuses_any, sharing, common
            with pool.lend(prepared.prompt, before[:-1], abandoned, *how) as cache:
                if cache.sees_ahead and begin == max(1, first):
                    yield [_SEES_AHEAD]
                if sharing is Sharing.EXACT:
                    yield from pool.read(cache, before[:-1], sharing)
                else:
                    yield from cache.catch_up(before[:-1])
                places = count(begin)
                for rows in cache.rows([before[-1], *ids[begin : end - 1]], after=[ids[end - 1]]):
                    check_logits(rows)
                    yield [event for logits in rows for event in self.rate(next(places), logits)]
        yield self.end()


def score_batch(
    pool: KVCachePool, requests: Sequence[ScoreRequest], abandoned: Callable[[], bool]
) -> Iterator[list[Scored]]:
    """After each turn of work, yield the requests that it finished."""
    backend, scorings = pool.backend, dict[int, Scoring]()
    for number, request in enumerate(requests):
        try:
            scorings[number] = Scoring(backend, request)
        except ModelError as error:
            yield [Scored(number, error)]
    order = sorted(scorings, key=lambda number: scorings[number].ids)
    if isinstance(backend, ReadsTrees):
        together = {n: scorings[n] for n in order if _fits_a_tree(backend, scorings[n])}
        order = [number for number in order if number not in together]
        if together:
            yield from _score_tree(pool, backend, together, abandoned)
    for number in order:
        events: list[Event] = []
        try:
            for more in scorings[number].alone(pool, abandoned, reuses_any=True):
                assert isinstance(more, list)
                events += more
                yield []
        except ModelError as error:
            yield [Scored(number, error)]
        else:
            yield [Scored(number, events)]


def _fits_a_tree(backend: ReadsTrees, scoring: Scoring) -> bool:
    if scoring.sharing is not Sharing.BATCHED or scoring.prepared.prompt.variant:
        return False
    length = len(scoring.ids)
    return 0 < scoring.first < length <= scoring.width and backend.can_branch(length)


def _score_tree(
    pool: KVCachePool,
    backend: ReadsTrees,
    scorings: Mapping[int, Scoring],
    abandoned: Callable[[], bool],
) -> Iterator[list[Scored]]:
    """Score texts that are in sorted order, computing logits only before the scored tokens."""
    prompt = next(iter(scorings.values())).prepared.prompt
    with pool.lend(prompt, _trunk(pool, scorings.values()), abandoned, reuses_any=True) as cache:
        tree, waiting = PrefixTree(held := [*cache.ids]), defaultdict(list)
        # A branch can only be read while the cache still holds its start.
        for number in sorted(scorings, key=lambda n: -shared_length(held, scorings[n].ids)):
            scoring = scorings[number]
            path = tree.add(scoring.ids[:-1])
            for at in range(scoring.first, len(scoring.ids)):
                waiting[path[at - 1]].append((number, at))
        events = {number: scoring.begin() for number, scoring in scorings.items()}
        start, cache.batched = 0, True
        while nodes := tree.nodes[start : start + backend.pass_size]:
            rows = [row for row in range(len(nodes)) if start + row in waiting]
            if len(rows) > MOST_ROWS:
                nodes, rows = nodes[: rows[MOST_ROWS]], rows[:MOST_ROWS]
            ends = {cache.sequence: len(nodes) - 1}
            answers = backend.read_tree(cache.sequence, nodes, rows, ends, abandoned)
            follow(cache.ids, nodes)
            finished = []
            for row, logits in zip(rows, answers, strict=True):
                check_logits(logits)
                for number, at in waiting.pop(start + row):
                    events[number] += scorings[number].rate(at, logits)
                    if at == len(scorings[number].ids) - 1:
                        finished.append(Scored(number, events.pop(number) + scorings[number].end()))
            start += len(nodes)
            yield finished


def _trunk(pool: KVCachePool, scorings: Collection[Scoring]) -> list[int]:
    """Return the longest cached prefix of any text, short of the first logits that a text needs."""
    starts = (each.ids[: min(pool.most_held(each.ids), each.first - 1)] for each in scorings)
    trunk = max(starts, key=len)
    for scoring in scorings:
        if shared_length(trunk, scoring.ids) >= scoring.first:
            del trunk[scoring.first - 1 :]
    return trunk


def prompt_tokens(
    pool: KVCachePool, request: BaseRequest, measured: bool, abandoned: Callable[[], bool]
) -> Steps[PromptTokens]:
    """Yield the prompt's tokens a few at a time, and return all else that is known of them."""
    backend = pool.backend
    prepared = _prepare(backend, request)
    prompt = prepared.prompt
    notices = [event for event in prepared.events if isinstance(event, Notice)]
    if prompt.encoder_ids and measured:
        notices.append(_ENCODER_HAS_NO_LOGPROBS)
    if prompt.encoder_ids and request.prefill:
        notices.append(_PREFILL_IS_APART)

    if prompt.pictures and measured:
        notices.append(_IMAGES_HAVE_NO_LOGPROBS)
    if measured and prompt.ids and not (prompt.encoder_ids or prompt.pictures):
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
    """Tokenize the prompt as its request did. What follows it affects its ending and truncation."""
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
