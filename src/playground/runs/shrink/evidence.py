"""Deciding whether a request shows a behaviour, with as few replies as a random model allows."""

import asyncio
import hashlib
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from enum import Enum, auto
from typing import TypeVar

from msgspec import Struct

from playground.analysis.statistics import wilson_interval

Result = TypeVar("Result")

_FIRST, _FRESH_IF_STEADY, _FINAL_IF_STEADY, _FRESH = 2, 3, 5, 10
_LEAST_MEASURED_HITS = 3
# A candidate is taken to show the behaviour either as often as the whole request, or this rarely.
_RARELY = 0.2
_TOO_ALIKE = 0.7
_ODDS = math.log(20)
_MOST_TRIES, _MOST_COMPARED = 60, 40


class Seen(Enum):
    SHOWN = auto()
    ABSENT = auto()
    REFUSED = auto()
    """The request failed, and not in the way that is sought."""
    UNCLEAR = auto()


class Tally(Struct):
    """What some replies to one request did. History stores it: add fields, and change none."""

    shown: int = 0
    absent: int = 0
    refused: int = 0
    unclear: int = 0

    @property
    def judged(self) -> int:
        return self.shown + self.absent

    @property
    def sent(self) -> int:
        return self.judged + self.refused + self.unclear

    def add(self, seen: Seen) -> None:
        name = seen.name.lower()
        setattr(self, name, getattr(self, name) + 1)


class UnsteadyError(Exception):
    """A request that showed the behaviour has now not shown it, so one reply settles nothing."""


class Evidence:
    """Keeps every outcome, so that a request is sent again only if its count is not enough.

    While no request has contradicted itself, one reply decides. After that, each decision is a
    sequential probability ratio test.
    """

    def __init__(
        self, ask: Callable[[str, int], Awaitable[tuple[Seen, str]]], tallies: dict[str, Tally]
    ) -> None:
        """`ask` sends a body, given how often it was sent before, and returns the answer too.

        `tallies` is filled in, by each body's hash, and may have an earlier run's.
        """
        self._tallies = tallies
        self.rate: float | None = None
        """How often the whole request shows the behaviour, unless it always seems to."""
        self.replies_vary = False
        """Whether one request has had two different replies, so that a few alike prove little."""
        self._ask, self._odds = ask, _ODDS
        self._answers: dict[str, int] = {}
        self._begun = defaultdict[str, int](int)

    @property
    def fresh_count(self) -> int:
        """How many new replies it takes to check a result."""
        return _FRESH if self.rate or self.replies_vary else _FRESH_IF_STEADY

    def tally(self, body: str) -> Tally:
        return self._tallies.setdefault(hashlib.sha256(body.encode()).hexdigest()[:16], Tally())

    def count_for_absence(self, whole: Tally) -> int:
        """Return how many replies without the behaviour show that it has gone, not just hidden."""
        if self.rate is None:
            return self.fresh_count
        least = wilson_interval(whole.shown / whole.sent, whole.sent).low
        return min(_MOST_TRIES, max(_FRESH, math.ceil(-_ODDS / math.log(1 - least))))

    async def measure(self, body: str, tally: Tally, is_greedy: bool) -> None:
        """Count in `tally` how often the whole request shows the behaviour."""
        await self.sample(body, _FIRST, tally)
        if tally.judged and tally.shown < tally.sent and (tally.shown or not is_greedy):
            await self.measure_rate(body, tally)

    async def measure_rate(self, body: str, tally: Tally) -> None:
        await self.sample(body, _FRESH - tally.sent, tally)
        if 0 < tally.shown < _LEAST_MEASURED_HITS:
            await self.sample(body, _FRESH, tally)
        self.rate = (tally.shown + 1) / (tally.sent + 2)

    async def sample(self, body: str, count: int, tally: Tally | None = None) -> Tally:
        """Send a body some more times, side by side, and return what those replies alone did."""
        fresh = Tally() if tally is None else tally

        async def ask() -> None:
            self._begun[body] += 1
            seen, answer = await self._ask(body, self._begun[body] - 1)
            self.replies_vary |= self._answers.setdefault(body, hash(answer)) != hash(answer)
            fresh.add(seen)
            self.tally(body).add(seen)

        await side_by_side(ask() for _ in range(count))
        return fresh

    async def shows(self, body: str, is_final: bool = False) -> bool:
        """A final "no" names a piece as a cause, so it takes more evidence than one on the way."""
        tally = self.tally(body)
        while count := self._still_needed(tally, is_final):
            await self.sample(body, count)
        if self.rate is None and tally.shown and tally.absent:
            raise UnsteadyError
        return self.is_typical(tally)

    async def check_steady(self, body: str) -> None:
        """Ask again what was shown once, before more is built on single replies."""
        if self.rate is None and (await self.sample(body, 1)).absent:
            raise UnsteadyError

    async def is_rarer(self, body: str, own: Tally, other_body: str, others: Tally) -> bool:
        """Return whether one body clearly shows the behaviour less often than another.

        Both are sent again, and counted in their tallies, until that is clear or stays unclear.
        """
        for count in range(_FRESH, _MOST_COMPARED + 1, _FRESH):
            await self.sample(body, count - own.sent, own)
            await self.sample(other_body, count - others.sent, others)
            rare, common = (wilson_interval(t.shown / t.sent, t.sent) for t in (own, others))
            if rare.high < common.low:
                return True
            if own.shown / own.sent > others.shown / others.sent * _TOO_ALIKE:
                break
        return False

    def is_typical(self, tally: Tally) -> bool:
        """Return whether a count is more like the whole request's than like a rare accident."""
        if self.rate is None:
            return tally.shown > 0 and not tally.absent
        return self._log_odds(tally) > 0

    def demand_more(self) -> None:
        """Make every decision again with more replies, since a wrong one has come to light."""
        self._odds += _ODDS

    def _weights(self) -> tuple[float, float]:
        """Return what a reply adds to the log odds if it shows the behaviour, and if not."""
        assert self.rate
        return -math.log(_RARELY), math.log((1 - self.rate) / (1 - self.rate * _RARELY))

    def _log_odds(self, tally: Tally) -> float:
        hit, miss = self._weights()
        return tally.shown * hit + (tally.sent - tally.shown) * miss

    def _still_needed(self, tally: Tally, is_final: bool) -> int:
        """Return the fewest further replies that could decide."""
        if self.rate is None:
            least = _FINAL_IF_STEADY if is_final and tally.absent and not tally.shown else 1
            return max(0, least - tally.sent)
        if tally.sent >= _MOST_TRIES or (tally.refused and not tally.judged):
            return 0
        (hit, miss), odds = self._weights(), self._log_odds(tally)
        against = self._odds + 2 * _ODDS * is_final
        return max(0, math.ceil(min((self._odds - odds) / hit, (against + odds) / -miss)))


async def side_by_side(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """Await everything, and only then raise any failure, so that no paid reply is thrown away."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [each for each in results if not isinstance(each, BaseException)]
