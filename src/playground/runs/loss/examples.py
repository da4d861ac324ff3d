"""Reads all the rows before any is measured, and finds those that repeat or contradict another."""

import hashlib
from array import array
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, structs

from playground.core.errors import UsageError
from playground.core.limits import MOST_ROWS
from playground.core.training import Example, Problem
from playground.importers.data import DataFile
from playground.importers.data.columns import DataError, Row, TooManyRowsError, Wanted
from playground.importers.data.reading import located
from playground.importers.data.training import COLUMNS, chat_example, read_example
from playground.providers.assistant_spans import text_of
from playground.runs.eval.templates import RowTemplate
from playground.runs.loss.store import TemporaryRows

RowSource = Callable[[Wanted, list[str]], Generator[Row, None, None]]


class Entry(Struct):
    line: int
    example: Example | None
    error: str = ""


def wanted_columns(columns: list[str]) -> Wanted:
    return [(name,) for name in columns] or [COLUMNS]


class Examples:
    """The rows of a file. This raises `UsageError` if the file, or every row, is unreadable."""

    def __init__(
        self, source: RowSource, data: DataFile, prompt: str, expect: str, system: str
    ) -> None:
        if bool(prompt) != bool(expect):
            raise UsageError("--prompt and --expect make a conversation together. Give both.")
        self._templates = [RowTemplate("--prompt", prompt), RowTemplate("--expect", expect)]
        self.columns = sorted({name for each in self._templates for name in each.columns})
        self.notices, self._system = list[str](), system
        self._entries, self._hashes = TemporaryRows(), array("Q")
        first_error = None
        try:
            with closing(source(wanted_columns(self.columns), self.notices)) as rows:
                readable = 0
                for row in islice(rows, data.limit):
                    entry = self._add(row)
                    readable += entry.example is not None
                    first_error = first_error or (entry.error and DataError(entry.error, row.line))
            if not readable:
                raise first_error or DataError("it has no rows")
        except TooManyRowsError:
            problem = DataError(f"it has over {MOST_ROWS:,} rows. Take fewer with --limit")
            raise UsageError(located(problem, data, None)) from None
        except DataError as error:
            raise UsageError(located(error, data, error.line)) from None
        self._twins, self._rivals = _repeats(np.array(self._hashes).reshape(-1, 2))

    def __len__(self) -> int:
        return len(self._entries)

    def read(self, rows: range) -> list[Entry]:
        return [msgspec.json.decode(self._entries.record(row), type=Entry) for row in rows]

    def problems(self, row: int, entry: Entry) -> dict[Problem, str]:
        if entry.example is None:
            return {Problem.UNREADABLE: entry.error}
        found = {Problem.DUPLICATE: self._twins[row], Problem.CONFLICT: self._rivals[row]}
        return {problem: f"see row {other}" for problem, other in found.items() if other >= 0}

    def _add(self, row: Row) -> Entry:
        if len(self) >= MOST_ROWS:
            raise TooManyRowsError
        try:
            entry = Entry(row.line, self._example(row.cells))
        except DataError as error:
            entry = Entry(row.line, None, str(error))
        self._entries.add(msgspec.json.encode(entry))
        own = entry.example
        # A plain text has no prompt that another could answer otherwise.
        keys = [split(own)[0] or own, own] if own else [len(self)] * 2
        for key in keys:
            digest = hashlib.blake2b(
                msgspec.json.encode(key, order="sorted"), digest_size=8
            ).digest()
            self._hashes.append(int.from_bytes(digest))
        return entry

    def _example(self, cells: Mapping[str, Any]) -> Example:
        if not self._templates[0].source:
            return read_example(cells, self._system)
        prompt, answer = (each.render(cells) for each in self._templates)
        turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
        return chat_example(turns, cells, self._system)


def split(example: Example) -> tuple[object, str, str]:
    """Return all that comes before a row's last answer, the last thing asked, and that answer."""
    if not example.messages:
        prompt = example.text[: example.prompt_length or 0]
        return prompt, prompt, example.text[len(prompt) :]
    *before, last = example.messages
    if last["role"] != "assistant":
        answered = [at for at, each in enumerate(before) if each["role"] == "assistant"]
        if not answered:
            return None, text_of(last), ""
        return None, *split(structs.replace(example, messages=before[: answered[-1] + 1]))[1:]
    asked = next((text_of(each) for each in reversed(before) if each["role"] == "user"), "")
    calls = msgspec.json.encode(last["tool_calls"]).decode() if last.get("tool_calls") else ""
    return (before, example.tools, example.variables), asked, text_of(last) or calls


def _repeats(hashes: "np.ndarray") -> tuple["np.ndarray", "np.ndarray"]:
    """Return, for each row, an earlier one just like it, and one with another answer, or -1."""
    rows = np.arange(len(hashes))
    (_, first_of_prompt, prompts), (_, first_alike, alike) = (
        np.unique(column, return_index=True, return_inverse=True) for column in hashes.T
    )
    twins, leaders = first_alike[alike], first_of_prompt[prompts]
    differs = alike != alike[leaders]
    dissenters = np.full(len(first_of_prompt), -1)
    dissenters[prompts[differs][::-1]] = rows[differs][::-1]
    return np.where(twins < rows, twins, -1), np.where(differs, leaders, dissenters[prompts])
