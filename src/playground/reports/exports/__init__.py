"""A comparison as a file. Each format is imported only when it is wanted."""

import pkgutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from playground.config.files import write_privately
from playground.core.comparison import Comparison
from playground.core.errors import UsageError, reason
from playground.core.secrets import mask_keys


class TakenError(UsageError):
    pass


class Format(NamedTuple):
    endings: tuple[str, ...]
    writer: str
    summary: str


FORMATS = {
    "html": Format((".html", ".htm"), "page:write_page", "one page, with colours and hover"),
    "json": Format((".json",), "document:write_document", "everything; can be opened again"),
    "markdown": Format((".md", ".markdown"), "markdown:write_markdown", "text and figures"),
    "csv": Format((".csv",), "table:write_csv", "a row for each token"),
}


def format_of(path: Path, formats: Mapping[str, Format] = FORMATS) -> str | None:
    return next((name for name, f in formats.items() if path.suffix.lower() in f.endings), None)


def render(comparison: Comparison, name: str) -> str:
    write = pkgutil.resolve_name(f"playground.reports.exports.{FORMATS[name].writer}")
    return mask_keys(str(write(comparison)))


def export(comparison: Comparison, name: str, path: Path, replace: bool = False) -> Path:
    return write_file(path, [render(comparison, name)], replace)


def write_file(path: Path, pieces: Iterable[str], replace: bool) -> Path:
    path = free_path(path, replace)
    with _naming(path):
        write_privately(path, pieces)
    return path


def free_path(path: Path, replace: bool) -> Path:
    """Return the whole of a path, or raise `UsageError` if it could not be written now."""
    with _naming(path):
        path = path.expanduser().resolve()
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file. Name one.")
        if path.exists() and not replace:
            raise TakenError(f"{path} is there already. --force replaces it.")
        # Only a write shows all that can be in the way: rights, a read-only mount, a full disk.
        folder = next(parent for parent in path.parents if parent.exists())
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\n")
        for name in path.relative_to(folder).parts:  # which raises for one that is too long
            with suppress(FileNotFoundError):
                (folder / name).stat()
    return path


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot write {path}: {reason(error)}.") from None
