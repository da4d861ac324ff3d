"""Scoring a text on a server, through `echo` or vLLM's `prompt_logprobs`."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, Finish, Progress, Status, Token
from playground.core.inspection import Piece
from playground.core.markers import KNOWN_MARKERS
from playground.core.notices import Notice
from playground.core.request import Mode, ScoreRequest
from playground.core.request_record import OnSend
from playground.core.text import well_formed
from playground.providers.chat_answer import ANSWER, opened_by
from playground.providers.remote.adapter import plain_prompt
from playground.providers.remote.align import Aligner
from playground.providers.remote.errors import ServerError
from playground.providers.remote.learned_limits import LearnedLimits
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.protocols.known_server import KnownServer
from playground.providers.remote.transport import Transport
from playground.providers.tokens import NO_CONTEXT, RESPELT
from playground.providers.windows import windows_notice
from playground.wire.chat.requests import PATHS
from playground.wire.chat_messages import chat_messages, tool_fields
from playground.wire.json_text import merge
from playground.wire.logprobs import Entry, encode, entry, read_logprobs
from playground.wire.messages import refusal

# In characters, since the server's tokenizer is out of reach.
_WIDEST_WINDOW, _NARROWEST_WINDOW = 16384, 256
_LONGEST_CLOSING = 96
_USE_ECHO = "If it supports `echo`, give it a template in the config, or use completion mode. "
_STRADDLES = "The model reads this as one token with the text before it."


def is_in_chat(request: ScoreRequest, profile: ModelProfile) -> bool:
    """Return whether a text is scored under the server's own chat template."""
    return request.mode is Mode.CHAT and not profile.template


class Scorer:
    def __init__(
        self,
        transport: Transport,
        request: ScoreRequest,
        profile: ModelProfile,
        on_send: OnSend,
        limits: LearnedLimits,
    ) -> None:
        self._limits = limits
        self._transport = transport
        self._request = request
        self._profile = profile
        self._on_send = on_send
        self._top_n = request.params.get("top_n", 1)

    async def events(self) -> AsyncGenerator[Event, None]:
        text = self._request.text
        yield Progress(Status.WAITING)
        with self._transport.plain_errors():
            if is_in_chat(self._request, self._profile):
                for token in await self._as_reply(text):
                    yield token
            else:
                async for event in self._in_windows(text):
                    yield event
        yield Finish(None)

    async def _in_windows(self, text: str) -> AsyncGenerator[Event, None]:
        prompt, reports = plain_prompt(self._request, self._profile, answering=True)
        for notice in (each for each in reports if isinstance(each, Notice)):
            yield notice
        whole, at, may_be_cut = prompt + text, len(prompt), self._request.may_be_cut
        width = _WIDEST_WINDOW if may_be_cut else len(whole)  # later windows lose the prompt
        while at < len(whole):
            start = 0 if len(whole) <= width else max(0, at - width // 2)
            end = _word_edge(whole, at, start + width)
            try:
                tokens = await self._echo(whole[start:end])
            except ModelError as error:
                too_long = error.kind is ErrorKind.CONTEXT_LENGTH
                if not (too_long and may_be_cut) or width <= _NARROWEST_WINDOW:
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
        request, limits = self._request, self._limits
        effort = request.params.get("reasoning_effort")
        # A reply with a prefill is itself written after a finished turn's start.
        is_checked = request.prefill or effort in limits.scores_as_written_at
        asking = [] if is_checked else await self._prompt_entries("")
        entries = await self._prompt_entries(request.prefill + text)
        spelt = b"".join(each.piece for each in entries)
        if not spelt.startswith(b"".join(each.piece for each in asking).rstrip(b" ")):
            raise self._cannot(
                "formats a finished turn differently from a new one, so a score would follow "
                "a different prompt than a reply does",
                _USE_ECHO,
            )
        if asking:
            limits.scores_as_written_at.add(effort)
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

    async def _prompt_entries(self, prefill: str) -> list[Entry]:
        fields = chat_fields(replace(self._request, prefill=prefill), self._profile)
        fields |= {"prompt_logprobs": self._top_n, "return_token_ids": True}
        if not (answer := await self._post(Mode.CHAT, fields)).get("prompt_logprobs"):
            why = "ignored prompt_logprobs, so it cannot score a reply in a chat"
            raise self._cannot(why, _USE_ECHO)
        return list(read_prompt_logprobs(answer))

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
        return refusal(f"{provider} {why}.", f"{cure}The same model can be scored on this machine.")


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


def chat_fields(request: ScoreRequest, profile: ModelProfile) -> dict[str, Any]:
    """Return the fields of a chat's body that shape its prompt."""
    fields = profile.body_fields(request.params) | tool_fields(request)
    fields |= profile.prefill_body if request.prefill else {}
    return merge(fields, profile.body) | {"messages": chat_messages(request)}


async def prompt_before_answer(
    request: ScoreRequest, render: Callable[[ScoreRequest], Awaitable[str]]
) -> str:
    """Return the prompt with its prefill. `render` applies the server's template to a request."""
    try:
        answering, found, _ = (await render(replace(request, prefill=ANSWER))).rpartition(ANSWER)
    except ServerError:  # some builds take no prefill while the model may think
        answering = found = ""
    if request.prefill and found:  # a reply goes on from the server's own rendering of its prefill
        return answering + request.prefill
    asking = await render(replace(request, prefill=""))
    before = answering if answering.startswith(asking) else asking
    opened = opened_by(before, KNOWN_MARKERS)
    return before + (f"{opened.closings[0]}\n\n" if opened else "") + request.prefill


async def scored_pieces(
    server: KnownServer, request: ScoreRequest, prompt: str, add_special: bool
) -> tuple[list[Piece], list[Piece], list[Notice]]:
    """Return the tokens of a prompt and those of the text after it, or raise if they do not fit."""
    text = request.text
    # A template may end in a space, which the model reads as part of the first word.
    is_templated = request.mode is Mode.CHAT and not request.prefill
    gap = " " if is_templated and prompt.endswith(" ") and not text[:1].isspace() else ""
    before = await server.tokenize(prompt.removesuffix(gap), add_special)
    pieces = await server.split(gap + text, opening=not prompt)
    spelt = b"".join(data for _, data in pieces).decode(errors="replace")
    if pieces and not text.startswith(" "):
        pieces[0] = pieces[0]._replace(data=pieces[0].data.removeprefix(b" "))
    length, most = len(before) + len(pieces), server.context_length
    if most and length >= most and not request.may_be_cut:  # it wants room to write a token
        raise ModelError(
            ErrorKind.CONTEXT_LENGTH,
            f"The prompt and the text have {length:,} tokens, and this server scores at most "
            f"{most - 1:,}.",
            can_truncate=True,
        )
    return before, pieces, [] if spelt.strip() == text.strip() else [RESPELT]
