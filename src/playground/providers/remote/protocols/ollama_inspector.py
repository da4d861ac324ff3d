"""What Ollama reveals: its Modelfile, the GGUF's metadata, its prompt and its tokens."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from playground.core.capabilities import Capabilities
from playground.core.inspection import (
    Alteration,
    Facts,
    Piece,
    Rendering,
    Runtime,
    Tokenization,
    Weights,
)
from playground.core.messages import Message
from playground.core.request import Request
from playground.providers.gguf_file import architecture_of, own_metadata, read_weights
from playground.providers.remote.adapter import RemoteAdapter
from playground.providers.remote.plain_inspector import PlainInspector
from playground.providers.tokens import vocabulary_bytes
from playground.wire.json_text import Json, merge

# Those of api/types.go. Its repetition penalty depends on the version, so only replies can tell.
_STOCK = {"temperature": 0.8, "top_k": 40, "top_p": 0.9}
_PARAMETERS = {
    **{name: name for name in (*_STOCK, "min_p", "typical_p", "presence_penalty")},
    "frequency_penalty": "frequency_penalty",
    "repeat_penalty": "repetition_penalty",
    "num_predict": "max_tokens",
}
_ONLY_THE_PROMPT = '{{ $p := "" }}{{ range .Messages }}{{ $p = .Content }}{{ end }}{{ $p }}'
_NORMAL_TOKEN, _BYTE_TOKEN = 1, 6
_LARGEST_DESCRIPTION = 64 * 2**20
_BLOB = re.compile(r"^FROM (.+sha256-[0-9a-f]{64})$", re.MULTILINE)


class OllamaInspector(PlainInspector):
    def __init__(
        self,
        adapter: RemoteAdapter,
        model: str,
        capabilities: Capabilities,
        body_of: Callable[[Request], Json],
    ) -> None:
        super().__init__(adapter, model, capabilities)
        self._transport, self._body_of = adapter.transport, body_of
        self._modelfile = ""
        self._vocabulary: Sequence[bytes] = ()
        self._shows_ids = False

    async def load(self) -> None:
        shown = await self._post("/api/show", {"model": self._model, "verbose": True})
        self._modelfile, metadata = shown.get("modelfile") or "", shown.get("model_info") or {}
        self._vocabulary = await asyncio.to_thread(_vocabulary_of, metadata)
        probe = await self._generate("a", _debug_render_only=True)
        self._shows_ids = _rendered(probe) == "a" and bool(self._vocabulary)
        ids, count = await self._ids("a")
        self._shows_ids &= bool(ids)
        parameters = _parameters_of(shown.get("parameters") or "")
        parameters |= {name: [value] for name, value in self._options.items() if name != "stop"}
        chosen = {
            ours: parameters[own][-1] for own, ours in _PARAMETERS.items() if own in parameters
        }
        if chosen.get("max_tokens", 1) < 1:
            del chosen["max_tokens"]
        names = (self._model, f"{self._model}:latest")
        running = (await self._transport.get("/api/ps"))["models"]
        types = [each["type"] for each in shown.get("tensors") or () if len(each["shape"]) > 1]
        self.facts = Facts(
            Runtime.OLLAMA,
            context=next((m.get("context_length") for m in running if m["name"] in names), None),
            bos=self._piece(metadata.get("tokenizer.ggml.bos_token_id")),
            eos=self._piece(metadata.get("tokenizer.ggml.eos_token_id")),
            opening=count - len(ids) if self._shows_ids else None,
            stops=[str(each) for each in parameters.get("stop", ())],
            vocabulary=self._vocabulary,
            pre_tokenizer=metadata.get("tokenizer.ggml.pre") or "",
            architecture=architecture_of(metadata),
            metadata=own_metadata(metadata),
            bits=min(filter(None, map(_bits_of, types)), default=None),
            adapters=re.findall(r"^ADAPTER (.+)$", self._modelfile, re.MULTILINE),
            defaults=_STOCK | chosen,
            chosen=frozenset(chosen),
        )

    async def render(self, request: Request) -> Rendering:
        fields = {"stream": False, "truncate": False, "_debug_render_only": True}
        body = merge(self._body_of(request), {**fields, "options": {"num_predict": 1}})
        answer = await self._post("/api/chat", body)  # an older version writes a token instead
        return Rendering(
            _rendered(answer), self.facts.opening or 0, answer.get("prompt_eval_count")
        )

    async def tokenize(self, text: str) -> Tokenization:
        if not self._shows_ids:
            return await super().tokenize(text)
        ids, _ = await self._ids(text)
        return Tokenization([Piece(token, self._vocabulary[token]) for token in ids], len(ids))

    async def weights(self, alteration: Alteration) -> Weights | None:
        blob = _BLOB.search(self._modelfile)  # its name is its hash, so it cannot have changed
        if self.facts.adapters or not (blob and self._transport.endpoint.is_loopback):
            return None
        return await asyncio.to_thread(read_weights, Path(blob[1]))

    async def _ids(self, text: str) -> tuple[list[int], int]:
        """Return a text's ids, and how many tokens the model read.

        Ollama has no tokenizer to call, but `context` has the ids of a prompt and its reply. So a
        second request stops at the first one's reply, and thus has none.
        """
        answer = await self._generate(text)
        if written := answer.get("response"):
            answer = await self._generate(text, options={"stop": [written]})
        ids = [] if answer.get("response") else answer.get("context") or []
        return ids, answer.get("prompt_eval_count") or 0

    async def _generate(self, text: str, **fields: Any) -> Any:
        options = self._options | {"num_predict": 1, "temperature": 0, "stop": []}
        body: Json = {"model": self._model, "prompt": text, "template": _ONLY_THE_PROMPT}
        body |= {"stream": False, "truncate": False, "options": options}
        return await self._post("/api/generate", merge(body, fields))

    @property
    def _options(self) -> dict[str, Any]:
        """The options that the config adds to every request, such as `num_ctx`."""
        return dict(
            self._body_of(Request(self._model, (Message.of("user", ""),))).get("options", {})
        )

    async def _post(self, path: str, body: Mapping[str, Any]) -> Any:
        async with self._transport.post(path, body, None) as response:
            return await self._transport.json(response, _LARGEST_DESCRIPTION)

    def _piece(self, token: int | None) -> Piece | None:
        known = token is not None and 0 <= token < len(self._vocabulary)
        return Piece(token, self._vocabulary[token]) if token is not None and known else None


def _rendered(answer: Mapping[str, Any]) -> str | None:
    debug = answer.get("_debug_info")
    return None if debug is None else str(debug.get("rendered_template", ""))


def _vocabulary_of(metadata: Mapping[str, Any]) -> list[bytes]:
    tokens, kinds = (
        metadata.get(f"tokenizer.ggml.{key}") or () for key in ("tokens", "token_type")
    )
    byte_level = metadata.get("tokenizer.ggml.model") == "gpt2"
    return [
        vocabulary_bytes(text, byte_level)
        if kind in (_NORMAL_TOKEN, _BYTE_TOKEN)
        else text.encode()
        for text, kind in zip(tokens, kinds, strict=False)
    ]


def _parameters_of(listing: str) -> dict[str, list[Any]]:
    """Read the lines of `ollama show --parameters`, whose strings are quoted as in Go."""
    parameters = defaultdict(list)
    for name, _, value in (line.partition(" ") for line in listing.splitlines()):
        with suppress(ValueError):
            parameters[name].append(json.loads(value))
    return dict(parameters)


def _bits_of(tensor_type: str) -> float | None:
    return float(bits[0]) if (bits := re.search(r"\d+", tensor_type)) else None
