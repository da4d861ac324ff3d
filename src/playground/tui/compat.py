"""Textual's driver for POSIX terminals, made to survive one that closes or sends bad bytes."""

import codecs
import sys
from contextlib import suppress
from functools import partial
from typing import IO, Any, cast

from textual.drivers import linux_driver


class _Output:
    """Textual's writer would die of a closed terminal, and the app then wait for it for ever."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()


class Driver(linux_driver.LinuxDriver):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._file = cast(Any, _Output(sys.__stderr__ or sys.stderr))
        # One byte that is not UTF-8, as in a paste of Latin-1, would end the app.
        vars(linux_driver)["getincrementaldecoder"] = lambda name: partial(
            codecs.getincrementaldecoder(name), "replace"
        )

    def _sigcont_application(self, *arguments: object) -> None:
        # A closing terminal sends SIGCONT too. Resuming then starts a reader that never ends.
        if self._must_signal_resume:
            super()._sigcont_application(*arguments)
