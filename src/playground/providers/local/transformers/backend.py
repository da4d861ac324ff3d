"""Runs a transformers model as a source of logits."""

import inspect
import math
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from transformers.cache_utils import DynamicCache
from transformers.modeling_outputs import BaseModelOutput

from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.inspection import Alteration, Facts, Piece, Runtime, Weights
from playground.core.layers import Answer, Question
from playground.providers.control_vectors import Steering
from playground.providers.local.interface import (
    PROBE,
    Abandoned,
    GuessTerms,
    Node,
    Pictures,
    PrefixTree,
    Prompt,
    follow,
    never,
    step_in_turn,
)
from playground.providers.local.transformers import devices, inspection
from playground.providers.local.transformers.batch import (
    Batch,
    TreePass,
    can_crop,
    can_join,
    longest_croppable,
    longest_to_join,
)
from playground.providers.local.transformers.cpu_kernels import PackedWeights, streamline
from playground.providers.local.transformers.fused_llama import FusedLlama, Text
from playground.providers.local.transformers.layers import LayerReader
from playground.providers.local.transformers.residual_stream import ResidualStream
from playground.providers.local.transformers.shortcuts import Level, find_shortcuts
from playground.providers.local.transformers.text import TransformersText
from playground.providers.local.transformers.weights import Loaded
from playground.sampling.sampler import Logits


class TransformersSequence:
    """The tokens that a model has read of one text, and their KV cache."""

    def __init__(
        self,
        backend: "TransformersBackend",
        encoder_ids: Sequence[int],
        isolated: bool = False,
        pictures: Pictures | None = None,
        steering: Steering | None = None,
    ) -> None:
        self._backend = backend
        self.isolated = isolated
        self.encoder_ids = encoder_ids
        self.encoded: Any = None
        self.pictures, self.steering = pictures, steering
        self.rope_deltas: Any = None
        self.cache: Any = None
        self.rope_scale = 0
        """The scale that the cache was read at."""
        self.read: list[int] = []

    @property
    def sees_ahead(self) -> bool:
        return self._backend.sees_ahead

    def feed(self, ids: Sequence[int], abandoned: Callable[[], bool], every: bool) -> Logits:
        return to_numpy(self._read(ids, abandoned, len(ids) if every else 1))

    def can_read_in_chunks(self, length: int) -> bool:
        return self._backend.shortcuts.level >= Level.CHUNKS and not self._scale_at(length)

    def read_whole(
        self, ids: Sequence[int], after: Sequence[int], abandoned: Callable[[], bool], rows: int
    ) -> Iterator[Logits]:
        # A reply's text is still growing, so each of its tokens is read as if it were the last.
        if self.sees_ahead or not after:
            for token in ids:
                yield self.feed([token], abandoned, every=False)
            return
        if len(self.read) + len(ids) + len(after) > self._backend.context_length:
            after = ()
        logits = self._read([*ids, *after], abandoned, len(ids) + len(after))
        if after:
            del self.read[-len(after) :]
            self.cache = None
        for block in logits[: len(ids)].split(rows):  # type: ignore[no-untyped-call]
            yield to_numpy(block)

    def rewind(self, length: int) -> bool:
        self._backend.leave_batch(self)
        if self._backend.shortcuts.level < Level.CHUNKS or self.cache is None:
            return False
        if self.pictures and length < self.pictures.end:
            return False
        if not length or self.encoder_ids or self.rope_scale != self._scale_at(length):
            return False
        if length < len(self.read):
            if not can_crop(self.cache):
                return False
            self.cache.crop(length - len(self.read))
        del self.read[length:]
        return True

    def close(self) -> None:
        self._backend.leave_batch(self)
        self.cache = self.encoded = None

    def _read(self, ids: Sequence[int], abandoned: Callable[[], bool], rows: int) -> torch.Tensor:
        self._backend.leave_batch(self)
        self.read += ids
        if self.pictures and len(self.read) < self.pictures.end:
            return torch.zeros(rows, 1)  # nothing asks for these, and they are read with the rest
        scale = self._scale_at(len(self.read))
        too_many = len(ids) > 1 and self._backend.shortcuts.level < Level.CHUNKS
        if too_many or scale != self.rope_scale:
            self.cache, self.rope_scale = None, scale
        # Without a cache, everything is read again.
        unread = self.read if self.cache is None else ids
        with self._backend.fixed_threads() if self.isolated else nullcontext():
            return self._backend.forward(unread, self, abandoned, rows)

    def _scale_at(self, length: int) -> int:
        return self._backend.shortcuts.rope_scale(length)


def to_numpy(logits: torch.Tensor) -> Logits:
    return logits.float().cpu().numpy()


_ASSUMED_CONTEXT = 4096
_NO_LIMIT = 10**9  # tokenizers without a limit claim a huge one

# How far rounding alone can move a logprob, when the experts of a layer are given other rows.
_FLOAT32_NOISE, _ROUNDED_NOISE = 1e-3, 0.5
# What one more token adds to a pass, as a share of a pass with one.
_ROW_ON_A_CPU, _ROW_ON_A_GPU = 0.11, 0.02
_CACHES_AFTER_IMAGES = ("idefics3",)


class TransformersBackend(TransformersText):
    window: int | None = None  # a sequence that has outgrown one is never wound back

    def __init__(
        self,
        loaded: Loaded,
        capabilities: Capabilities,
        context_length: int | None,
        borrow: Callable[[], AbstractContextManager[None]] | None = None,
    ) -> None:
        """With `borrow`, the model is another program's. It is run only inside that, unchanged."""
        super().__init__(loaded)
        self._is_borrowed, self._hold = bool(borrow), borrow or nullcontext
        self.placement, dispatched = loaded.placement, loaded.dispatched
        self._device = loaded.device
        is_exact = self._model.dtype is torch.float32
        self.noise = _FLOAT32_NOISE if is_exact and (borrow or not dispatched) else _ROUNDED_NOISE
        self.capabilities = replace(capabilities, is_precise=self.noise == _FLOAT32_NOISE)
        self.shortcuts = find_shortcuts(self._model)
        self.rounds_by_batch = not is_exact and self.shortcuts.level >= Level.CHUNKS
        self._packed = PackedWeights()
        self._fused: FusedLlama | None = None
        # Our kernels skip the hooks that accelerate relies on.
        if self._device == "cpu" and self.shortcuts.level >= Level.STEPS and not dispatched:
            streamline(self._model, self._packed)
        self.weight_bytes: int | None = self._model.get_memory_footprint()
        self._with_positions = [
            each for each in self._model.modules() if "rope_deltas" in vars(each)
        ]
        self._caches_after_images: bool | None = None

        claimed = self._tokenizer.model_max_length
        self.context_length = context_length or (
            claimed if claimed < _NO_LIMIT else _ASSUMED_CONTEXT
        )
        self.chunk_size = 256 if self._device == "cpu" else 2048
        self.pass_size = 256 if self._device == "cpu" else 1024
        if self.shortcuts.level < Level.CHUNKS:
            self.chunk_size = self.context_length
        generation = self._model.generation_config
        self.suppressed_ids: Sequence[int] = generation.suppress_tokens or ()
        self.suppressed_first_ids: Sequence[int] = generation.begin_suppress_tokens or ()
        ends = generation.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id]
        self.end_ids: Collection[int] = {end for end in ends if end is not None}

        self._all_threads = torch.get_num_threads()
        accepted = inspect.signature(self._model.forward).parameters
        self._takes_rows = "logits_to_keep" in accepted
        self._batch: Batch | None = None
        self._members: list[TransformersSequence] = []
        self._cache_name = "state" if "state" in accepted else "cache"  # the first is RWKV's
        self._abandoned: Callable[[], bool] = never
        if borrow:
            return
        # Never left, since this process does nothing else, and caches outlive any one pass.
        self._inference = torch.inference_mode()
        self._inference.__enter__()
        for module in self._model.modules():
            if isinstance(module, torch.nn.ModuleList):
                for layer in module:
                    layer.register_forward_pre_hook(self._stop_if_abandoned)

    def facts(self) -> Facts:
        tokenizer, config = self._tokenizer, self._model.config.get_text_config(decoder=True)
        if self._model.config.is_encoder_decoder:
            problem = "This model has an encoder, and only causal models can be verified."
            raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Use score.")
        pieces = [Piece(token, self.piece(token, False)) for token in range(len(tokenizer))]
        marks = (next(iter(self._opening_ids()), tokenizer.bos_token_id), tokenizer.eos_token_id)
        bos, eos = (None if token is None else pieces[token] for token in marks)
        # `generate` goes by the generation config alone, whatever the tokenizer's end token is.
        stated = self._model.generation_config.eos_token_id
        ends = self.end_ids if stated is None else stated if isinstance(stated, list) else [stated]
        defaults, chosen = inspection.generation_defaults(vars(self._model.generation_config))
        is_own = getattr(config, "max_position_embeddings", None) == self.context_length
        return Facts(
            Runtime.CHECKPOINT,
            self.context_length,
            "max_position_embeddings" if is_own else "",
            tokenizer.chat_template is not None,
            bos,
            eos,
            len(self._opening_ids()),
            [Piece(token, self.piece(token, False)) for token in ends],
            vocabulary=[piece.data for piece in pieces],
            added=[pieces[token] for token in tokenizer.added_tokens_decoder],
            architecture=inspection.architecture_of(config),
            metadata=inspection.own_metadata(config),
            bits=inspection.bits_of(self._model),
            adapters=self._adapters(),
            defaults=defaults,
            chosen=chosen,
        )

    def _adapters(self) -> list[str]:
        with self._hold():
            is_off = any(vars(each).get("_disable_adapters") for each in self._model.modules())
        return [] if is_off else [*getattr(self._model, "peft_config", ())]

    def weights(self, alteration: Alteration) -> Weights | None:
        with self._hold():
            special = sorted(self._tokenizer.added_tokens_decoder)
            return inspection.sample_weights(self._model, not alteration.without_adapter, special)

    def open_altered(self, alteration: Alteration) -> inspection.AlteredSequence:
        return inspection.AlteredSequence(
            TransformersSequence(self, ()), self._model, alteration, self._hold
        )

    def open(self, prompt: Prompt, isolated: bool = False) -> TransformersSequence:
        return TransformersSequence(
            self, prompt.encoder_ids, isolated, prompt.pictures, prompt.steering
        )

    @cached_property
    def stream(self) -> ResidualStream:
        own = weakref.proxy(self)  # a cycle would keep a borrowed model alive
        with self._hold():
            return ResidualStream(self._model, lambda ids: own.read_uncached(ids, len(ids))[0])

    def check_steering(self, steering: Steering) -> None:
        self._abandoned = never
        steering.check_fits(len(self.stream.blocks), self.stream.width)

    def answer(self, question: Question, abandoned: Callable[[], bool]) -> Iterator[Answer | None]:
        self._abandoned = abandoned
        with self._hold():
            steps = self._layers.answer(question)
        for step in steps:
            self._abandoned = abandoned
            with self._hold():
                answer = step()
            yield answer

    @cached_property
    def _layers(self) -> LayerReader:
        return LayerReader(weakref.proxy(self))

    def read_afresh(self, ids: Sequence[int], rows: int) -> tuple[torch.Tensor, Any]:
        """Return the last logits of one whole pass, and its cache if it has one."""
        sequence = TransformersSequence(self, ())
        sequence.read += ids
        return self.forward(ids, sequence, self._abandoned, rows), sequence.cache

    def read_uncached(self, ids: Sequence[int], rows: int, cache: Any = None) -> torch.Tensor:
        """Return the last logits of each row of a batch, in a pass after `cache` or afresh."""
        inputs = {"input_ids": self._tensor(ids), "use_cache": cache is not None}
        inputs |= {} if cache is None else {"cache": cache}
        with self._positions_of(TransformersSequence(self, ())):
            logits: torch.Tensor = self._call(inputs, self._abandoned, rows).logits
        return logits[:, -rows:]

    def get_ready_to_write(self) -> None:
        # With a window or a rescaled RoPE, a text's length would change the arithmetic.
        if self._packed.layers and self.shortcuts.longest_branch == math.inf:
            self._fused = self._fuse()
        if self._fused:
            self._packed.layers.clear()
        self._packed.pack()

    def _fuse(self) -> FusedLlama | None:
        """Return the fused step if it has this model's logits, as a later transformers may not."""
        ids = self._probe(4)
        self._abandoned = never
        try:
            if len(ids) < 2 or not (fused := FusedLlama.of(self._model)):
                return None
            expected, cache = self.read_afresh(ids, len(ids) - 1)
            cache.crop(1 - len(ids))
            (found,) = fused.read([Text(cache, ids[1:])])
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return None
        gap = torch.from_numpy(found).log_softmax(-1) - expected.log_softmax(-1)
        return fused if gap.abs().max() <= self.noise else None

    def guess_terms(self, sequence: TransformersSequence, replies: int) -> GuessTerms:
        row = _ROW_ON_A_CPU if self._device == "cpu" else _ROW_ON_A_GPU
        shares = self.shortcuts.level >= Level.BATCH
        step = row + (1 - row) / (replies if shares else 1)
        if self._is_fused(sequence):
            return GuessTerms(self.context_length, 0, row / step)
        cache = self._batch.cache if self._batch and sequence in self._members else sequence.cache
        if self.shortcuts.level < Level.CHUNKS or not can_crop(cache):
            return GuessTerms()
        length = len(sequence.read) + 1
        room = (
            int(
                min(
                    longest_croppable(cache),
                    self.shortcuts.same_scale_until(length),
                    self.context_length,
                )
            )
            - length
        )
        return GuessTerms(room, (1 + row) / step - 1, row / step)  # it leaves the batch

    def checks_exactly(self, sequence: TransformersSequence) -> bool:
        return bool(self._fused and sequence.isolated and self._fused.exact_multiple)

    def _is_fused(self, sequence: TransformersSequence) -> bool:
        return self._fused is not None and can_join(sequence.cache) and bool(sequence.read)

    def step(
        self, sequences: Sequence[TransformersSequence], tokens: Sequence[Sequence[int]]
    ) -> list[Logits]:
        apart = dict(zip(sequences, tokens, strict=True))
        logits: dict[TransformersSequence, Logits] = {}
        fused = [*filter(self._is_fused, sequences)]
        alone = [[each] for each in fused if each.isolated]
        for group in filter(None, [[each for each in fused if not each.isolated], *alone]):
            rows = self._step_fused(group, [*map(apart.pop, group)])
            logits.update(zip(group, rows, strict=True))
        willing = [
            each
            for each, ids in apart.items()
            if len(ids) == 1
            and not (self._fused or each.isolated or each.pictures or each.steering)
        ]
        longest = longest_to_join([len(sequence.read) for sequence in willing] or [0])
        joined = {each: apart.pop(each) for each in willing if len(each.read) <= longest}
        with self._packed.decoding():
            rows = self._step([*joined], [*joined.values()]) if joined else []
            rows += step_in_turn([*apart], [*apart.values()])
        logits.update(zip([*joined, *apart], rows, strict=True))
        return [logits[sequence] for sequence in sequences]

    def _step_fused(
        self, sequences: Sequence[TransformersSequence], tokens: Sequence[Sequence[int]]
    ) -> list[Logits]:
        assert self._fused
        texts = []
        for sequence, ids in zip(sequences, tokens, strict=True):
            self._check_readable(ids)
            sequence.read += ids
            texts.append(Text(sequence.cache, ids, sequence.steering))
        with self.fixed_threads() if sequences[0].isolated else nullcontext():
            return self._fused.read(texts, exactly=sequences[0].isolated)

    def _step(
        self, sequences: Sequence[TransformersSequence], tokens: Sequence[Sequence[int]]
    ) -> list[Logits]:
        if not self._at_one_scale(sequences):
            return step_in_turn(sequences, tokens)
        if self._batch and list(sequences) != self._members:
            self.leave_batch(self._members[0])
        if not self._batch:
            caches = [sequence.cache for sequence in sequences]
            batches = self.shortcuts.level >= Level.BATCH and len(sequences) > 1
            if not batches or not all(map(can_join, caches)):
                return step_in_turn(sequences, tokens)
            self._batch, self._members = Batch(caches), list(sequences)
            for sequence in sequences:
                sequence.cache = None
        for sequence, ids in zip(sequences, tokens, strict=True):
            sequence.read += ids
        inputs: dict[str, Any] = self._batch.inputs([ids[0] for ids in tokens])
        inputs |= {"cache": self._batch.cache, "use_cache": True}
        return list(to_numpy(self._call(inputs, never, rows=1).logits[:, -1:]))

    def can_branch(self, length: int) -> bool:
        return length <= self.shortcuts.longest_branch and self._supports_tree_mask

    def read_tree(
        self,
        trunk: TransformersSequence,
        nodes: Sequence[Node],
        rows: Sequence[int],
        ends: Mapping[TransformersSequence, int],
        abandoned: Callable[[], bool],
    ) -> Logits:
        tree, held = TreePass(trunk.cache, nodes, self._device), trunk.read[: nodes[0].depth]
        inputs = tree.inputs(self._model.dtype) | {
            "input_ids": self._tensor([n.token for n in nodes])
        }
        wanted = torch.tensor(rows or [0], device=self._device)
        logits = self._call(inputs, abandoned, wanted).logits[0]
        for sequence, end in ends.items():
            sequence.cache, sequence.read = tree.path_cache(end), [*held]
            follow(sequence.read, nodes[: end + 1])
        return to_numpy((logits if self._takes_rows else logits[wanted])[: len(rows)])

    def leave_batch(self, sequence: TransformersSequence) -> None:
        """If a sequence is in the batch, split the batch, and give each member its own cache."""
        if self._batch and sequence in self._members:
            for member, cache in zip(self._members, self._batch.split(), strict=True):
                member.cache = cache
            self._batch, self._members = None, []

    def share_cores(self, busy_workers: int) -> None:
        threads = max(1, self._all_threads // busy_workers)
        # A borrowed model's number of threads is the whole program's.
        if threads != torch.get_num_threads() and not self._is_borrowed:
            torch.set_num_threads(threads)

    @contextmanager
    def fixed_threads(self) -> Iterator[None]:
        """Use a fixed number of threads, because torch's rounding depends on that number.

        It is half of the cores: with all, its threads and those of a second model would hold each
        other up.
        """
        before = torch.get_num_threads()
        self.share_cores(2)
        try:
            yield
        finally:
            if before != torch.get_num_threads():
                torch.set_num_threads(before)

    def forward(
        self,
        ids: Sequence[int],
        sequence: TransformersSequence,
        abandoned: Callable[[], bool],
        rows: int,
    ) -> torch.Tensor:
        """Read `ids` after what the sequence's cache holds, and return the last rows of logits."""
        cached = self.shortcuts.level >= Level.STEPS and self._may_cache(sequence)
        inputs: dict[str, Any] = {"use_cache": cached}
        if pictures := sequence.pictures if sequence.cache is None else None:
            inputs |= self._vision.inputs(pictures, len(ids))
        if cached:
            if sequence.cache is None and self.shortcuts.full_cache:
                sequence.cache = DynamicCache()
            inputs[self._cache_name] = sequence.cache
        if self.shortcuts.is_dynamic_at(len(sequence.read)):
            # Dynamic RoPE keeps the frequencies of the longest text, until it sees a short one.
            self.forward(ids[:1], TransformersSequence(self, sequence.encoder_ids), abandoned, 1)
        if not sequence.encoder_ids:
            inputs["input_ids"] = self._tensor(ids)
        elif sequence.encoded is None:
            inputs["input_ids"] = self._tensor(sequence.encoder_ids)
        else:
            inputs["encoder_outputs"] = BaseModelOutput(sequence.encoded)
        if sequence.encoder_ids:
            inputs["decoder_input_ids"] = self._tensor(ids)
        steered: AbstractContextManager[None] = nullcontext()
        if sequence.steering:
            steered = self.stream.steered(sequence.steering, len(sequence.read) - len(ids))
        with self._hold(), steered, self._positions_of(sequence):
            output = self._call(inputs, abandoned, rows)
        if pictures:
            self._vision.keep(pictures, output)
        if cached:
            sequence.cache = output.get(self._cache_name)
            sequence.encoded = output.get("encoder_last_hidden_state")
        logits: torch.Tensor = output.logits[0, -rows:]
        return logits

    @contextmanager
    def _positions_of(self, sequence: TransformersSequence) -> Iterator[None]:
        """Qwen's models keep how far their images have shifted the positions, for one text only."""
        before = [each.rope_deltas for each in self._with_positions]
        try:
            for module in self._with_positions:
                module.rope_deltas = sequence.rope_deltas
            yield
            sequence.rope_deltas = next((each.rope_deltas for each in self._with_positions), None)
        finally:
            for module, deltas in zip(self._with_positions, before, strict=True):
                module.rope_deltas = deltas

    def _may_cache(self, sequence: TransformersSequence) -> bool:
        """Return whether a cache gives the logits of one pass. After images, that is tried once."""
        if sequence.pictures is None or self._model.config.model_type in _CACHES_AFTER_IMAGES:
            return True
        if self._caches_after_images is None:
            start, more = sequence.read[: sequence.pictures.end], self.tokenize(PROBE)[:3]
            whole, stepped = (
                TransformersSequence(self, (), False, sequence.pictures) for _ in "ab"
            )
            self._caches_after_images = True
            try:
                expected = whole.feed([*start, *more], never, False)
                found = [stepped.feed(ids, never, False) for ids in (start, more[:-1], more[-1:])][
                    -1
                ]
            except BaseException:
                self._caches_after_images = None
                raise
            gap = torch.tensor(expected).log_softmax(-1) - torch.tensor(found).log_softmax(-1)
            self._caches_after_images = bool(gap.abs().max() <= self.noise)
        return self._caches_after_images

    @cached_property
    def sees_ahead(self) -> bool:
        """Whether later tokens change earlier logits, as they do through a bidirectional layer."""
        if self.shortcuts.level >= Level.STEPS:
            return False
        ids = self._probe(self.context_length)
        half = len(ids) // 2
        encoder_ids = ids if self._model.config.is_encoder_decoder else ()
        first, second = (
            self.forward(text, TransformersSequence(self, encoder_ids), never, len(text))[:half]
            for text in (ids, [*ids[:half], *((token + 1) % self.size for token in ids[half:])])
        )
        return not self.logits_agree(first, second)

    @cached_property
    def _supports_tree_mask(self) -> bool:
        """Whether the model takes the mask and the positions that it is given. ALiBi does not."""
        ids = self._probe(16)
        tree, branch = PrefixTree(), [*ids[:2], *ids[:-4:-1]]
        tree.add(ids)
        rows, alone = tree.add(branch), TransformersSequence(self, ())
        try:
            in_tree = self.read_tree(alone, tree.nodes, rows, {alone: rows[-1]}, never)
        except ModelError:
            raise
        except Exception:  # each such model fails in a way of its own
            return False
        plain = self.forward(branch, TransformersSequence(self, ()), never, len(branch))
        return self.logits_agree(torch.from_numpy(in_tree), plain.cpu())

    def logits_agree(self, one: torch.Tensor, other: torch.Tensor) -> bool:
        """Return whether their logprobs differ by no more than rounding."""
        first, second = (each.float().log_softmax(-1) for each in (one, other))
        return one.shape == other.shape and torch.allclose(first, second, rtol=0, atol=self.noise)

    def _probe(self, length: int) -> list[int]:
        return [token % self.size for token in self.tokenize(PROBE)][:length]

    def _at_one_scale(self, sequences: Sequence[TransformersSequence]) -> bool:
        """Return whether all the caches stay good for one more token, at the same RoPE scale."""
        if not self.shortcuts.long_past and not self.shortcuts.dynamic_past:
            return True
        lengths = [len(each.read) + 1 for each in sequences]
        if self.shortcuts.is_dynamic_at(max(lengths)):
            return False
        scales = set(map(self.shortcuts.rope_scale, lengths))
        return len(scales | {each.rope_scale for each in sequences}) == 1

    def _call(
        self, inputs: dict[str, Any], abandoned: Callable[[], bool], rows: int | torch.Tensor
    ) -> Any:
        self._abandoned = abandoned
        fewer = {"logits_to_keep": rows} if self._takes_rows else {}
        try:
            with self._hold():
                return self._model(**inputs, **fewer)
        except (RuntimeError, MemoryError) as error:
            if devices.is_out_of_memory(error):
                raise devices.out_of_memory(self._device) from None
            raise

    def _tensor(self, ids: Sequence[int]) -> torch.Tensor:
        self._check_readable(ids)
        return torch.tensor([ids], device=self._device)

    def _stop_if_abandoned(self, *_: object) -> None:
        """Runs before each layer, since reading a long prompt is one step of many seconds."""
        if self._abandoned():
            raise Abandoned
