"""A terminal in memory, which sees all that a real one would be sent."""

import re

from textual.drivers.headless_driver import HeadlessDriver

# What Textual itself writes: colours and moves, the pointer's shape, a copy, and the bell.
_IN_FRAMES = re.compile(r"\x1b\[[\d;]*[mH]|\n")
_ON_THEIR_OWN = re.compile(r"\x1b\]22;[\w-]+\x07|\x1b\]52;c;[\w+/=]*\x07|\x07")
_CONTROL = re.compile(r".{0,40}[\x00-\x1f\x7f-\x9f\ud800-\udfff].{0,40}")


class WatchedDriver(HeadlessDriver):
    """A terminal that is really painted to, and keeps any escape that came from text."""

    is_headless = False
    can_suspend = True

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.escapes = []

    def write(self, data):
        if not _ON_THEIR_OWN.fullmatch(data):
            self.escapes += _CONTROL.findall(_IN_FRAMES.sub("", data))

    def resume_application_mode(self):
        """The size has not changed, so there is nothing to send."""
