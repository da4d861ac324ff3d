"""Copying, by every route that might reach the user's clipboard."""

import os
import shutil
import subprocess
from contextlib import suppress

from textual.widget import Widget

# Each program, after the variable that shows it has a clipboard to write to. They cover the
# terminals that ignore the escape sequence: tmux as it comes, Terminal.app and GNOME's.
_PROGRAMS = (
    ("TMUX", ("tmux", "load-buffer", "-w", "-")),
    ("TERM_PROGRAM", ("pbcopy",)),
    ("WAYLAND_DISPLAY", ("wl-copy",)),
    ("DISPLAY", ("xclip", "-selection", "clipboard")),
)


def copy(widget: Widget, text: str, what: str) -> None:
    app = widget.app
    app.copy_to_clipboard(text)
    if not app.is_headless:
        app.run_worker(lambda: _hand_to_programs(text), thread=True)
    app.notify(f"Copied {what}.", timeout=2, markup=False)


def _hand_to_programs(text: str) -> None:
    quiet = subprocess.DEVNULL
    for variable, command in _PROGRAMS:
        if os.environ.get(variable) and shutil.which(command[0]):
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, input=text.encode(), stdout=quiet, stderr=quiet, timeout=2)
