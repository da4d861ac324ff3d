"""Answers the questions of `core.layers` for a transformers model."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Protocol

import torch
from torch import Tensor

from playground.core import layers
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Alternative
from playground.core.layers import Answer, Layer, Named, States, Text
from playground.core.text import shared_length
from playground.providers.control_vectors import load_steering
from playground.providers.local.decoding.kv_cache import MOST_ROWS
from playground.providers.local.interface import Backend
from playground.providers.local.transformers.batch import can_crop
from playground.providers.local.transformers.patching import Patcher
from playground.providers.local.transformers.residual_stream import ResidualStream, not_shown
from playground.providers.local.transformers.shortcuts import Level, Shortcuts
from playground.wire.logprobs import piece_text

_TOP = 5
_PROBE = Text([11, 5, 23, 8, 17, 9])


class Runs(Backend, Protocol):
    shortcuts: Shortcuts

    @property
    def stream(self) -> ResidualStream: ...

    def tokenize(self, text: str, special: bool = False) -> list[int]: ...

    def logits_agree(self, one: Tensor, other: Tensor) -> bool: ...

    def read_afresh(self, ids: Sequence[int], rows: int) -> tuple[Tensor, Any]: ...

    def read_uncached(self, ids: Sequence[int], rows: int, cache: Any = None) -> Tensor: ...


class LayerReader:
    def __init__(self, backend: Runs) -> None:
        """Raise `ModelError` unless the last layer's projection is the model's own output."""
        self._backend, self._stream = backend, backend.stream
        states, logits, _ = self._read(_PROBE, [-2, -1], 2)
        try:
            projected = self._stream.project(torch.cat([states[-1]] * 2))[:2]
        except (RuntimeError, TypeError, ValueError, LookupError, AttributeError):
            raise not_shown("its last step needs more than the last block's state") from None
        if not backend.logits_agree(logits, projected):
            raise not_shown("its output is not made of the last block's state alone")

    def answer(self, question: layers.Question) -> Iterator[Callable[[], Answer | None]]:
        """Yield the steps of an answer. Other jobs may use the model between them."""
        match question:
            case layers.ReadLens():
                yield partial(self._lens, question)
            case layers.ReadStates(text, places):
                yield lambda: _packed(self._read(text, places)[0])
            case layers.MapLens(text):
                yield from self._map(text)
            case layers.Patch():
                yield from self._patch(question)
            case layers.Contrast(pairs):
                gaps: list[Tensor] = []
                yield from (partial(self._contrast, pair, gaps) for pair in pairs)
                yield lambda: _packed([*gaps[0] / len(pairs)])

    def _read(
        self, text: Text, places: Sequence[int] | slice, rows: int = 1
    ) -> tuple[list[Tensor], Tensor, Any]:
        """Return each layer's states at some places, the last logits, and the cache."""
        steered = self._stream.steered(load_steering(text.vectors))
        with steered, self._stream.recording(places, len(text.ids)) as states:
            logits, cache = self._backend.read_afresh(text.ids, rows)
        if not all(each.isfinite().all() for each in states):
            problem = "The model's states are not numbers."
            raise ModelError(ErrorKind.LOCAL_MODEL, problem, "Try --dtype float32.")
        return states[-len(self._stream.blocks) - 1 :], logits, cache

    def _logprobs(self, states: Tensor) -> Tensor:
        size = min(MOST_ROWS, self._backend.context_length)
        logits = torch.cat([self._stream.project(each) for each in states.split(size)])  # type: ignore[no-untyped-call]
        return logits.float().log_softmax(-1)

    def _lens(self, question: layers.ReadLens) -> layers.LensReading:
        states, logits, _ = self._read(question.text, [-1])
        rows = self._logprobs(_stacked(states)[:, 0])
        rows[-1] = logits[0].float().log_softmax(-1)
        target = int(rows[-1].argmax()) if question.target is None else question.target
        read = []
        for row in rows.cpu():
            versus = () if question.versus is None else _standing(row, question.versus)
            top = self._named(*row.topk(_TOP))
            read.append(Layer(*_standing(row, target), top, *versus))
        sizes = logits[0, [int(rows[-1].argmax()), target, question.versus or target]].abs()
        step = torch.finfo(logits.dtype).eps * float(sizes.nan_to_num(posinf=0).max())
        return layers.LensReading(Named(self._text(target), target), read, _packed(states), step)

    def _map(self, text: Text) -> Iterator[Callable[[], Answer | None]]:
        states: list[Tensor] = []
        yield lambda: states.extend(self._read(text, slice(None))[0])
        size, best = max(1, MOST_ROWS // len(states)), dict[int, list[Alternative]]()

        def column(place: int) -> Answer:
            if place not in best:
                places = range(place, max(-1, place - size), -1)
                rows = _stacked([each[[*places]] for each in states]).transpose(0, 1)
                found = self._logprobs(rows.flatten(0, 1))
                values, ids = found.view(len(rows), len(states), -1).max(-1)
                best.update(zip(places, map(self._named, values, ids), strict=True))
            return layers.LensColumn(place, best.pop(place))

        yield from (partial(column, place) for place in reversed(range(len(text.ids))))

    def _patch(self, question: layers.Patch) -> Iterator[Callable[[], Answer | None]]:
        text = question.text
        given = torch.frombuffer(bytearray(question.states.data), dtype=torch.float32)
        states, read = given.view(question.states.shape), list[Any]()
        yield lambda: read.extend(self._read(text, slice(min(question.places), None)))
        (own, _, cache), patcher = read, self._patcher(text)

        def column(at: int, place: int) -> Answer:
            if self._can_batch(len(text.ids), cache) and self._batches_are_exact:
                logits = patcher.together(place, states[:, at], own, cache)
            else:
                logits = patcher.one_by_one(place, states[:, at])
            rows = logits.float().log_softmax(-1)
            rival = 0 if question.versus is None else rows[:, question.versus]
            return layers.PatchColumn(place, (rows[:, question.target] - rival).tolist())

        yield from (partial(column, at, place) for at, place in enumerate(question.places))

    def _patcher(self, text: Text) -> Patcher:
        def call(ids: Sequence[int], cache: Any) -> Tensor:
            return self._backend.read_uncached(ids, 1, cache)[:, 0]

        return Patcher(self._stream, call, text.ids, load_steering(text.vectors))

    def _can_batch(self, length: int, cache: Any) -> bool:
        shortcuts = self._backend.shortcuts
        is_rescaled = shortcuts.rope_scale(length) or shortcuts.is_dynamic_at(length)
        has_all = can_crop(cache) and len(cache.layers) == len(self._stream.blocks)
        return shortcuts.level >= Level.CHUNKS and has_all and not is_rescaled

    @cached_property
    def _batches_are_exact(self) -> bool:
        (own, _, cache), patcher = self._read(_PROBE, slice(None)), self._patcher(_PROBE)
        states = _stacked(own)[:, 1]
        try:
            found = [patcher.together(place, states, own, cache) for place in (0, 3)]
        except (RuntimeError, TypeError, ValueError, LookupError, AttributeError):
            return False  # the model takes the batch's size from its input
        plain = (patcher.one_by_one(at, states) for at in (0, 3))
        return all(map(self._backend.logits_agree, found, plain))

    def _contrast(self, pair: tuple[str, str], gaps: list[Tensor]) -> None:
        # A text's first state is far larger than the others, so a line break takes that place.
        both = [self._backend.tokenize(f"\n{text}", special=True) for text in pair]
        if max(map(len, both)) > self._backend.context_length:
            problem = "A text of a pair does not fit the model's context."
            raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Shorten it.")
        first = max(1, min(shared_length(*both), *(len(ids) - 1 for ids in both)))
        positive, negative = (
            _stacked(self._read(Text(ids), slice(first, None))[0]).float().mean(1) for ids in both
        )
        gaps[:] = [sum(gaps, torch.stack([positive - negative, (positive + negative) / 2], 1))]

    def _named(self, logprobs: Tensor, ids: Tensor) -> list[Alternative]:
        return [*map(Alternative, map(self._text, ids.tolist()), logprobs.tolist())]

    def _text(self, token: int) -> str:
        return piece_text(self._backend.piece(token, False))


def _standing(logprobs: Tensor, token: int) -> tuple[float | None, int]:
    own = logprobs[token]
    return float(own) if own.isfinite() else None, int((logprobs > own).sum()) + 1


def _stacked(states: Sequence[Tensor]) -> Tensor:
    return torch.stack([each.to(states[-1]) for each in states])


def _packed(states: Sequence[Tensor]) -> States:
    array = _stacked(states).float().cpu().numpy()
    return States(array.tobytes(), array.shape)
