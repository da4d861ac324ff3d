"""Whether a few sequences are quicker in one pass or in turn.

For more than one row llama.cpp takes its kernel for prompts. On some processors two rows then
take three times as long as one.
"""

from collections import defaultdict
from collections.abc import Hashable

_ALWAYS_TOGETHER, _TRIALS = 6, 3


class BatchChooser:
    def __init__(self) -> None:
        self._seconds: dict[tuple[Hashable, bool], list[float]] = defaultdict(list)

    def together(self, count: int, load: Hashable) -> bool:
        """Try each way a few times under the same `load`, and then keep to the quicker."""
        if not 1 < count < _ALWAYS_TOGETHER:
            return True
        batched, in_turn = (self._seconds[load, way] for way in (True, False))
        if len(in_turn) < _TRIALS:
            return len(batched) <= len(in_turn)
        return min(batched) < min(in_turn)

    def note(self, load: Hashable, together: bool, seconds: float) -> None:
        if len(taken := self._seconds[load, together]) < _TRIALS:
            taken.append(seconds)
