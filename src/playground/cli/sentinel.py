"""A process beside a traced command, which ends all that the command leaves behind.

It does so when its standard input closes, and so also if playground is killed. It is in
playground's process group, and reports each signal that it gets. Such a signal went to the whole
group, as Ctrl+C does, so the command has had it already.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

import psutil

MARKER = "PLAYGROUND_TRACE"
"""A variable that the command's descendants inherit, by which even a daemon is recognised."""
SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]
_LOOK_EVERY_S, _GRACE_S, _MOST_ROUNDS = 0.5, 2, 5


def main(marker: str) -> None:
    for number in SIGNALS:
        signal.signal(number, _report)
    _report(0)
    known: set[psutil.Process] = set()
    with suppress(ValueError, psutil.Error):
        known.add(psutil.Process(int(sys.stdin.readline())))
    reading = threading.Thread(target=sys.stdin.read, daemon=True)
    reading.start()
    while reading.is_alive():  # a process that clears its variables is known by its parent
        known = _with_descendants(known)
        reading.join(_LOOK_EVERY_S)
    for _ in range(_MOST_ROUNDS):  # one may start another as it ends
        if not (known := _with_descendants(known | _marked(marker))):
            break
        _end(known)


def _report(number: int, _: object = None) -> None:
    with suppress(OSError):
        os.write(sys.stdout.fileno(), bytes([number]))


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in filter(_is_alive, processes):
        with suppress(psutil.Error):
            found |= set() if process in found else {process, *process.children(recursive=True)}
    return set(filter(_is_alive, found))


def _marked(marker: str) -> set[psutil.Process]:
    since, found = psutil.Process().create_time() - 1, set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.create_time() >= since and process.environ().get(MARKER) == marker:
                found.add(process)
    return found


def _end(processes: set[psutil.Process]) -> None:
    for method in (psutil.Process.terminate, psutil.Process.kill):
        for process in filter(_is_alive, processes):
            with suppress(psutil.Error):
                method(process)
        for _ in range(_GRACE_S * 100):  # `wait_procs` would wait on for a zombie
            if not any(map(_is_alive, processes)):
                return
            time.sleep(0.01)


if __name__ == "__main__":
    main(sys.argv[1])
