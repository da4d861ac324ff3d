"""Workarounds for Textual's faults, and every use of its private API.

Check each of them when Textual is upgraded.
"""

import asyncio
import codecs
import inspect
import sys
from collections.abc import Iterable
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any, ClassVar, Literal, TypeVar, cast

from rich.console import RenderableType
from rich.segment import Segment
from textual import events
from textual._compositor import ChopsUpdate, LayoutUpdate
from textual.app import App
from textual.await_complete import AwaitComplete
from textual.binding import Binding, BindingType
from textual.driver import Driver
from textual.geometry import Offset
from textual.message import Message
from textual.message_pump import MessagePump
from textual.screen import ModalScreen, Screen
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input, OptionList, TextArea
from textual.worker import Worker, WorkerFailed
from textual.worker_manager import WorkerManager

from playground.core.input_priority import KEYS
from playground.core.log import get_logger
from playground.core.text import one_line, printable

Result = TypeVar("Result")

_LONGEST_KEY_DELAY_S = 5
"""After this, a key goes ahead of stalled work, so that the user can still quit."""
_log = get_logger(__name__)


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


def _forget_removed_widgets(screen: Screen[Any]) -> None:
    """Lay a screen out if a widget has gone, since the mouse finds it until the next layout."""
    if not all(widget.is_attached for widget in screen._compositor.visible_widgets):
        screen._refresh_layout()


def _without_controls(strip: Strip) -> Strip:
    """Return a painted row, as wide as before, with a symbol for each control character."""
    if strip.text.isprintable():
        return strip
    segments = [Segment(one_line(segment.text), segment.style) for segment in strip]
    return Strip(Segment.adjust_line_length(segments, strip.cell_length), strip.cell_length)


def _with_priority(bindings: Iterable[BindingType]) -> list[BindingType]:
    """Make bindings act at once. Others bubble back to the app, behind the keys typed since."""
    return [replace(binding, priority=True) for binding in Binding.make_bindings(bindings)]


class _PatchedWorkerManager(WorkerManager):
    """A `WorkerManager` that closes the coroutine of a worker cancelled before it began."""

    def _remove_worker(self, worker: Worker[Any]) -> None:
        super()._remove_worker(worker)
        if inspect.iscoroutine(worker._work) and not worker._thread_worker:
            worker._work.close()  # or Python warns that it was never awaited


class PatchedApp(App[None]):
    """An app that handles keys in order, shows text as text, and survives a failing terminal."""

    def __init__(self, ansi_color: bool | None = None) -> None:
        super().__init__(ansi_color=ansi_color)
        self._workers = _PatchedWorkerManager(self)
        # Textual scrolls 50 rows a second however far it has to go, which can take a minute.
        self.animation_level = "none"

    def get_driver_class(self) -> type[Driver]:
        standard = super().get_driver_class()
        if sys.platform != "win32" and standard is linux_driver.LinuxDriver:
            return _PosixDriver
        return standard

    def run(self, **options: Any) -> None:
        # An app that crashes while it is suspended would leave both streams captured.
        with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
            return super().run(**options)

    def pop_screen(self) -> AwaitComplete:
        """Leave a screen. Its own widgets cannot wait for it to go, since it waits for them."""
        own = {node._task for node in self.screen.walk_children(Widget, with_self=True)}
        removal = super().pop_screen()
        return AwaitComplete() if asyncio.current_task() in own else removal

    async def on_event(self, event: events.Event) -> None:
        if not event.is_forwarded:
            pressed = isinstance(event, events.Key | events.Paste | events.MouseDown)
            if pressed and self._mouse_down_widget:
                await _drain(self._mouse_down_widget)  # a click acts from that widget's own queue
            if isinstance(event, events.Key | events.Paste):
                await self._finish_earlier_input()
            elif isinstance(event, events.MouseEvent):
                _forget_removed_widgets(self.screen)
        await super().on_event(event)
        if isinstance(event, events.Key) and self.screen_stack:
            (self.focused or self.screen).call_after_refresh(KEYS.release)

    @property
    def crash(self) -> BaseException | None:
        """The first exception that a handler, timer, worker or painter did not catch."""
        return self._exception

    def _handle_exception(self, error: Exception) -> None:
        # Textual's version prints every local variable, and one may hold a key.
        if isinstance(error, WorkerFailed) and isinstance(error.error, Exception):
            error = error.error  # the wrapper has no traceback
        _log.error("the interface crashed", exc_info=error)
        self._return_code = 1
        self._exception = self._exception or error
        self._exception_event.set()
        self._close_messages_no_wait()

    def _display(self, screen: Screen[Any], renderable: RenderableType | None) -> None:
        # Every widget's rows pass through here, and Textual sends on any escape that is in them.
        if isinstance(renderable, LayoutUpdate):
            renderable.strips = [map(_without_controls, row) for row in renderable.strips]
        elif isinstance(renderable, ChopsUpdate):
            renderable.chops = [
                {x: _without_controls(strip) if strip else strip for x, strip in row.items()}
                for row in renderable.chops
            ]
        super()._display(screen, renderable)

    def notify(self, message: str, **options: Any) -> None:
        """Show a notice as plain text. Textual would read it as markup unless told not to."""
        options["markup"] = False
        super().notify(printable(message), **options)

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


class PatchedOptionList(OptionList):
    """An `OptionList` that survives having no room, and being clicked while it changes."""

    def on_click(self, event: events.Click) -> None:
        if event.style.meta.get("option", 0) >= self.option_count:
            event.prevent_default()

    def _update_lines(self) -> None:
        room = self.scrollable_content_region  # a list that has been removed has no styles to ask
        if room and room.width > self.get_component_styles("option-list--option").padding.width:
            super()._update_lines()

    def _move_page(self, direction: Literal[-1, 1]) -> None:
        if (self.highlighted or 0) in self._index_to_line:  # with no room, it has no lines
            super()._move_page(direction)


class PatchedTextArea(TextArea):
    """A `TextArea` that edits in the order typed, pastes newlines and can undo a long paste."""

    BINDINGS: ClassVar[list[BindingType]] = _with_priority(TextArea.BINDINGS)

    def on_paste(self, event: events.Paste) -> None:
        event.text = pasted_text(event)

    def render_line(self, y: int) -> Strip:
        # TextArea fails to wrap its placeholder to no width.
        return super().render_line(y) if self.content_size.width else Strip.blank(0)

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

        def process_message(self, message: Message) -> None:
            if isinstance(message, events.Key):
                KEYS.claim()  # on the input thread, and so before the event loop's turn is over
            super().process_message(message)

        def resume_application_mode(self) -> None:
            # An app that crashed while an editor was open has already given the terminal back.
            if self._app.is_running:
                super().resume_application_mode()

        def _sigcont_application(self, *arguments: object) -> None:
            # A closing terminal sends SIGCONT too. Resuming then starts a reader that never ends.
            if self._must_signal_resume:
                super()._sigcont_application(*arguments)
