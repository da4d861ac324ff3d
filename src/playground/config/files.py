"""Reading files as people save them, and finding those that ship with the package."""

import os
import re
import tempfile
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import webencodings
from msgspec import Struct

from playground.config.validation import Location, Section
from playground.config.values import Version
from playground.core.errors import UsageError, reason
from playground.core.limits import DEEPEST_NESTING, LONGEST_PROMPT

_PACKAGE = Path(__file__).parents[1]
# What a word processor or a web page makes of spaces and quotes. Tried only if the file is invalid.
_TYPOGRAPHY = str.maketrans("\u00a0\u201c\u201d\u2018\u2019", " \"\"''", "\u200b")


class _Versioned(Struct):
    version: Version = 1


def bundled(name: str) -> Path:
    """Return a shipped file's path: inside the package in a wheel, at the top in a checkout."""
    inside = _PACKAGE / "bundled" / name
    return inside if inside.exists() else _PACKAGE.parents[1] / name


def decode_text(data: bytes, source: str) -> str:
    """Decode UTF-8, or what a byte order mark names, and make every line ending \\n."""
    try:
        text: str = webencodings.decode(data, webencodings.UTF8, errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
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
    except UsageError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {reason(error)}.") from None


def read_at_most(file: BinaryIO, most: int, source: str) -> bytes:
    """Read a pipe or a device, which has no size to check beforehand, up to a limit."""
    parts, size = [], 0
    while part := file.read(2**20):
        parts.append(part)
        _check_size(size := size + len(part), most, source)
    return b"".join(parts)


def _check_size(size: int, most: int, source: str) -> None:
    if size > most:
        raise UsageError(f"{source} is larger than the limit of {most >> 20} MiB. Use less of it.")


def write_privately(path: Path, text: str | Iterable[str]) -> None:
    """Write a file atomically, and readable by the user alone from its first byte."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            file.writelines([text] if isinstance(text, str) else text)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def read_toml(path: Path, version: int) -> Section:
    """Read a TOML file whose format is at most `version`. A file that names none is version 1."""
    try:
        values = _parse_toml(read_text(path), path)
    except RecursionError:
        values = None
    if values is None or _is_too_deep(values):
        raise UsageError(f"{path} is nested more than {DEEPEST_NESTING} levels deep. Flatten it.")
    root = Section(values, Location(str(path)))
    if root.read(_Versioned).version > version:
        problem = f"is newer than {version}. Upgrade playground to read it."
        raise root.location.at("version").error(problem)
    return root


def _is_too_deep(value: object, depth: int = 0) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth > DEEPEST_NESTING or any(_is_too_deep(item, depth + 1) for item in items)


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(text.translate(_TYPOGRAPHY))
        raise UsageError(f"{path} is not valid TOML: {error}.{_toml_hint(text, error)}") from None


def _toml_hint(text: str, error: Exception) -> str:
    """Return a likely cure. It does not quote the line, which may hold a key."""
    number = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    if "\\" in line:
        return " Put text that has a \\ in 'single quotes'."
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return " Write true and false in lower case."
    if re.search(r"=\s*[^\s\"'\[{]", line):
        return ' Put text in "quotes".'
    return " Write key = value." if re.match(r"\s*[\w-]+\s*:", line) else ""
