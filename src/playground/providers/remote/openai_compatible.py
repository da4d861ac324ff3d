"""Any server that speaks OpenAI's chat and completions protocol."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from playground.core.capabilities import Capabilities, Probabilities, Support
from playground.core.errors import ModelError
from playground.core.events import Event, Finish, Progress, Status
from playground.core.params import PARAMS
from playground.core.request import Mode, Request
from playground.providers.remote.assemble import Chunk, assemble
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.faults import refusal
from playground.providers.remote.openai_wire import PATHS, build_body, read_chunk
from playground.providers.remote.transport import Transport


@dataclass(frozen=True)
class Dialect:
    probabilities: Probabilities = Probabilities.UNSTATED
    top_n_cap: int = 20
    renamed: Mapping[str, str] = field(default_factory=dict)
    prefill_fields: Mapping[str, Any] = field(default_factory=dict)


# By the owned_by that a server gives its models.
_DIALECTS = {
    "llamacpp": Dialect(Probabilities.RAW, 100, {"repetition_penalty": "repeat_penalty"}),
    "vllm": Dialect(
        Probabilities.RAW,
        prefill_fields={"continue_final_message": True, "add_generation_prompt": False},
    ),
}


class OpenAICompatibleAdapter:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._transport = Transport(endpoint)
        self._dialect: Dialect | None = None

    async def capabilities(self, model: str) -> Capabilities:
        dialect = await self._find_dialect()
        support = dict.fromkeys(PARAMS, Support()) | {"top_n": Support(high=dialect.top_n_cap)}
        stated = self._endpoint.probabilities
        return Capabilities(
            support,
            dialect.probabilities if stated is Probabilities.UNSTATED else stated,
            summary=f"Served at {self._endpoint.base_url}.",
        )

    async def list_models(self) -> list[str]:
        return [str(model["id"]) for model in await self._models() if "id" in model]

    def stream(self, request: Request) -> AsyncGenerator[Event, None]:
        asked = bool(request.params.get("top_n"))
        return assemble(self._endpoint.provider, self._chunks(request), asked)

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _chunks(self, request: Request) -> AsyncGenerator[Chunk, None]:
        dialect = self._dialect or Dialect()
        body = build_body(request, dialect.renamed)
        if request.prefill and request.mode is Mode.CHAT:
            body |= dialect.prefill_fields
        url, stops = self._endpoint.base_url + PATHS[request.mode], request.params.get("stop", ())
        finished = False
        yield Progress(Status.WAITING)
        async with aclosing(self._transport.events(url, body)) as events:
            async for event in events:
                if event.data.strip() == "[DONE]":
                    if not finished:
                        yield Finish(None)
                    return
                if event.event == "error":
                    raise refusal(self._endpoint, None, event.data)
                if event.event == "ping":
                    continue
                chunk = self._transport.parse(event.data)
                if chunk.get("error"):
                    raise refusal(self._endpoint, None, chunk)
                for part in read_chunk(chunk, stops):
                    finished |= isinstance(part, Finish)
                    yield part

    async def _models(self) -> list[dict[str, Any]]:
        answer = await self._transport.get(f"{self._endpoint.base_url}/models")
        models = answer.get("data") if isinstance(answer, dict) else answer
        return [m for m in models if isinstance(m, dict)] if isinstance(models, list) else []

    async def _find_dialect(self) -> Dialect:
        if self._dialect is None:
            try:
                owners = [str(model.get("owned_by")) for model in await self._models()]
            except ModelError:
                return Dialect()  # the run itself will say what is wrong, if anything is
            self._dialect = _DIALECTS.get(owners[0] if owners else "", Dialect())
        return self._dialect
