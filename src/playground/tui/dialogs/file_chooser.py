"""The dialog for choosing a file."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from playground.core.errors import UsageError, reason
from playground.core.text import format_bytes
from playground.tui.dialogs.chooser import Finder, Item

_MOST_LISTED = 200


class FileChooser(Finder[str]):
    """Chooses a file by its path, listing the folder as it is typed."""

    def __init__(self, title: str, placeholder: str = "Type a path") -> None:
        super().__init__(title, placeholder)

    async def find(self, query: str) -> Mapping[str, Item]:
        return await asyncio.to_thread(_listing, query.strip("'\""))

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen and chosen.endswith("/"):
            self.search_for(chosen)
        elif chosen:
            self.dismiss(chosen)


class ImageChooser(FileChooser):
    def __init__(self) -> None:
        super().__init__("Attach an image", "Type a path, or a web address")

    async def find(self, query: str) -> Mapping[str, Item]:
        if query.lower().startswith(("http://", "https://")):
            return {query: Item(query, "the provider fetches it")}
        return await super().find(query)


def _listing(typed: str) -> dict[str, Item]:
    folder, slash, start = typed.rpartition("/")
    items = {}
    try:
        paths = [
            path
            for path in Path(folder + slash).expanduser().iterdir()
            if start.lower() in path.name.lower() and (start or not path.name.startswith("."))
        ]
        for path in sorted(paths, key=lambda p: (p.name != start, p.name.lower()))[:_MOST_LISTED]:
            if path.is_dir():
                items[f"{folder}{slash}{path.name}/"] = Item(f"{path.name}/")
            elif path.is_file():
                items[folder + slash + path.name] = Item(
                    path.name, format_bytes(path.stat().st_size)
                )
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot list {folder + slash or '.'}: {reason(error)}.") from None
    if not items:
        raise UsageError("No file here has such a name.")
    return items
