"""Runs a GGUF model as a source of raw logits, through llama.cpp's C interface.

llama-cpp-python's own logprobs need the logits of every position, and are several times slower.
"""

import ctypes
import glob
import math
import os
import platform
import re
import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np

from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.inspection import Alteration, Facts, Piece, Quantity, Runtime, Weights
from playground.core.request import BaseRequest
from playground.providers.chat_format import render
from playground.providers.chat_renderer import make_template
from playground.providers.control_vectors import Steering
from playground.providers.gguf_file import architecture_of, own_metadata, read_weights
from playground.providers.local.gguf.context import (
    PASS_SIZE,
    Context,
    ContextSetup,
    Entry,
    LlamaSequence,
    read_tree,
)
from playground.providers.local.interface import (
    PROBE,
    GuessTerms,
    Prompt,
    local_capabilities,
    never,
    sampler_support,
    split_exactly,
    split_gap,
    step_in_turn,
)
from playground.providers.local.memory import check_room
from playground.sampling.sampler import Logits

_ASSUMED_CONTEXT = 4096  # of a file that does not say
_DEFAULT_TEMPERATURE = 0.8  # llama.cpp's
_SAMPLING_KEYS = {
    "temp": "temperature", "top_p": "top_p", "top_k": "top_k", "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}  # fmt: skip
_ALWAYS_LONG_ROPE = ("phi3", "phimoe", "minicpm3")
_FIRST_SHARD = re.compile(r"-00001-of-")
_SENTENCEPIECE = (llama.LLAMA_VOCAB_TYPE_SPM, llama.LLAMA_VOCAB_TYPE_UGM)
_SPECIAL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN
_ADDED = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_USER_DEFINED
_NO_DEVICES = (ctypes.c_void_p * 1)()
_errors: list[str] = []
_ALWAYS_TOGETHER, _TRIALS = 6, 3
_MOST_GUESSES = 47  # from 64 tokens on, flash attention has a kernel that rounds differently
# What guesses add to a pass, for having any and for each one, as shares of a pass with one.
_PASS_ON_A_CPU, _PASS_ON_A_GPU = (4.0, 0.33), (0.3, 0.05)


@llama.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_errors(level: int, text: bytes, _: Any) -> None:
    if b"error" in text and len(_errors) < 8:
        _errors.append(text.decode(errors="replace").strip())


llama.llama_log_set(_keep_errors, ctypes.c_void_p(0))
llama.llama_backend_init()


def describe(path: Path, title: str, context: int | None, template: str) -> Capabilities:
    model = _load(path, vocab_only=True)
    try:
        template = template or _own_template(model)
        trained = _metadata(model, f"{_metadata(model, 'general.architecture')}.context_length")
        defaults = {"temperature": _DEFAULT_TEMPERATURE} | _stated_defaults(model)
    finally:
        llama.llama_model_free(model)
    length = context or int(trained or 0) or _ASSUMED_CONTEXT
    summary = f"Runs on this machine, through llama.cpp, with a context of {length:,} tokens."
    return local_capabilities(
        sampler_support(length, defaults, template), title=title, summary=summary
    )


def require_gpu() -> None:
    if not llama.llama_supports_gpu_offload():
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            "llama.cpp can use no GPU here.",
            "Use device=cpu, or build llama-cpp-python for one.",
        )


class LlamaBackend:
    chunk_size = PASS_SIZE
    rounds_by_batch = True
    read_tree = staticmethod(read_tree)

    def __init__(
        self,
        path: Path,
        capabilities: Capabilities,
        template: str = "",
        context: int | None = None,
        threads: int | None = None,
        gpu_layers: int = -1,
        check_memory: bool = True,
    ) -> None:
        on_gpu = bool(gpu_layers and llama.llama_supports_gpu_offload())
        check_memory &= not on_gpu or _gpu_shares_main_memory()
        if check_memory:
            shards = path.parent.glob(_FIRST_SHARD.sub("-?????-of-", glob.escape(path.name)))
            check_room(sum(each.stat().st_size for each in shards), "choose a smaller quantisation")
        self.capabilities, self._path = capabilities, path
        self.context_length = context or int(capabilities.params["max_tokens"].high)
        self._model = _load(path, gpu_layers=gpu_layers)
        if llama.llama_model_has_encoder(self._model):
            raise ModelError(
                ErrorKind.LOCAL_MODEL,
                f"{path.name} has an encoder.",
                "Run such a model with the transformers provider.",
            )
        self._vocabulary: Any = llama.llama_model_get_vocab(self._model)
        self.size: int = llama.llama_vocab_n_tokens(self._vocabulary)
        self.end_ids: Collection[int] = {
            token for token in range(self.size) if llama.llama_vocab_is_eog(self._vocabulary, token)
        }
        self.weight_bytes: int | None = llama.llama_model_size(self._model)
        self._pieces: dict[int, bytes] = {}
        self._drops_space = llama.llama_vocab_type(self._vocabulary) in _SENTENCEPIECE
        self._all_threads = self.threads = threads or _usable_cores()
        self.placement = _placement(self._model, gpu_layers, on_gpu)
        self._chooser = BatchChooser()
        self.window: int | None = llama.llama_model_n_swa(self._model) or None
        all_on_gpu = on_gpu and not 0 <= gpu_layers <= llama.llama_model_n_layer(self._model)
        self._setup = ContextSetup(
            self._model, lambda: self.threads, on_gpu, all_on_gpu, check_memory,
            _original_context(self._model),
        )  # fmt: skip
        # Each text needs its own size of cache, by which llama.cpp chooses LongRoPE's factors.
        self._shared = None if self._setup.original_context else Context(self._setup)

        source = template or _own_template(self._model)
        self._eos: int = llama.llama_vocab_eos(self._vocabulary)
        marks = (llama.llama_vocab_bos(self._vocabulary), self._eos)
        bos, eos = (self.piece(t, False).decode(errors="replace") if t >= 0 else "" for t in marks)
        self._template = make_template(source, bos, eos) if source else None
        for_tools = "" if template else _own_template(self._model, b"tool_use")
        self._tool_template = make_template(for_tools, bos, eos) if for_tools else self._template
        self._sources = source, for_tools or source

    def encode(self, request: BaseRequest, answering: bool) -> Prompt:
        template = self._tool_template if request.tools else self._template
        rendered = render(request, template, answering)
        text, gap = split_gap(rendered, request, answering)
        ids = self.tokenize(text, special=True)
        if ids[:2] == [llama.llama_vocab_bos(self._vocabulary)] * 2:  # the text has one too
            del ids[0]
        if llama.llama_vocab_get_add_eos(self._vocabulary) and ids[-1:] == [self._eos]:
            del ids[-1]  # the tokenizer ends every text, but this one is to be continued
        opens = (rendered.templated and not request.prefill) or not text
        return Prompt.of(rendered, ids, opens, text, gap)

    def control_tokens(self, text: str) -> list[str]:
        found = (
            t for t in set(self.tokenize(text)) if llama.llama_vocab_is_control(self._vocabulary, t)
        )
        spellings = (self.piece(token, False).decode(errors="replace") for token in found)
        return [spelling for spelling in spellings if spelling in text]

    def is_special(self, token: int) -> bool:
        return bool(llama.llama_vocab_get_attr(self._vocabulary, token) & _SPECIAL)

    def split(self, text: str, opening: bool) -> list[Piece]:
        return split_exactly(self, self.tokenize, text, opening)

    def piece(self, token: int, opening: bool) -> bytes:
        if token not in self._pieces:
            size = -llama.llama_token_to_piece(self._vocabulary, token, b"", 0, 0, True)
            buffer = ctypes.create_string_buffer(size)
            llama.llama_token_to_piece(self._vocabulary, token, buffer, size, 0, True)
            self._pieces[token] = buffer.raw
        piece = self._pieces[token]
        return piece.removeprefix(b" ") if opening and self._drops_space else piece

    def open(self, prompt: Prompt, isolated: bool = False) -> LlamaSequence:
        if self._shared and not (isolated or prompt.steering):  # a vector steers a whole context
            return LlamaSequence(self._shared)
        setup = self._setup._replace(steering=prompt.steering.after if prompt.steering else None)
        return LlamaSequence(Context(setup, private=True))

    def check_steering(self, steering: Steering) -> None:
        model = self._model
        steering.check_fits(llama.llama_model_n_layer(model), llama.llama_model_n_embd(model))
        if steering.patches:
            raise ModelError(ErrorKind.INVALID_REQUEST, "Only a transformers model takes a patch.")

    def guess_terms(self, sequence: LlamaSequence, replies: int) -> GuessTerms:
        if not self.can_branch(sequence.length + _MOST_GUESSES + 1):
            return GuessTerms()
        first, row = _PASS_ON_A_GPU if self._setup.all_on_gpu else _PASS_ON_A_CPU
        if replies == 1 or sequence.context is not self._shared:
            return GuessTerms(_MOST_GUESSES, first, row)
        return GuessTerms(_MOST_GUESSES, 0, row / (row + first / replies))

    def checks_exactly(self, sequence: LlamaSequence) -> bool:
        # A probe is no proof, so a request that must repeat does not rely on it.
        return sequence.context is self._shared and self._passes_agree

    @cached_property
    def _passes_agree(self) -> bool:
        """Whether one pass gives the very logits of single steps, as it does in Q8_0."""
        ids, read = self.tokenize(PROBE)[:8], []
        for parts in ([[token] for token in ids[3:]], [ids[3:]]):
            with closing(LlamaSequence(Context(self._setup))) as sequence:
                sequence.feed(ids[:3], never, every=False)
                read.append([row for part in parts for row in sequence.feed(part, never, True)])
            sequence.context.free()
        return len(ids) == 8 and bool(np.array_equal(read[0], read[1]))

    def step(
        self, sequences: Sequence[LlamaSequence], tokens: Sequence[Sequence[int]]
    ) -> list[Logits]:
        apart = dict(zip(sequences, tokens, strict=True))
        joined = {each: apart.pop(each) for each in sequences if each.context is self._shared}
        rows = self._step_shared([*joined], [*joined.values()]) if joined else []
        rows += step_in_turn([*apart], [*apart.values()])
        logits = dict(zip([*joined, *apart], rows, strict=True))
        return [logits[sequence] for sequence in sequences]

    def _step_shared(
        self, sequences: Sequence[LlamaSequence], tokens: Sequence[Sequence[int]]
    ) -> list[Logits]:
        assert self._shared
        slots = self._shared.admit(sequences, sum(map(len, tokens)))
        entries = [
            Entry(token, sequence.length + at, [slot], True)
            for sequence, ids, slot in zip(sequences, tokens, slots, strict=True)
            for at, token in enumerate(ids)
        ]
        load = (len(tokens), len(entries), self.threads)
        together = len(entries) > len(tokens) or self._chooser.together(len(entries), load)
        began, passes = time.perf_counter(), [entries] if together else [[each] for each in entries]
        rows = [self._shared.decode(each, None) for each in passes]
        self._chooser.note(load, together, time.perf_counter() - began)
        for sequence, ids in zip(sequences, tokens, strict=True):
            sequence.length += len(ids)
        return np.split(rows[0], [*accumulate(map(len, tokens))][:-1]) if together else rows

    @property
    def pass_size(self) -> int:
        """Every node of a tree may be a leaf, which takes a slot, as does the trunk."""
        return self._shared.free_slots - 1 if self._shared else 0

    def can_branch(self, length: int) -> bool:
        model = self._model
        has_state = llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)
        in_window = length < (self.window or math.inf)
        return self._shared is not None and in_window and not has_state

    def share_cores(self, busy_workers: int) -> None:
        self.threads = max(1, self._all_threads // busy_workers)

    def chat_template(self, has_tools: bool) -> str:
        return self._sources[has_tools]

    def special_tokens(self) -> Mapping[str, str]:
        named = {
            "bos": llama.llama_vocab_bos,
            "eos": llama.llama_vocab_eos,
            "pad": llama.llama_vocab_pad,
        }
        ids = {f"{name}_token": token(self._vocabulary) for name, token in named.items()}
        return {
            name: self.piece(t, False).decode(errors="replace") for name, t in ids.items() if t >= 0
        }

    def facts(self) -> Facts:
        metadata, vocabulary = _all_metadata(self._model), self._vocabulary
        pieces = [Piece(token, self.piece(token, False)) for token in range(self.size)]
        bos, stated = llama.llama_vocab_bos(vocabulary), _stated_defaults(self._model)
        context_key = f"{metadata['general.architecture']}.context_length"
        return Facts(
            Runtime.GGUF,
            self.context_length,
            context_key if metadata.get(context_key) == self.context_length else "",
            self._template is not None,
            pieces[bos] if bos >= 0 else None,
            pieces[self._eos] if self._eos >= 0 else None,
            int(llama.llama_vocab_get_add_bos(vocabulary)),
            [pieces[token] for token in self.end_ids],
            vocabulary=[piece.data for piece in pieces],
            added=[p for p in pieces if llama.llama_vocab_get_attr(vocabulary, p.id) & _ADDED],
            pre_tokenizer=str(metadata.get("tokenizer.ggml.pre", "")),
            architecture=architecture_of(metadata),
            metadata=own_metadata(metadata),
            bits=8 * (self.weight_bytes or 0) // llama.llama_model_n_params(self._model),
            defaults={"temperature": _DEFAULT_TEMPERATURE} | stated,
            chosen=frozenset(stated),
        )

    def weights(self, alteration: Alteration) -> Weights | None:
        return read_weights(self._path)

    def open_altered(self, alteration: Alteration) -> LlamaSequence:
        own = architecture_of(_all_metadata(self._model))
        base, factor = (own[each].value for each in (Quantity.ROPE_BASE, Quantity.ROPE_FACTOR))
        scale = 0 if alteration.rope_scale == 1 else alteration.rope_scale / factor
        setup = self._setup._replace(rope_base=base * alteration.rope_base, rope_scale=scale)
        return LlamaSequence(Context(setup, private=True))

    def tokenize(self, text: str, special: bool = False) -> list[int]:
        data = text.encode()
        buffer = (llama.llama_token * (len(data) + 8))()
        count = llama.llama_tokenize(
            self._vocabulary, data, len(data), buffer, len(buffer), special, True
        )
        return list(buffer[: max(0, count)])


def _load(path: Path, vocab_only: bool = False, gpu_layers: int = 0) -> Any:
    params = llama.llama_model_default_params()
    params.vocab_only, params.n_gpu_layers = vocab_only, gpu_layers
    if not gpu_layers:  # or else llama.cpp still sends its large products to a GPU
        params.devices = ctypes.addressof(_NO_DEVICES)
    _errors.clear()
    if (model := llama.llama_model_load_from_file(os.fsencode(path), params)) is None:
        why = re.sub(r"^\w+: (error loading model: )?", "", _errors[0]) if _errors else ""
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"llama.cpp cannot load {path.name}{why and f' ({why})'}.",
            "If it is cut short, fetch it again; if its architecture is new, upgrade "
            "llama-cpp-python.",
        )
    return model


def _placement(model: Any, gpu_layers: int, on_gpu: bool) -> str:
    buffer = ctypes.create_string_buffer(256)
    llama.llama_model_desc(model, buffer, len(buffer))
    layers = "all" if gpu_layers < 0 else gpu_layers
    device = f"{layers} layers on the GPU" if on_gpu else "cpu"
    return f"{device}, {buffer.value.decode(errors='replace').replace(' (guessed)', '')}"


def _gpu_shares_main_memory() -> bool:
    return platform.system() == "Darwin" and platform.machine() == "arm64"


def _original_context(model: Any) -> int:
    """Return the length past which a model with LongRoPE rescales its positions, or else 0."""
    architecture = _metadata(model, "general.architecture")
    scaling = _metadata(model, f"{architecture}.rope.scaling.type")
    if scaling != "longrope" and architecture not in _ALWAYS_LONG_ROPE:
        return 0
    original = _metadata(model, f"{architecture}.rope.scaling.original_context_length")
    return int(original or 0) or int(llama.llama_model_n_ctx_train(model))


def _own_template(model: Any, name: bytes | None = None) -> str:
    return bytes(llama.llama_model_chat_template(model, name) or b"").decode(errors="replace")


def _metadata(model: Any, key: str) -> str:
    buffer = ctypes.create_string_buffer(256)
    llama.llama_model_meta_val_str(model, key.encode(), buffer, len(buffer))
    return buffer.value.decode(errors="replace")


def _all_metadata(model: Any) -> dict[str, object]:
    """Return every key that has one value. llama.cpp gives a number with only six decimals."""
    metadata: dict[str, object] = {}
    for index in range(llama.llama_model_meta_count(model)):
        key = ctypes.create_string_buffer(256)
        llama.llama_model_meta_key_by_index(model, index, key, len(key))
        name = key.value.decode(errors="replace")
        metadata[name] = text = _metadata(model, name)
        with suppress(ValueError):
            metadata[name] = int(text) if text.isdecimal() else float(text)
    return metadata


def _stated_defaults(model: Any) -> dict[str, float]:
    defaults = {}
    for key, name in _SAMPLING_KEYS.items():
        with suppress(ValueError):
            value = float(_metadata(model, f"general.sampling.{key}"))
            defaults[name] = int(value) if name == "top_k" else round(value, 4)
    return defaults


def _usable_cores() -> int:
    """Return how many threads to use. Two on one physical core only slow llama.cpp down."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return cores if cores <= 4 else cores // 2


class BatchChooser:
    """Times batching against taking turns, for five replies or fewer, and uses the quicker.

    For more than one row, llama.cpp uses its kernel for prompts. On some processors, two rows then
    take three times as long as one.
    """

    def __init__(self) -> None:
        self._seconds: dict[tuple[Hashable, bool], list[float]] = defaultdict(list)

    def together(self, count: int, load: Hashable) -> bool:
        """Return whether to batch. Each way is tried a few times under the same `load` first."""
        if not 1 < count < _ALWAYS_TOGETHER:
            return True
        batched, in_turn = (self._seconds[load, way] for way in (True, False))
        if len(in_turn) < _TRIALS:
            return len(batched) <= len(in_turn)
        return min(batched) < min(in_turn)

    def note(self, load: Hashable, together: bool, seconds: float) -> None:
        if len(taken := self._seconds[load, together]) < _TRIALS:
            taken.append(seconds)
