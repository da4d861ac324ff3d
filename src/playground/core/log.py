"""The debug log. It goes through the standard `logging`, under the logger "playground"."""

import logging
import traceback

from playground.core.errors import causes
from playground.core.secrets import redact_all
from playground.core.text import printable

ROOT = "playground"

# Without a handler, Python would print warnings over the interface.
logging.getLogger(ROOT).addHandler(logging.NullHandler())


def get_logger(name: str) -> logging.Logger:
    """Return a logger whose records hold no key, whichever handler they go to."""
    logger = logging.getLogger(name)
    logger.addFilter(redact_record)
    return logger


def redact_record(record: logging.LogRecord) -> bool:
    """Turn a record's arguments and exception into text, and take keys and escapes out of it."""
    record.msg, record.args = printable(redact_all(record.getMessage())), None
    if record.exc_info and record.exc_info[1]:
        record.exc_text = printable(redact_all(full_traceback(record.exc_info[1])))
    record.exc_info = None
    return True


def full_traceback(error: BaseException) -> str:
    """Format an error with its causes, also those that `raise ... from None` hides from users."""
    formatted = ("".join(traceback.format_exception(each, chain=False)) for each in causes(error))
    return "\nwhich came from:\n".join(formatted).rstrip()
