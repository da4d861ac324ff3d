"""Running the replies of one chat or completion, and sending them to its client."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from starlette.types import Send

from playground.client.model_client import ModelClient
from playground.core.events import Status
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.reports.results import final_usage
from playground.server.choices import ChatChoice, CompletionChoice, Json
from playground.server.errors import ApiError
from playground.server.requests import Asked, Choice

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
]
_PATIENCE_S = 300
_ABOUT_PROBABILITIES = re.compile(
    r"\b(no|most \d+) (probabilit|alternatives)|^top-N", re.IGNORECASE
)
_SOME_UNRATED = "Some tokens have no logprob, so the entries of logprobs are not the whole content."
_NO_FINISH_REASON = "The model gave no finish reason that the protocol has, so that is a guess."


class Answer:
    """Use it with `async with`: leaving it cancels whatever is still being written."""

    def __init__(self, asked: Asked, client: ModelClient) -> None:
        self.is_streaming = False
        """Whether the head of a stream has been sent, so that a failure has to be an event."""
        self._asked, self._client, self._replies = asked, client, asked.replies
        self._changed = asyncio.Event()
        self._failure: ApiError | None = None
        is_chat = asked.mode is Mode.CHAT
        kind = ChatChoice if is_chat else CompletionChoice
        self._choices = [
            kind(at, each, asked.top_logprobs) for at, each in enumerate(asked.choices)
        ]
        chat_object = "chat.completion.chunk" if asked.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": chat_object if is_chat else "text_completion",
            "created": int(time.time()),
            "model": asked.name,
        }

    async def __aenter__(self) -> "Answer":
        self._tasks = [asyncio.create_task(self._fill(each)) for each in self._asked.by_prompt()]
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        for reply in self._replies:  # some may not have been started
            reply.cancel()

    @property
    def notices(self) -> list[str]:
        """What was changed or left out, less any word on probabilities that only we wanted."""
        asked = self._asked
        notices = [*asked.notices, *(text for reply in self._replies for text in reply.notices)]
        if asked.top_logprobs is None:
            notices = [text for text in notices if not _ABOUT_PROBABILITIES.search(text)]
        elif asked.mode is Mode.CHAT and any(0 < reply.coverage < 1 for reply in self._replies):
            notices.append(_SOME_UNRATED)
        written = (choice.written for choice in asked.choices if choice.written)
        if any(each.status is Status.COMPLETED and not each.finish_reason for each in written):
            notices.append(_NO_FINISH_REASON)
        return list(dict.fromkeys(notices))

    async def whole(self) -> Json:
        await self._until(self._has_ended)
        choices = [choice.whole() for choice in self._choices]
        return self._with_notices(
            {**self._head, "choices": choices, "usage": usage_json(self._asked)}
        )

    async def stream(self, send: Send) -> list[Any]:
        """Send the events, and return the last ones, which end the response."""
        # The head waits for the first output, so that a failure has its status.
        await self._until(lambda: self._has_ended() or any(r.has_output for r in self._replies))
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        self.is_streaming = True
        while True:
            self._changed.clear()
            ended, failure = self._has_ended(), self._failure
            deltas = (delta for choice in self._choices for delta in choice.deltas())
            chunks = [{**self._head, "choices": [delta]} for delta in deltas]
            if ended:
                break
            if chunks:
                await send_events(send, chunks)
            if failure:
                raise failure
            await self._changed.wait()
        if self._asked.streams_usage:
            chunks.append({**self._head, "choices": [], "usage": usage_json(self._asked)})
        chunks[-1:] = map(self._with_notices, chunks[-1:])
        return [*chunks, msgspec.Raw(b"[DONE]")]

    def _with_notices(self, fields: Json) -> Json:
        return fields | {"notices": notices} if (notices := self.notices) else fields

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
        def note(_: object) -> None:
            if reply.status is Status.FAILED and (error := call.error or reply.error):
                self._failure = self._failure or ApiError.of(error)
            self._changed.set()

        call = self._client.start(reply, note, waits_out_rate_limits=False)
        await call.wait()


async def send_events(send: Send, values: Iterable[Any], last: bool = False) -> None:
    """Send server-sent events, and raise `TimeoutError` if the client has stopped reading."""
    body = b"".join(b"data: %b\n\n" % msgspec.json.encode(value) for value in values)
    async with asyncio.timeout(_PATIENCE_S):
        await send({"type": "http.response.body", "body": body, "more_body": not last})


def usage_json(asked: Asked) -> Json | None:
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
    read, wrote = sum(filter(None, prompts)), sum(filter(None, written))
    usage: Json = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
    usages = [choice.written.usage for choice in asked.choices if choice.written]
    if thought := sum(each.reasoning_tokens or 0 for each in usages):
        usage["completion_tokens_details"] = {"reasoning_tokens": thought}
    if cached := sum(each.cached_tokens or 0 for each in usages[:: asked.n]):
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return usage
