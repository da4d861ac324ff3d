"""Commands that get text into the prompt box."""

import asyncio
from pathlib import Path

from playground.config.files import read_prompt
from playground.tui.dialogs.file_chooser import FileChooser
from playground.tui.editor import edit_outside
from playground.tui.screens.main import MainScreen
from playground.tui.sidebar.controls import Field


def insert_file(screen: MainScreen) -> None:
    async def insert(path: str) -> None:
        screen.prompt.write(await asyncio.to_thread(read_prompt, Path(path)))
        screen.action_to_prompt()

    screen.ask(FileChooser("Put a file into the prompt"), insert)


def editor(screen: MainScreen) -> None:
    """Open the focused sidebar field, or else the prompt, in the user's editor."""
    field = screen.sidebar.current
    if isinstance(field, Field) and screen.focused is field.input:
        edit_outside(screen, field.input.value, lambda text: setattr(field.input, "value", text))
    else:
        screen.action_to_prompt()
        edit_outside(screen, screen.prompt.text, screen.prompt.rewrite)
