"""Scoring a text on a server, through `echo` or vLLM's `prompt_logprobs`."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, Finish, Progress, Status, Token
from playground.core.request import Mode, ScoreRequest
from playground.core.request_record import OnSend
from playground.core.text import well_formed
from playground.providers.chat_messages import chat_messages
from playground.providers.remote.adapter import plain_prompt
from playground.providers.remote.align import Aligner
from playground.providers.remote.logprobs import Entry, encode, entry, read_logprobs
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.protocols.openai_wire import PATHS, tool_fields
from playground.providers.remote.transport import Transport
from playground.providers.tokens import NO_CONTEXT
from playground.providers.windows import windows_notice

# In characters, since the server's tokenizer is out of reach.
_WIDEST_WINDOW, _NARROWEST_WINDOW = 16384, 256
_LONGEST_CLOSING = 96
_STRADDLES = "The model reads this as one token with the text before it."


class Scorer:
    def __init__(
        self, transport: Transport, request: ScoreRequest, profile: ModelProfile, on_send: OnSend
    ) -> None:
        self._transport = transport
        self._request = request
        self._profile = profile
        self._on_send = on_send
        self._top_n = request.params.get("top_n", 1)

    async def events(self) -> AsyncGenerator[Event, None]:
        text = self._request.text
        yield Progress(Status.WAITING)
        with self._transport.plain_errors():
            if self._request.mode is Mode.CHAT and not self._profile.template:
                for token in await self._as_reply(text):
                    yield token
            else:
                async for event in self._in_windows(text):
                    yield event
        yield Finish(None)

    async def _in_windows(self, text: str) -> AsyncGenerator[Event, None]:
        prompt, _ = plain_prompt(self._request, self._profile, answering=True)
        whole, at, width = prompt + text, len(prompt), _WIDEST_WINDOW
        while at < len(whole):
            start = 0 if len(whole) <= width else max(0, at - width // 2)
            end = _word_edge(whole, at, start + width)
            try:
                tokens = await self._echo(whole[start:end])
            except ModelError as error:
                if error.kind is not ErrorKind.CONTEXT_LENGTH or width <= _NARROWEST_WINDOW:
                    raise
                width //= 2
                continue
            if start:
                yield windows_notice(width, "characters")
            for token in _from(tokens, at - start):
                yield token
            at = end

    async def _echo(self, text: str) -> list[Token]:
        fields = {"prompt": text, "echo": True, "logprobs": self._top_n}
        choice = (await self._post(Mode.COMPLETION, fields))["choices"][0]
        echoed = well_formed(choice.get("text") or "")
        entries = await asyncio.to_thread(read_logprobs, choice.get("logprobs"), echoed)
        # One that ignores echo sends only its new token, which could by chance begin the same.
        if not echoed.startswith(text) or len(entries) < 2:
            raise self._cannot("ignored echo, so it cannot score a text", "")
        tokens = await asyncio.to_thread(self._align, echoed, entries)
        if tokens[0].logprob is None:
            tokens[0] = replace(tokens[0], note=NO_CONTEXT)
        return list(_up_to(tokens, len(text)))

    async def _as_reply(self, text: str) -> list[Token]:
        answer = await self._post(
            Mode.CHAT,
            {
                "messages": chat_messages(
                    replace(self._request, prefill=self._request.prefill + text)
                ),
                **tool_fields(self._request),
                "prompt_logprobs": self._top_n,
                "return_token_ids": True,
                **self._profile.prefill_body,
            },
        )
        if not answer.get("prompt_logprobs"):
            raise self._cannot(
                "ignored prompt_logprobs, so it cannot score a reply in a chat",
                "If it takes echo, give it a template in the config, or use completion mode. ",
            )
        entries = list(read_prompt_logprobs(answer))
        spelt = b"".join(each.piece for each in entries)
        # Templates trim messages, and may close them. The prompt may hold the same words.
        core = max((text, text.strip()), key=lambda form: _end_of(form, spelt))
        start = _end_of(core, spelt) - len(core.encode())
        if len(spelt) - _end_of(core, spelt) > _LONGEST_CLOSING:
            start = len(spelt) - len(core.encode())
        while entries and start >= len(entries[0].piece) and start > 0:
            start -= len(entries.pop(0).piece)
        before, _, after = text.partition(core) if core else (text, "", "")
        tokens = [Token(before), *self._align(core, entries), Token(after)]
        return [token for token in tokens if token.text]

    async def _post(self, mode: Mode, fields: Mapping[str, Any]) -> Any:
        # Not every server takes a length of 0.
        body = {
            "model": self._request.model,
            **self._profile.body_fields(self._request.params),
            **fields,
        }
        body = merge(body | self._profile.body_fields({"max_tokens": 1}), self._profile.body)
        async with self._transport.post(PATHS[mode], body, self._on_send) as response:
            return await self._transport.json(response)

    def _align(self, text: str, entries: Sequence[Entry]) -> list[Token]:
        aligner = Aligner(self._top_n)
        return aligner.feed(text, entries) + aligner.finish()

    def _cannot(self, why: str, cure: str) -> ModelError:
        provider = self._transport.endpoint.provider
        message = f"{provider} {why}. {cure}The same model can be scored on this machine."
        return ModelError(ErrorKind.INVALID_REQUEST, message)


def read_prompt_logprobs(answer: Mapping[str, Any]) -> Iterator[Entry]:
    """Yield the prompt's entries. Each place maps ids to figures, its own token's first."""
    ids = answer.get("prompt_token_ids")
    for place, options in enumerate(answer["prompt_logprobs"]):
        if options:
            own_id = str(ids[place]) if ids else next(iter(options))
            top = [(encode(o.get("decoded_token")), o.get("logprob")) for o in options.values()]
            own = options[own_id]
            yield entry(encode(own.get("decoded_token")), own.get("logprob"), top, int(own_id))


def _end_of(text: str, spelt: bytes) -> int:
    start = spelt.rfind(text.encode())
    return start + len(text.encode()) if start >= 0 else -_LONGEST_CLOSING - 1


def _word_edge(text: str, after: int, most: int) -> int:
    """Return a place just before a space, where nearly every tokenizer would split too."""
    if most >= len(text):
        return len(text)
    space = text.rfind(" ", after + 1, most)
    return space if space > 0 else most


def _from(tokens: Sequence[Token], start: int) -> Iterator[Token]:
    for token in tokens:
        if start <= 0:
            yield token
        elif start < len(token.text):
            yield Token(token.text[start:], note=_STRADDLES)
        start -= len(token.text)


def _up_to(tokens: Sequence[Token], length: int) -> Iterator[Token]:
    for token in tokens:
        if length <= 0:
            return
        yield token if len(token.text) <= length else Token(token.text[:length])
        length -= len(token.text)
