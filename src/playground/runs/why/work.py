"""Measuring an attribution: scoring one reply after its prompt, with parts of that cut out."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import cast

from playground.analysis.fields import fields_of
from playground.analysis.sources import sources_of, spans_of, still_read, without
from playground.client.model_client import ModelClient
from playground.client.rescoring import prompt_cut, request_to_score
from playground.core.attribution import Ablation, Attribution, Cut, ScoredToken, Unit
from playground.core.conversation_tree import Turn
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.events import Event, Progress, Status
from playground.core.limits import MOST_SOURCES
from playground.core.messages import PartKind
from playground.core.notices import texts_of
from playground.core.params import EFFORT, Params
from playground.core.reply import Reply
from playground.core.request import BaseRequest, Mode, ModelRef
from playground.core.token_place import ANSWER, REASONING, section_tokens
from playground.runs.why.search import first_groups, most_cuts, rounds

NEEDS_THE_PROMPT = "That needs the whole prompt, which this file did not hold. Run why again."
_IN_A_BATCH, _AT_ONCE = 64, 4
_NO_REASONING = "The answer is scored without the reasoning that came before it."
_AFTER_REASONING = (
    "The reasoning is explained with the answer, and can carry a source's effect on it. If nothing "
    "moves a word of the answer, select where the reasoning first has that word."
)
_READS_ALL = "Shorten the prompt or the reply, or use a model with a longer context."
_UNRATED = "The model gives no probability for some of the reply, so its total is not known."


def attribution_for(turn: Turn, model: ModelRef, by: Unit, exhaustive: bool = False) -> Attribution:
    """Return the turn's attribution under this model and unit, or else a new one. It blocks."""
    reply = turn.reply
    if reply.running:
        raise UsageError("This reply is still being written. Wait for it, or cancel it.")
    if not (reply.tokens or reply.tool_calls):
        raise UsageError("This reply has no answer to explain.")
    own = (each for each in turn.attributions if (each.model, each.by) == (str(model), by))
    if found := next((each for each in own if each.sources), None):
        return found
    if any(each.partial for each in turn.attributions):
        raise UsageError(NEEDS_THE_PROMPT)
    sources = sources_of(reply.request, by)
    if cut := prompt_cut(reply):
        sources = [*still_read(reply.request, sources, cut)]
    if not sources:
        raise UsageError("This text has no prompt before it, so there is nothing to cut.")
    if len(sources) > MOST_SOURCES:
        raise UsageError(
            f"The prompt has {len(sources):,} {by}s, and the limit is {MOST_SOURCES:,}. Cut it by "
            "paragraph or by message."
        )
    request = request_to_score(reply, model)
    about_reasoning = _AFTER_REASONING if request.written else _NO_REASONING
    notices = [about_reasoning] if request.reasoning else []
    groups = first_groups(sources, exhaustive)
    return Attribution(str(model), by, sources, groups, notices=notices)


class Attributor:
    """Measures what an attribution lacks. Cancelling it keeps what has been measured."""

    def __init__(self, client: ModelClient, reply: Reply, attribution: Attribution) -> None:
        self.attribution = attribution
        self.on_change: Callable[[], object] = lambda: None
        self.error: ModelError | None = None
        self.done = self.total = 0
        self.loading: Status | None = None
        self._client = client
        self._model = ModelRef.parse(attribution.model)
        self._cut, self._was_to_cut = prompt_cut(reply), reply.request.may_be_cut
        request = request_to_score(reply, self._model)
        params = {name: value for name, value in request.params.items() if name == EFFORT}
        # Build the request as `score` does, so that an effect is the gap between two scores.
        self._request = replace(
            request,
            model=self._model.name,
            params=cast(Params, {**params, "top_n": 1}),
            of_a_reply=bool(request.written) and _ends_in_space(request),
            # Reasoning that is read and not scored would hide the effect of what it repeats.
            reasoning="",
            # Cutting each prompt to fit would let older text in, in place of a source.
            may_be_cut=False,
        )

    async def is_free(self) -> bool:
        """Return whether the model runs here, so that scoring costs only time."""
        return await self._client.is_local(self._model)

    @property
    def most_requests(self) -> int:
        """The most requests that `run` sends to a server by itself."""
        return most_cuts(self.attribution) + (0 if self.attribution.tokens else 1)

    @property
    def progress_text(self) -> str:
        if self.loading or not self.total:
            return self.loading or "scoring the reply"
        return f"{self.done:,} of {self.total:,} cuts"

    async def run(self, steps: Iterable[Sequence[Cut]] | None = None) -> None:
        """Measure the rounds of cuts in `steps`, or all by default. A failure goes into `error`."""
        attribution, is_free = self.attribution, await self.is_free()
        before = Status.COMPLETED if steps is None else attribution.status
        attribution.status, attribution.error = Status.CANCELLED, ""
        self.done = self.total = 0
        try:
            if not attribution.tokens:
                await self._score_whole_prompt()
            for cuts in rounds(attribution, searches=is_free) if steps is None else steps:
                self.total += len(cuts)
                self.on_change()
                await (self._in_batches(cuts) if is_free else self._one_by_one(cuts))
            attribution.status = Status.CANCELLED if before is Status.FAILED else before
        except* ModelError as errors:
            self.error = ModelError.wrap(errors.exceptions[0])
            attribution.status, attribution.error = Status.FAILED, self.error.message
        finally:
            self.loading = None
            self.on_change()

    async def _score_whole_prompt(self) -> None:
        attribution = self.attribution
        score = await self._client.start(self._empty_score(()), self._note_event).wait()
        if score.error and self._was_to_cut:
            raise score.error.copy(how_to_truncate=_READS_ALL)
        if score.error:
            raise score.error
        if not (tokens := _tokens_of(score)):
            raise ModelError(ErrorKind.INVALID_REQUEST, "This model scored none of the reply.")
        unrated = [_UNRATED] if any(token.logprob is None for token in tokens) else []
        attribution.notices += [*texts_of(score.notices), *unrated]
        attribution.tokens, attribution.fields = tokens, _fields_of(score, tokens)

    async def _in_batches(self, cuts: Sequence[Cut]) -> None:
        for at in range(0, len(cuts), _IN_A_BATCH):
            scores = {self._empty_score(cut): cut for cut in cuts[at : at + _IN_A_BATCH]}

            def ended(score: Reply, scores: dict[Reply, Cut] = scores) -> None:
                self._note_score(scores[score], score)

            await self._client.score_batch(list(scores), ended, self._note_event)
            if error := next((score.error for score in scores if score.error), None):
                raise error

    async def _one_by_one(self, cuts: Sequence[Cut]) -> None:
        waiting = iter(cuts)

        async def send() -> None:
            for cut in waiting:
                self._note_score(
                    cut, score := await self._client.start(self._empty_score(cut)).wait()
                )
                if score.error:
                    raise score.error

        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(send())

    def _empty_score(self, cut: Cut) -> Reply:
        request = without(self._request, spans_of(self.attribution.sources, cut)).without(self._cut)
        if _ends_in_space(request) and not request.of_a_reply:
            request = replace(request, written=None)  # that space is scored with the text
        return Reply(self._model, request)

    def _note_score(self, cut: Cut, score: Reply) -> None:
        if score.status is Status.COMPLETED:
            logprobs = _aligned(_tokens_of(score), self.attribution.tokens)
            self.attribution.ablations.append(Ablation(cut, logprobs))
            self.done += 1
            self.on_change()

    def _note_event(self, event: Event) -> None:
        if isinstance(event, Progress):
            is_loading = event.status in (Status.DOWNLOADING, Status.LOADING)
            self.loading = event.status if is_loading else None
            self.on_change()


def _ends_in_space(request: BaseRequest) -> bool:
    prompt = request.messages[-1].text if request.mode is Mode.COMPLETION else ""
    return (prompt + request.prefill).endswith(" ")


def _tokens_of(score: Reply) -> list[ScoredToken]:
    sections = {call: number for number, call in enumerate(score.tool_calls, 1)}
    return [
        ScoredToken(
            token.as_written,
            token.logprob,
            sections.get(part, REASONING if part.kind is PartKind.REASONING else ANSWER),
        )
        for part in score.parts
        for token in part.tokens()
    ]


def _fields_of(score: Reply, tokens: Sequence[ScoredToken]) -> list[tuple[str, int, int]]:
    fields = []
    for section, name in enumerate(["", *(call.name for call in score.tool_calls)]):
        places = [at for at, token in enumerate(tokens) if token.section == section]
        prefill = score.request.prefill if section == ANSWER else ""
        found = fields_of(section_tokens(score, section), prefill)
        fields += [(name + each.path, places[each.first], places[each.last] + 1) for each in found]
    return fields


def _aligned(own: Sequence[ScoredToken], whole: Sequence[ScoredToken]) -> list[float | None]:
    """Return a logprob for each token of `whole`. A cut can change how the reply is tokenized."""
    if [token.text for token in own] == [token.text for token in whole]:
        return [token.logprob for token in own]
    texts = ("".join(token.text for token in tokens).lstrip() for tokens in (own, whole))
    if len(set(texts)) > 1:
        return [None] * len(whole)
    # Counted from the end, since a space that ends a prompt is moved to the reply's start.
    ends = list(accumulate((len(token.text) for token in reversed(whole)), initial=0))
    logprobs: list[float | None] = [0.0] * len(whole)
    end = 0
    for token in reversed(own):
        at = max(0, len(whole) - bisect_right(ends, end))
        so_far, end = logprobs[at], end + len(token.text)
        logprobs[at] = None if so_far is None or token.logprob is None else so_far + token.logprob
    return logprobs
