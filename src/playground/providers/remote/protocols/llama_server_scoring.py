"""Scoring a text on llama-server, which ignores `echo`.

It reports a token's raw logprob even when a bias has forced that token, so each token is forced in
turn. The server's cache makes that one step of the model a request.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import partial
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Alternative, Event, Finish, Progress, Status, Token, Usage
from playground.core.inspection import Piece
from playground.core.request import Mode, ScoreRequest
from playground.core.request_record import OnSend
from playground.providers.remote.protocols.known_server import KnownServer
from playground.providers.remote.protocols.openai_scoring import (
    chat_fields,
    prompt_before_answer,
    scored_pieces,
)
from playground.providers.tokens import NO_CONTEXT, Detokenizer, is_whole_text
from playground.providers.windows import windows, windows_notice
from playground.wire.logprobs import joint_logprob, piece_text

# Enough to outweigh any logit. It is not capped at 100, as OpenAI's is.
_FORCING_BIAS = 1000
# The longer list is about 10 MB, near the most that one answer may be.
_SEARCH_DEPTHS = (2000, 100_000)
_UNREPORTED = "llama-server gave no probability for part of this character."
_NO_TOTAL = "llama-server did not report a very unlikely token, so this text has no score there."


async def score_text(
    server: KnownServer, request: ScoreRequest, on_send: OnSend
) -> AsyncGenerator[Event, None]:
    yield Progress(Status.WAITING)
    with server.transport.plain_errors():
        prompt = await _prompt(server, request)
        before, pieces, notices = await scored_pieces(server, request, prompt, add_special=True)
        ids = [piece.id for piece in before]
        for notice in notices:
            yield notice
        yield Usage(len(ids))
        scorer = ForcingScorer(server, request.params.get("top_n", 1), on_send)
        async for event in scorer.score(ids, pieces):
            if scorer.missed_a_token:
                raise ModelError(
                    ErrorKind.SERVER, _NO_TOTAL, "The same model can be scored on this machine."
                )
            yield event
    yield Usage(len(ids), len(pieces))
    yield Finish(None)


class ForcingScorer:
    def __init__(self, server: KnownServer, top_n: int, on_send: OnSend | None = None) -> None:
        self._server = server
        self._top_n = top_n
        self._on_send = on_send
        self.missed_a_token = False
        """Whether the server has failed to report the probability of a token."""

    async def score(
        self, prompt: list[int], pieces: Sequence[Piece]
    ) -> AsyncGenerator[Event, None]:
        ids, first = [*prompt, *(token for token, _ in pieces)], len(prompt)
        # The server wants room for the token that it writes.
        width = (self._server.context_length or len(ids) + 2) - 2
        if len(ids) > width + 1:
            yield windows_notice(width)
        detokenizer, ((letter, _), *_) = Detokenizer(), await self._server.tokenize("a")
        if not first and pieces:
            for token in detokenizer.push(
                pieces[0][1], Token("", id=ids[0], span=1, note=NO_CONTEXT)
            ):
                yield token
        for start, begin, end in windows(max(1, first), len(ids), width):
            for at in range(begin, end):
                before, data = (
                    [ids[0] if first else ids[start], *ids[start + 1 : at]],
                    pieces[at - first][1],
                )
                if is_whole_text(data):
                    measured = await self._measure(before, ids[at], ids[at], self._top_n)
                else:
                    measured = await self._search(before, ids[at], letter)
                self.missed_a_token |= measured.logprob is None
                for token in detokenizer.push(data, measured):
                    yield token
        for token in detokenizer.flush():
            yield token

    async def _search(self, before: list[int], token: int, stand_in: int) -> Token:
        """Return the figures of part of a character, for which the server reports nothing.

        `stand_in` is forced instead, and the token is looked for among its alternatives.
        """
        for depth in _SEARCH_DEPTHS:
            measured = await self._measure(before, token, stand_in, depth)
            if measured.logprob is not None:
                break
        return measured

    async def _measure(self, before: list[int], token: int, forced: int, depth: int) -> Token:
        fields = {
            "prompt": before,
            "n_predict": 1,
            "n_probs": depth,
            "logit_bias": [[forced, _FORCING_BIAS]],
            "temperature": 0,
            "post_sampling_probs": False,
            "cache_prompt": True,
            "response_fields": ["completion_probabilities"],
        }
        # The first request stands for them all in the reply's details.
        on_send, self._on_send = self._on_send, None
        answer = await self._server.post("/completion", fields, on_send)
        (step,) = answer.get("completion_probabilities") or [{}]
        listed = step.get("top_logprobs") or []
        own: Mapping[str, Any] = next(
            (each for each in (step, *listed) if each.get("id") == token), {}
        )
        top = [
            each for each in listed[: self._top_n] if joint_logprob([each["logprob"]]) is not None
        ]
        logprob = joint_logprob([own.get("logprob")])
        return Token(
            "",
            logprob,
            tuple(Alternative(piece_text(bytes(each["bytes"])), each["logprob"]) for each in top),
            next((rank for rank, each in enumerate(listed, 1) if each["id"] == token), None),
            id=token,
            span=1,
            note=_UNREPORTED if logprob is None else "",
        )


async def _prompt(server: KnownServer, request: ScoreRequest) -> str:
    """Return all that comes before the text: the server's own template, up to the answer."""
    if request.mode is Mode.COMPLETION:
        return request.messages[-1].text + request.prefill
    return await prompt_before_answer(request, partial(_apply_template, server))


async def _apply_template(server: KnownServer, request: ScoreRequest) -> str:
    return str(
        (await server.post("/apply-template", chat_fields(request, server.profile)))["prompt"]
    )
