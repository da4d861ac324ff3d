"""Reads each model's lens, and then fills its maps column by column."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from playground.client.fitting import fit_request
from playground.client.model_client import ModelClient
from playground.config.folders import cache_folder
from playground.core import layers as ask
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, Progress, Status
from playground.core.layers import Located, Named, States, Text
from playground.core.notices import Code
from playground.core.reply import Reply
from playground.core.request import ModelRef, Request
from playground.core.steering import vectors_in
from playground.core.text import excerpt, shared_length
from playground.providers.control_vectors import write_patch
from playground.runs.layers.alignment import align
from playground.runs.layers.record import Layers, Lens, Patching

MOST_MAPPED = 4096
_PLACES_AT_ONCE = 64


class Asked(NamedTuple):
    target: Named | None = None
    versus: Named | None = None
    source: Request | None = None
    """The prompt to patch from."""
    from_first: bool = False
    """Whether to patch the first model's states into the others."""
    has_map: bool = False


class _Found(NamedTuple):
    target: Named
    versus: int | None
    states: NDArray[np.float32]
    rounding: float


class LayerStudy:
    def __init__(self, client: ModelClient, unsent: Sequence[Reply], asked: Asked) -> None:
        self.record = Layers([Lens(str(each.model), each.label) for each in unsent])
        self.activity, self.done, self.total = "", 0, 0
        self.errors: list[ModelError] = []
        self._client, self._asked = client, asked
        self._requests = [
            each.request if isinstance(each.request, Request) else each.request.continuing(None)
            for each in unsent
        ]
        self._found: dict[int, _Found] = {}

    async def run(self) -> None:
        steps: list[Callable[[int, Lens], Any]] = [self._read_lens, self._patch]
        for step in steps + [self._map] * self._asked.has_map:
            for at, lens in enumerate(self.record.lenses):
                try:
                    if at in self._found or step == self._read_lens:
                        await step(at, lens)
                except ModelError as error:
                    self.errors.append(error)
                    lens.error = lens.error or error.message
        self.record.status = Status.FAILED if self.errors else Status.COMPLETED

    async def _read_lens(self, at: int, lens: Lens) -> None:
        self.activity = "the lens"
        first = self._found.get(0)
        target, versus = self._asked.target or (first and first.target), self._asked.versus
        request, located = await self._locate(lens, self._requests[at], [target, versus])
        lens.text = Text(located.ids, vectors_in(request.params))
        lens.tokens, lens.prompt, lens.notices = located.texts, located.prompt, located.notices
        wanted, rival = located.tokens[0].id if target else None, versus and located.tokens[-1]
        reading = await self._one(lens.model, ask.ReadLens(lens.text, wanted, rival and rival.id))
        if rival and rival.id == reading.target.id:
            problem = f'The target and --versus both begin with the token "{rival.text}".'
            raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Put that into --prefill.")
        lens.layers, lens.target = reading.layers, reading.target.text
        lens.versus, states = rival and rival.text, _array(reading.states)[:, 0]
        self._found[at] = _Found(reading.target, rival and rival.id, states, reading.rounding)
        end = lens.layers[-1]
        if end.rank > len(end.top) and f" {lens.target}" in (each.text for each in end.top):
            lens.notices.append(f'With a space before it, " {lens.target}" is likelier.')
        if first and (why := self._why_apart(at)):
            lens.notices.append(f"Its states cannot be compared with the first model's: {why}.")
        elif first:
            sizes = np.maximum(np.linalg.norm(first.states, axis=1), 1e-30)
            lens.distances = (np.linalg.norm(states - first.states, axis=1) / sizes).tolist()

    def _why_apart(self, at: int) -> str:
        lenses = self.record.lenses
        if self._found[at].states.shape != self._found[0].states.shape:
            return "they have other sizes"
        return "" if lenses[at].tokens == lenses[0].tokens else "they read other tokens"

    async def _locate(
        self, lens: Lens, request: Request, tokens: Sequence[Named | None]
    ) -> tuple[Request, Located]:
        model = ModelRef.parse(lens.model)
        able = await self._client.capabilities(model)
        if not able.shows_layers:
            raise ModelError(ErrorKind.INVALID_REQUEST, ask.NEEDS_TRANSFORMERS)
        request, notices = fit_request(replace(request, model=model.name), able)
        located = await self._one(lens.model, ask.Locate(request, [*filter(None, tokens)]))
        located.notices[:0] = (str(n) for n in notices if n.code is not Code.PARAMETER_LEFT_OUT)
        return request, located

    async def _patch(self, at: int, lens: Lens) -> None:
        if (patching := await self._plan_patching(at, lens)) is None:
            return
        lens.patching, found = patching, self._found[at]
        patching.rounding = found.rounding
        assert found.target.id is not None
        # Before the prompts first differ, one model's states are the same in both.
        same = 0 if self._asked.from_first else shared_length(lens.text.ids, patching.text.ids)
        patching.columns = {place: [patching.own] * (len(lens.layers) - 1) for place in range(same)}
        pairs = [(a, b) for a, b in enumerate(patching.places) if a >= same and b is not None][::-1]
        self.activity, self.done, self.total = "patching", 0, len(pairs)
        for start in range(0, len(pairs), _PLACES_AT_ONCE):
            places, sources = zip(*pairs[start : start + _PLACES_AT_ONCE], strict=True)
            states = await self._one(patching.model, ask.ReadStates(patching.text, [*sources]))
            question = ask.Patch(lens.text, places, states, found.target.id, found.versus)
            async with aclosing(self._ask(lens.model, question)) as columns:
                async for column in columns:
                    if not np.isfinite(column.effects).all():
                        raise _no_figure()
                    patching.add(column.place, column.effects)
                    self.done += 1

    async def _plan_patching(self, at: int, lens: Lens) -> Patching | None:
        asked, found, first = self._asked, self._found[at], self.record.lenses[0]
        if not (asked.source or (asked.from_first and at and 0 in self._found)):
            return None
        _check_length(lens.tokens)
        own, places = _figure(lens.layers, lens.versus), range(len(lens.tokens))
        if asked.source is None:
            if why := self._why_apart(at):
                problem = f"It cannot take the first model's states: {why}."
                raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Name a model and its base.")
            source, name = _figure(first.layers, first.versus), first.label or first.model
            return Patching(own, source, name, first.model, first.text, first.tokens, [*places])
        request = replace(asked.source, params=self._requests[at].params)
        _, located = await self._locate(lens, request, [])
        _check_length(located.texts)
        text, paired = Text(located.ids, lens.text.vectors), align(lens.text.ids, located.ids)
        _check_alignment(lens, located, paired)
        other = await self._one(lens.model, ask.ReadLens(text, found.target.id, found.versus))
        name = f'"{excerpt(request.messages[-1].text, 80)}"'
        source = _figure(other.layers, lens.versus)
        return Patching(own, source, name, lens.model, text, located.texts, paired)

    async def _map(self, at: int, lens: Lens) -> None:
        _check_length(lens.tokens)
        self.activity, self.done, self.total = "the map", 0, len(lens.tokens)
        async with aclosing(self._ask(lens.model, ask.MapLens(lens.text))) as columns:
            async for column in columns:
                lens.columns[column.place], self.done = column.top, self.done + 1

    def _ask(self, model: str, question: ask.Question) -> AsyncGenerator[Any, None]:
        activity = self.activity

        def show(event: Event) -> None:
            if isinstance(event, Progress):
                is_loading = event.status.is_loading
                self.activity = event.status.value if is_loading else activity

        return self._client.ask_layers(ModelRef.parse(model), question, show)

    async def _one(self, model: str, question: ask.Question) -> Any:
        (answer,) = [each async for each in self._ask(model, question)]
        return answer


async def save_patch(client: ModelClient, lens: Lens, layer: int, place: int) -> Path:
    """Write one cell of a map as a file that `steer` takes, and return its path."""
    assert lens.patching
    patching, states = lens.patching, []
    sides = (lens.model, lens.text, place), (patching.model, patching.text, patching.places[place])
    for model, text, at in sides:
        assert at is not None
        answers = client.ask_layers(ModelRef.parse(model), ask.ReadStates(text, [at]))
        states += [_array(each)[layer, 0] async for each in answers]
    return write_patch(
        cache_folder() / "patches", lens.text.ids, layer, place, states[1] - states[0]
    )


def _array(states: States) -> NDArray[np.float32]:
    return np.frombuffer(states.data, np.float32).reshape(states.shape)


def _figure(layers: Sequence[ask.Layer], versus: str | None) -> float:
    own, rival = layers[-1].logprob, 0 if versus is None else layers[-1].versus_logprob
    if own is None or rival is None:
        raise _no_figure()
    return own - rival


def _no_figure() -> ModelError:
    problem = "The model rules this token out, so patching has no figure for it."
    return ModelError(ErrorKind.INVALID_REQUEST, problem, "Choose another.")


def _check_length(tokens: Sequence[str]) -> None:
    if len(tokens) > MOST_MAPPED:
        problem = f"A map has at most {MOST_MAPPED:,} tokens, and this has {len(tokens):,}."
        raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Cut the prompt with shrink first.")


def _check_alignment(lens: Lens, source: Located, places: Sequence[int | None]) -> None:
    if source.ids == lens.text.ids:
        problem = "The second prompt is the same as the first."
        raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Change a word of it.")
    if places[-1] != len(source.ids) - 1:
        at = shared_length(lens.text.ids, source.ids)
        ours, theirs = (excerpt("".join(each[at:]), 40) for each in (lens.tokens, source.texts))
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f'The prompts cannot be aligned: from token {at} on, one has "{ours}" in '
            f'{len(places) - at} tokens, and the other "{theirs}" in {len(source.ids) - at}.',
            "End both with the same words.",
        )
    if len(source.ids) != len(places):
        left = "".join(text for text, at in zip(lens.tokens, places, strict=True) if at is None)
        lens.notices.append(
            f"The prompts have {len(places):,} and {len(source.ids):,} tokens, and are aligned "
            "where they agree." + f' "{excerpt(left, 40)}" has no counterpart.' * bool(left)
        )
