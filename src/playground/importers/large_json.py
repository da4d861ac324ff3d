"""Reading a JSON document whose long lists must never be in memory at once."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import ijson
import msgspec

from playground.core.limits import DEEPEST_NESTING

encode = msgspec.json.Encoder(decimal_format="number").encode
"""Writes a value that was read here as JSON again. Its fractions are `Decimal`s."""

_Events = Iterator[tuple[str, Any]]
_DEPTHS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


class LongList:
    """A list's items, as lines of JSON in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0

    def __len__(self) -> int:
        return self._count

    def add(self, item: object) -> None:
        self._file.write(encode(item) + b"\n")
        self._count += 1

    def read(self, kind: Any) -> Iterator[Any]:
        self._file.seek(0)
        return map(msgspec.json.Decoder(kind).decode, self._file)


@contextmanager
def read_large_json(
    pieces: Iterable[str], paths: Iterable[str]
) -> Iterator[tuple[Any, dict[str, LongList]]]:
    """Yield a document without the lists at these dotted paths, and those lists by their paths.

    A list that is absent is empty. Text that is not JSON raises `ValueError`.
    """
    with ExitStack() as stack:
        lists = {path: LongList(stack.enter_context(tempfile.TemporaryFile())) for path in paths}
        events = ijson.basic_parse(ijson.from_iter(piece.encode() for piece in pieces))
        try:
            (document,) = (_read(event, events, "", lists) for event in events)
        except ijson.JSONError:
            raise ValueError("it is not JSON, or not all of it is there") from None
        yield document, lists


def _read(first: tuple[str, Any], events: _Events, path: str, lists: Mapping[str, LongList]) -> Any:
    if first[0] == "start_array" and path in lists:
        while (event := next(events))[0] != "end_array":
            lists[path].add(_whole(event, events))
        return None
    prefix = f"{path}." if path else ""
    if first[0] != "start_map" or not any(each.startswith(prefix) for each in lists):
        return _whole(first, events)
    table = {}
    while (event := next(events))[0] != "end_map":
        table[event[1]] = _read(next(events), events, prefix + event[1], lists)
    return table


def _whole(first: tuple[str, Any], events: _Events) -> Any:
    builder, depth = ijson.ObjectBuilder(), _DEPTHS.get(first[0], 0)
    builder.event(*first)
    while depth:
        name, value = next(events)
        builder.event(name, value)
        if (depth := depth + _DEPTHS.get(name, 0)) > 4 * DEEPEST_NESTING:
            raise ValueError("it is nested too deeply")
    return builder.value
