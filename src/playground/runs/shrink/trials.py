"""Sending a candidate, within the budget, and seeing whether its reply shows the behaviour."""

import asyncio
import re
from collections import defaultdict
from dataclasses import replace

from playground.analysis.validation import UncheckedError
from playground.checks.checklist import Checklist
from playground.checks.table import ERROR
from playground.client.model_client import ModelClient
from playground.client.retries import wait_before
from playground.core.errors import ErrorKind, ModelError, Retry
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.core.samples import answer_text
from playground.runs.shrink.bodies import Bodies
from playground.runs.shrink.evidence import Seen
from playground.runs.shrink.record import Shrink

_AT_ONCE = 8
_NEVER_EVIDENCE = (ErrorKind.RATE_LIMIT, ErrorKind.TIMEOUT, ErrorKind.AUTH)
_OF_THE_SERVICE = (ErrorKind.CONNECTION, ErrorKind.LOCAL_MODEL, ErrorKind.INTERNAL)
_BUSY_STATUSES = (502, 503, 504, 529)
_MOST_TRIES = {ErrorKind.RATE_LIMIT: 8, ErrorKind.TIMEOUT: 2, ErrorKind.SERVER: 3}
# An error may count, quote or number parts of the request, and a cut changes those.
_VARYING = re.compile(r"""\w*\d[\w.,-]*|(?<!\w)(['"`])(?:(?!\1).){40,}\1""")


class OutOfBudgetError(Exception):
    pass


class Trials:
    def __init__(
        self, client: ModelClient, bodies: Bodies, checklist: Checklist, shrink: Shrink
    ) -> None:
        self.examples: dict[str, Reply] = {}
        """For each body, the latest reply that showed the behaviour."""
        self.other_calls = defaultdict[str, list[bool]](list)
        """For each body, whether each reply without the behaviour called a tool."""
        self.reserve = 0
        """How many requests of the budget may not be spent yet."""
        self.error: ModelError | None = None
        """The latest failure that was not the one sought."""
        self.why_unclear = ""
        self.running: set[Reply] = set()
        self._client, self._bodies, self._checklist, self._shrink = (
            client,
            bodies,
            checklist,
            shrink,
        )
        self._model = ModelRef.parse(shrink.model)
        self._of_errors = [c for c in checklist.checks if c.kind == ERROR and not c.negated]
        self._is_named = any(check.texts for check in self._of_errors)
        self._sought: object = None
        self._slots = asyncio.Semaphore(_AT_ONCE)
        checklist.on_judged = self._count_cost

    async def ask(self, body: str, attempt: int) -> tuple[Seen, str]:
        """Raise `ModelError` if the model cannot be reached, since then nothing can be learnt."""
        request = await asyncio.to_thread(self._bodies.request, body, attempt)
        request = replace(request, seeks_refusal=bool(self._of_errors))
        async with self._slots:
            for tries in range(1, max(_MOST_TRIES.values()) + 1):
                reply = Reply(self._model, request)
                reply.label = self._shrink.label
                error = await self._send(reply)
                if (seen := await self._judge(reply, error)) is Seen.SHOWN:
                    self.examples[body] = reply
                elif seen is Seen.ABSENT:
                    self.other_calls[body].append(bool(reply.tool_calls))
                if error is None or seen is Seen.SHOWN:
                    return seen, answer_text(reply)
                self.error = error
                if tries >= _MOST_TRIES.get(error.kind, 1):
                    break
                await asyncio.sleep(wait_before(error.retry or Retry("", 0), tries))
        assert error
        if _is_of_the_service(error) and error.kind is not ErrorKind.TIMEOUT:
            raise error
        return seen, ""

    async def _send(self, reply: Reply) -> ModelError | None:
        if self._shrink.requests >= self._shrink.budget - self.reserve:
            raise OutOfBudgetError
        self._shrink.requests += 1
        call = self._client.start(reply, not_retried=[*_MOST_TRIES])
        self.running.add(reply)
        try:
            await call.wait()
        finally:
            self.running.remove(reply)
        await self._count_cost(reply)
        return call.error

    async def _count_cost(self, reply: Reply) -> None:
        if cost := await self._client.cost(reply):
            self._shrink.dollars = (self._shrink.dollars or 0) + cost.dollars

    async def _judge(self, reply: Reply, error: ModelError | None) -> Seen:
        if error and (
            error.kind in _NEVER_EVIDENCE or (_is_of_the_service(error) and not self._is_named)
        ):
            return Seen.UNCLEAR
        seen = Seen.SHOWN
        for check in self._checklist.checks:
            try:
                verdict = await self._checklist.verdict(check, reply, {})
            except UncheckedError as failure:
                seen, self.why_unclear = Seen.UNCLEAR, str(failure)
                continue
            if verdict.passed is False:
                return Seen.REFUSED if error else Seen.ABSENT
            if verdict.passed is None:
                seen = Seen.REFUSED if error else Seen.UNCLEAR
                self.why_unclear = verdict.reason or str(verdict.no_verdict).replace("_", " ")
        return self._if_same(error) if error and seen is Seen.SHOWN else seen

    def _if_same(self, error: ModelError) -> Seen:
        """Without a pattern, the failure that is sought is the first that the request had."""
        own = error.kind, getattr(error, "status", None), _VARYING.sub("#", error.cause)
        self._sought = self._sought or own
        return Seen.SHOWN if self._is_named or own == self._sought else Seen.REFUSED


def _is_of_the_service(error: ModelError) -> bool:
    """Return whether any other request might have failed just the same."""
    is_busy = getattr(error, "status", None) in _BUSY_STATUSES
    return is_busy or error.kind in (*_NEVER_EVIDENCE, *_OF_THE_SERVICE)
