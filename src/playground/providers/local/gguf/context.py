"""A llama.cpp context that several sequences share, so that one pass can serve them all.

Its cache cannot be resized. To grow, every sequence is copied out, and a larger one is made.
"""

import ctypes
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, islice
from typing import Any, NamedTuple

import llama_cpp as llama
import numpy as np

from playground.core.errors import ErrorKind, ModelError
from playground.providers.control_vectors import Row
from playground.providers.local.interface import Abandoned, Node
from playground.providers.local.memory import check_room
from playground.sampling.sampler import Logits

PASS_SIZE = _MOST_SLOTS = 256
_LEAST_CELLS = 1024
_MOST_SLACK = 8
_ABORTED = 2
_ALL = (-1, -1)


class Entry(NamedTuple):
    """One token of a pass."""

    token: int
    position: int
    slots: Sequence[int]
    """The llama.cpp sequences that it belongs to."""
    wants_logits: bool


class ContextSetup(NamedTuple):
    """What all the contexts of one model have in common."""

    model: Any
    threads: Callable[[], int]
    on_gpu: bool
    all_on_gpu: bool
    check_memory: bool
    original_context: int
    """With LongRoPE, the length past which every position is rescaled. Otherwise 0."""
    rope_base: float = 0
    rope_scale: float = 0
    """What to use in place of the file's RoPE settings, unless it is 0."""
    steering: Mapping[int, Row] | None = None
    """What to add to each block's output."""


class LlamaSequence:
    def __init__(self, context: "Context") -> None:
        self.context = context
        self.length = 0
        self.resting = False
        self.parked: Any = None
        """Its part of the cache, while that is outside the context."""
        self._read: list[int] = []
        """Its tokens, if it has LongRoPE and may have to read them again."""

    def feed(self, ids: Sequence[int], abandoned: Callable[[], bool], every: bool) -> Logits:
        if original := self.context.setup.original_context:
            if self.length <= original < self.length + len(ids):
                self.context.start_again(original + 1)
                for start in range(0, len(self._read), PASS_SIZE):
                    self._feed(self._read[start : start + PASS_SIZE], abandoned, every=False)
            self._read += ids
        return self._feed(ids, abandoned, every)

    def _feed(self, ids: Sequence[int], abandoned: Callable[[], bool], every: bool) -> Logits:
        (slot,) = self.context.admit([self], len(ids))
        entries = [
            Entry(token, self.length + at, [slot], every or at == len(ids) - 1)
            for at, token in enumerate(ids)
        ]
        # llama.cpp calls this at every node of the graph, which pays off only for a prompt.
        logits = self.context.decode(entries, abandoned if len(ids) > 1 else None)
        self.length += len(ids)
        return logits

    def rewind(self, length: int) -> bool:
        self.resting = False
        original = self.context.setup.original_context
        if original and length <= original < self.length:
            return False
        del self._read[length:]
        return self.context.cut(self, length)

    def rest(self) -> None:
        self.resting = True

    def close(self) -> None:
        self.context.cut(self, 0)
        if self.context.private:
            self.context.free()


class Context:
    def __init__(self, setup: ContextSetup, private: bool = False) -> None:
        """A `private` context serves one sequence, so its logits are the same under any load."""
        self.setup = setup
        self.private = private
        self._model = setup.model
        self._width: int = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))
        self._handle: Any = None
        self._cells = self._slot_count = 0
        self._slots: dict[LlamaSequence, int] = {}

    @property
    def free_slots(self) -> int:
        return _MOST_SLOTS - len(self._slots)

    def admit(
        self, sequences: Sequence[LlamaSequence], new_tokens: int, spare_slots: int = 0
    ) -> list[int]:
        """Make room for sequences and for the tokens of their next pass, and return their slots."""
        if new_tokens:  # Attention would scan idle cells too, and round by their position.
            for resting in [each for each in self._slots if each.resting]:
                self._park(resting)
        members = {*self._slots, *sequences}
        cells = sum(each.length for each in members) + new_tokens
        if not (self._slots or self.private) and self._cells > _MOST_SLACK * max(
            cells, _LEAST_CELLS
        ):
            self.free()  # the long text that it grew for has gone
        if cells > self._cells or len(members) + spare_slots > self._slot_count:
            self._grow(cells, len(members) + spare_slots)
        if not self._slots:
            llama.llama_memory_clear(self._memory, False)  # so that it fills from its first cell
        for sequence in sequences:
            if sequence not in self._slots:
                self._restore(sequence)
        return [self._slots[sequence] for sequence in sequences]

    def decode(self, entries: Sequence[Entry], abandoned: Callable[[], bool] | None) -> Logits:
        """Run one pass, and return the logits of the entries that want them."""
        size, threads = len(entries), self.setup.threads()
        tokens, positions, slots, wanted = zip(*entries, strict=True)
        lists = [(llama.llama_seq_id * len(own))(*own) for own in slots]
        batch = llama.llama_batch(
            n_tokens=size,
            token=(llama.llama_token * size)(*tokens),
            pos=(llama.llama_pos * size)(*positions),
            n_seq_id=(ctypes.c_int32 * size)(*map(len, slots)),
            seq_id=(ctypes.POINTER(llama.llama_seq_id) * size)(*lists),
            logits=(ctypes.c_int8 * size)(*wanted),
        )
        callback = llama.ggml_abort_callback
        abort = callback(lambda _: abandoned()) if abandoned else callback()
        llama.llama_set_abort_callback(self._handle, abort, ctypes.c_void_p(0))
        llama.llama_set_n_threads(self._handle, threads, threads)
        code = llama.llama_decode(self._handle, batch)
        llama.llama_set_abort_callback(self._handle, callback(), ctypes.c_void_p(0))
        if code == _ABORTED:
            raise Abandoned
        if code:
            raise ModelError(
                ErrorKind.LOCAL_MODEL, f"llama.cpp failed with code {code}.", "Run again."
            )
        if not (rows := sum(wanted)):
            return np.empty((0, self._width), np.float32)
        own = llama.llama_get_logits(self._handle)
        logits: Logits = np.ctypeslib.as_array(own, (rows, self._width)).copy()
        return logits

    def cut(self, sequence: LlamaSequence, length: int) -> bool:
        """Keep only a sequence's first tokens. Return False if that cannot be done."""
        if not length:
            if (slot := self._slots.pop(sequence, None)) is not None:
                llama.llama_memory_seq_rm(self._memory, slot, *_ALL)
            sequence.length, sequence.parked = 0, None
            return True
        if length == sequence.length:
            return True
        (slot,) = self.admit([sequence], 0)
        # A recurrent model refuses, and a sliding window may have dropped what is now needed.
        removed = llama.llama_memory_seq_rm(self._memory, slot, length, -1)
        window = llama.llama_model_n_swa(self._model)
        needed_from = max(0, length - window) if window else 0
        sequence.length = length
        first = llama.llama_memory_seq_pos_min(self._memory, slot)
        return bool(removed and 0 <= first <= needed_from)

    @contextmanager
    def spare_slots(self, number: int) -> Iterator[list[int]]:
        """Lend slots that `admit` has made room for, and empty them afterwards."""
        slots = list(islice(_unused(self._slots.values()), number))
        try:
            yield slots
        finally:
            for slot in slots:
                llama.llama_memory_seq_rm(self._memory, slot, *_ALL)

    def share(self, source: int, target: int, length: int) -> None:
        """Make a slot hold just the first tokens of another slot. No cell is copied."""
        llama.llama_memory_seq_rm(self._memory, target, *_ALL)
        llama.llama_memory_seq_cp(self._memory, source, target, 0, length)

    def start_again(self, cells: int) -> None:
        """Empty every sequence, and make the cache at least so large."""
        for sequence in list(self._slots):
            self.cut(sequence, 0)
        self._grow(cells, 1)

    def free(self) -> None:
        if self._handle:
            llama.llama_free(self._handle)
        self._handle, self._cells, self._slot_count = None, 0, 0

    @property
    def _memory(self) -> Any:
        return llama.llama_get_memory(self._handle)

    def _park(self, sequence: LlamaSequence) -> None:
        slot = self._slots.pop(sequence)
        if sequence.length:
            size = llama.llama_state_seq_get_size(self._handle, slot)
            sequence.parked = (ctypes.c_uint8 * size)()
            llama.llama_state_seq_get_data(self._handle, sequence.parked, size, slot)
        llama.llama_memory_seq_rm(self._memory, slot, *_ALL)

    def _restore(self, sequence: LlamaSequence) -> None:
        slot, data = next(_unused(self._slots.values())), sequence.parked
        if data and not llama.llama_state_seq_set_data(self._handle, data, len(data), slot):
            raise ModelError(ErrorKind.LOCAL_MODEL, "llama.cpp lost its cache.", "Run again.")
        self._slots[sequence], sequence.parked = slot, None

    def _check_room(self, cells: int) -> None:
        """Refuse to grow if a larger cache would not fit beside the copy that fills it."""
        held = max(self._cells // 2, sum(each.length for each in self._slots), 1)
        size = sum(llama.llama_state_seq_get_size(self._handle, s) for s in self._slots.values())
        check_room(size * cells // held, "shorten the prompt", f"A cache of {cells:,} tokens")

    def _grow(self, cells: int, slots: int) -> None:
        params = llama.llama_context_default_params()
        params.n_ctx = max(self._cells, _LEAST_CELLS, _rounded_up(cells))
        if max(cells, self._cells) <= self.setup.original_context:
            params.n_ctx = min(params.n_ctx, self.setup.original_context)
        params.n_seq_max = max(self._slot_count, 1 << (slots - 1).bit_length())
        params.n_batch = params.n_ubatch = PASS_SIZE
        params.kv_unified = True
        params.rope_freq_base, params.rope_freq_scale = self.setup.rope_base, self.setup.rope_scale
        if self.setup.rope_scale:  # which llama.cpp would ignore for a file that has no scaling
            params.rope_scaling_type = llama.LLAMA_ROPE_SCALING_TYPE_LINEAR
        # As in llama-server, a sliding layer keeps little more than its window, to save memory.
        params.swa_full = False
        params.op_offload = params.offload_kqv = self.setup.on_gpu
        if self.private and not self.setup.all_on_gpu:
            # On a CPU, flash attention divides a long cache among the threads, and rounds by them.
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        if self.setup.check_memory and self._slots and params.n_ctx > self._cells:
            self._check_room(params.n_ctx)
        for sequence in list(self._slots):
            self._park(sequence)
        self.free()
        if (handle := llama.llama_init_from_model(self._model, params)) is None:
            raise ModelError(
                ErrorKind.LOCAL_MODEL,
                f"llama.cpp has no room for a cache of {params.n_ctx:,} tokens.",
                "Shorten the "
                "prompt, run fewer replies at once, or lower gpu_layers for this provider.",
            )
        self._handle, self._cells, self._slot_count = handle, params.n_ctx, params.n_seq_max
        if self.setup.steering:
            self._steer(self.setup.steering)

    def _steer(self, steering: Mapping[int, Row]) -> None:
        blocks, width = (
            llama.llama_model_n_layer(self._model),
            llama.llama_model_n_embd(self._model),
        )
        rows = np.zeros((blocks, width), np.float32)
        for block, row in steering.items():
            rows[block - 1] = row  # the first block has none
        data = rows.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        if llama.llama_set_adapter_cvec(self._handle, data, rows.size, width, 1, blocks):
            raise ModelError(ErrorKind.LOCAL_MODEL, "llama.cpp refused the control vector.")


def _unused(slots: Collection[int]) -> Iterator[int]:
    taken = set(slots)
    return (slot for slot in count() if slot not in taken)


def _rounded_up(cells: int) -> int:
    """Return the next of 1, 1.5, 2, 3, 4, 6 and so on, times a power of two."""
    power = 1 << (cells - 1).bit_length()
    return power * 3 // 4 if cells <= power * 3 // 4 else power


def read_tree(
    trunk: LlamaSequence,
    nodes: Sequence[Node],
    rows: Sequence[int],
    ends: Mapping[LlamaSequence, int],
    abandoned: Callable[[], bool],
) -> Logits:
    context, paths, wanted = trunk.context, _paths_to_leaves(nodes), set(rows)
    members = [*dict.fromkeys([trunk, *ends])]
    own = dict(zip(members, context.admit(members, len(nodes), len(paths)), strict=True))
    with context.spare_slots(len(paths)) as leaves:
        slots: list[list[int]] = [[] for _ in nodes]
        for leaf, path in zip(leaves, paths, strict=True):
            context.share(own[trunk], leaf, nodes[path[0]].depth)
            for place in path:
                slots[place].append(leaf)
        entries = [Entry(*node, slots[at], at in wanted) for at, node in enumerate(nodes)]
        logits = context.decode(entries, abandoned)
        for sequence, end in ends.items():
            sequence.length = nodes[end].depth + 1
            context.share(slots[end][0], own[sequence], sequence.length)
    return logits


def _paths_to_leaves(nodes: Sequence[Node]) -> list[list[int]]:
    """Return the places of each leaf's ancestors among the nodes, and then its own."""
    paths: list[list[int]] = []
    for at, node in enumerate(nodes):
        if not at or node.depth <= nodes[at - 1].depth:
            before = paths[-1] if paths else []
            paths.append([place for place in before if nodes[place].depth < node.depth])
        paths[-1].append(at)
    return paths
