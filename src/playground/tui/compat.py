"""Workarounds for Textual's faults, and every use of its private API.

Check each of them when Textual is upgraded.
"""

import asyncio
import codecs
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any, ClassVar, TypeVar, cast

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.driver import Driver
from textual.geometry import Offset
from textual.message_pump import MessagePump
from textual.screen import ModalScreen, Screen
from textual.widget import Widget
from textual.widgets import Input, TextArea
from textual.worker import Worker

Result = TypeVar("Result")

_LONGEST_KEY_DELAY_S = 5
"""After this, a key goes ahead of stalled work, so that the user can still quit."""


def is_busy(node: MessagePump) -> bool:
    """Return whether a widget or app is starting, handling a message or has one queued."""
    queue: Any = node._message_queue
    return not queue.empty() or not queue.ready_event._waiters


async def wait_for_workers(workers: Iterable[Worker[Any]]) -> None:
    """Wait a limited time for workers to end. `Worker.wait` would cancel them on a timeout."""
    if tasks := [worker._task for worker in workers if worker._task]:
        await asyncio.wait(tasks, timeout=_LONGEST_KEY_DELAY_S)


async def _drain(node: MessagePump) -> None:
    """Wait until a widget has handled the messages that it has now."""
    drained = asyncio.Event()
    if is_busy(node) and node.call_later(drained.set):
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_KEY_DELAY_S):
                await drained.wait()


async def _lay_out_now(screen: Screen[Any]) -> bool:
    """Do any layout that is waiting for the next frame, and return whether there was one."""
    for widget in screen.walk_children(Widget):
        if widget._layout_required:
            widget._check_refresh()
    await _drain(screen)
    if not screen._layout_required:
        return False
    screen._on_timer_update()
    return True


def _with_priority(bindings: Iterable[BindingType]) -> list[BindingType]:
    """Make bindings act at once. Others bubble back to the app, behind the keys typed since."""
    return [replace(binding, priority=True) for binding in Binding.make_bindings(bindings)]


class PatchedApp(App[None]):
    """An app that handles keys in the order typed, and survives a failing terminal."""

    def get_driver_class(self) -> type[Driver]:
        standard = super().get_driver_class()
        if sys.platform != "win32" and standard is linux_driver.LinuxDriver:
            return _PosixDriver
        return standard

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            await self._finish_earlier_input()
        await super().on_event(event)

    def on_notify(self) -> None:
        if not self.screen_stack:  # the app is shutting down
            return
        # Textual leaves a toast's holder behind, unless the toast's own timer removes it.
        for holder in self.screen.query("ToastHolder"):
            if holder.is_mounted and not holder.children:
                holder.remove()

    async def _finish_earlier_input(self) -> None:
        """Wait until earlier input has taken effect, and the focus is where it left it.

        Each widget has a queue of its own, so enter could otherwise overtake the text before it,
        and a key could reach a dialog that is not yet open, or a pane that has no size yet.
        """
        target = None
        while self._next_callbacks or target != (self.screen, self.focused):
            await self._flush_next_callbacks()  # dialogs mount, close and answer here
            target = (self.screen, self.focused)
            await self._drain_focus_chain()
            # Typing needs no layout, and one for each character would be slow.
            if not isinstance(self.focused, Input | TextArea) and await _lay_out_now(self.screen):
                await self._drain_focus_chain()

    async def _drain_focus_chain(self) -> None:
        for node in (self.focused or self.screen).ancestors_with_self:  # as messages bubble
            if node is not self:
                await _drain(node)


class PatchedModalScreen(ModalScreen[Result]):
    """A `ModalScreen` whose result is handled by the app, and so before the next key."""

    def _push_result_callback(
        self, requester: MessagePump, *arguments: Any, **options: Any
    ) -> None:
        super()._push_result_callback(self.app, *arguments, **options)


class PatchedInput(Input):
    """An `Input` that edits in the order typed, and keeps every line of a paste."""

    BINDINGS: ClassVar[list[BindingType]] = _with_priority(Input.BINDINGS)

    def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self.replace(pasted_text(event).rstrip("\n"), *self.selection)


class PatchedTextArea(TextArea):
    """A `TextArea` that edits in the order typed, pastes newlines and can undo a long paste."""

    BINDINGS: ClassVar[list[BindingType]] = _with_priority(TextArea.BINDINGS)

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
