"""A comparison as a file. Each format is imported only when it is wanted."""

import pkgutil
from pathlib import Path
from typing import NamedTuple

from playground.config.files import write_privately
from playground.core.comparison import Comparison
from playground.core.errors import UsageError, reason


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


def format_of(path: Path) -> str | None:
    return next((name for name, f in FORMATS.items() if path.suffix.lower() in f.endings), None)


def render(comparison: Comparison, name: str) -> str:
    return str(
        pkgutil.resolve_name(f"playground.formatting.exports.{FORMATS[name].writer}")(comparison)
    )


def export(comparison: Comparison, name: str, path: Path, replace: bool = False) -> Path:
    try:
        path = path.expanduser().resolve()
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file. Name one.")
        if path.exists() and not replace:
            raise TakenError(f"{path} is there already. --force replaces it.")
        write_privately(path, render(comparison, name))
    except UsageError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot write {path}: {reason(error)}.") from None
    return path
