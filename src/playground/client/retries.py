"""Sends one request: fits it to the model, streams it, retries it, and checks the reply."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import accumulate
from typing import Any, cast

from playground.analysis.validation import (
    TOO_SLOW,
    SchemaCheckError,
    check_seconds,
    schema_problems,
)
from playground.client.abilities import CANNOT_SCORE
from playground.client.fitting import fit_request, fit_scoring
from playground.client.splitting import ReplySplitter
from playground.core.adapter import Adapter, Scores
from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError, Retry
from playground.core.events import (
    EndCause,
    Event,
    Finish,
    FinishReason,
    ForcedToken,
    OnEvent,
    PartDelta,
    Progress,
    Status,
    Token,
)
from playground.core.log import get_logger
from playground.core.messages import Message, PartKind
from playground.core.notices import Code, Notice
from playground.core.params import PARAMS, Params
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.request import BaseRequest, Continuation, ScoreRequest
from playground.core.request_record import PromptCut
from playground.core.tools import Tool
from playground.providers.changes import check_may_change, left_out_code
from playground.providers.remote.errors import ServerError
from playground.wire.body import QUICKLY_READ, parsed
from playground.wire.messages import CUSTOM_CALL
from playground.wire.replay import Replay

_log = get_logger(__name__)

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.5, 30
_MOST_CUTS = 8
_NONE_SENT = Notice(
    Code.NO_PROBABILITIES, "The server sent no probabilities, so the text is plain."
)
_NO_LOGPROBS = Notice(
    Code.NO_PROBABILITIES,
    "No token of this text has a probability, so it has no score. Try a longer one.",
)
_FORCED_HAS_NO_LOGPROB = "This text was forced, and the provider gives no probability for it."
_SIZE = re.compile(r"\d[\d,]*\d")
_LEAST_SHARE, _USUAL_SHARE = 0.01, 0.5
_ROOM_FOR_THE_REPLY = 0.8


def wait_before(retry: Retry, tries: int) -> float:
    """Return the seconds to wait before a retry, which is counted from 1."""
    doubled: float = min(_FIRST_WAIT_S * 2 ** (tries - 1), _LONGEST_WAIT_S)
    return doubled if retry.after_s is None else retry.after_s


class RetryLoop:
    """Tries a reply's request until it streams, or fails with an error that a retry cannot fix."""

    def __init__(
        self,
        adapter: Adapter,
        reply: Reply,
        apply: OnEvent,
        clock: Callable[[], float],
        log_number: int,
    ) -> None:
        self._adapter = adapter
        self._reply = reply
        self._apply = apply
        self._clock = clock
        self._log_number = log_number
        self._asked = reply.request
        """The request before it was fitted. The reply holds the one that is sent."""
        self._capabilities = Capabilities({})
        self._refused: set[str] = set()
        self._cuts: list[PromptCut] = []
        """The cuts that have been tried on a prompt that a server found too long."""
        self._tries = {False: 0, True: 0}
        """The retries so far. Polls of a model that is loading are counted apart, under True."""

    async def run(self, not_retried: Collection[ErrorKind]) -> None:
        await self._fit()
        continuation = self._reply.continuation
        if continuation and not (self._capabilities.resumes or continuation.verbatim):
            self._add_forced_text(continuation)
        while True:
            try:
                return await self._stream()
            except ModelError as error:
                if error.kind in not_retried:
                    raise
                # After the first token a retry would be another reply, not the rest of this one.
                if self._reply.has_output or not await self._recover(error):
                    raise

    async def _fit(self) -> None:
        capabilities = self._capabilities = await self._adapter.capabilities(self._asked.model)
        if (logged := self._asked.logged) and len(logged.text) > QUICKLY_READ:
            await asyncio.to_thread(parsed, logged)  # which is cached
        if isinstance(self._asked, ScoreRequest):
            self._reply.request, notices = fit_scoring(self._asked, capabilities)
        else:
            self._reply.request, notices = fit_request(self._asked, capabilities)
        self._apply(capabilities)
        for notice in notices:
            self._apply(notice)

    def _add_forced_text(self, continuation: Continuation) -> None:
        """Add the forced text to the reply. It is sent as a prefill, which is not echoed."""
        if continuation.forced:
            self._apply(ForcedToken(self._forced_token(continuation)))
        if self._reply.has_reasoning:
            self._apply(
                Notice(
                    Code.REASONING_LEFT_OUT,
                    "The model continues the answer without its earlier reasoning.",
                )
            )

    def _forced_token(self, continuation: Continuation) -> Token:
        token = self._reply.forced_token or Token(continuation.forced)
        return replace(token, note=_FORCED_HAS_NO_LOGPROB) if token.logprob is None else token

    async def _after_kept_tokens(
        self, events: AsyncGenerator[Event, None], continuation: Continuation
    ) -> AsyncGenerator[Event, None]:
        """Emit a continuation's kept tokens before the first new one, to split them together."""
        given, thinks = list(self._reply.kept_tokens), continuation.in_reasoning
        if continuation.forced and not self._capabilities.resumes:
            given.append(self._forced_token(continuation))
        async with aclosing(events):
            async for event in events:
                if not isinstance(event, Token | ForcedToken | PartDelta | Finish):
                    yield event
                    continue
                for token in [*given, event.token] if isinstance(event, ForcedToken) else given:
                    self._reply.count_as_given(token)
                    yield PartDelta(PartKind.REASONING, token) if thinks else token
                given = []
                if not isinstance(event, ForcedToken):
                    yield event

    def _events(self) -> AsyncGenerator[Event, None]:
        request = self._reply.request
        if isinstance(request, ScoreRequest):
            if not isinstance(self._adapter, Scores):
                raise ModelError(ErrorKind.INVALID_REQUEST, CANNOT_SCORE)
            return self._adapter.score(request, self._apply)
        if self._cuts:
            request = replace(request.without(self._cuts[-1]), may_be_cut=True)
        continuation = request.continuation
        if continuation and not (self._capabilities.resumes or continuation.in_reasoning):
            prefill = request.prefill + continuation.kept + continuation.forced
            request = replace(request, prefill=prefill, continuation=None)
        events = self._adapter.stream(request, self._apply)
        if continuation and continuation.verbatim:
            return self._after_kept_tokens(events, continuation)
        return events

    async def _stream(self) -> None:
        reply, finish = self._reply, None
        splitter = ReplySplitter(reply, self._capabilities)
        try:
            async with aclosing(self._events()) as events:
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
            if self._cuts and (finish or reply.has_output):
                self._apply(cut_notice(reply.request, self._cuts[-1]))
        if finish is None:
            raise ModelError(
                ErrorKind.PROTOCOL, "The stream ended before the reply did.", "Run again."
            )
        if reply.request.params.get("top_n") and reply.tokens and reply.perplexity is None:
            self._apply(_NO_LOGPROBS if reply.is_score else _NONE_SENT)
        finish = with_cause(splitter.finish(finish), reply)
        for notice in await check_reply(reply, finish):
            self._apply(notice)
        self._apply(finish)

    async def _recover(self, error: ModelError) -> bool:
        """Prepare a retry, and return False if there should be none."""
        if error.refused and (replay := self._replay_keeping(error.refused)):
            await self._release_refused(replay, error)
        elif error.refused and error.refused not in self._refused:
            self._refused.add(error.refused)
            _log.info("request %d: %s was refused: %s", self._log_number, error.refused, error)
            await self._drop_refused(error)
        elif cut := self._next_cut(error):
            self._cuts.append(cut)
        elif error.retry and self._tries[error.retry.loading] < error.retry.most:
            _log.info("request %d will be retried: %s", self._log_number, error)
            await self._wait(error.retry)
        else:
            return False
        return True

    def _next_cut(self, error: ModelError) -> PromptCut | None:
        """Return how to cut a prompt that a server found too long, if the user allows that."""
        request, last = self._reply.request, self._cuts[-1] if self._cuts else None
        if not isinstance(error, ServerError) or error.kind is not ErrorKind.CONTEXT_LENGTH:
            return None
        if self._reply.is_score or not request.may_be_cut or len(self._cuts) == _MOST_CUTS:
            return None
        return deeper_cut(request, last, error.said)

    def _replay_keeping(self, name: str) -> Replay | None:
        """Return the replay that was sent, if it kept this parameter exactly as logged."""
        sent = self._reply.request
        if isinstance(sent, ScoreRequest) or name not in sent.params:
            return None
        replay = Replay.of(sent, self._capabilities.apis)
        return replay if replay and replay.keeps(name) else None

    async def _release_refused(self, replay: Replay, error: ModelError) -> None:
        """Fit a logged parameter to the model, now that the server has refused it as logged."""
        label, said = PARAMS[error.refused].label, error.cause.removesuffix(".")
        self._apply(
            Notice(
                Code.PARAMETER_CHANGED,
                f"The logged {label} was fitted to this model, after {said}.",
            )
        )
        self._asked = replace(self._asked, logged=replay.releasing(error.refused))
        await self._fit()

    async def _drop_refused(self, error: ModelError) -> None:
        """Fit the request to the adapter's newly learnt limits, or drop the refused value."""
        name, before = error.refused, self._reply.request
        await self._fit()
        if self._reply.request != before:
            if name == "top_n" and (top_n := self._reply.request.params.get("top_n")):
                self._apply(
                    Notice(
                        Code.FEWER_ALTERNATIVES, f"The server gives at most {top_n} alternatives."
                    )
                )
            return
        label = PARAMS[name].label if name in PARAMS else name
        said = error.cause.removesuffix(".")
        check_may_change(self._asked, name, said)
        self._apply(
            Notice(left_out_code(name), f"{label} was left out on a second try, after {said}.")
        )
        params: dict[str, Any] = {n: v for n, v in self._asked.params.items() if n != name}
        if name == "top_n":
            params["top_n"] = 0  # unset, it would be the default again
        self._asked = replace(self._asked, params=cast(Params, params))
        await self._fit()

    async def _wait(self, retry: Retry) -> None:
        tries = self._tries[retry.loading] = self._tries[retry.loading] + 1
        wait = wait_before(retry, tries)
        self._apply(Progress(Status.LOADING if retry.loading else Status.WAITING))
        self._reply.retry_at = self._clock() + wait
        again = (
            "waiting for it" if retry.loading else f"retry {tries} of {retry.most} in {wait:.3g} s"
        )
        self._apply(Notice(Code.RETRIED, f"{retry.reason}; {again}."))
        await asyncio.sleep(wait)


def deeper_cut(request: BaseRequest, cut: PromptCut | None, said: str) -> PromptCut | None:
    """Return a larger cut of a prompt that a server refused as too long, or None if there is none.

    We lack the server's tokenizer, so the cut is estimated in characters from the error message,
    `said`, and retried until it fits. Whole turns are dropped first, then the start of the last.
    """
    messages = request.messages
    budget = int(_length(request.without(cut)) * _share_that_fits(said))
    sizes = [0 if each.role == "system" else _size(each) for each in messages]
    from_here = [*accumulate(reversed(sizes))][::-1]
    # Templates want the conversation to open with the user.
    starts = [at for at, message in enumerate(messages) if message.role == "user"]
    if not (budget and starts):
        return None
    if (start := next((at for at in starts if from_here[at] <= budget), None)) is not None:
        return PromptCut(start)
    last = starts[-1]
    if last == len(messages) - 1 and messages[last].is_plain:
        return PromptCut(last, sizes[last] - budget)
    # An image or a tool's result cannot be cut, so all that is left to try is the last turn alone.
    return PromptCut(last) if from_here[last] < _length(request.without(cut)) else None


def cut_notice(request: BaseRequest, cut: PromptCut) -> Notice:
    whole = _length(request)
    return Notice(
        Code.PROMPT_TRUNCATED,
        f"The prompt does not fit this model's context, so the oldest "
        f"{whole - _length(request.without(cut)):,} of its {whole:,} characters were left out.",
    )


def _length(request: BaseRequest) -> int:
    return sum(_size(message) for message in request.messages if message.role != "system")


def _size(message: Message) -> int:
    return sum(len(part.text) for part in message.parts)


def _share_that_fits(said: str) -> float:
    """Estimate what share of the prompt fits, from the two largest numbers in the error."""
    sizes = sorted({int(size.replace(",", "")) for size in _SIZE.findall(said) if len(size) < 12})
    if len(sizes) < 2:
        return _USUAL_SHARE
    return max(_LEAST_SHARE, _ROOM_FOR_THE_REPLY * sizes[-2] / sizes[-1])


def with_cause(finish: Finish, reply: Reply) -> Finish:
    """Fill in why a reply ended, if the provider did not say and only one cause is possible."""
    params, written = reply.request.params, reply.usage.completion_tokens
    if finish.cause:
        return finish
    if finish.reason is FinishReason.LENGTH:
        fell_short = written is not None and written < params.get("max_tokens", 0)
        return finish if fell_short else replace(finish, cause=EndCause.MAX_TOKENS)
    if finish.reason in (FinishReason.STOP, FinishReason.TOOL_CALLS) and not params.get("stop"):
        return replace(finish, cause=EndCause.END_TOKEN)
    return finish


async def check_reply(reply: Reply, finish: Finish) -> list[Notice]:
    """Validate the tool calls and the answer against their schemas, and return any notices."""
    request, notices = reply.request, []
    cut_off = finish.reason is FinishReason.LENGTH
    if cut_off and "max_tokens" not in request.params and finish.cause is not EndCause.CONTEXT:
        after = f" after {reply.written} tokens" if reply.written else ""
        text = f"The reply was cut off{after}, at a default limit."
        notices.append(Notice(Code.DEFAULT_LIMIT, f"{text} Set max tokens to choose another."))
    if reply.tool_calls:
        await asyncio.to_thread(check_calls, reply.tool_calls, request.tools, _lists_all(request))
    if request.schema and reply.tokens and not (cut_off or reply.tool_calls):
        answer = request.prefill + reply.text
        try:
            if problems := await asyncio.to_thread(schema_problems, answer, request.schema.schema):
                text = f"The answer does not follow the schema. {' '.join(problems)}"
                notices.append(Notice(Code.SCHEMA_VIOLATED, text))
        except SchemaCheckError as error:
            text = f"The answer may not follow the schema. {error}"
            notices.append(Notice(Code.SCHEMA_NOT_CHECKED, text))
    return notices


def _lists_all(request: BaseRequest) -> bool:
    """A logged request may have tools that are not functions, which we cannot check."""
    return not request.logged or bool(request.tools and parsed(request.logged).has_only_functions)


def check_calls(calls: Sequence[ReplyPart], tools: Sequence[Tool], lists_all: bool) -> None:
    """Validate each call, within one time limit. `lists_all` says that there is no other tool."""
    deadline = time.thread_time() + 2 * check_seconds(sum(len(call.text) for call in calls))
    for call in calls:
        try:
            if time.thread_time() > deadline:
                raise SchemaCheckError(TOO_SLOW)
            call.problems = _call_problems(call, tools, lists_all)
        except SchemaCheckError as error:
            call.unchecked, call.problems = True, (str(error),)


def _call_problems(
    call: ReplyPart, tools: Sequence[Tool], lists_all: bool
) -> tuple[str, ...] | None:
    if CUSTOM_CALL in call.provider_data:  # its tool takes any text
        return None
    if (tool := next((tool for tool in tools if tool.name == call.name), None)) is None:
        return (f'The request has no tool "{call.name}".',) if lists_all else None
    return tuple(schema_problems(call.text or "{}", tool.parameters or None))
