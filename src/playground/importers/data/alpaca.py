"""Alpaca's rows: an instruction, its input and its output, with any earlier turns."""

from collections.abc import Mapping
from typing import Any

from playground.importers.data.cells import cell_of, filled_cell, listed
from playground.importers.data.columns import EMPTY_PROMPT, DataError
from playground.wire.json_text import Json, as_text

# Dolly has the same rows, with `context` for the input and `response` for the output.
INPUTS, OUTPUTS = ("input", "context"), ("output", "response")


def read_turns(cells: Mapping[str, Any]) -> list[Json]:
    """Return a row's history, its question and any output, as OpenAI's messages."""
    asked = (filled_cell(cells, name) for name in ("instruction", *INPUTS))
    question = "\n".join(as_text(text) for text in asked if text is not None)
    if not question:
        raise DataError(EMPTY_PROMPT)
    texts = [*_history(cells), question]
    if (output := filled_cell(cells, *OUTPUTS)) is not None:
        texts.append(as_text(output))
    return [
        {"role": "assistant" if at % 2 else "user", "content": text}
        for at, text in enumerate(texts)
    ]


def _history(cells: Mapping[str, Any]) -> list[str]:
    if filled_cell(cells, "history") is None:
        return []
    pairs = listed(cell_of(cells, "history"))
    if pairs is None or not all(
        isinstance(each, list | tuple) and len(each) == 2 for each in pairs
    ):
        raise DataError('its "history" must be a list of pairs, such as [["Hi", "Hello"]]')
    return [as_text(text or "") for pair in pairs for text in pair]
