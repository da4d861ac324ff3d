"""Reading files as people save them, and finding those that ship with the package."""

import codecs
import io
import os
import re
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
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

_UNDECODED = re.compile("[\0\udc80-\udcff]")


class _Versioned(Struct):
    version: Version = 1


def bundled(name: str) -> Path:
    """Return a shipped file's path: inside the package in a wheel, at the top in a checkout."""
    inside = _PACKAGE / "bundled" / name
    return inside if inside.exists() else _PACKAGE.parents[1] / name


class NotTextError(ValueError):
    """A line is not text in the encoding that its file is read in."""

    def __init__(self, line: int, encoding: str) -> None:
        super().__init__(f"not {encoding.upper()} text")
        self.line = line


def decode_lines(file: io.BufferedReader, encoding: str = "", longest: int = -1) -> Iterator[str]:
    """Yield a file's lines, with \\n for any ending, in pieces of at most `longest` characters.

    Every prompt, config, pipe, log and data file becomes text here.
    """
    found = encoding_of(file.peek(3), encoding)
    read = partial(
        io.TextIOWrapper(file, found.codec_info.name, "surrogateescape").readline, longest
    )
    for number in count(1):
        try:
            line = read()
        except UnicodeError:  # which UTF-16 raises, since it cannot escape a bad byte
            raise NotTextError(number, found.name) from None
        if not line:
            return
        if _UNDECODED.search(line):
            raise NotTextError(number, found.name)
        yield line.removeprefix("\ufeff") if number == 1 else line


def decode_text(data: bytes, source: str) -> str:
    try:
        return "".join(decode_lines(io.BufferedReader(io.BytesIO(data))))
    except NotTextError as error:
        raise UsageError(f"{source}: line {error.line} is {error}. Save it as UTF-8.") from None


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path, LONGEST_PROMPT), str(path))


def read_prompt(path: Path) -> str:
    # Editors add a last newline, which would change what a model predicts.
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


def encoding_of(start: bytes, name: str) -> webencodings.Encoding:
    """Return a file's encoding. A byte order mark overrides `name`. The default is UTF-8."""
    return webencodings.iter_decode([start[:3]], _named_encoding(name))[1]


def _named_encoding(name: str) -> webencodings.Encoding:
    try:
        "".encode(name or "utf-8")  # which refuses a codec that is not for text
    except (LookupError, ValueError):
        if found := webencodings.lookup(name):
            return found
        problem = f'There is no encoding "{name}". Try windows-1252, utf-16le or shift_jis.'
        raise UsageError(problem) from None
    return webencodings.lookup(name or "utf-8") or webencodings.Encoding(name, codecs.lookup(name))


def stamp_of(found: os.stat_result) -> tuple[int, ...]:
    """Return what changes with a file. A copy can keep its size and mtime, but not its ctime."""
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
