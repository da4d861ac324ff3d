"""vLLM's tokenizer, and the prompt as it gives it to the model."""

import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from playground.core.events import Event, Finish, Progress, Status, Token, Usage
from playground.core.inspection import Piece
from playground.core.notices import Code, Notice
from playground.core.params import EFFORT
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import Request, ScoreRequest
from playground.core.request_record import OnSend
from playground.providers.remote.protocols.known_server import KnownServer, spelt_tokens
from playground.providers.remote.protocols.openai_scoring import (
    chat_fields,
    prompt_before_answer,
    read_prompt_logprobs,
    scored_pieces,
)
from playground.providers.tokens import NO_CONTEXT, vocabulary_bytes
from playground.wire.json_text import merge
from playground.wire.logprobs import within_top
from playground.wire.messages import has_images

_PROMPT_FIELDS = (
    "prompt", "messages", "tools", "chat_template", "chat_template_kwargs", "add_special_tokens",
    "add_generation_prompt", "continue_final_message", EFFORT,
)  # fmt: skip
_LOOKS_SPECIAL = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]{3,}\]")
_MARKED_BY_SHAPE = Notice(
    Code.GUESSED, "vLLM does not say which tokens are special, so those spelt like one are marked."
)
_NO_FIGURES_WITH_IMAGES = Notice(
    Code.NO_PROBABILITIES, "A prompt with an image has no probabilities here."
)


class Vllm(KnownServer):
    async def tokenize(self, text: str, add_special: bool = False) -> list[Piece]:
        return await self._tokenize({"prompt": text, "add_special_tokens": add_special})

    async def prompt_tokens(
        self, request: Request, body: dict[str, Any], measured: bool
    ) -> PromptTokens:
        pieces = await self.prompt_pieces(body)
        notices, figures = [_MARKED_BY_SHAPE], None
        if measured and has_images(request):
            notices.append(_NO_FIGURES_WITH_IMAGES)
        elif measured and pieces:
            figures = await self.figures(pieces, request.params.get("top_n") or 1)
        tokens = spelt_tokens(pieces, figures)
        special = (at for at, token in enumerate(tokens) if _LOOKS_SPECIAL.fullmatch(token.text))
        return PromptTokens(tokens, frozenset(special), self.context_length, notices)

    async def score_reply(
        self, request: ScoreRequest, on_send: OnSend
    ) -> AsyncGenerator[Event, None]:
        """Score a text in a chat by its ids, since vLLM would write it as a finished turn."""
        rendered: dict[str, list[Piece]] = {}

        async def render(asked: ScoreRequest) -> str:
            pieces = await self.prompt_pieces(chat_fields(asked, self.profile))
            text = b"".join(data for _, data in pieces).decode(errors="replace")
            rendered[text] = pieces
            return text

        yield Progress(Status.WAITING)
        with self.transport.plain_errors():
            prompt = await prompt_before_answer(request, render)
            before, pieces, notices = await scored_pieces(self, request, prompt, add_special=False)
            if prompt in rendered and not prompt.endswith(" "):  # the very ids that a reply follows
                before = rendered[prompt]
            figures = await self.figures(before + pieces, request.params["top_n"], on_send)
            tokens = spelt_tokens(pieces, figures[len(before) :])
        events: list[Event] = [*notices, *tokens, Usage(len(before), len(pieces)), Finish(None)]
        for event in events:
            yield event

    async def prompt_pieces(self, body: Mapping[str, Any]) -> list[Piece]:
        fields = {key: body[key] for key in _PROMPT_FIELDS if key in body}
        if EFFORT in fields:  # older builds ignore it here, but pass these on as a chat does
            fields = merge(fields, {"chat_template_kwargs": {EFFORT: fields[EFFORT]}})
        return await self._tokenize(fields)

    async def figures(
        self, pieces: Sequence[Piece], top_n: int, on_send: OnSend | None = None
    ) -> list[Token]:
        ids = [piece.id for piece in pieces]
        fields = {"prompt": ids, "max_tokens": 1, "prompt_logprobs": top_n}
        choice = (await self.post("/v1/completions", fields, on_send))["choices"][0]
        entries = read_prompt_logprobs({**choice, "prompt_token_ids": ids})
        later = (replace(within_top(entry.token, top_n), text="") for entry in entries)
        return [Token("", id=ids[0], span=1, note=NO_CONTEXT), *later]

    async def _tokenize(self, fields: Mapping[str, Any]) -> list[Piece]:
        answer = await self.post("/tokenize", {**fields, "return_token_strs": True})
        spellings: list[str] = answer["token_strs"]
        # A special token's name may hold SentencePiece's sign for a space, in any vocabulary.
        byte_level = not any(each.startswith(("▁", "<0x")) for each in spellings)
        return [
            Piece(int(token), _bytes_of(spelling, byte_level))
            for token, spelling in zip(answer["tokens"], spellings, strict=True)
        ]


def _bytes_of(spelling: str, byte_level: bool) -> bytes:
    is_name = _LOOKS_SPECIAL.fullmatch(spelling) and not spelling.startswith("<0x")
    return spelling.encode() if is_name else vocabulary_bytes(spelling, byte_level)
