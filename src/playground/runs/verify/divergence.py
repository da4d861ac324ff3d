"""Measures how far one model's predictions are from another's, on the very same tokens."""

import asyncio
import codecs
import math
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import NamedTuple

import numpy as np

from playground.core.inspection import UNALTERED, Alteration, Floats, Piece, Prediction, Runtime
from playground.runs.diff.kl import Distribution, kl_divergence
from playground.runs.verify.evidence import quote, table
from playground.runs.verify.record import Divergence, Exhibit, Mark, Stretch
from playground.runs.verify.subject import CannotCheckError, Pair

_MOST_REQUESTS = {Runtime.LLAMA_SERVER: 64, Runtime.OLLAMA: 64, Runtime.OTHER: 48}
_BY_TEXT = (Runtime.OLLAMA, Runtime.OTHER)
_FEWEST, _PARTS, _WORST = 8, 4, 5
_ALL_THE_MASS = 1 - 1e-4
_LARGEST_KL = 100.0


class Measure(NamedTuple):
    kl: dict[int, float]
    """The divergence at each place that could be measured."""
    same_top: int
    is_lower_bound: bool

    @property
    def mean(self) -> float:
        return sum(self.kl.values()) / len(self.kl)

    @property
    def figures(self) -> Divergence:
        count = len(self.kl)
        return Divergence(self.mean, count, self.same_top / count, self.is_lower_bound)

    def evidence_for(self, other: "Measure", margin: float) -> float:
        """Return by how many standard errors `other` is closer, beyond a share of this divergence.

        A few places hold most of a mean KL, so the places are paired and their roots compared.
        """
        places = self.kl.keys() & other.kl.keys()
        own, theirs = (np.array([max(0, each.kl[at]) for at in places]) for each in (self, other))
        gains = np.sqrt(own * (1 - margin)) - np.sqrt(theirs)
        return float(gains.mean() * math.sqrt(len(gains)) / max(float(gains.std(ddof=1)), 1e-12))

    @property
    def growth(self) -> float:
        """The typical divergence in the last half of the text, over that in its first eighth."""
        values = [*self.kl.values()]
        early, late = values[: max(_FEWEST, len(values) // 8)], values[len(values) // 2 :]
        return float(np.median(late)) / max(float(np.median(early)), 1e-9)


class Reading:
    """A text that both models read. The reference can read it again, with an alteration."""

    def __init__(self, pair: Pair, text: Sequence[Piece], first: int, share: float = 1) -> None:
        """`first` is the first place to measure, and `share` is its part of the requests."""
        self._pair, self.text, self._first = pair, text, first
        runtimes = (pair.reference.runtime, pair.model.runtime)
        places = [*range(max(2, first), len(text))]
        if any(each in _BY_TEXT for each in runtimes):  # a text that is cut there keeps its tokens
            places = [at for at in places if _starts_a_word(text[at - 1].data, text[at].data)]
        most = min(_MOST_REQUESTS.get(each, math.inf) for each in runtimes) * share
        self._places = places[:: math.ceil(len(places) / most) or 1]
        self._served: list[Prediction] | None = None
        if len(self._places) < _FEWEST:
            raise CannotCheckError("The window is too short for a text to compare on.")

    def denser(self) -> "Reading":
        """Return the same text with more of its places, if a server has left any out."""
        other = Reading(self._pair, self.text, self._first, share=4)
        return other if len(other._places) > len(self._places) else self

    async def measure(
        self, alteration: Alteration = UNALTERED, on_progress: Callable[[float], None] | None = None
    ) -> Measure:
        kl, same_top, is_partial = {}, 0, False
        async with (
            aclosing(
                self._pair.reference.inspector.predict(self.text, self._places, alteration)
            ) as old,
            aclosing(self._predictions(on_progress)) as new,
        ):
            # The model goes first, since a server and the reference would fight for the cores.
            for place in self._places:
                own, expected = await anext(new), await anext(old)
                if own is None or expected is None:
                    continue
                is_partial |= isinstance(own, Mapping) or isinstance(expected, Mapping)
                if found := await asyncio.to_thread(self._compare, expected, own):
                    kl[place] = min(found[0], _LARGEST_KL)
                    same_top += found[1]
        if len(kl) < max(_FEWEST, len(self._places) // 2):
            raise CannotCheckError("The server gave too few logprobs of the very same tokens.")
        return Measure(kl, same_top, is_partial)

    def evidence(self, title: str, measure: Measure) -> list[Exhibit]:
        places, values = [*measure.kl], np.array([*measure.kl.values()])
        parts = zip(np.array_split(places, _PARTS), np.array_split(values, _PARTS), strict=True)
        rows = [(f"{at[0]:,} to {at[-1]:,}", format_kl(float(kl.mean()))) for at, kl in parts]
        worst = sorted(measure.kl, key=measure.kl.__getitem__, reverse=True)[:_WORST]
        tokens = [(at, quote(self.text[at].data), format_kl(measure.kl[at])) for at in worst]
        stretches = [
            Stretch(text, Mark.PLAIN if at in measure.kl else Mark.MUTED, measure.kl.get(at))
            for at, text in enumerate(_texts_of(self.text))
        ]
        return [
            table(f"The divergence along {title}", [("tokens", "mean KL"), *rows]),
            table("Where it is largest", [("place", "token", "KL"), *tokens]),
            Exhibit(f"{title.capitalize()}, tinted by divergence", stretches),
        ]

    async def _predictions(
        self, on_progress: Callable[[float], None] | None
    ) -> AsyncGenerator[Prediction, None]:
        """Yield the model's predictions. A server's are kept, and a local model's are too large."""
        model, served = self._pair.model, list[Prediction]()
        if self._served is None:
            async with aclosing(model.inspector.predict(self.text, self._places, UNALTERED)) as own:
                async for prediction in own:
                    served.append(None if model.runtime.is_local else prediction)
                    if on_progress:
                        on_progress(len(served) / len(self._places))
                    if model.runtime.is_local:
                        yield prediction
            self._served = None if model.runtime.is_local else served
        for prediction in self._served or ():
            yield prediction

    def _compare(
        self, expected: "Floats | Mapping[bytes, float]", own: "Floats | Mapping[bytes, float]"
    ) -> tuple[float, bool] | None:
        """Return KL(reference ‖ model), and whether the likeliest token is the same."""
        if not isinstance(expected, Mapping) and not isinstance(own, Mapping):
            size = min(len(expected), len(own))
            old, new = Distribution.of(expected[:size]), Distribution.of(own[:size])
            return kl_divergence(old, new), bool(old.logprobs.argmax() == new.logprobs.argmax())
        listed = [each for each in (expected, own) if isinstance(each, Mapping)]
        names = [name for name in listed[0] if name and name in listed[-1]]
        names = [name for name in names if len(listed) > 1 or name in self._ids]
        if not names:
            return (_LARGEST_KL, False) if len(listed) > 1 else None
        (p, p_top), (q, q_top) = (self._probabilities(each, names) for each in (expected, own))
        if any(sum(map(math.exp, each.values())) > _ALL_THE_MASS for each in listed):
            p, q = p / p.sum(), q / q.sum()  # the server may have cut off the rest, and rescaled
        else:
            p, q = (np.append(each, max(1 - each.sum(), 1e-9)) for each in (p, q))
        return max(0.0, float((p * np.log(p / q)).sum())), p_top == q_top

    def _probabilities(
        self, prediction: "Floats | Mapping[bytes, float]", names: Sequence[bytes]
    ) -> tuple["np.ndarray", bytes]:
        """Return the probabilities of some tokens, and the likeliest of all."""
        if isinstance(prediction, Mapping):
            logprobs = np.array([prediction[name] for name in names], np.float64)
            top = max(prediction, key=prediction.__getitem__)
        else:
            whole = Distribution.of(prediction).logprobs
            logprobs = whole[[self._ids[name] for name in names]].astype(np.float64)
            top = b"".join(self._vocabulary[(best := int(whole.argmax())) : best + 1])
        return np.maximum(
            np.exp(logprobs), 1e-30
        ), top if top in self._ids or not self._ids else b""

    @property
    def _vocabulary(self) -> Sequence[bytes]:
        return self._pair.reference.facts.vocabulary or self._pair.model.facts.vocabulary

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        """The id of each ordinary token that is whole text, and that no other is spelt like."""
        ids: dict[bytes, int] = {}
        for token, data in enumerate(self._vocabulary):
            ids[data] = -1 if data in ids else token
        special = {each.data for each in self._pair.reference.facts.added if each.data.strip()}
        return {
            data: token
            for data, token in ids.items()
            if token >= 0 and data not in special and "\ufffd" not in data.decode(errors="replace")
        }


def _starts_a_word(before: bytes, own: bytes) -> bool:
    return own[:1] == b" " and own[1:2].isalpha() and before[-1:].isalnum()


def _texts_of(pieces: Sequence[Piece]) -> list[str]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return [decoder.decode(each.data) for each in pieces]


def format_kl(kl: float) -> str:
    return f"{kl:.2g}" if kl >= 1e-4 else "<0.0001"


def most_rounding(bits: float | None) -> float:
    """Return a mean KL that rounding to so many bits does not reach, even in a sensitive model.

    It is about four times what SmolLM2-135M shows, and larger models show far less.
    """
    bits = 4 if bits is None else bits
    return 1e-4 if bits >= 32 else 0.02 * 2.6 ** max(0, 8.5 - bits)
