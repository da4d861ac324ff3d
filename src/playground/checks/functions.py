"""Python checks: loading the user's functions, and calling them on a thread of their own.

Only a `Functions` can run code, and only a command, a suite or a program of the user's makes one.
A check that merely names a function, as one in history does, runs nothing.
"""

import asyncio
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from playground.core.errors import UsageError, reason, suggest
from playground.core.reply import Reply
from playground.core.secrets import redact_all
from playground.core.text import excerpt, well_formed
from playground.importers.data.columns import find_column
from playground.reports import public_reply as public

Function: TypeAlias = Callable[[public.Reply, dict[str, Any]], object]
Value = TypeVar("Value")

_RETURN = "Return True or False, a reason why it fails, or both as a pair."


class NoVerdictError(Exception):
    """A function raised an exception, or returned something that is not a verdict."""


class _Row(dict[str, Any]):
    """A row's cells, which are also found by the names that templates know them by."""

    def __missing__(self, name: str) -> Any:
        if isinstance(name, str) and (column := find_column(name, self)) is not None:
            return self[column]
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and find_column(name, self) is not None

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class Functions:
    """The functions of some Python checks, by the text that follows "python:".

    They are loaded and called on one thread, so they need no locks, and may keep a database
    connection. It is a daemon, so that a function which never returns cannot block the exit.
    """

    def __init__(self, given: Mapping[str, Function] | None = None) -> None:
        self.tracebacks: dict[str, str] = {}
        """The first traceback of each function that has raised."""
        self.files: dict[str, Path] = {}
        """The file of each function that was loaded from one."""
        self.folder: Path | None = None
        """Where the paths of those files start."""
        self._functions = dict(given or {})
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        for name, function in self._functions.items():
            _check_signature(name, function)

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def load(self, names: Iterable[str], folder: Path) -> None:
        """Load each FILE.py:FUNCTION, from `folder`, or else close and raise `UsageError`."""
        if wanted := [name for name in names if name not in self]:
            self.folder = folder
            try:
                self.submit(partial(self._load, wanted, folder)).result()
            except UsageError:
                self.close()
                raise

    def submit(self, work: Callable[[], Value]) -> Future[Value]:
        """Run `work`, which may use `call`, on the functions' thread."""
        future = Future[Value]()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)

        if self._thread is None:
            self._thread = threading.Thread(target=_serve, args=[self._work], daemon=True)
            self._thread.start()
        self._work.put(run)
        return future

    def close(self) -> None:
        self._work.put(None)

    def call(self, name: str, reply: Reply, row: Mapping[str, Any]) -> tuple[bool, str]:
        """Return a function's verdict and its reason, or raise `NoVerdictError`."""
        try:
            value = self._functions[name](public.Reply(reply), _Row(deepcopy(dict(row))))
            if inspect.iscoroutine(value):
                value = asyncio.run(value)
        except BaseException as error:  # pytest.fail() and sys.exit() raise no `Exception`
            self.tracebacks.setdefault(name, _format_traceback(error))
            raise NoVerdictError(f"It raised {_format_error(error)}") from None
        return _read_verdict(value)

    def _load(self, names: Iterable[str], folder: Path) -> None:
        modules: dict[Path, ModuleType] = {}
        for name in names:
            file, _, attribute = (part.strip() for part in name.rpartition(":"))
            if not (file and attribute.isidentifier()):
                raise UsageError(
                    f'"python:{name}" names no function. Write it as python:checks.py:is_brief.'
                )
            path = (folder / Path(file).expanduser()).absolute()
            module = modules[path] = modules.get(path) or _run_file(path)
            if not callable(function := getattr(module, attribute, None)):
                own = [n for n, each in vars(module).items() if inspect.isfunction(each)]
                hint = suggest(attribute, own) if own else "Define it there."
                raise UsageError(f'{file} has no function "{attribute}". {hint}')
            _check_signature(name, function)
            self._functions[name], self.files[name] = function, path


def _serve(work: SimpleQueue[Callable[[], None] | None]) -> None:
    for run in iter(work.get, None):
        run()


def _run_file(path: Path) -> ModuleType:
    """Run a file as a module. Unlike an import, this reads it afresh and leaves no bytecode."""
    try:
        source = path.read_bytes()
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the checks in {path}: {reason(error)}.") from None
    module = sys.modules[f"_checks_{path.stem}"] = ModuleType(f"_checks_{path.stem}")
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:  # last, so that it hides no installed package
        sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        raise UsageError(f"{path} could not be loaded.\n{_format_traceback(error)}") from None
    return module


def _check_signature(name: str, function: Function) -> None:
    try:
        with suppress(ValueError):  # a builtin may have no signature
            inspect.signature(function).bind(None, None)
    except TypeError:
        raise UsageError(
            f"The check python:{name} must take two arguments: (reply, row)."
        ) from None


def _read_verdict(value: object) -> tuple[bool, str]:
    match value:
        case bool() | np.bool_() | 0 | 1:
            return bool(value), ""
        case (bool() | np.bool_() as passed, str() | None as why):
            return bool(passed), well_formed(why or "")
        case str() if value.strip():
            return False, well_formed(value)
    raise NoVerdictError(f"It returned {excerpt(well_formed(repr(value)), 40)}. {_RETURN}")


def _format_error(error: BaseException) -> str:
    return redact_all(well_formed(traceback.format_exception_only(error)[-1].strip()))


def _format_traceback(error: BaseException) -> str:
    """Return a traceback that begins in the user's code."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    return redact_all(well_formed("".join(lines).rstrip()))
