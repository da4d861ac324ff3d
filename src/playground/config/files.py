"""Reading files as people save them, and finding those that ship with the package."""

import codecs
import os
import re
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from playground.config.table import Table
from playground.core.errors import UsageError, reason
from playground.core.limits import LONGEST_PROMPT

_PACKAGE = Path(__file__).parents[1]
# What a word processor or a web page makes of spaces and quotes. Tried only if the file is invalid.
_TYPOGRAPHY = str.maketrans("\u00a0\u201c\u201d\u2018\u2019", " \"\"''", "\u200b")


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
    return decode_text(read_bytes(path, LONGEST_PROMPT), str(path))


def read_prompt(path: Path) -> str:
    # A file's last newline is the editor's, and would change what a model predicts.
    return read_text(path).removesuffix("\n")


def read_bytes(path: Path, most: int) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            _check_size(os.fstat(file.fileno()).st_size, most, str(path))
            return read_at_most(file, most, str(path))
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {reason(error)}.") from None


def read_at_most(file: BinaryIO, most: int, source: str) -> bytes:
    """A pipe or a device has no size to check beforehand."""
    parts, size = [], 0
    while part := file.read(2**20):
        parts.append(part)
        _check_size(size := size + len(part), most, source)
    return b"".join(parts)


def _check_size(size: int, most: int, source: str) -> None:
    if size > most:
        raise UsageError(f"{source} is larger than the limit of {most >> 20} MiB. Use less of it.")


def write_privately(path: Path, text: str) -> None:
    """All or nothing, and from its first byte readable by the user alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            file.write(text)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def read_toml(path: Path, version: int) -> Table:
    """`version` is the newest of this format that we can read. A file without one is version 1."""
    table = Table(_parse_toml(read_text(path), path), str(path)).tidied()
    if table.integer("version", 1, 1, 1000) > version:
        raise table.error("version", f"is newer than {version}. Upgrade playground to read it.")
    return table


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(text.translate(_TYPOGRAPHY))
        raise UsageError(f"{path} is not valid TOML: {error}.{_toml_hint(text, error)}") from None


def _toml_hint(text: str, error: Exception) -> str:
    """The line is not quoted, since it may hold a key."""
    number = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    if "\\" in line:
        return " Put text that has a \\ in 'single quotes'."
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return " Write true and false in lower case."
    if re.search(r"=\s*[^\s\"'\[{]", line):
        return ' Put text in "quotes".'
    return " Write key = value." if re.match(r"\s*[\w-]+\s*:", line) else ""
