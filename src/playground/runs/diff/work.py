"""Running a diff: the models read a text in step, and each block of logits is used and dropped."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

import numpy as np

from playground.client.fitting import fit_scoring
from playground.client.model_client import LogitSource, ModelClient
from playground.core.capabilities import Capabilities
from playground.core.diff import Compared, Diff, LogitBlock, TokenizedText, Vocabulary, Window
from playground.core.errors import ModelError, UsageError
from playground.core.events import Event, Progress, Status
from playground.core.limits import LONGEST_SCORED, MOST_PANES, check_length
from playground.core.messages import Message
from playground.core.notices import texts_of
from playground.core.params import Params
from playground.core.request import ModelRef, ScoreRequest
from playground.providers.windows import has_prompt
from playground.runs.diff.kl import FLOATS, RunningComparison, character_spans, measure_blocks
from playground.runs.diff.plan import (
    Plan,
    Reader,
    Reading,
    check_vocabulary,
    check_window,
    differences,
    no_logits,
    plan_reading,
    plan_windows,
    too_long,
)
from playground.wire.logprobs import piece_text

_LOGITS_IN_A_BLOCK = 2**21
_SHORTEN = "Shorten it, since a diff cuts no prompt."


def diff_request(text: str, prompt: str = "", system: str = "") -> ScoreRequest:
    """Return a text to compare on: by itself, or as the reply to a prompt."""
    if system and not prompt:
        raise UsageError("A system prompt needs a prompt after it. Give one, or leave it out.")
    if not prompt:
        return ScoreRequest.without_prompt("", text, {})
    opening = [Message.of("system", system)] if system else []
    return ScoreRequest("", (*opening, Message.of("user", prompt)), text=text)


class Differ:
    """Fills in `diff`. Cancelling it keeps the tokens that have been measured."""

    def __init__(
        self,
        client: ModelClient,
        models: Sequence[tuple[ModelRef, str]],
        request: ScoreRequest,
        window: int | None = None,
    ) -> None:
        """`models` has each model with its label, the reference first."""
        if not 2 <= len(models) <= MOST_PANES:
            raise UsageError(f"A diff takes a reference, and then 1 to {MOST_PANES - 1} models.")
        check_window(window)
        check_length(len(request.text), LONGEST_SCORED)
        if window and has_prompt(request):
            raise UsageError("A window cuts the text away from its prompt. Leave one of them out.")
        reference, *others = (Compared(str(model), label) for model, label in models)
        self.diff = Diff(reference, others, request.text, window=window)
        self.activity = "loading"
        self._client = client
        effort = request.params.get("reasoning_effort")  # it shapes the template
        params = Params(reasoning_effort=effort) if effort else Params()
        self._request = replace(request, params=params, may_be_cut=False)
        self._sources: dict[str, LogitSource] = {}
        self._models = {str(model): model for model, _ in models}

    @property
    def share_done(self) -> float:
        diff = self.diff
        done = (diff.count if each.error else len(each.same_top) for each in diff.models)
        return sum(done) / max(1, diff.count * len(diff.models))

    @property
    def progress_text(self) -> str:
        return f"{self.share_done:.0%} compared" if self.activity == "comparing" else self.activity

    async def run(self) -> None:
        """Raise `UsageError` if they cannot be compared. A model that fails gets an `error`."""
        for name, model in self._models.items():
            if (source := await self._logit_source(model)) is None:
                raise no_logits(name)
            self._sources[name] = source
        diff, in_turn = self.diff, self._client.limiter.sequential
        try:
            await self._compare([[each] for each in diff.models] if in_turn else [diff.models])
        except ModelError as error:
            for each in (diff.reference, *diff.models):
                if each.status is Status.CANCELLED:
                    _fail(each, f"The reference failed. {error.message}")
        finally:
            self.activity = ""

    async def _logit_source(self, model: ModelRef) -> LogitSource | None:
        try:
            return await self._client.logit_source(model)
        except ModelError as error:
            raise UsageError(f"{model}: {error.message}") from None

    async def _compare(self, rounds: Sequence[Sequence[Compared]]) -> None:
        diff, plan = self.diff, None
        for models in rounds:
            if self._client.limiter.sequential:
                await self._client.registry.make_room(self._models[diff.reference.model])
            self.activity = "loading"
            vocabulary, *loaded = await asyncio.gather(*map(self._load, (diff.reference, *models)))
            if isinstance(vocabulary, ModelError):
                raise vocabulary
            if plan is None:
                reference = await self._tokenize(diff.reference, vocabulary)
                diff.notices += reference.text.notices
                context_length = await self._shortest_context(vocabulary)
                plan = await asyncio.to_thread(self._plan, reference.text, context_length)
            ready = []
            for each, own in zip(models, loaded, strict=True):
                try:
                    ready.append((each, await self._prepare(each, own, reference, plan)))
                except ModelError as error:
                    _fail(each, error.message)
            if ready:
                await self._read(ready, reference, plan)
                await self._time([diff.reference, *(each for each, _ in ready)], reference.text)

    async def _prepare(
        self, compared: Compared, loaded: Vocabulary | ModelError, reference: Reader, plan: Plan
    ) -> Reading:
        """Give a model the tokens that it would get by itself, and note how they differ."""
        if isinstance(loaded, ModelError):
            raise loaded
        text = reference.text
        compared.notices += await asyncio.to_thread(
            check_vocabulary, compared.model, reference.vocabulary, loaded, text.ids[text.first :]
        )
        own = await self._tokenize(compared, loaded)
        compared.notices += (each for each in own.text.notices if each not in text.notices)
        compared.differences = await asyncio.to_thread(list, differences(reference, own))
        if own.text.prompt != text.prompt:
            compared.prompt = own.text.prompt
        return await asyncio.to_thread(plan_reading, text, own, plan)

    async def _load(self, compared: Compared) -> Vocabulary | ModelError:
        def note(event: Event) -> None:
            if isinstance(event, Progress) and event.status is not Status.WAITING:
                self.activity = event.status

        try:
            name = self._models[compared.model].name
            vocabulary = await self._sources[compared.model].vocabulary(name, note)
        except ModelError as error:
            return error
        compared.weight_bytes = vocabulary.weight_bytes
        return vocabulary

    async def _tokenize(self, compared: Compared, vocabulary: Vocabulary) -> Reader:
        model = self._models[compared.model]
        capabilities = await self._client.capabilities(model)
        request, notices = fit_scoring(replace(self._request, model=model.name), capabilities)
        try:
            text = await self._sources[compared.model].tokenize(request)
        except ModelError as error:  # a diff cuts no prompt, so --truncate is no help
            raise error.copy(how_to_truncate=_SHORTEN) from None
        if has_prompt(request) and len(text.ids) > vocabulary.context_length + 1:
            raise too_long(len(text.ids), vocabulary.context_length)
        return Reader(vocabulary, text._replace(notices=texts_of([*notices, *text.notices])))

    async def _shortest_context(self, reference: Vocabulary) -> int:
        """Return the context that all have. It needs no weights, since some may load later."""
        working = [self._models[each.model] for each in self.diff.models if not each.error]
        answers = await asyncio.gather(
            *map(self._client.capabilities, working), return_exceptions=True
        )
        known = (
            each.params["max_tokens"].high for each in answers if isinstance(each, Capabilities)
        )
        return int(min([reference.context_length, *known]))

    def _plan(self, text: TokenizedText, context_length: int) -> Plan:
        if not text.pieces:
            raise UsageError("The text has no tokens. Give some.")
        diff = self.diff
        plan = plan_windows(text, context_length, diff.window, has_prompt(self._request))
        spelt, spans = character_spans(text.pieces)
        diff.text, diff.prompt, diff.notices = spelt, text.prompt, diff.notices + plan.notices
        opened = spans[np.maximum(0, plan.starts - text.first), :1]
        diff.spans = np.hstack([spans[plan.places - text.first], opened]).tobytes()
        return plan

    async def _read(
        self, models: Sequence[tuple[Compared, Reading]], reader: Reader, plan: Plan
    ) -> None:
        vocabulary, text = reader

        def spell(token: int) -> str:
            return (
                piece_text(vocabulary.special.get(token, vocabulary.pieces[token]))
                or f"<token {token}>"
            )

        self.activity = "comparing"
        reference, rows = self.diff.reference, max(1, _LOGITS_IN_A_BLOCK // len(vocabulary.pieces))
        async with AsyncExitStack() as stack:

            def blocks_of(
                each: Compared, windows: Sequence[Window]
            ) -> AsyncGenerator[LogitBlock, None]:
                name = self._models[each.model].name
                blocks = self._sources[each.model].logits(name, windows, rows)
                stack.push_async_exit(aclosing(blocks))
                return blocks

            expected = blocks_of(reference, plan.windows)
            streams = {
                RunningComparison(each, spell, reading.compared): blocks_of(each, reading.windows)
                for each, reading in models
            }
            for start in range(0, len(plan.places), rows):
                if (blocks := await _next_blocks(expected, streams)) is None:
                    return
                tokens = [text.ids[place] for place in plan.places[start : start + rows]]
                logprobs, measured = await asyncio.to_thread(measure_blocks, *blocks, tokens)
                if len(reference.logprobs) == start * FLOATS.itemsize:  # not in a later round
                    reference.logprobs += np.array(logprobs, FLOATS).tobytes()
                for running, figures in measured.items():
                    running.keep(figures)
        for each in (reference, *(running.compared for running in streams)):
            each.status = Status.COMPLETED

    async def _time(self, models: Sequence[Compared], text: TokenizedText) -> None:
        """Time each model alone, so that it has all the cores."""
        self.activity = "timing"
        for each in models:
            if each.status is Status.COMPLETED and each.tokens_per_s is None:
                name = self._models[each.model].name
                each.tokens_per_s = await self._sources[each.model].decoding_rate(
                    name, text.ids[text.first :][:64]
                )


async def _next_blocks(
    reference: AsyncGenerator[LogitBlock, None],
    streams: dict[RunningComparison, AsyncGenerator[LogitBlock, None]],
) -> tuple[LogitBlock, dict[RunningComparison, LogitBlock]] | None:
    """Return every model's next block. One that fails is taken out of `streams`."""
    waits = [anext(stream) for stream in (reference, *streams.values())]
    first, *others = await asyncio.gather(*waits, return_exceptions=True)
    if isinstance(first, BaseException):
        raise first
    blocks = {}
    for running, block in zip(list(streams), others, strict=True):
        if isinstance(block, ModelError):
            _fail(running.compared, block.message)
            del streams[running]
        elif isinstance(block, BaseException):
            raise block
        else:
            blocks[running] = block
    return (first, blocks) if blocks else None


def _fail(compared: Compared, message: str) -> None:
    compared.status, compared.error = Status.FAILED, message
