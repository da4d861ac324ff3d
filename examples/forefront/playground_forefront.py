"""A worked example of a plugin: Forefront's protocol, with probabilities.

    [providers.forefront]
    base_url = "https://example.com/organization/ID"
    api_key_env = "FOREFRONT_API_KEY"

Name a model as forefront:MODEL/VERSION_KEY.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import httpx2

from playground.plugin import Alternative, ErrorKind, Finish, ModelError, Request, Token

_PADDING = -3000
_WIRE_NAMES = {"max_tokens": "length", "top_n": "logprobs"}
_KINDS = {401: ErrorKind.AUTH, 403: ErrorKind.PERMISSION, 429: ErrorKind.RATE_LIMIT}


class Forefront:
    parameters = ("temperature", "top_p", "top_k", "repetition_penalty", "max_tokens", "top_n")
    prefill = True

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._base_url = settings.get("base_url", "").rstrip("/")
        headers = {"Authorization": f"Bearer {settings['api_key']}"} if settings["api_key"] else {}
        self._client = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(600, connect=10))

    async def stream(self, request: Request) -> AsyncIterator[str | Token | Finish]:
        model, _, version = request.model.partition("/")
        if not (self._base_url and version):
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                "Set base_url for this provider, and name the model as MODEL/VERSION_KEY.",
            )
        body = {_WIRE_NAMES.get(name, name): value for name, value in request.params.items()}
        text = "\n\n".join(message.text for message in request.messages) + request.prefill
        url = f"{self._base_url}/{model}/completions/{version}"
        try:
            async with self._client.sse(
                url, method="POST", json=body | {"text": text, "stream": True}
            ) as source:
                if source.response.is_error:
                    status = source.response.status_code
                    other = ErrorKind.SERVER if status >= 500 else ErrorKind.INVALID_REQUEST
                    raise ModelError(
                        _KINDS.get(status, other), f"Forefront answered HTTP {status}."
                    )
                async for item in _read(source, scored=bool(body.get("logprobs"))):
                    yield item
        except httpx2.RequestError as error:
            raise ModelError(ErrorKind.CONNECTION, f"No stream from {url}: {error}.") from None

    async def aclose(self) -> None:
        await self._client.aclose()


async def _read(source: httpx2.EventSource, scored: bool) -> AsyncIterator[str | Token | Finish]:
    """Both kinds of event repeat everything so far. Text waits for its probabilities."""
    whole, sent = "", 0
    async for event in source:
        if event.event == "update":
            whole = unquote(event.data)
            if not scored:
                yield whole[sent:]
                sent = len(whole)
        elif event.event == "message" and scored:
            for token in _tokens_after(event.json(), sent):
                sent += len(token.text)
                yield token
        elif event.event == "end":
            yield whole[sent:]
            yield Finish(None)  # the protocol does not say why
            return
    yield whole[sent:]
    raise ModelError(ErrorKind.PROTOCOL, "The stream ended before the reply did. Run again.")


def _tokens_after(message: Any, offset: int) -> Iterator[Token]:
    columns = message["logprobs"][0]
    rows = zip(columns["tokens"], columns["token_logprobs"], columns["top_logprobs"], strict=True)
    start = 0
    for text, logprob, top in rows:
        if start >= offset:
            others = [Alternative(*pair) for pair in (top or {}).items() if pair[1] != _PADDING]
            yield Token(text, None if logprob == _PADDING else logprob, tuple(others), span=1)
        start += len(text)
