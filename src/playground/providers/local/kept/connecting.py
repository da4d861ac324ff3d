"""Connects a command to the kept worker of a model, and starts one if it should.

A connection opens with a line of JSON from the command and one byte from the worker. Pickles
follow only if the worker accepts, so a worker of an older playground can still refuse.
"""

import fcntl
import hashlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import structs

from playground.providers.local.ipc import WORKER_VARIABLES, Setup, python_module
from playground.providers.local.kept.notes import Note, is_private, kept_workers, notes_folder
from playground.providers.local.names import split_placement

ACCEPTED, REFUSED = b"y", b"n"
_ANSWER_S = 30
# Variables that begin like this say where models are found, or how they are computed.
_VARIABLES = (
    "ATEN_", "CUDA_", "FBGEMM_", "GGML_", "HF_", "HIP_", "HOME", "LD_", "LLAMA_", "MKL_", "NVIDIA_",
    "OMP_", "ONEDNN_", "PYTHONPATH", "PYTORCH_", "ROCR_", "TORCH_", "TRANSFORMERS_",
)  # fmt: skip


def connect(setup: Setup, model: str, seconds: float) -> tuple[socket.socket, Note] | None:
    """Return a connection to a worker that has these very files, or None. This blocks.

    The worker is kept for `seconds` after the connection closes. With 0, none is started.
    """
    folder, key = notes_folder(), _key_of(setup)
    if seconds:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    if not is_private(folder):
        if seconds:
            raise PermissionError(f"others can enter {folder}. Remove that folder")
        return None
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # so that two commands at once start one worker
        for note in kept_workers():
            if note.key == key and (connection := _greet(note, seconds)):
                return connection, note
        if not seconds:
            return None
        if connection := _greet(note := _start(model, key), seconds):
            return connection, note
    problem = note.log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
    note.stop()
    raise OSError(problem or "it did not answer")


def _key_of(setup: Setup) -> str:
    variables = sorted(pair for pair in os.environ.items() if pair[0].startswith(_VARIABLES))
    name = setup.arguments["model"]
    is_here = [os.path.lexists(each) for each in (name, split_placement(name)[0])]
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else ()
    facts = (sys.executable, __file__, setup, is_here, variables, cores)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _greet(note: Note, seconds: float) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        if is_private(Path(note.folder)):
            connection.settimeout(_ANSWER_S)
            connection.connect(str(note.address))
            greeting = {"folder": str(Path.cwd()), "seconds": seconds}
            connection.sendall(f"{json.dumps(greeting)}\n".encode())
            if connection.recv(1) == ACCEPTED:
                return connection
    connection.close()
    return None


def _start(model: str, key: str) -> Note:
    """Start a worker on a socket that is already listening, so that there is no need to poll."""
    unstarted = Note(model, str(Path.cwd()), key, 0, 0, tempfile.mkdtemp(prefix="playground-"))
    with socket.socket(socket.AF_UNIX) as listener, unstarted.log.open("wb") as log:
        listener.bind(str(unstarted.address))
        listener.listen()
        process = subprocess.Popen(
            [*python_module("playground.providers.local.kept.server"), str(listener.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            env=WORKER_VARIABLES | dict(os.environ),
            start_new_session=True,
        )
        started = psutil.Process(process.pid).create_time()
    threading.Thread(target=process.wait, daemon=True).start()  # or it would linger as a zombie
    (note := structs.replace(unstarted, pid=process.pid, started=started)).write()
    return note
