"""Measuring an attribution: scoring one reply after its prompt, with parts of that cut out."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import cast

from playground.analysis.fields import fields_of
from playground.analysis.sources import sentence_starts, sources_of, spans_of, still_read, without
from playground.client.model_client import ModelClient
from playground.client.rescoring import prompt_cut, request_to_score
from playground.core.attribution import Ablation, Attribution, Cut, Rival, ScoredToken, Unit
from playground.core.conversation_tree import Turn
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.events import Event, Progress, Status
from playground.core.limits import MOST_SOURCES
from playground.core.messages import PartKind
from playground.core.notices import texts_of
from playground.core.params import MODEL_PARAMS, Params
from playground.core.reply import Reply
from playground.core.request import BaseRequest, Mode, ModelRef, ScoreRequest
from playground.core.token_place import ANSWER, REASONING, section_tokens
from playground.runs.why.focus import (
    Excerpt,
    find_text,
    rival_logprobs,
    rival_request,
    tool_name_in,
)
from playground.runs.why.search import first_fine_groups, first_groups, most_cuts, rounds

NEEDS_THE_PROMPT = "That needs the whole prompt, which this file did not hold. Run why again."
_IN_A_BATCH, _AT_ONCE, _MOST_FINE_AT_ONCE = 64, 4, 32
_NO_REASONING = "The answer is scored without the reasoning that came before it."
_AFTER_REASONING = (
    "The reasoning is explained with the answer, and can carry a source's effect on it. If nothing "
    "moves a word of the answer, select where the reasoning first has that word."
)
_READS_ALL = "Shorten the prompt or the reply, or use a model with a longer context."
_UNRATED = "The model gives no probability for some of the reply, so its total is not known."


async def attribution_for(
    client: ModelClient,
    turn: Turn,
    model: ModelRef,
    by: Unit,
    exhaustive: bool = False,
    rival: Rival | None = None,
) -> Attribution:
    """Return the turn's attribution under this model and unit, or else a new one.

    One with a rival is always new, since each cut has to be measured for that too.
    """
    reply = turn.reply
    if reply.running:
        raise UsageError("This reply is still being written. Wait for it, or cancel it.")
    if not (reply.tokens or reply.tool_calls):
        raise UsageError("This reply has no answer to explain.")
    own = (each for each in turn.attributions if (each.model, each.by) == (str(model), by))
    if not rival and (
        found := next((each for each in own if each.sources and not each.rival), None)
    ):
        return found
    if any(each.partial for each in turn.attributions):
        raise UsageError(NEEDS_THE_PROMPT)
    tokens = await _prompt_tokens(client, reply, model) if by is Unit.TOKEN else ()
    found = await asyncio.to_thread(_new_attribution, reply, model, by, exhaustive, tokens)
    found.rival = rival
    return found


async def _prompt_tokens(client: ModelClient, reply: Reply, model: ModelRef) -> list[str]:
    request = replace(reply.request.continuing(None), model=model.name)
    try:
        prompt = await client.prompt_tokens(Reply(model, request), False)
    except ModelError as error:
        raise UsageError(error.message) from None
    if prompt is None:
        raise UsageError(f"{model} does not show a prompt's tokens. Split it by word.")
    return [token.text for token in prompt.tokens]


def _new_attribution(
    reply: Reply, model: ModelRef, by: Unit, exhaustive: bool, tokens: Sequence[str]
) -> Attribution:
    sources = sources_of(reply.request, by, tokens)
    if cut := prompt_cut(reply):
        sources = [*still_read(reply.request, sources, cut)]
    if not sources and by is Unit.REGION:
        raise UsageError("This prompt has no image whose regions could be covered.")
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
    sentences = sentence_starts(reply.request, sources) if by.is_fine else []
    is_coarse = sentences and not exhaustive and len(sources) > _MOST_FINE_AT_ONCE
    groups = (
        first_fine_groups(sources, sentences)
        if is_coarse
        else first_groups(sources, exhaustive or by is Unit.REGION)
    )
    return Attribution(str(model), by, sources, groups, notices=notices, sentences=sentences)


class Attributor:
    """Measures what an attribution lacks. Cancelling it keeps what has been measured."""

    def __init__(
        self,
        client: ModelClient,
        reply: Reply,
        attribution: Attribution,
        wanted: Excerpt | str | None = None,
    ) -> None:
        """`wanted` is what to select once the reply is scored. An empty text is all of it."""
        self._reply, self._wanted = reply, wanted
        self.attribution = attribution
        self.on_change: Callable[[], object] = lambda: None
        self.error: ModelError | UsageError | None = None
        self.done = self.total = 0
        self.loading: Status | None = None
        self._client = client
        self._model = ModelRef.parse(attribution.model)
        self._cut, self._was_to_cut = prompt_cut(reply), reply.request.may_be_cut
        request = request_to_score(reply, self._model)
        params = {name: value for name, value in request.params.items() if name in MODEL_PARAMS}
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
        count = most_cuts(self.attribution) + (0 if self.attribution.tokens else 1)
        return count * (2 if self.attribution.rival else 1)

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
        except* (ModelError, UsageError) as errors:
            self.error = cast(ModelError | UsageError, errors.exceptions[0])
            attribution.status, attribution.error = Status.FAILED, str(self.error)
        finally:
            self.loading = None
            self.on_change()

    async def _score_whole_prompt(self) -> None:
        attribution = self.attribution
        score = await self._client.start(
            self._empty_score((), self._request), self._note_event
        ).wait()
        if score.error and self._was_to_cut:
            raise score.error.copy(how_to_truncate=_READS_ALL)
        if score.error:
            raise score.error
        if not (tokens := _tokens_of(score)):
            raise ModelError(ErrorKind.INVALID_REQUEST, "This model scored none of the reply.")
        attribution.is_noisy = not (await self._client.capabilities(self._model)).is_precise
        span = self._selection(tokens)
        if attribution.rival:
            attribution.rival = await self._placed(attribution.rival, tokens, span)
        attribution.selected = (span.start, span.stop) if span else None
        unrated = [_UNRATED] if any(token.logprob is None for token in tokens) else []
        attribution.notices += [*texts_of(score.notices), *unrated]
        attribution.tokens, attribution.fields = tokens, _fields_of(score, tokens)

    def _selection(self, tokens: Sequence[ScoredToken]) -> range | None:
        if self._wanted is None:
            return tool_name_in(self._reply, tokens)
        if isinstance(self._wanted, Excerpt):
            return self._wanted.among(tokens)
        return find_text(self._wanted, tokens) if self._wanted else None

    async def _placed(
        self, rival: Rival, tokens: Sequence[ScoredToken], span: range | None
    ) -> Rival:
        """Return a rival with its place, and with its logprob after the whole prompt."""
        if span is None:
            raise UsageError(f'Select the text that "{rival.text}" would take the place of.')
        own = "".join(tokens[at].text for at in span)
        text = rival.text if rival.text[0].isspace() else own[: -len(own.lstrip())] + rival.text
        if text == own:
            raise UsageError(
                f'"{own.strip()}" is what the reply has. Weigh it against another text.'
            )
        request = rival_request(self._request, tokens, span.start, text)
        score = await self._client.start(self._empty_score((), request)).wait()
        if score.error:
            raise score.error
        if not (logprobs := rival_logprobs(_tokens_of(score), tokens, span.start, text)):
            raise UsageError(
                f'"{rival.text}" would share a token with the text around it, so the two cannot be '
                "weighed. Select whole words."
            )
        return Rival(text, (span.start, span.stop), sum(logprobs), logprobs)

    async def _in_batches(self, cuts: Sequence[Cut]) -> None:
        size = 1 if self.attribution.by is Unit.REGION else _IN_A_BATCH  # each has its own image
        for at in range(0, len(cuts), size):
            own = {cut: await self._made(cut) for cut in cuts[at : at + size]}
            scores = {score: (cut, pair) for cut, pair in own.items() for score in pair}

            def ended(score: Reply, of: dict[Reply, tuple[Cut, list[Reply]]] = scores) -> None:
                self._note_scores(*of[score])

            await self._client.score_batch(list(scores), ended, self._note_event)
            if error := next((score.error for score in scores if score.error), None):
                raise error

    async def _one_by_one(self, cuts: Sequence[Cut]) -> None:
        waiting = iter(cuts)

        async def send() -> None:
            for cut in waiting:
                for score in (scores := await self._made(cut)):
                    if error := (await self._client.start(score).wait()).error:
                        raise error
                self._note_scores(cut, scores)

        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(send())

    async def _made(self, cut: Cut) -> list[Reply]:
        if self.attribution.by is Unit.REGION:  # covering an image takes a moment
            return await asyncio.to_thread(self._empty_scores, cut)
        return self._empty_scores(cut)

    def _empty_scores(self, cut: Cut) -> list[Reply]:
        """Return the score of the reply, and then that of any rival."""
        rival, requests = self.attribution.rival, [self._request]
        if rival and rival.tokens:
            tokens = self.attribution.tokens
            requests.append(rival_request(self._request, tokens, rival.tokens[0], rival.text))
        return [self._empty_score(cut, request) for request in requests]

    def _empty_score(self, cut: Cut, whole: ScoreRequest) -> Reply:
        request = without(whole, spans_of(self.attribution.sources, cut)).without(self._cut)
        if _ends_in_space(request) and not request.of_a_reply:
            request = replace(request, written=None)  # that space is scored with the text
        return Reply(self._model, request)

    def _note_scores(self, cut: Cut, scores: Sequence[Reply]) -> None:
        if all(score.status is Status.COMPLETED for score in scores):
            tokens, rival, (own, *others) = self.attribution.tokens, self.attribution.rival, scores
            theirs = None
            if rival and rival.tokens:
                found = rival_logprobs(_tokens_of(others[0]), tokens, rival.tokens[0], rival.text)
                theirs = sum(found) if found else None
            self.attribution.ablations.append(
                Ablation(cut, _aligned(_tokens_of(own), tokens), theirs)
            )
            self.done += 1
            self.on_change()

    def _note_event(self, event: Event) -> None:
        if isinstance(event, Progress):
            is_loading = event.status.is_loading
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
