"""Makes a control vector from pairs of contrasting texts."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from playground.client.model_client import ModelClient
from playground.core.errors import UsageError
from playground.core.events import OnEvent
from playground.core.layers import Contrast
from playground.core.request import ModelRef
from playground.core.text import well_formed
from playground.importers.data import DataFile
from playground.importers.data.cells import filled_cell
from playground.importers.data.columns import DataError
from playground.importers.data.reading import located, read_rows
from playground.providers.control_vectors import write_vector
from playground.reports.formats import check_writable

MOST_PAIRS = 10_000
# SmolLM2 and GPT-2 stay fluent up to about 0.3, so this leaves room for a strength of 2.
_SHARE_OF_A_STATE = 0.125
_LEAST_GAP = 1e-4
_COLUMNS = ("positive", "chosen"), ("negative", "rejected")
Pairs = Sequence[tuple[str, str]]


def read_pairs(data: DataFile) -> Pairs:
    pairs = []
    try:
        with closing(read_rows(data, [*_COLUMNS], [])) as rows:
            for row in islice(rows, MOST_PAIRS + 1):
                positive, negative = (filled_cell(row.cells, *names) for names in _COLUMNS)
                if not (isinstance(positive, str) and isinstance(negative, str)):
                    raise DataError('it needs a text in both "positive" and "negative"', row.line)
                pairs.append((positive, negative))
    except DataError as error:
        raise UsageError(located(error, data, error.line)) from None
    return check_pairs(pairs)


def check_pairs(given: Iterable[Sequence[str]]) -> Pairs:
    pairs = []
    for at, pair in enumerate(islice(given, MOST_PAIRS + 1), 1):
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not (is_pair and all(isinstance(text, str) and text.strip() for text in pair)):
            raise UsageError(f"Pair {at} is not two texts. Give one to steer to, and its opposite.")
        if pair[0] == pair[1]:
            raise UsageError(f"The two texts of pair {at} are the same. Make them opposites.")
        pairs.append((well_formed(pair[0]), well_formed(pair[1])))
    if not 0 < len(pairs) <= MOST_PAIRS:
        raise UsageError(f"A vector takes 1 to {MOST_PAIRS:,} pairs of texts.")
    return pairs


def check_vector_path(path: Path, replace: bool) -> None:
    if path.suffix.lower() != ".gguf":
        raise UsageError(f"A control vector is a GGUF file. Give {path.name} the ending .gguf.")
    check_writable(path, replace)


async def make_vector(
    client: ModelClient,
    model: ModelRef,
    pairs: Pairs,
    path: Path,
    layers: str = "",
    on_event: OnEvent = lambda _: None,
) -> range:
    """Write the pairs' mean direction, and return the layers to which it is added."""
    if layers and not (
        ends := re.fullmatch(r"\s*(\d{1,4})(?:\s*(?:-|\.\.)\s*(\d{1,4}))?\s*", layers)
    ):
        raise UsageError(f'The layers are a number or a range, such as 12..16, not "{layers}".')
    (states,) = [each async for each in client.ask_layers(model, Contrast(pairs), on_event)]
    gaps, means = np.frombuffer(states.data, np.float32).reshape(states.shape).swapaxes(0, 1)
    last = len(gaps) - 1
    first = int(ends[1]) if layers and ends else max(2, last // 2)
    chosen = range(first, int(ends[2] or first) + 1 if layers and ends else first + 1)
    # llama.cpp adds nothing to the first block's output.
    if not (chosen and first >= 2 and chosen[-1] <= last):
        raise UsageError(f"This model can be steered in layers 2 to {last}. Give the lower first.")
    gap_lengths, lengths = (np.linalg.norm(each, axis=1) for each in (gaps, means))
    if (gap_lengths[chosen] < _LEAST_GAP * lengths[chosen]).any():
        raise UsageError("These pairs cancel out. Put the text to steer to first in each of them.")
    # The additions build up along the stream, so each layer gets its share.
    share = _SHARE_OF_A_STATE / len(chosen)
    after = {at - 1: gaps[at] * (share * lengths[at] / gap_lengths[at]) for at in chosen}
    await asyncio.to_thread(write_vector, path, after, Path(model.name).name)
    return chosen
