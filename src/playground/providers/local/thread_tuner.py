"""Whether to use all of a worker's cores or half of them.

A model's threads spin while they wait for each other. With one of them pushed off its core by
another program, a step takes twenty times as long, and fewer threads are far faster.
"""

import time
from collections.abc import Callable

_WINDOW_STEPS, _WINDOW_S = 4, 0.2
_LEAST_PATIENCE_S = 10
_TRIAL_BUDGET = 0.02
_WORTH_IT = 0.85


class ThreadTuner:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.halved = False
        self._clock = clock
        self._load: object = None
        self._window: list[float] = []
        self._other_s: float | None = None
        """What a step took with the other number of threads."""
        self._next_trial_at = 0.0

    def note(self, seconds: float, load: object) -> None:
        """Record a step's time. Only steps under the same `load` are compared."""
        if load != self._load:
            self._load, self._window, self._other_s = load, [], None
        self._window.append(seconds)
        if len(self._window) < _WINDOW_STEPS and sum(self._window) < _WINDOW_S:
            return
        steps, now = len(self._window), self._clock()
        own_s, self._window = sum(self._window) / steps, []
        other_s = self._other_s if now < self._next_trial_at else None
        if other_s is None or other_s < own_s * (1 if self.halved else _WORTH_IT):
            lost_s = 0 if other_s is None else (own_s - other_s) * steps
            self._next_trial_at = now + max(_LEAST_PATIENCE_S, lost_s / _TRIAL_BUDGET)
            self.halved, self._other_s = not self.halved, own_s
