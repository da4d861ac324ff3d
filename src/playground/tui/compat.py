"""Workarounds for Textual's faults, and every use of its private API.

Check each of them when Textual is upgraded.
"""

import asyncio
import codecs
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any, ClassVar, cast

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.driver import Driver
from textual.geometry import Offset
from textual.widgets import Input, TextArea

_CATCH_UP_S = 0.5


class PatchedApp(App[None]):
    """An app that handles keys in the order typed, and survives a failing terminal."""

    def get_driver_class(self) -> type[Driver]:
        standard = super().get_driver_class()
        if sys.platform != "win32" and standard is linux_driver.LinuxDriver:
            return _PosixDriver
        return standard

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded:
            await self._let_focus_catch_up()
        await super().on_event(event)

    def on_notify(self) -> None:
        # Textual leaves a toast's holder behind, unless the toast's own timer removes it.
        for holder in self.screen.query("ToastHolder"):
            if holder.is_mounted and not holder.children:
                holder.remove()

    async def _let_focus_catch_up(self) -> None:
        """Keys that arrive together act in order: enter may not overtake the text before it."""
        caught_up = asyncio.Event()
        if self.focused and self.focused.call_later(caught_up.set):
            with suppress(TimeoutError):
                await asyncio.wait_for(caught_up.wait(), _CATCH_UP_S)


class PatchedInput(Input):
    """An `Input` that keeps every line of a paste, where Textual's keeps only the first."""

    def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self.replace(pasted_text(event).rstrip("\n"), *self.selection)


class PatchedTextArea(TextArea):
    """A `TextArea` that edits in the order typed, pastes newlines and can undo a long paste."""

    # TextArea's own, with priority like ours, so that fast typing stays in order.
    BINDINGS: ClassVar[list[BindingType]] = [
        replace(binding, priority=True)
        for binding in Binding.make_bindings(TextArea.BINDINGS)
        if binding.key not in ("up", "down")
    ]

    def on_paste(self, event: events.Paste) -> None:
        event.text = pasted_text(event)

    def scroll_cursor_visible(self, center: bool = False, animate: bool = False) -> Offset:
        # Undo shortens the text before it moves the cursor, and TextArea comes here in between.
        if self.cursor_location[0] >= self.document.line_count:
            return Offset(0, 0)
        return super().scroll_cursor_visible(center, animate)


def pasted_text(event: events.Paste) -> str:
    """Return a paste's text, with newlines for the carriage returns that terminals send."""
    return event.text.replace("\r\n", "\n").replace("\r", "\n")


class _TolerantOutput:
    """A stream that ignores errors, which would kill Textual's writer thread and hang the app."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()


if sys.platform != "win32":  # the module needs termios
    from textual.drivers import linux_driver

    class _PosixDriver(linux_driver.LinuxDriver):
        """Textual's driver, made to survive a terminal that closes or sends bad bytes."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            self._file = cast(Any, _TolerantOutput(sys.__stderr__ or sys.stderr))
            # One byte that is not UTF-8, as in a paste of Latin-1, would end the app.
            vars(linux_driver)["getincrementaldecoder"] = lambda name: partial(
                codecs.getincrementaldecoder(name), "replace"
            )

        def _sigcont_application(self, *arguments: object) -> None:
            # A closing terminal sends SIGCONT too. Resuming then starts a reader that never ends.
            if self._must_signal_resume:
                super()._sigcont_application(*arguments)
