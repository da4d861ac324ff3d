"""Commands that get text into the prompt box."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from playground.config.files import read_prompt
from playground.core.errors import UsageError, reason
from playground.core.text import format_bytes
from playground.tui.dialogs.chooser import Finder, Item
from playground.tui.editor import edit_outside
from playground.tui.screens.main import MainScreen
from playground.tui.sidebar.controls import Field

_MOST_LISTED = 200


class FileChooser(Finder[Path]):
    """Chooses a file by its path, listing the folder as it is typed."""

    def __init__(self) -> None:
        super().__init__("Put a file into the prompt", "Type a path")

    async def find(self, query: str) -> Mapping[str, Item]:
        return await asyncio.to_thread(_listing, query.strip("'\""))

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen and chosen.endswith("/"):
            self.search_for(chosen)
        elif chosen:
            self.dismiss(Path(chosen))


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


def insert_file(screen: MainScreen) -> None:
    async def insert(path: Path) -> None:
        screen.prompt.write(await asyncio.to_thread(read_prompt, path))
        screen.action_to_prompt()

    screen.ask(FileChooser(), insert)


def editor(screen: MainScreen) -> None:
    """Open the focused sidebar field, or else the prompt, in the user's editor."""
    field = screen.sidebar.current
    if isinstance(field, Field) and screen.focused is field.input:
        edit_outside(screen, field.input.value, lambda text: setattr(field.input, "value", text))
    else:
        screen.action_to_prompt()
        edit_outside(screen, screen.prompt.text, screen.prompt.rewrite)
