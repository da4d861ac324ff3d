"""Copying to the clipboard, through both the terminal and the system's clipboard programs."""

import os
import shutil
import subprocess
from contextlib import suppress

from textual.widget import Widget

# A program is tried if its environment variable is set. They are needed where the escape
# sequence is ignored: tmux with default settings, Terminal.app and GNOME Terminal.
_PROGRAMS = (
    ("TMUX", ("tmux", "load-buffer", "-w", "-")),
    ("TERM_PROGRAM", ("pbcopy",)),
    ("WAYLAND_DISPLAY", ("wl-copy",)),
    ("DISPLAY", ("xclip", "-selection", "clipboard")),
)


def copy(widget: Widget, text: str, what: str) -> None:
    """Copy `text`, and tell the user that `what` was copied."""
    app = widget.app
    app.copy_to_clipboard(text)
    if not app.is_headless:
        app.run_worker(lambda: _pipe_to_programs(text), thread=True)
    app.notify(f"Copied {what}.", timeout=2)


def _pipe_to_programs(text: str) -> None:
    quiet = subprocess.DEVNULL
    for variable, command in _PROGRAMS:
        if os.environ.get(variable) and shutil.which(command[0]):
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, input=text.encode(), stdout=quiet, stderr=quiet, timeout=2)
