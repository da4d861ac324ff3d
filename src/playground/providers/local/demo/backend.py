"""A tiny real model: interpolated word n-grams, counted over a short text when it loads."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from importlib.resources import files

import numpy as np

from playground.core.capabilities import TEXT_PARTS, Capabilities
from playground.core.errors import ErrorKind, ModelError, suggest
from playground.core.events import OnEvent
from playground.core.extras import install_command, is_installed
from playground.core.inspection import Piece
from playground.core.request import BaseRequest, Mode
from playground.core.steering import STEERING
from playground.providers.local.interface import (
    Prompt,
    local_capabilities,
    sampler_support,
    step_in_turn,
)
from playground.providers.local.names import DEMO_ORDERS, split_placement
from playground.sampling.sampler import Logits

_WORD = re.compile(r" ?[\w']+|[^\w\s]|\n")
_WORD_OR_SPACE = re.compile(rf"{_WORD.pattern}|\s")
_END, _UNKNOWN = 0, 1
_CONTEXT_LENGTH = 4096
_DISCOUNT = 0.12
_TOPIC_BOOST = 4.0
_COMMON = 6
"""A word that the text uses more often than this says nothing about the topic."""


class DemoLoader:
    def __init__(self, model: str) -> None:
        self._model = model

    def describe(self) -> Capabilities:
        if split_placement(self._model)[1]:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                "A demo model only counts words, so it takes no device, dtype or context.",
                "Leave them out.",
            )
        if self._model not in DEMO_ORDERS:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f'There is no demo model "{self._model}".',
                suggest(self._model, DEMO_ORDERS),
            )
        summary = (
            "A toy that chains words from a short story. Its probabilities are real, but it "
            "cannot answer questions."
        )
        if not is_installed("transformers"):
            summary += f"\n\nTo run real models here:\n{install_command('transformers')}"
        support = sampler_support(_CONTEXT_LENGTH, {"temperature": 0.8})
        support = {name: each for name, each in support.items() if name not in STEERING}
        able = replace(local_capabilities(support, summary=summary), is_precise=True)
        # Its words include no braces, so it can write neither JSON nor a call.
        return replace(able, parts=TEXT_PARTS, tools=False, tool_choices=frozenset(), schemas=False)

    def load(self, emit: OnEvent) -> "DemoBackend":
        return DemoBackend(self.describe(), DEMO_ORDERS[self._model])


class DemoBackend:
    context_length = chunk_size = _CONTEXT_LENGTH
    end_ids: Collection[int] = (_END,)
    weight_bytes: int | None = None
    placement = "cpu, word counts"
    rounds_by_batch = False
    window: int | None = None
    step = staticmethod(step_in_turn)

    def __init__(self, capabilities: Capabilities, order: int) -> None:
        self.capabilities = capabilities
        self._order = order
        text = files(__package__).joinpath("text.txt").read_text(encoding="utf-8")
        paragraphs = [_WORD.findall(" " + " ".join(part.split())) for part in text.split("\n\n")]
        self._words = ["<end>", "<unknown>", *sorted({w for words in paragraphs for w in words})]
        self._ids = {word: number for number, word in enumerate(self._words)}
        self.size = len(self._words)
        self._followers: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        for words in paragraphs:
            ids = [_END, *(self._ids[word] for word in words), _END]
            for at in range(1, len(ids)):
                for length in range(min(order, at + 1)):
                    self._followers[tuple(ids[at - length : at])][ids[at]] += 1

    def encode(self, request: BaseRequest, answering: bool) -> Prompt:
        text = " ".join(message.text for message in request.messages if message.text)
        ids = self._tokenize(text)
        chat = request.mode is Mode.CHAT
        ids = [*ids, _END] if chat else [_END, *ids]
        opens = (chat or not text) and not request.prefill
        return Prompt(ids + self._tokenize(request.prefill), opens, text=text + request.prefill)

    def control_tokens(self, text: str) -> list[str]:
        return []  # no text can spell the end token

    def is_special(self, token: int) -> bool:
        return token in (_END, _UNKNOWN)

    def split(self, text: str, opening: bool) -> list[Piece]:
        words = _WORD_OR_SPACE.findall(text)
        spellings = (
            [" " + words[0], *words[1:]] if opening and _WORD.fullmatch(f" {words[0]}") else words
        )
        pairs = zip(spellings, words, strict=True)
        return [Piece(self._ids.get(known, _UNKNOWN), word.encode()) for known, word in pairs]

    def piece(self, token: int, opening: bool) -> bytes:
        word = self._words[token]
        return (word.lstrip(" ") if opening else word).encode()

    def open(self, prompt: Prompt, isolated: bool = False) -> "DemoSequence":
        counts = self._followers[()]
        return DemoSequence(self, [token for token in set(prompt.ids) if counts[token] <= _COMMON])

    def share_cores(self, busy_workers: int) -> None:
        """Counting words takes one thread."""

    def predict(self, history: Sequence[int], topic: list[int]) -> Logits:
        """Return logits by absolute discounting: a longer n-gram gives some mass to the shorter."""
        probabilities = np.full(len(self._words), 1 / len(self._words))
        for length in range(min(self._order, len(history) + 1)):
            if counts := self._followers.get(tuple(history[len(history) - length :])):
                total = counts.total()
                probabilities *= _DISCOUNT * len(counts) / total
                probabilities[list(counts)] += (np.array([*counts.values()]) - _DISCOUNT) / total
        probabilities[topic] *= _TOPIC_BOOST
        logits: Logits = np.log(probabilities).astype(np.float32)
        logits[_UNKNOWN] = -np.inf
        return logits

    def _tokenize(self, text: str) -> list[int]:
        words = _WORD.findall(" " + text)
        return [self._ids.get(word, self._ids.get(word.lower(), _UNKNOWN)) for word in words]


class DemoSequence:
    def __init__(self, model: DemoBackend, topic: list[int]) -> None:
        self._model = model
        self._topic = topic
        self._history: list[int] = []

    def feed(self, ids: Sequence[int], abandoned: Callable[[], bool], every: bool) -> Logits:
        rows = []
        for count, token in enumerate(ids, 1):
            self._history.append(token)
            if every or count == len(ids):
                rows.append(self._model.predict(self._history, self._topic))
        return np.stack(rows)

    def rewind(self, length: int) -> bool:
        return False  # its topic is that of one prompt

    def close(self) -> None:
        self._history.clear()
