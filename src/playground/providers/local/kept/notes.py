"""The notes by which commands find kept workers. Each worker has one, in its owner's cache."""

import os
import shutil
import socket
import stat
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from playground.config.folders import cache_folder


class Note(msgspec.Struct, frozen=True):
    model: str
    started_in: str
    key: str
    """A digest of all that decides how the model is loaded."""
    pid: int
    started: float
    """When that process began, since its id will be used again."""
    folder: str
    """The private folder of its socket. The cache's own path can be too long for one."""
    ends_at: float | None = None
    """When it will end, or None while a command is using it."""

    @property
    def address(self) -> Path:
        return Path(self.folder, "socket")

    @property
    def log(self) -> Path:
        return Path(self.folder, "log")

    @property
    def process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            # The system's start time moves a little whenever its clock is set.
            is_same = abs(process.create_time() - self.started) < 2
            return process if is_same and process.status() != psutil.STATUS_ZOMBIE else None
        return None

    def write(self) -> None:
        (draft := self._path.with_suffix(".draft")).write_bytes(msgspec.json.encode(self))
        draft.replace(self._path)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        if is_private(Path(self.folder)):
            shutil.rmtree(self.folder, ignore_errors=True)

    def stop(self) -> None:
        if process := self.process:
            with suppress(psutil.NoSuchProcess):
                process.kill()  # it has nothing to save
                while self.process and psutil.wait_procs([process], 0.02)[1]:
                    pass
        self.remove()

    @property
    def _path(self) -> Path:
        return notes_folder() / f"{self.pid}.json"


def notes_folder() -> Path:
    return cache_folder() / "loaded" / socket.gethostname()  # machines can share a home


def is_private(folder: Path) -> bool:
    """Return whether this is a real folder that only this user can enter."""
    with suppress(OSError):
        found = folder.lstat()
        return found.st_uid == os.getuid() and found.st_mode & 0o170077 == stat.S_IFDIR
    return False


def kept_workers() -> list[Note]:
    """Return the notes of the workers that are running, oldest first, and remove the others."""
    notes = []
    for path in notes_folder().glob("*.json") if is_private(notes_folder()) else ():
        with suppress(OSError, msgspec.DecodeError):
            note = msgspec.json.decode(path.read_bytes(), type=Note)
            notes.append(note) if note.process else note.remove()
    return sorted(notes, key=lambda note: note.started)
