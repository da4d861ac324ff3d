"""Reading files as people save them, and finding those that ship with the package."""

import codecs
import os
import tempfile
import tomllib
from pathlib import Path

from playground.core.errors import UsageError
from playground.core.settings import Table

_PACKAGE = Path(__file__).parents[1]


def bundled(name: str) -> Path:
    """A wheel carries these inside the package; in a checkout they are at the top level."""
    inside = _PACKAGE / "bundled" / name
    return inside if inside.exists() else _PACKAGE.parents[1] / name


def decode_text(data: bytes, source: str) -> str:
    """UTF-8, or UTF-16 as Windows writes it, with every line ending made \\n."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UsageError(f"{source}: line {line} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise UsageError(f"{source} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    try:
        return decode_text(path.expanduser().read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {(error.strerror or '').lower()}.") from None


def write_privately(path: Path, text: str) -> None:
    """All or nothing, and from its first byte readable by the user alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def read_toml(path: Path, version: int) -> Table:
    """`version` is the newest of this format that we can read. A file without one is version 1."""
    try:
        table = Table(tomllib.loads(read_text(path)), str(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    if table.integer("version", 1, 1, 1000) > version:
        raise table.error("version", f"is newer than {version}. Upgrade playground to read it.")
    return table
