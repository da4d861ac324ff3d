"""Logging the errors that the interface shows, and formatting a crash's traceback."""

import traceback

from textual.widget import Widget

from playground.core.errors import UsageError
from playground.core.log import get_logger
from playground.core.secrets import redact_all
from playground.core.text import printable

_FRAMES_SHOWN = 6
_log = get_logger(__name__)


def logged(error: UsageError) -> str:
    """Log an error that the user is about to see, and return its message."""
    _log.info("shown to the user", exc_info=error)
    return str(error)


def warn(widget: Widget, text: str) -> None:
    """Show a warning in place of earlier ones, or a few wrong keys would fill the screen."""
    widget.app.clear_notifications()
    widget.notify(text, severity="warning", timeout=4)


def short_traceback(error: BaseException) -> str:
    """Return an error's last frames, with no keys, escapes or values of variables."""
    lines = traceback.format_exception(error, limit=-_FRAMES_SHOWN, chain=False)
    return printable(redact_all("".join(lines))).rstrip()
