"""Measures the rows a batch at a time, and keeps only their figures in memory."""

import asyncio
import codecs
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing
from itertools import islice

import numpy as np

from playground.client.model_client import LossSource, ModelClient
from playground.core.diff import Vocabulary
from playground.core.errors import UsageError
from playground.core.events import Event, Progress, Status
from playground.core.request import ModelRef
from playground.core.secrets import mask_keys
from playground.core.text import excerpt
from playground.core.training import MaskedRow, Recipe
from playground.runs.diff.kl import Distribution, kl_divergence
from playground.runs.loss.examples import Entry, Examples, split
from playground.runs.loss.record import (
    BITS,
    FIGURES,
    SPECIAL,
    TRAINED,
    Loss,
    LossRun,
    Reading,
    RowRecord,
    TokenChange,
)
from playground.runs.loss.store import TemporaryRows
from playground.sampling.sampler import Logits

_BATCH, _GIST, _DECIMALS = 64, 200, 5
_MOST_CHANGES, _NOTICEABLE = 10, 0.1
_LARGEST_KL = 1e6
Measured = dict[int, tuple[list[float], list[float]]]
"""For each row of a batch, the logprobs of its trained tokens, and any divergences."""


class LossMeter:
    """Fills in `run`. Cancelling it keeps the rows that have been measured."""

    def __init__(self, client: ModelClient, loss: Loss, examples: Examples, recipe: Recipe) -> None:
        self._client, self._loss, self._examples, self._recipe = client, loss, examples, recipe
        self._store = TemporaryRows()
        self.run = LossRun(loss, self._store)
        self.activity = "loading"
        self._models = [ModelRef.parse(each.model) for each in loss.variants]
        self._sources: list[LossSource] = []
        self._vocabularies: list[Vocabulary] = []
        self._alike: list[int] = []
        """The models that have the first one's vocabulary, and the first itself."""
        self._changes = [defaultdict[str, list[float]](lambda: [0, 0]) for _ in loss.variants]

    async def measure(self) -> None:
        """Raise `UsageError` for a model that cannot be measured, or `ModelError` if one fails."""
        await self._load()
        self.activity = ""
        try:
            for start in range(0, len(self._examples), _BATCH):
                await self._measure_batch(range(start, min(start + _BATCH, len(self._examples))))
            self._loss.status = Status.COMPLETED
        finally:
            self._sum_changes_up()

    async def _load(self) -> None:
        def show(event: Event) -> None:
            if isinstance(event, Progress) and event.status.is_loading:
                self.activity = event.status.value

        for model in self._models:
            if (source := await self._client.loss_source(model)) is None:
                raise UsageError(
                    f"{model} is on a server, which does not show how a trainer would read a row. "
                    "Name its checkpoint, its adapter or its GGUF."
                )
            self._sources.append(source)
        pairs = zip(self._sources, self._models, strict=True)
        self._vocabularies = await asyncio.gather(*(s.vocabulary(m.name, show) for s, m in pairs))
        first = self._vocabularies[0].pieces
        for at, own in enumerate(self._vocabularies):
            # Either may be padded, or have tokens that were added in training.
            if all(a == b or not (a and b) for a, b in zip(first, own.pieces, strict=False)):
                self._alike.append(at)

    async def _measure_batch(self, rows: range) -> None:
        entries = await asyncio.to_thread(self._examples.read, rows)
        given = [entry.example for entry in entries if entry.example]
        masks = []
        for source, model in zip(self._sources, self._models, strict=True):
            own = iter(await source.mask(model.name, given, self._recipe))
            masks.append([next(own) if entry.example else MaskedRow() for entry in entries])
        shared = [
            at
            for at, row in enumerate(masks[0])
            if row.trained and len(self._alike) > 1
            if all(masks[each][at][:2] == row[:2] for each in self._alike)
        ]
        measured = await self._measure_together(masks[0], shared)
        for variant, own_masks in enumerate(masks):
            rest = [
                at
                for at, row in enumerate(own_masks)
                if row.trained and at not in measured[variant]
            ]
            measured[variant] |= await self._measure_alone(variant, own_masks, rest)
        # Without a pause, so that a stop finds each model with the same rows.
        for at, entry in enumerate(entries):
            readings = [
                self._reading(v, own[at], *measured[v].get(at, ([], [])))
                for v, own in enumerate(masks)
            ]
            self._keep(rows[at], entry, readings)

    async def _measure_alone(
        self, variant: int, masks: Sequence[MaskedRow], rows: list[int]
    ) -> Measured:
        rows = sorted(rows, key=lambda at: [*masks[at].ids])
        asked = self._models[variant].name, [masks[at] for at in rows]
        values = iter(await self._sources[variant].trained_logprobs(*asked) if rows else ())
        return {at: ([*islice(values, len(masks[at].trained))], []) for at in rows}

    async def _measure_together(
        self, masks: Sequence[MaskedRow], rows: list[int]
    ) -> list[Measured]:
        """Have the models that share a vocabulary read some rows in step, and compare them."""
        measured: list[Measured] = [{} for _ in self._models]
        rows = sorted(rows, key=lambda at: [*masks[at].ids])
        async with AsyncExitStack() as stack:
            streams = [
                await stack.enter_async_context(
                    aclosing(self._logits(each, [masks[at] for at in rows]))
                )
                for each in self._alike * bool(rows)
            ]
            for at in rows:
                for each in self._alike:
                    measured[each][at] = [], []
                for place in masks[at].trained:
                    logits = [await anext(stream) for stream in streams]
                    figures = await asyncio.to_thread(_compare, logits, masks[at].ids[place])
                    for each, (logprob, kl) in zip(self._alike, figures, strict=True):
                        measured[each][at][0].append(logprob)
                        measured[each][at][1].extend([kl] * bool(each))
        return measured

    async def _logits(
        self, variant: int, rows: Sequence[MaskedRow]
    ) -> AsyncGenerator[Logits, None]:
        blocks = self._sources[variant].trained_logits(self._models[variant].name, rows)
        async with aclosing(blocks):
            async for block in blocks:
                for row in np.frombuffer(block.data, np.float32).reshape(-1, block.width):
                    yield row

    def _reading(
        self, variant: int, row: MaskedRow, logprobs: list[float], kl: list[float]
    ) -> Reading:
        vocabulary, trained = self._vocabularies[variant], {*row.trained}
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        texts = [
            decoder.decode(vocabulary.special.get(t) or b"".join(vocabulary.pieces[t : t + 1]))
            for t in row.ids
        ]
        return Reading(
            mask_keys("".join(texts)),
            [*map(len, texts)],
            [
                TRAINED * (at in trained) + SPECIAL * (t in vocabulary.special)
                for at, t in enumerate(row.ids)
            ],
            [round(each, _DECIMALS) if math.isfinite(each) else None for each in logprobs],
            [round(min(each, _LARGEST_KL), _DECIMALS + 2) for each in kl],
            {problem: mask_keys(detail) for problem, detail in row.problems.items()},
        )

    def _keep(self, row: int, entry: Entry, readings: list[Reading]) -> None:
        for variant, reading in zip(self._loss.variants, readings, strict=True):
            reading.problems |= self._examples.problems(row, entry)
            for problem, detail in reading.problems.items():
                variant.examples.setdefault(problem, (row, detail))
        _, prompt, answer = split(entry.example) if entry.example else (None, "", "")
        gists = (excerpt(mask_keys(each), _GIST) for each in (prompt, answer))
        self._store.add(RowRecord(entry.line, next(gists), next(gists), readings).packed())
        for at, (variant, reading) in enumerate(zip(self._loss.variants, readings, strict=True)):
            losses = reading.losses
            means = (
                sum(each) / len(each) if each else math.nan
                for each in (losses.values(), reading.kl)
            )
            figures = (*means, len(losses), sum(BITS[each] for each in reading.problems))
            variant.figures += np.array([figures], FIGURES).tobytes()
            if reading.kl:
                spans, before = reading.spans, readings[0].losses
                for place, loss in losses.items():
                    if math.isfinite(change := loss - before[place]):
                        total = self._changes[at][reading.text[slice(*spans[place])]]
                        total[:] = total[0] + 1, total[1] + change

    def _sum_changes_up(self) -> None:
        for variant, changes in zip(self._loss.variants, self._changes, strict=True):
            ranked = sorted(changes.items(), key=lambda each: each[1][1])
            every = [TokenChange(text, int(n), total / n) for text, (n, total) in ranked if text]
            variant.learnt = [each for each in every if each.change < -_NOTICEABLE][:_MOST_CHANGES]
            variant.forgot = [each for each in every[::-1] if each.change > _NOTICEABLE][
                :_MOST_CHANGES
            ]


def _compare(logits: Sequence[Logits], token: int) -> list[tuple[float, float]]:
    """Return each model's logprob of a token, and its divergence from the first."""
    first, *others = every = [*map(Distribution.of, logits)]
    divergences = [0.0]
    for own in others:
        size = len(own.logprobs)
        reference = first if size >= len(first.logprobs) else Distribution.of(logits[0][:size])
        divergences.append(kl_divergence(reference, own))
    return [(each.logprob(token), kl) for each, kl in zip(every, divergences, strict=True)]
