"""Scoring a text on llama-server, which ignores `echo`.

It reports a token's raw logprob even when a bias has forced that token, so each token is forced in
turn. The server's cache makes that one step of the model a request.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from playground.core.events import (
    Alternative,
    Event,
    Finish,
    Notice,
    Progress,
    Status,
    Token,
    Usage,
)
from playground.core.markers import KNOWN_MARKERS
from playground.core.request import Mode, ScoreRequest
from playground.core.request_record import OnSend
from playground.providers.chat_format import ANSWER
from playground.providers.chat_messages import chat_messages
from playground.providers.detokenizer import Detokenizer
from playground.providers.remote.errors import ServerError
from playground.providers.remote.logprobs import joint_logprob
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.transport import Transport
from playground.providers.tokens import NO_CONTEXT, RESPELT, piece_text
from playground.providers.windows import windows, windows_notice

# Enough to outweigh any logit. It is not capped at 100, as OpenAI's is.
_FORCING_BIAS = 1000
# The longer list is about 10 MB, near the most that one answer may be.
_SEARCH_DEPTHS = (2000, 100_000)
_UNREPORTED = "llama-server gave no probability for part of this character."
_LEFT_OUT = "llama-server did not report some very unlikely tokens, so the totals are too good."


class ForcingScorer:
    def __init__(
        self, transport: Transport, request: ScoreRequest, profile: ModelProfile, on_send: OnSend
    ) -> None:
        self._transport = transport
        self._request = request
        self._profile = profile
        self._on_send: OnSend | None = on_send
        self._top_n = request.params.get("top_n", 1)

    async def events(self) -> AsyncGenerator[Event, None]:
        yield Progress(Status.WAITING)
        with self._transport.plain_errors():
            prompt, text = await self._prompt(), self._request.text
            # A template may end in a space, which the model reads as part of the first word.
            gap = " " if prompt.endswith(" ") and not text[:1].isspace() else ""
            if self._request.prefill or self._request.mode is Mode.COMPLETION:
                gap = ""
            ids = [token for token, _ in await self._tokenize(prompt.removesuffix(gap), True)]
            pieces = await self._split(gap + text, opening=not prompt)
            if (
                b"".join(data for _, data in pieces).decode(errors="replace").strip()
                != text.strip()
            ):
                yield Notice(RESPELT)
            if pieces and not text.startswith(" "):
                pieces[0] = (pieces[0][0], pieces[0][1].removeprefix(b" "))
            yield Usage(len(ids))
            async for event in self._score(ids, pieces):
                yield event
        yield Usage(len(ids), len(pieces))
        yield Finish(None)

    async def _score(
        self, prompt: list[int], pieces: Sequence[tuple[int, bytes]]
    ) -> AsyncGenerator[Event, None]:
        ids, first = [*prompt, *(token for token, _ in pieces)], len(prompt)
        # The server wants room for the token that it writes.
        width = int(self._profile.ranges.get("max_tokens", (1, len(ids) + 2))[1]) - 2
        if len(ids) > width + 1:
            yield windows_notice(width)
        detokenizer, ((letter, _), *_) = Detokenizer(), await self._tokenize("a", False)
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
                if _is_text(data):
                    measured = await self._measure(before, ids[at], ids[at], self._top_n)
                else:
                    measured = await self._search(before, ids[at], letter)
                if measured.logprob is None:
                    yield Notice(_LEFT_OUT)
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
        answer = await self._post(
            "/completion",
            prompt=before,
            n_predict=1,
            n_probs=depth,
            logit_bias=[[forced, _FORCING_BIAS]],
            temperature=0,
            post_sampling_probs=False,
            cache_prompt=True,
            response_fields=["completion_probabilities"],
        )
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

    async def _prompt(self) -> str:
        """Return all that comes before the text: the server's own template, up to the answer."""
        request = self._request
        if request.mode is Mode.COMPLETION:
            return request.messages[-1].text + request.prefill
        try:
            before, found, _ = (await self._apply_template(ANSWER)).rpartition(ANSWER)
        except ServerError:  # some builds take no prefill while the model may think
            before = found = ""
        if not found:
            before = await self._apply_template("")
            opened = (
                m for m in KNOWN_MARKERS if m.closings and before.rstrip().endswith(m.opening)
            )
            before += next((f"{markers.closings[0]}\n\n" for markers in opened), "")
        return before + request.prefill

    async def _apply_template(self, prefill: str) -> str:
        fields = merge(self._profile.body_fields(self._request.params), self._profile.body)
        fields["messages"] = chat_messages(replace(self._request, prefill=prefill))
        return str((await self._post("/apply-template", **fields))["prompt"])

    async def _split(self, text: str, opening: bool) -> list[tuple[int, bytes]]:
        """Tokenize `text` without the space that SentencePiece puts before any text."""
        for lead in () if opening else ("", "\n", "="):
            skipped = len(await self._tokenize(lead, False))
            pieces = (await self._tokenize(lead + text, False))[skipped:]
            if b"".join(data for _, data in pieces) == text.encode():
                return pieces
        return await self._tokenize(text, False)

    async def _tokenize(self, text: str, add_special: bool) -> list[tuple[int, bytes]]:
        answer = await self._post(
            "/tokenize", content=text, add_special=add_special, with_pieces=True
        )
        return [(int(token["id"]), _piece_bytes(token["piece"])) for token in answer["tokens"]]

    async def _post(self, path: str, **fields: Any) -> Mapping[str, Any]:
        url = self._transport.endpoint.base_url.removesuffix("/v1") + path
        body = {"model": self._request.model, **fields}
        on_send = None
        if path == "/completion":  # the first stands for them all in the reply's details
            on_send, self._on_send = self._on_send, None
        async with self._transport.post(url, body, on_send) as response:
            answer: Mapping[str, Any] = await self._transport.json(response)
        return answer


def _piece_bytes(piece: str | list[int]) -> bytes:
    return piece.encode() if isinstance(piece, str) else bytes(piece)


def _is_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
