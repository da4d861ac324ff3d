"""Shares the machine's cores between the workers that are busy."""

from typing import Protocol


class SharesCores(Protocol):
    def share_cores(self, workers: int) -> None: ...


class CoreShare:
    """Tells each busy worker how many are busy, since oversubscribed cores slow them all down."""

    def __init__(self) -> None:
        self._busy: set[SharesCores] = set()

    @property
    def in_use(self) -> bool:
        return bool(self._busy)

    def mark(self, worker: SharesCores, busy: bool) -> None:
        if busy == (worker in self._busy):
            return
        self._busy ^= {worker}
        for other in self._busy:
            other.share_cores(len(self._busy))
