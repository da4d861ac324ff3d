"""transformers models as a source of logits."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from playground.analysis.sampling import Logits
from playground.core.capabilities import Capabilities
from playground.core.request import BaseRequest
from playground.providers.chat_format import render
from playground.providers.local.decoding.backend import (
    Abandoned,
    Prompt,
    TokenPiece,
    never,
    split_exactly,
    split_gap,
    step_in_turn,
)
from playground.providers.local.transformers.batch import Batch, can_join
from playground.providers.local.transformers.cpu_kernels import streamline
from playground.providers.local.transformers.token_bytes import TokenBytes
from playground.providers.local.transformers.weights import (
    best_device,
    best_dtype,
    load_weights,
    out_of_memory,
)

_ASSUMED_CONTEXT = 4096
_NO_LIMIT = 10**9  # tokenizers without a limit claim a huge one


class TransformersBackend:
    def __init__(
        self,
        folder: Path,
        capabilities: Capabilities,
        context_length: int | None,
        device: str,
        dtype: str,
        trust_remote_code: bool,
    ) -> None:
        self.capabilities = capabilities
        self._device = best_device() if device == "auto" else device
        dtype = best_dtype(self._device) if dtype == "auto" else dtype
        self.placement = f"{self._device}, {dtype}"
        self._tokenizer, self._model = load_weights(folder, self._device, dtype, trust_remote_code)
        if self._device == "cpu" and not trust_remote_code:  # such code may rely on hooks
            streamline(self._model)
        self._bytes = TokenBytes(self._tokenizer)
        self.size: int = self._model.config.get_text_config(decoder=True).vocab_size
        # For good, since this process does nothing else, and caches outlive any one pass.
        self._inference = torch.inference_mode()
        self._inference.__enter__()

        claimed = self._tokenizer.model_max_length
        self.context_length = context_length or (
            claimed if claimed < _NO_LIMIT else _ASSUMED_CONTEXT
        )
        self.chunk_size = 128 if self._device == "cpu" else 2048
        ends = self._model.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id]
        self.end_ids: Collection[int] = {end for end in ends if end is not None}

        self._all_threads = torch.get_num_threads()
        accepted = inspect.signature(self._model.forward).parameters
        self._takes_rows = "logits_to_keep" in accepted
        self._takes_positions = "position_ids" in accepted
        self._batch: Batch | None = None
        self._members: list[TransformersSequence] = []
        # Custom model code may still use the older name.
        self._cache_name = "past_key_values" if "past_key_values" in accepted else "cache"
        self._abandoned: Callable[[], bool] = never
        for module in self._model.modules():
            if isinstance(module, torch.nn.ModuleList):
                for layer in module:
                    layer.register_forward_pre_hook(self._stop_if_abandoned)

    def encode(self, request: BaseRequest, answering: bool) -> Prompt:
        has_template = self._tokenizer.chat_template is not None
        template = self._template if has_template else None
        if self._model.config.is_encoder_decoder:
            text, templated, notices, _ = render(replace(request, prefill=""), template)
            ids = [*self._decoder_start(), *self._tokenize(request.prefill)]
            encoder_ids = self._tokenize(text, special=not templated)
            return Prompt(ids, not request.prefill, encoder_ids, notices, text=text)
        rendered = render(request, template, answering)
        text, gap = split_gap(rendered, request, answering)
        ids = self._tokenize(text)
        if not rendered.templated:
            opening = self._opening_ids()
            ids = ids if ids[: len(opening)] == opening else [*opening, *ids]
        opens = (rendered.templated and not request.prefill) or not text
        return Prompt(ids, opens, (), rendered.notices, rendered.reasoning, text, gap)

    def control_tokens(self, text: str) -> list[str]:
        added = self._tokenizer.added_tokens_decoder.values()
        return [token.content for token in added if token.special and token.content in text]

    def split(self, text: str, opening: bool) -> list[TokenPiece]:
        return split_exactly(self, self._tokenize, text, opening)

    def piece(self, token: int, opening: bool) -> bytes:
        return self._bytes.piece(token, opening)

    def open(self, prompt: Prompt) -> "TransformersSequence":
        return TransformersSequence(self, prompt.encoder_ids)

    def step(
        self, sequences: Sequence["TransformersSequence"], tokens: Sequence[int]
    ) -> list[Logits]:
        if self._batch and list(sequences) != self._members:
            self.set_apart(self._members[0])
        if not self._batch:
            caches = [sequence.cache for sequence in sequences]
            if len(sequences) < 2 or not (self._takes_positions and all(map(can_join, caches))):
                return step_in_turn(sequences, tokens)
            self._batch, self._members = Batch(caches), list(sequences)
            for sequence in sequences:
                sequence.cache = None
        for sequence, token in zip(sequences, tokens, strict=True):
            sequence.read.append(token)
        inputs = self._batch.inputs(tokens) | {self._cache_name: self._batch.cache}
        return list(self._call(inputs, never, rows=1).logits[:, -1].float().cpu().numpy())

    def set_apart(self, sequence: "TransformersSequence") -> None:
        """Give it its own cache back, if it is in the batch, and so every other member."""
        if self._batch and sequence in self._members:
            for member, cache in zip(self._members, self._batch.split(), strict=True):
                member.cache = cache
            self._batch, self._members = None, []

    def share_cores(self, busy_workers: int) -> None:
        threads = max(1, self._all_threads // busy_workers)
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)

    def forward(
        self,
        ids: Sequence[int],
        sequence: "TransformersSequence",
        abandoned: Callable[[], bool],
        rows: int,
    ) -> Logits:
        inputs: dict[str, Any] = {self._cache_name: sequence.cache}
        if not sequence.encoder_ids:
            inputs["input_ids"] = self._tensor(ids)
        elif sequence.encoded is None:
            inputs["input_ids"] = self._tensor(sequence.encoder_ids)
        else:
            inputs["encoder_outputs"] = (sequence.encoded,)
        if sequence.encoder_ids:
            inputs["decoder_input_ids"] = self._tensor(ids)
        output = self._call(inputs, abandoned, rows)
        sequence.cache = output.get("cache")
        sequence.encoded = output.get("encoder_last_hidden_state")
        logits: Logits = output.logits[0, -rows:].float().cpu().numpy()
        return logits

    def _call(self, inputs: dict[str, Any], abandoned: Callable[[], bool], rows: int) -> Any:
        self._abandoned = abandoned
        fewer = {"logits_to_keep": rows} if self._takes_rows else {}
        try:
            return self._model(**inputs, **fewer, use_cache=True)
        except torch.OutOfMemoryError:
            raise out_of_memory(self._device) from None

    def _tensor(self, ids: Sequence[int]) -> torch.Tensor:
        return torch.tensor([ids], device=self._device)

    def _stop_if_abandoned(self, *_: object) -> None:
        """Runs before each layer, since reading a long prompt is one step of many seconds."""
        if self._abandoned():
            raise Abandoned

    def _template(self, messages: list[dict[str, Any]], **variables: object) -> str:
        return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **variables))

    def _tokenize(self, text: str, special: bool = False) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=special, verbose=False))

    def _opening_ids(self) -> list[int]:
        """Return the tokens that the tokenizer puts before any text. Those after would end it."""
        bare, whole = self._tokenize("a"), self._tokenize("a", special=True)
        start = next((at for at in range(len(whole)) if whole[at : at + len(bare)] == bare), 0)
        return whole[:start]

    def _decoder_start(self) -> list[int]:
        generation = self._model.generation_config
        start = generation.decoder_start_token_id
        ids = [generation.bos_token_id if start is None else start, generation.forced_bos_token_id]
        return [token for token in ids if token is not None]


class TransformersSequence:
    def __init__(self, backend: TransformersBackend, encoder_ids: Sequence[int]) -> None:
        self._backend = backend
        self.encoder_ids = encoder_ids
        self.encoded: Any = None
        self.cache: Any = None
        self.read: list[int] = []

    def feed(self, ids: Sequence[int], abandoned: Callable[[], bool], every: bool) -> Logits:
        self._backend.set_apart(self)
        self.read += ids
        # A model that keeps no cache has to read everything again.
        unread = self.read if self.cache is None else ids
        return self._backend.forward(unread, self, abandoned, len(ids) if every else 1)

    def rewind(self, length: int) -> bool:
        self._backend.set_apart(self)
        if not length or self.encoder_ids or not getattr(self.cache, "is_croppable", False):
            return False
        try:
            if length < len(self.read):
                self.cache.crop(length - len(self.read))
        except RuntimeError:  # a sliding window has dropped what is now needed
            return False
        del self.read[length:]
        return True

    def close(self) -> None:
        self._backend.set_apart(self)
        self.cache = self.encoded = None
