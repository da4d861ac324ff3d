"""Running the replies to one request, and sending them to the client in its protocol."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from playground.client.model_client import ModelClient
from playground.core.capabilities import Capabilities, Support
from playground.core.errors import ErrorKind
from playground.core.events import Event, NativeEvent, Progress, Status, Usage
from playground.core.limits import LONGEST_SCORED, check_length
from playground.core.messages import Message
from playground.core.notices import Code, Notice
from playground.core.params import DEFAULT_TOP_N, Params, nth_params
from playground.core.reply import Reply
from playground.core.request import Api, Mode, Relay, Request, ScoreRequest
from playground.reports.results import final_usage
from playground.server.event_stream import EventStream
from playground.wire.json_text import Json
from playground.wire.served import (
    ApiError,
    Choice,
    ServedModel,
    ServedProtocol,
    ServedRequest,
    check_carried,
)

_ABOUT_PROBABILITIES = (Code.NO_PROBABILITIES, Code.FEWER_ALTERNATIVES)
_SOME_UNRATED = Notice(
    Code.NO_PROBABILITIES,
    "Some tokens have no logprob, so the entries of logprobs are not the whole content.",
)
_NO_FINISH_REASON = Notice(
    Code.GUESSED, "The model gave no finish reason that the protocol has, so that is a guess."
)


class Generation:
    """Runs a request's replies. Leaving its `async with` block cancels any that are unfinished."""

    def __init__(self, asked: ServedRequest, protocol: ServedProtocol, client: ModelClient) -> None:
        self._asked, self._client, self._replies = asked, client, asked.replies
        self._changed = asyncio.Event()
        self._failure: ApiError | None = None
        self._writer = protocol.writer(asked)

    async def __aenter__(self) -> "Generation":
        self._tasks = [asyncio.create_task(self._fill(each)) for each in self._asked.by_prompt()]
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        for reply in self._replies:  # some may not have been started
            reply.cancel()

    @property
    def notices(self) -> list[Notice]:
        """What was changed or left out. Notices on logprobs stay only if the client asked."""
        asked = self._asked
        notices = [*asked.notices, *(each for reply in self._replies for each in reply.notices)]
        if asked.relayed:  # the client gets what our own reply lacks
            notices = [each for each in notices if each.code is not Code.REPLY_INCOMPLETE]
        if asked.top_logprobs is None:
            notices = [each for each in notices if each.code not in _ABOUT_PROBABILITIES]
        elif asked.mode is Mode.CHAT and any(0 < reply.coverage < 1 for reply in self._replies):
            notices.append(_SOME_UNRATED)
        written = (choice.written for choice in asked.choices if choice.written)
        is_guessed = any(
            each.status is Status.COMPLETED and not each.finish_reason for each in written
        )
        if is_guessed and not asked.relayed:
            notices.append(_NO_FINISH_REASON)
        return list(dict.fromkeys(notices))

    async def whole(self) -> Json:
        await self._until(self._has_ended)
        return self._writer.whole(total_usage(self._asked), self.notices)

    async def first_output(self) -> None:
        await self._until(lambda: self._has_ended() or any(r.has_output for r in self._replies))

    async def stream(self, stream: EventStream) -> list[Any]:
        """Send the events, and return the last ones, which end the response."""
        await self.first_output()  # the head waits for it, so that a failure has its status
        while True:
            self._changed.clear()
            if self._has_ended():
                break
            failure = self._failure
            if events := self._writer.events():
                await stream.send(events)
            if failure:
                raise failure
            await self._changed.wait()
        return self._writer.last_events(total_usage(self._asked), self.notices)

    def _has_ended(self) -> bool:
        return all(reply.status is Status.COMPLETED for reply in self._replies)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
            if self._failure:
                raise self._failure

    async def _fill(self, choices: list[Choice]) -> None:
        """Score a prompt first, so that what is written after it can use the same cache."""
        if scored := choices[0].scored:
            await self._run(scored)
        if not self._failure:
            await asyncio.gather(*(self._run(each.written) for each in choices if each.written))

    async def _run(self, reply: Reply) -> None:
        def note(event: Event) -> None:
            if isinstance(event, NativeEvent):
                self._asked.relayed.append(event.fields)
            elif isinstance(event, Progress) and event.status is Status.WAITING:  # as on a retry
                self._asked.relayed.clear()
            if reply.status is Status.FAILED and (error := call.error or reply.error):
                self._failure = self._failure or ApiError.of(error)
            self._changed.set()

        call = self._client.start(reply, note, not_retried=[ErrorKind.RATE_LIMIT])
        await call.wait()


def total_usage(asked: ServedRequest) -> Usage | None:
    """Return the counts, with each prompt counted once, or None if any is unknown."""
    prompts, written = list[int | None](), list[int | None]()
    for choices in asked.by_prompt():
        first, scored = choices[0].written, choices[0].scored
        counted = None
        if scored and scored.token_count is not None:  # after any token that opens every text
            counted = (scored.usage.prompt_tokens or 0) + scored.token_count
        prompts.append(first.usage.prompt_tokens if first else counted)
        written += [final_usage(each.written).completion_tokens for each in choices if each.written]
    if None in prompts or None in written:
        return None
    usages = [choice.written.usage for choice in asked.choices if choice.written]
    return Usage(
        sum(filter(None, prompts)),
        sum(filter(None, written)),
        sum(each.reasoning_tokens or 0 for each in usages),
        sum(each.cached_tokens or 0 for each in usages[:: asked.n]),
        sum(each.cache_write_tokens or 0 for each in usages[:: asked.n]),
    )


async def make_choices(asked: ServedRequest, client: ModelClient, relay: Relay) -> None:
    """Create a request's empty replies, which record probabilities if the model offers them."""
    model, wants = asked.served.model, asked.top_logprobs
    capabilities = await client.capabilities(model)
    check_carried(asked, capabilities.apis)
    logged = asked.requests[0].logged
    if logged and logged.api is not Api.CHAT and logged.api in capabilities.apis:
        asked.requests = [replace(each, relay=relay) for each in asked.requests]
    usual = min(DEFAULT_TOP_N, capabilities.params.get("top_n", Support()).high)
    watching = Params(top_n=wants) if wants and wants > usual else Params()
    scores = asked.echo and wants is not None
    if scores and not capabilities.continues_prompt:
        raise ApiError(400, "This model's encoder gives its prompt no probabilities.", "echo")
    # A server's content stays as the client would have had it without us.
    may_be_split = await client.is_local(model)
    for request in asked.requests:
        if request.token_ids:
            request = await _with_text(request, asked.served, capabilities, client)
        text, scored = request.messages[-1].text, None
        if scores and (text or request.token_ids):
            check_length(len(text), LONGEST_SCORED)
            alone = ScoreRequest.without_prompt(model.name, text, watching)
            ids = request.token_ids
            scored = Reply(
                model, replace(alone, token_ids=ids, may_be_cut=False, joins_characters=False)
            )
        params = request.params.copy()
        params.pop("top_n", None)
        for number in range(asked.n):
            own = replace(
                request, params=nth_params(params, number) | watching, may_be_split=may_be_split
            )
            written = Reply(model, own) if asked.writes else None
            asked.choices.append(Choice(written, text if asked.echo else "", scored))
    for reply in asked.replies:
        reply.label = asked.served.label


async def _with_text(
    request: Request, served: ServedModel, capabilities: Capabilities, client: ModelClient
) -> Request:
    """Return a request of token ids with their text too, which is what history shows."""
    is_local = await client.is_local(served.model) and capabilities.continues_prompt
    spelt = await client.prompt_tokens(Reply(served.model, request), False) if is_local else None
    if spelt is None:
        raise ApiError(400, "Only a local causal model takes token ids. Send the text.", "prompt")
    text = "".join(token.text for token in spelt.tokens)
    return replace(request, messages=(Message.of("user", text),))
