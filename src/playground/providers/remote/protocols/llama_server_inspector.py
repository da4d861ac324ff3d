"""What llama-server reveals: its template, tokenizer, defaults and, on this machine, its file."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from playground.core.errors import ModelError
from playground.core.inspection import (
    Alteration,
    Facts,
    Piece,
    Prediction,
    Rendering,
    Runtime,
    Tokenization,
    Weights,
)
from playground.core.request import Request
from playground.providers.gguf_file import read_weights
from playground.providers.remote.protocols.llama_server import LlamaServer
from playground.wire.json_text import Json, without

_STOCK: Mapping[str, object] = {
    "temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "typical_p": 1,
    "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0, "dry_multiplier": 0,
    "xtc_probability": 0, "top_n_sigma": -1, "mirostat": 0, "dynatemp_range": 0,
}  # fmt: skip
_TOP_N, _BITS_IN_A_BYTE = 100, 8


class LlamaServerInspector:
    def __init__(self, server: LlamaServer, body_of: Callable[[Request], Json]) -> None:
        self._server, self._body_of = server, body_of
        self._path = ""
        self.facts = Facts(Runtime.LLAMA_SERVER)

    async def load(self) -> None:
        server = self._server
        # Unlike /props, a reply shows the stops and the biases that the flags have set.
        fields = {"prompt": "Hello", "n_predict": 1, "response_fields": ["generation_settings"]}
        settings = (await server.post("/completion", fields))["generation_settings"]
        props, opening = await self._get("/props"), await server.tokenize("", add_special=True)
        self._path = props.get("model_path") or ""
        defaults = {name: round(settings[name], 4) for name in _STOCK if name in settings}
        chosen = {name for name, value in defaults.items() if value != _STOCK[name]}
        if biases := [each for each in settings.get("logit_bias", ()) if each["bias"] is not None]:
            defaults["logit_bias"] = ", ".join(f"{b['token']}: {b['bias']:+g}" for b in biases)
        # Only a request that sets no limit shows the server's, so a grammar ends this one at once.
        unlimited = {**without(fields, "n_predict"), "grammar": 'root ::= "a"+', "stop": ["a"]}
        limits = (await server.post("/completion", unlimited))["generation_settings"]
        if (most := limits.get("n_predict", -1)) > 0:
            defaults["max_tokens"] = most
        chosen |= defaults.keys() - _STOCK.keys()
        ours = {"repeat_penalty": "repetition_penalty"}
        self.facts = Facts(
            Runtime.LLAMA_SERVER,
            context=props["default_generation_settings"].get("n_ctx"),
            bos=await self._piece(props.get("bos_token")),
            eos=await self._piece(props.get("eos_token")),
            opening=len(opening),
            ends=() if settings.get("ignore_eos") else None,
            stops=settings.get("stop") or (),
            bits=await self._bits(),
            adapters=await self._adapters(),
            defaults={ours.get(name, name): value for name, value in defaults.items()},
            chosen=frozenset(ours.get(name, name) for name in chosen),
        )

    async def render(self, request: Request) -> Rendering:
        text, added = await self._server.prompt(self._body_of(request)), self.facts.opening or 0
        return Rendering(text, added, added + (await self.tokenize(text)).length)

    async def tokenize(self, text: str) -> Tokenization:
        pieces = await self._server.tokenize(text)
        return Tokenization(pieces, len(pieces))

    async def weights(self, alteration: Alteration) -> Weights | None:
        endpoint = self._server.transport.endpoint
        if self.facts.adapters or not (endpoint.is_loopback and self._path):
            return None
        path = await asyncio.to_thread(_loaded_file, urlsplit(endpoint.base_url).port, self._path)
        return await asyncio.to_thread(read_weights, path) if path else None

    async def predict(
        self, text: Sequence[Piece], places: Sequence[int], alteration: Alteration
    ) -> AsyncGenerator[Prediction, None]:
        fields: Json = {
            "n_predict": 1,
            "n_probs": _TOP_N,
            "temperature": 0,
            "post_sampling_probs": False,
        }
        fields["response_fields"] = ["completion_probabilities"]
        for place in places:
            # The first is read anew, so that nothing in the cache can decide the figures.
            own = {"prompt": [each.id for each in text[:place]], "cache_prompt": place > places[0]}
            answer = await self._server.post("/completion", fields | own)
            (step,) = answer.get("completion_probabilities") or [{}]
            top = [each for each in step.get("top_logprobs", ()) if each["logprob"] is not None]
            yield {bytes(each["bytes"]): each["logprob"] for each in reversed(top)} or None

    async def _get(self, path: str) -> Any:
        transport = self._server.transport
        return await transport.get(
            transport.endpoint.root_url + path, {"model": self._server.model}
        )

    async def _piece(self, text: str | None) -> Piece | None:
        pieces = await self._server.tokenize(text) if text else []
        return Piece(pieces[0].id if len(pieces) == 1 else -1, text.encode()) if text else None

    async def _adapters(self) -> list[str]:
        with suppress(ModelError):
            return [each["path"] for each in await self._get("/lora-adapters") if each["scale"]]
        return []

    async def _bits(self) -> float | None:
        models = (await self._server.transport.get("/models"))["data"]
        own = [each for each in models if each["id"] == self._server.model or len(models) == 1]
        meta = next((each.get("meta") for each in own), None) or {}
        if not (meta.get("size") and meta.get("n_params")):
            return None
        return float(math.floor(_BITS_IN_A_BYTE * meta["size"] / meta["n_params"]))


def _loaded_file(port: int | None, name: str) -> Path | None:
    """Return the file that the process on a port has loaded, unless it has changed since."""
    import psutil

    for process in psutil.process_iter(["name"]):
        with suppress(psutil.Error, OSError):
            if "llama" in (process.info["name"] or "") and any(
                each.status == psutil.CONN_LISTEN and each.laddr.port == port
                for each in process.net_connections("tcp")
            ):
                path = Path(process.cwd(), name)
                # The time at which a process began is known only to the second.
                return path if path.stat().st_mtime < process.create_time() + 1 else None
    return None
