"""llama-server's quirks in a chat, its tokenizer and its template."""

import asyncio
import math
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Alternative, EndCause, Finish, FinishReason, Token, Usage
from playground.core.inspection import Piece
from playground.core.messages import PartKind
from playground.core.notices import Code, Notice
from playground.core.params import Params
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import Mode, Request
from playground.core.request_record import OnSend
from playground.providers.remote.protocols.known_server import KnownServer, spelt_tokens
from playground.providers.remote.protocols.llama_server_scoring import ForcingScorer
from playground.wire.chunks import Chunk, Text, part_delta
from playground.wire.logprobs import entry, read_top, within_top
from playground.wire.messages import REASONING_FIELD, has_images, refusal

# If other requests hold every slot, a reply that is whole does not wait long for its last figure.
END_TOKEN_WAIT_S = 3.0

_USUAL_CONTEXT = 2**17
_THOUGHT = "reasoning_content"
_MAY_BE_SPECIAL = re.compile(r"\s*[<\[].+[>\]]\s*", re.DOTALL)
_IMAGES_NOT_SHOWN = Notice(
    Code.NO_PROBABILITIES,
    "An image stands here as llama-server's placeholder, not as the tokens that the model reads, "
    "so the count is too low and there are no probabilities.",
)
_SCHEMA_BARS_CALLS = Notice(
    Code.TOOLS_CHANGED,
    "llama-server holds the whole reply to the schema, so no tool can be called.",
)
_CANNOT_CONTINUE = "This llama-server, or its template, cannot continue from inside reasoning."

_DEPTH = 200
_NO_RIVAL = math.log(1000)
"""How much likelier than any other possible end a token must be."""


class LlamaServer(KnownServer):
    async def tokenize(self, text: str, add_special: bool = False) -> list[Piece]:
        return await self._tokenize(content=text, add_special=add_special)

    async def chunks(
        self, request: Request, body: dict[str, Any], on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        if body.get("tools") and body.pop("logprobs", None):  # refused, but not under its own name
            body["n_probs"] = body.pop("top_logprobs", request.params.get("top_n"))
        if body.get("dry_sequence_breakers") == ():  # refused too, whereas an empty one is skipped
            body["dry_sequence_breakers"] = [""]
        if body.get("dry_penalty_last_n") == -1:  # newer builds have no name for the whole context
            body["dry_penalty_last_n"] = self.context_length or _USUAL_CONTEXT
        if request.tools and request.schema and request.tool_choice != "none":
            if not request.logged:  # a logged request is sent unchanged, for debugging
                raise refusal(_SCHEMA_BARS_CALLS, "Leave out the schema or the tools.")
            yield _SCHEMA_BARS_CALLS
        if begun := request.continuation:  # any but one inside reasoning has become a prefill
            body = await self._continuing_reasoning(begun.kept + begun.forced, body)
        written: list[Token] = []
        usage, reason, resuming = Usage(), None, bool(request.continuation)
        async with aclosing(super().chunks(request, body, on_send)) as chunks:
            async for chunk in chunks:
                if resuming:  # the reasoning that was kept goes back in its field, as any other
                    yield part_delta(
                        PartKind.REASONING, "", provider_data={REASONING_FIELD: _THOUGHT}
                    )
                    resuming = False
                if isinstance(chunk, Text):
                    written += (entry.token for entry in chunk.entries)
                usage = chunk if isinstance(chunk, Usage) else usage
                reason = reason or (chunk.reason if isinstance(chunk, Finish) else None)
                yield chunk
        self._check_not_shifted(request, usage)
        if reason is FinishReason.STOP and written:
            with suppress(ModelError, TimeoutError), self.transport.plain_errors():
                async with asyncio.timeout(END_TOKEN_WAIT_S):
                    finish = await self._finish(request, body, written, usage)
                if finish:
                    yield finish

    async def prompt_tokens(
        self, request: Request, body: dict[str, Any], measured: bool
    ) -> PromptTokens:
        pieces = await self.prompt_pieces(body)
        notices = [_IMAGES_NOT_SHOWN] if has_images(request) else []
        if measured and not notices:
            scorer = ForcingScorer(self, request.params.get("top_n") or 1)
            events = [event async for event in scorer.score([], pieces)]
            tokens = [event for event in events if isinstance(event, Token)]
            notices += dict.fromkeys(event for event in events if isinstance(event, Notice))
        else:
            tokens = spelt_tokens(pieces)
        names = {text for text in {token.text for token in tokens} if await self._is_special(text)}
        special = frozenset(at for at, token in enumerate(tokens) if token.text in names)
        return PromptTokens(tokens, special, self.context_length, notices)

    def _check_not_shifted(self, request: Request, usage: Usage) -> None:
        """Raise if the reply outgrew the context, which then lost the start of the prompt."""
        read, written = usage.prompt_tokens or 0, usage.completion_tokens or 0
        most = self.context_length
        # The last token is written, but never read.
        if most and read + written - 1 > most and not request.may_be_cut:
            raise ModelError(
                ErrorKind.CONTEXT_LENGTH,
                f"The prompt and the reply have {read + written:,} tokens, and the context holds "
                f"{most:,}, so llama-server dropped the prompt's start as it wrote.",
                "To keep it all, start the server with a larger --ctx-size or without "
                "--context-shift.",
                can_truncate=True,
            )

    async def _finish(
        self, request: Request, body: dict[str, Any], written: list[Token], usage: Usage
    ) -> Finish | None:
        """Find the token that ended a reply, since the protocol reports only that it stopped."""
        ids = [token.id for token in written if token.id is not None]
        if request.mode is Mode.COMPLETION:  # here the last token has an entry, without its text
            if written[-1].text or not written[-1].ids:
                return None
            end = await _end_named(self, written[-1], request.params["top_n"])
            if await self._is_special(end.text):
                return Finish(FinishReason.STOP, EndCause.END_TOKEN, end)
            stops = request.params.get("stop", ())
            own = end if end.text in stops else None
            return Finish(FinishReason.STOP, EndCause.STOP_SEQUENCE, own) if stops else None
        if len(ids) + 1 != usage.completion_tokens or has_images(request):
            return None  # some token is unknown, so any figure would be of another text
        prompt = [piece.id for piece in await self.prompt_pieces(body)]
        if len(prompt) != usage.prompt_tokens:
            return None
        return await _end_after(self, prompt + ids, request.params)

    async def _continuing_reasoning(self, reasoning: str, body: dict[str, Any]) -> dict[str, Any]:
        """Return a body whose prompt ends inside reasoning, with these very words, or raise."""
        if not reasoning:
            return body
        begun = {"role": "assistant", "content": "", _THOUGHT: reasoning}
        body = {**body, "messages": [*body["messages"], begun]}
        if not (await self.prompt(body)).endswith(reasoning):
            raise refusal(_CANNOT_CONTINUE, "A newer build may, and a local model can.")
        return body

    async def prompt(self, body: Mapping[str, Any]) -> str:
        if "messages" in body:
            body = await self.post("/apply-template", {**body, "stream": False})
        return str(body["prompt"])

    async def prompt_pieces(self, body: Mapping[str, Any]) -> list[Piece]:
        return await self.tokenize(await self.prompt(body), add_special=True)

    async def _is_special(self, text: str) -> bool:
        """Return whether a text names a special token, which it cannot as plain text."""
        if not _MAY_BE_SPECIAL.fullmatch(text):
            return False
        return await self._tokenize(content=text, parse_special=False) != await self.tokenize(text)

    async def _tokenize(self, **fields: Any) -> list[Piece]:
        tokens = (await self.post("/tokenize", {**fields, "with_pieces": True}))["tokens"]
        return [Piece(int(token["id"]), _piece_bytes(token["piece"])) for token in tokens]


def _piece_bytes(piece: str | list[int]) -> bytes:
    return piece.encode() if isinstance(piece, str) else bytes(piece)


async def _end_after(server: KnownServer, ids: list[int], params: Params) -> Finish | None:
    """Return the finish that followed these tokens, or None if several endings were likely."""
    fields = {"prompt": ids, "n_predict": 1, "n_probs": _DEPTH, "temperature": 0}
    fields |= {"post_sampling_probs": False, "response_fields": ["completion_probabilities"]}
    (step,) = (await server.post("/completion", fields))["completion_probabilities"]
    listed: list[Mapping[str, Any]] = step["top_logprobs"]
    stops = params.get("stop", ())
    # A special token has no text here. Of a stop sequence, only one token can have gone unseen.
    ends = [each for each in listed if not each["bytes"] or _has_stop(each, stops)]
    if not ends or any(each["id"] in params.get("logit_bias", ()) for each in ends):
        return None
    end, rival = ends[0], ends[1] if len(ends) > 1 else listed[-1]
    if end["logprob"] - rival["logprob"] < _NO_RIVAL:
        return None
    token = entry(bytes(end["bytes"]), end["logprob"], read_top(listed), end["id"]).token
    token = replace(token, top_ids=tuple(each["id"] for each in listed[: params["top_n"]]))
    token = await _end_named(server, token, params["top_n"])
    if not end["bytes"]:
        return Finish(FinishReason.STOP, EndCause.END_TOKEN, token)
    return Finish(FinishReason.STOP, EndCause.STOP_SEQUENCE, token if token.text in stops else None)


async def _end_named(server: KnownServer, token: Token, top_n: int) -> Token:
    """Return a token with the text that the server left out of it."""
    name = str((await server.post("/detokenize", {"tokens": token.ids}))["content"])
    top = tuple(
        Alternative(name, other.logprob) if other == ("", token.logprob) else other
        for other in token.top
    )
    rank = next((at for at, other in enumerate(top, 1) if other == (name, token.logprob)), None)
    return replace(within_top(replace(token, top=top), top_n), text=name, rank=rank)


def _has_stop(listed: Mapping[str, Any], stops: tuple[str, ...]) -> bool:
    return any(bytes(listed["bytes"]).startswith(stop.encode()) for stop in stops)
