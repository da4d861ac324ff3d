"""What `loss` found. History and the JSON export store it: add fields, and change none.

Only a few figures for each row are in memory. Its tokens are in a `RowStore`.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Protocol

import msgspec
import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from playground.core.events import Status
from playground.core.training import Problem, TrainOn
from playground.importers.data import DataFile

KIND = "loss"
TRAINED, SPECIAL = 1, 2
FIGURES = np.dtype([("loss", "<f4"), ("kl", "<f4"), ("tokens", "<u4"), ("problems", "<u4")])
"""A row's figures under one model. NaN is unknown, and `problems` has a bit for each `Problem`."""
BITS = {problem: 1 << at for at, problem in enumerate(Problem)}


class Reading(Struct, omit_defaults=True):
    """One row, as one model reads it."""

    text: str = ""
    lengths: list[int] = []
    """How many characters of the text each token has. Part of a character has none."""
    flags: list[int] = []
    logprobs: list[float | None] = []
    """One for each trained token, like `kl`. None is a token that the model rules out."""
    kl: list[float] = []
    problems: dict[Problem, str] = {}

    def __post_init__(self) -> None:
        trained = sum(flag & TRAINED for flag in self.flags)
        if (
            len(self.lengths) != len(self.flags)
            or len(self.logprobs) != trained
            or len(self.kl) not in (0, trained)
        ):
            raise ValueError("a row's figures do not fit its tokens")

    @property
    def spans(self) -> list[tuple[int, int]]:
        return [*pairwise(accumulate(self.lengths, initial=0))]

    @property
    def trained(self) -> list[int]:
        return [at for at, flag in enumerate(self.flags) if flag & TRAINED]

    @property
    def losses(self) -> dict[int, float]:
        """The loss of each trained token, by its place."""
        values = (math.inf if each is None else -each for each in self.logprobs)
        return dict(zip(self.trained, values, strict=True))


class RowRecord(Struct):
    line: int
    prompt: str
    answer: str
    """The first words of each."""
    readings: list[Reading]

    def packed(self) -> bytes:
        return zlib.compress(msgspec.json.encode(self))

    @classmethod
    def unpacked(cls, data: bytes) -> "RowRecord":
        return msgspec.json.decode(zlib.decompressobj().decompress(data, _LARGEST_ROW), type=cls)


_LARGEST_ROW = 256 * 2**20


class RowStore(Protocol):
    def read(self, rows: Sequence[int]) -> list[bytes | None]:
        """Return each row's packed record, or None if it was not kept. This blocks."""


class TokenChange(Struct, frozen=True):
    text: str
    times: int
    change: float
    """The mean change in its loss from the first model."""


class Variant(Struct):
    model: str
    label: str = ""
    figures: bytearray = field(default_factory=bytearray)
    examples: dict[Problem, tuple[int, str]] = {}
    """For each problem, the first row that has it, and the detail."""
    learnt: list[TokenChange] = []
    forgot: list[TokenChange] = []

    @property
    def table(self) -> NDArray[np.void]:
        return np.frombuffer(bytes(self.figures), FIGURES)  # a copy, since a view stops it growing

    @property
    def tokens(self) -> int:
        return int(self.table["tokens"].sum())

    @property
    def loss(self) -> float | None:
        """The mean over all the trained tokens, as a trainer's evaluation gives it."""
        table = self.table[self.table["tokens"] > 0]
        mean = (
            np.average(table["loss"].astype(float), weights=table["tokens"])
            if len(table)
            else math.nan
        )
        return float(mean) if math.isfinite(mean) else None


class Loss(Struct):
    variants: list[Variant]
    data: DataFile
    digest: str = ""
    """The SHA-256 of the file, which rows are copied from only if it still has that."""
    columns: list[str] = []
    """Those that the templates name."""
    total: int = 0
    train_on: TrainOn = TrainOn.ASSISTANT
    max_length: int | None = None
    status: Status = Status.CANCELLED
    error: str = ""
    notices: list[str] = []
    name: str = ""

    def __post_init__(self) -> None:
        sizes = {len(each.figures) for each in self.variants}
        if len(sizes) != 1 or sizes.pop() % FIGURES.itemsize:
            raise ValueError("its models do not have the same rows")

    @property
    def count(self) -> int:
        """How many rows have been measured."""
        return min(len(each.figures) for each in self.variants) // FIGURES.itemsize


class LossRun(Struct):
    loss: Loss
    store: RowStore

    def rows(self, numbers: Sequence[int]) -> Iterator[tuple[int, RowRecord | None]]:
        """Yield some rows with their records, reading only a few at a time."""
        for start in range(0, len(numbers), 256):
            own = [*map(int, numbers[start : start + 256])]
            for number, data in zip(own, self.store.read(own), strict=True):
                yield number, None if data is None else RowRecord.unpacked(data)


def problems_in(bits: int) -> list[Problem]:
    return [problem for problem, bit in BITS.items() if bits & bit]
