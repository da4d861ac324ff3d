"""Reads and writes llama.cpp's control vectors, and patches, which apply to one token only."""

import hashlib
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from playground.config.files import stamp_of
from playground.core.errors import ErrorKind, ModelError, UsageError, reason
from playground.core.steering import Vectors

Row: TypeAlias = NDArray[np.float32]
_VECTOR, _PATCH, _PATCH_VERSION = "controlvector", "playground-patch", 1
_LARGEST = 256 * 2**20
_DIRECTION = re.compile(r"direction\.([1-9]\d{0,3})")


class TokenPatch(NamedTuple):
    layer: int
    place: int
    start: str
    """A digest of the ids up to that place."""
    change: Row


class Steering(NamedTuple):
    """The sum of some vectors, each at its strength."""

    key: bytes
    after: Mapping[int, Row]
    """What is added to each block's output, at every token."""
    patches: Sequence[TokenPatch] = ()

    def check_fits(self, blocks: int, width: int) -> None:
        rows = [*self.after.items(), *((each.layer, each.change) for each in self.patches)]
        for block, row in rows:
            if len(row) != width or block >= blocks:
                raise ModelError(
                    ErrorKind.INVALID_REQUEST,
                    f"The control vector is another model's: it has {len(row):,} numbers for "
                    f"block {block}, and this model's blocks are 0 to {blocks - 1}, {width:,} "
                    "wide.",
                    "Make one for this model with playground steer.",
                )

    def check_prompt(self, ids: Sequence[int]) -> None:
        if any(each.start != _digest(ids[: each.place + 1]) for each in self.patches):
            problem = "This pane's patch was made for a prompt that begins otherwise."
            raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Unset steer, or patch again.")


def load_steering(vectors: Vectors) -> Steering | None:
    """Return what some files do together, as they are on disk now, or raise `ModelError`."""
    key, after, patches = hashlib.sha256(), dict[int, Row](), list[TokenPatch]()
    for name, strength in vectors.items():
        own = _read_current(Path(name).expanduser())
        key.update(own.key + repr(strength).encode())
        for block, row in own.after.items():
            if len(after.setdefault(block, np.zeros_like(row))) != len(row):
                problem = "These control vectors are for different models."
                raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Leave one out.")
            after[block] += row * np.float32(strength)
        patches += (p._replace(change=p.change * np.float32(strength)) for p in own.patches)
    return Steering(key.digest(), after, patches) if vectors else None


def write_vector(path: Path, after: Mapping[int, Row], model: str) -> None:
    fields = {"model_hint": model, "layer_count": max(after)}
    _write(
        path.expanduser(),
        _VECTOR,
        fields,
        {f"direction.{block}": row for block, row in after.items()},
    )


def write_patch(folder: Path, ids: Sequence[int], layer: int, place: int, change: Row) -> Path:
    start = _digest(ids[: place + 1])
    own = hashlib.sha256(start.encode() + change.tobytes()).hexdigest()[:16]
    path = folder / own / f"patch at layer {layer}, token {place}.gguf"
    fields = {"version": _PATCH_VERSION, "layer": layer, "place": place, "start": start}
    _write(path, _PATCH, fields, {"change": change})
    return path


def _digest(ids: Sequence[int]) -> str:
    return hashlib.sha256(np.array(ids, "<i8").tobytes()).hexdigest()


def _write(path: Path, kind: str, fields: Mapping[str, Any], tensors: Mapping[str, Row]) -> None:
    import gguf

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            writer = gguf.GGUFWriter(partial := Path(folder, "vector"), kind)
            for key, value in fields.items():
                add: Any = writer.add_string if isinstance(value, str) else writer.add_int32
                add(f"{kind}.{key}", value)
            for name, row in tensors.items():
                writer.add_tensor(name, row)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
            partial.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {reason(error)}.") from None


def _read_current(path: Path) -> Steering:
    try:
        found = path.stat()
        if not (os.path.isfile(path) and found.st_size <= _LARGEST):  # noqa: PTH113
            raise ValueError(f"it is not a file of at most {_LARGEST // 2**20} MiB")
        return _read(path, stamp_of(found))
    except (OSError, ValueError) as error:
        why = reason(error) if isinstance(error, OSError) else str(error)
        cure = "Name a file that playground steer or llama.cpp has made."
        problem = f"Cannot steer by {path}: {why}."
        raise ModelError(ErrorKind.INVALID_REQUEST, problem, cure) from None


@lru_cache(32)
def _read(path: Path, version: object) -> Steering:
    import gguf

    try:
        reader = gguf.GGUFReader(path)
        fields = {key: field.contents() for key, field in reader.fields.items()}
    except (ValueError, LookupError, OverflowError):
        raise ValueError("it is not a whole GGUF file") from None
    is_patch = fields.get(f"{_PATCH}.version") == _PATCH_VERSION
    rows, key = {}, hashlib.sha256()
    for tensor in reader.tensors:
        direction = _DIRECTION.fullmatch(tensor.name)
        if not (direction or is_patch):
            raise ValueError(f'it has "{tensor.name}", and a vector has only direction.1 and up')
        if tensor.data.dtype != np.float32 or tensor.data.ndim != 1:
            raise ValueError(f"{tensor.name} is not one row of float32")
        if not np.isfinite(tensor.data).all():
            raise ValueError("some of its values are not numbers")
        rows[int(direction[1]) if direction else 0] = np.array(tensor.data)
        key.update(tensor.name.encode() + tensor.data.tobytes())
    if not rows:
        raise ValueError("it is not a control vector")
    if not is_patch:
        return Steering(key.digest(), rows)
    layer, place, start = (fields[f"{_PATCH}.{name}"] for name in ("layer", "place", "start"))
    key.update(f"{layer} {place}".encode())
    return Steering(key.digest(), {}, [TokenPatch(layer, place, start, rows[0])])
