"""Editing text in the user's $EDITOR, while replies keep streaming."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from textual.app import App, SuspendNotSupported
from textual.widget import Widget

from playground.config.files import read_prompt, write_privately
from playground.core.errors import UsageError, reason
from playground.core.text import well_formed
from playground.tui.errors import logged

GROUP = "editor"
"""The group of the worker that waits for the editor."""
_REMOVE_AT_END_OF_INPUT = "import shutil, sys; sys.stdin.read() or shutil.rmtree(sys.argv[1], True)"


class _ScratchFolder:
    """A private folder, which a small process removes as soon as this one ends, even by a kill."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(None, "playground-"))
        self._remover = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REMOVE_AT_END_OF_INPUT, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that it outlasts a closed terminal
        )

    def close(self, keep: bool) -> None:
        self._remover.communicate(b"keep" if keep else b"")


def edit_outside(widget: Widget, text: str, use_result: Callable[[str], object]) -> None:
    """Open `text` in the user's editor, and pass the edited text to `use_result`."""

    async def work() -> None:
        try:
            use_result(await _edit(widget.app, well_formed(text)))
        except UsageError as error:
            widget.notify(logged(error), severity="warning", timeout=10)

    widget.run_worker(work(), group=GROUP)


async def _edit(app: App[object], text: str) -> str:
    command = await asyncio.to_thread(_command)
    try:
        folder = await asyncio.to_thread(_ScratchFolder)
    except OSError as error:
        raise UsageError(f"Cannot open the editor: {reason(error)}.") from None
    path = folder.path / "prompt.md"
    try:
        status = await _open_editor(app, command, path, text)
    except UsageError:
        await asyncio.to_thread(folder.close, keep=False)
        raise
    try:
        edited = await asyncio.to_thread(read_prompt, path)
    except UsageError:  # what was typed may be there, saved in another encoding
        await asyncio.to_thread(folder.close, keep=True)
        raise
    is_kept = bool(status) and edited != text
    await asyncio.to_thread(folder.close, keep=is_kept)
    if is_kept:
        raise UsageError(f"{command[0]} failed, so nothing changed here. Its text is in {path}.")
    if status:
        raise UsageError(f"{command[0]} failed ({status}), so nothing changed.")
    return edited


async def _open_editor(app: App[object], command: list[str], path: Path, text: str) -> int | str:
    try:
        await asyncio.to_thread(write_privately, path, f"{text}\n" if text else "")
        # Nothing may be painted meanwhile. An exception in here would leave the app suspended.
        with app.batch_update(), app.suspend():
            status = await _run(*command, str(path))
    except (OSError, SuspendNotSupported) as error:
        raise UsageError(f"Cannot open the editor: {reason(error)}.") from None
    app.screen.refresh(layout=True)
    return status


async def _run(*command: str) -> int | str:
    """Run the editor, and return its exit status or the reason that it has none."""
    try:
        process = await asyncio.create_subprocess_exec(*command)
    except OSError as error:
        return reason(error)
    try:
        return await process.wait()
    except asyncio.CancelledError:  # the app is ending, and needs its terminal back to restore it
        with suppress(ProcessLookupError):
            process.terminate()
        return "ended"


def _command() -> list[str]:
    written = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip()
    if not written:
        written = next(filter(shutil.which, ("sensible-editor", "nano", "vi", "notepad")), "vi")
    with suppress(ValueError):
        words = [written] if shutil.which(written) else shlex.split(written, posix=os.name != "nt")
        if program := shutil.which(str(Path(words[0]).expanduser())):
            return [program, *words[1:]]
    raise UsageError(f'There is no editor "{written}". Name yours in VISUAL or EDITOR.')
