"""One run of one model: fit the request, stream it, and try again where that may help."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, cast

from playground.client.fitting import CANNOT_SCORE, fit_request, fit_scoring
from playground.client.thinking import ThinkSplitter
from playground.core.adapter import Adapter, Scores
from playground.core.errors import ErrorKind, ModelError, Retry
from playground.core.events import Event, Finish, ForcedToken, Notice, Progress, Status, Token
from playground.core.params import PARAMS, Params
from playground.core.reply import Reply
from playground.core.request import Continuation, Mode, Request
from playground.core.request_record import witness

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.5, 30
_NONE_SENT = "The server sent no probabilities, so the text is plain."
_NOTHING_RATED = "No token of this text has a probability, so it has no score. Try a longer one."
_UNRATED = "These words were given to the model, and its provider does not rate them."


class Run:
    def __init__(
        self,
        adapter: Adapter,
        reply: Reply,
        apply: Callable[[Event], None],
        clock: Callable[[], float],
    ) -> None:
        self._scoring = reply.is_score
        self._resumes = False
        self._adapter = adapter
        self._reply = reply
        self._apply = apply
        self._clock = clock
        self._asked = reply.request
        self._refused: set[str] = set()
        self._tries = {False: 0, True: 0}
        """Failures, and apart from them, polls of a model that is loading."""

    async def go(self) -> None:
        witness.set(self._apply)
        await self._fit()
        if (start := self._asked.start) and not (self._resumes or self._scoring):
            self._stand_in_for(start)
        while True:
            try:
                return await self._stream()
            except ModelError as error:
                # After the first token a retry would be another reply, not the rest of this one.
                if self._reply.has_output or not await self._recover(error):
                    raise

    async def _fit(self) -> None:
        capabilities = await self._adapter.capabilities(self._asked.model)
        self._resumes = capabilities.resumes
        if self._scoring:
            self._reply.request, notices = fit_scoring(self._asked, capabilities)
        else:
            self._reply.request, notices = fit_request(self._asked, capabilities)
        self._apply(capabilities)
        for notice in notices:
            self._apply(Notice(notice))

    def _stand_in_for(self, start: Continuation) -> None:
        """The words go as a prefill, which the adapter will not repeat."""
        if start.given:
            token = self._reply.expected or Token(start.given)
            self._apply(
                ForcedToken(replace(token, note=_UNRATED) if token.logprob is None else token)
            )
        if self._reply.reasoning:
            self._apply(Notice("The model goes on from the answer alone, without its reasoning."))

    def _events(self, request: Request) -> AsyncGenerator[Event, None]:
        start = request.start
        if start and self._scoring:
            if not isinstance(self._adapter, Scores):
                raise ModelError(ErrorKind.INVALID_REQUEST, CANNOT_SCORE)
            return self._adapter.score(replace(request, start=None), start.given)
        if start and not self._resumes:
            prefill = request.prefill + start.kept + start.given
            request = replace(request, prefill=prefill, start=None)
        return self._adapter.stream(request)

    async def _stream(self) -> None:
        reply, finish, start = self._reply, None, self._asked.start or Continuation()
        opening = not (start.kept or start.given or reply.reasoning)
        splitter = ThinkSplitter(reply.request.mode is Mode.CHAT and opening, bool(reply.reasoning))
        try:
            async with aclosing(self._events(reply.request)) as events:
                async for event in events:
                    if not reply.running:
                        return
                    if isinstance(event, Finish):
                        finish = event
                        continue
                    for part in splitter.push(event):
                        self._apply(part)
        finally:
            for part in splitter.flush():
                self._apply(part)
        if finish is None:
            raise ModelError(
                ErrorKind.PROTOCOL, "The stream ended before the reply did. Run again."
            )
        if reply.request.params.get("top_n") and reply.tokens and reply.perplexity is None:
            self._apply(Notice(_NOTHING_RATED if self._scoring else _NONE_SENT))
        self._apply(finish)

    async def _recover(self, error: ModelError) -> bool:
        if error.refused and error.refused not in self._refused:
            self._refused.add(error.refused)
            await self._do_without(error)
        elif error.retry and self._tries[error.retry.loading] < error.retry.most:
            await self._wait(error.retry)
        else:
            return False
        return True

    async def _do_without(self, error: ModelError) -> None:
        """What the adapter has learnt, fitting applies. A bad value is dropped for this run."""
        name, before = error.refused, self._reply.request
        await self._fit()
        if self._reply.request != before:
            if name == "top_n" and (top_n := self._reply.request.params.get("top_n")):
                self._apply(Notice(f"The server gives at most {top_n} alternatives."))
            return
        label = PARAMS[name].label if name in PARAMS else name
        said = error.message.rpartition(". ")[0]  # without its cure
        self._apply(Notice(f"{label} was left out on a second try, after {said}."))
        params: dict[str, Any] = {n: v for n, v in self._asked.params.items() if n != name}
        params |= {"top_n": 0} if name == "top_n" else {}
        self._asked = replace(self._asked, params=cast(Params, params))
        await self._fit()

    async def _wait(self, retry: Retry) -> None:
        tries = self._tries[retry.loading] = self._tries[retry.loading] + 1
        wait = retry.after_s
        if wait is None:
            wait = min(_FIRST_WAIT_S * 2 ** (tries - 1), _LONGEST_WAIT_S)
        self._apply(Progress(Status.LOADING if retry.loading else Status.WAITING))
        self._reply.retry_at = self._clock() + wait
        again = (
            "waiting for it" if retry.loading else f"retry {tries} of {retry.most} in {wait:.3g} s"
        )
        self._apply(Notice(f"{retry.reason}; {again}."))
        await asyncio.sleep(wait)
