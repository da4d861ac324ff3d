"""Runs a transformers model as a source of logits."""

import inspect
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from transformers.cache_utils import DynamicCache
from transformers.modeling_outputs import BaseModelOutput

from playground.analysis.sandbox import TemplateLimitError
from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import ReasoningFormat
from playground.core.inspection import Alteration, Facts, Piece, Runtime, Weights
from playground.core.layers import Answer, Question
from playground.core.messages import ImagePart
from playground.core.notices import Code, Notice
from playground.core.request import BaseRequest, Mode, ScoreRequest
from playground.providers.chat_format import render
from playground.providers.chat_renderer import make_template
from playground.providers.control_vectors import Steering
from playground.providers.local.interface import (
    Abandoned,
    Node,
    Pictures,
    PrefixTree,
    Prompt,
    follow,
    never,
    split_exactly,
    split_gap,
    step_in_turn,
)
from playground.providers.local.transformers import devices, inspection
from playground.providers.local.transformers.batch import (
    Batch,
    TreePass,
    can_crop,
    can_join,
    longest_to_join,
)
from playground.providers.local.transformers.cpu_kernels import PackedWeights, streamline
from playground.providers.local.transformers.layers import LayerReader
from playground.providers.local.transformers.residual_stream import ResidualStream
from playground.providers.local.transformers.shortcuts import Level, find_shortcuts
from playground.providers.local.transformers.vision import (
    Vision,
    images_of,
    typed_parts,
    with_images_marked,
)
from playground.providers.local.transformers.weights import Loaded
from playground.providers.tokens import vocabulary_bytes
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
_PROBE = "The keeper of the light counted the boats, and wrote each name in a book."
# How far rounding alone can move a logprob, when the experts of a layer are given other rows.
_FLOAT32_NOISE, _ROUNDED_NOISE = 1e-3, 0.5
# The settings of `generate` that change a reply and that our sampler lacks, and when each is off.
_NOT_APPLIED = {
    "num_beams": 1, "no_repeat_ngram_size": 0, "min_length": 0, "min_new_tokens": 0,
    "sequence_bias": None, "bad_words_ids": None, "stop_strings": None, "epsilon_cutoff": 0,
    "eta_cutoff": 0,
}  # fmt: skip
_ROUNDS_BY_PASS = Notice(
    Code.MODEL_QUIRK,
    "8-bit bitsandbytes rounds by all the tokens that it reads together, so a reply's logprobs "
    "can differ a little from a score of the same text.",
)
_CACHES_AFTER_IMAGES = ("idefics3",)
_bounded_template = lru_cache(make_template)


class TransformersBackend:
    window: int | None = None  # a sequence that has outgrown one is never wound back

    def __init__(
        self,
        loaded: Loaded,
        capabilities: Capabilities,
        context_length: int | None,
        borrow: Callable[[], AbstractContextManager[None]] | None = None,
    ) -> None:
        """With `borrow`, the model is another program's. It is run only inside that, unchanged."""
        self.capabilities, self._is_borrowed, self._hold = (
            capabilities,
            bool(borrow),
            borrow or nullcontext,
        )
        self._tokenizer, self._model, self.placement, dispatched, self._notices = loaded[:5]
        self._processor, self._device = loaded.processor, loaded.device
        is_exact = self._model.dtype is torch.float32
        self.noise = _FLOAT32_NOISE if is_exact and (borrow or not dispatched) else _ROUNDED_NOISE
        self.shortcuts = find_shortcuts(self._model)
        self.rounds_by_batch = not is_exact and self.shortcuts.level >= Level.CHUNKS
        self._packed = PackedWeights()
        # Our kernels skip the hooks that accelerate relies on.
        if self._device == "cpu" and self.shortcuts.level >= Level.STEPS and not dispatched:
            streamline(self._model, self._packed)
        self.weight_bytes: int | None = self._model.get_memory_footprint()
        self._bytes = TokenBytes(self._tokenizer)
        self.size: int = self._model.config.get_text_config(decoder=True).vocab_size
        # Some read ids that they never write, such as an image's.
        tables = (each for each in self._model.modules() if isinstance(each, torch.nn.Embedding))
        self._readable = max([self.size, *(table.num_embeddings for table in tables)])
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
        self._not_applied = _unapplied_settings_notices(generation)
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

    def encode(self, request: BaseRequest, answering: bool) -> Prompt:
        prompt = self._encode(request, answering)
        self._check_readable([*prompt.ids, *prompt.encoder_ids])
        notices = [*prompt.notices, *self._notices]
        if getattr(self._model, "is_loaded_in_8bit", False):
            notices.append(_ROUNDS_BY_PASS)
        if not isinstance(request, ScoreRequest):
            notices += self._not_applied
        return replace(prompt, notices=tuple(notices))

    def _encode(self, request: BaseRequest, answering: bool) -> Prompt:
        if images := images_of(request):
            return self._encode_with_images(request, images, answering)
        has_template = self._tokenizer.chat_template is not None
        template = self._template if has_template else None
        if self._model.config.is_encoder_decoder:
            rendered = render(replace(request, prefill=""), template)
            ids = [*self._decoder_start(), *self.tokenize(request.prefill)]
            encoder_ids = self.tokenize(rendered.text, special=not rendered.templated)
            prompt = Prompt.of(rendered, ids, not request.prefill, rendered.text)
            return replace(prompt, encoder_ids=encoder_ids, reasoning=ReasoningFormat())
        rendered = render(request, template, answering)
        text, gap = split_gap(rendered, request, answering)
        ids = self.tokenize(text)
        if not rendered.templated:
            opening = self._opening_ids()
            ids = ids if ids[: len(opening)] == opening else [*opening, *ids]
        opens = (rendered.templated and not request.prefill) or not text
        return Prompt.of(rendered, ids, opens, text, gap)

    def _encode_with_images(
        self, request: BaseRequest, images: tuple[ImagePart, ...], answering: bool
    ) -> Prompt:
        vision = self._vision
        source = vision.processor.chat_template or self._tokenizer.chat_template
        if not source or request.mode is not Mode.CHAT:
            problem = "Only a chat template says where an image goes, and none is in use."
            raise ModelError(
                ErrorKind.INVALID_REQUEST, problem, "Use an instruct model, in chat mode."
            )

        def template(messages: list[dict[str, Any]], **variables: object) -> str:
            return self._template(typed_parts(messages), chat_template=source, **variables)

        # An image's mark is not in the text, which would be taken for a change to its message.
        notices = render(with_images_marked(request, ""), template, answering).notices
        rendered = render(with_images_marked(request), template, answering)._replace(
            notices=notices
        )
        text, gap = split_gap(rendered, request, answering)
        ids, pictures = vision.read(text, images)
        return replace(Prompt.of(rendered, ids, not request.prefill, text, gap), pictures=pictures)

    @cached_property
    def _vision(self) -> Vision:
        if isinstance(self._processor, ModelError):
            raise self._processor.copy()
        if self._processor is None:
            problem = (
                "This model cannot see: it was loaded without a vision encoder and its processor."
            )
            raise ModelError(
                ErrorKind.INVALID_REQUEST, problem, "Leave the images out, or choose another model."
            )
        return Vision(self._model, self._processor)

    def control_tokens(self, text: str) -> list[str]:
        added = self._tokenizer.added_tokens_decoder.values()
        return [token.content for token in added if token.special and token.content in text]

    def is_special(self, token: int) -> bool:
        return token in self._bytes.special_ids

    def split(self, text: str, opening: bool) -> list[Piece]:
        pieces = split_exactly(self, self.tokenize, text, opening)
        self._check_readable([piece.id for piece in pieces])
        return pieces

    def piece(self, token: int, opening: bool) -> bytes:
        return self._bytes.piece(token, opening)

    def tokenize(self, text: str, special: bool = False) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=special, verbose=False))

    def tokenize_by_file(self, text: str) -> list[int] | None:
        return inspection.tokenize_by_file(Path(self._tokenizer.name_or_path), text)

    def offsets(self, text: str) -> Sequence[tuple[int, int]] | None:
        if not self._tokenizer.is_fast:
            return None
        options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        return [*self._tokenizer(text, **options)["offset_mapping"]]

    def chat_template(self, has_tools: bool) -> str:
        if self._tokenizer.chat_template is None:
            return ""
        return str(self._tokenizer.get_chat_template(tools=[{}] if has_tools else None))

    def special_tokens(self) -> Mapping[str, str]:
        return dict(self._tokenizer.special_tokens_map)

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
            precision=self.placement.partition(", ")[2],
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
        self._packed.pack()

    def step(
        self, sequences: Sequence[TransformersSequence], tokens: Sequence[int]
    ) -> list[Logits]:
        willing = [
            sequence
            for sequence in sequences
            if not (sequence.isolated or sequence.pictures or sequence.steering)
        ]
        longest = longest_to_join([len(sequence.read) for sequence in willing] or [0])
        apart = dict(zip(sequences, tokens, strict=True))
        joined = {each: apart.pop(each) for each in willing if len(each.read) <= longest}
        with self._packed.decoding():
            rows = self._step([*joined], [*joined.values()]) if joined else []
            rows += step_in_turn([*apart], [*apart.values()])
        logits = dict(zip([*joined, *apart], rows, strict=True))
        return [logits[sequence] for sequence in sequences]

    def _step(
        self, sequences: Sequence[TransformersSequence], tokens: Sequence[int]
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
        for sequence, token in zip(sequences, tokens, strict=True):
            sequence.read.append(token)
        inputs = self._batch.inputs(tokens) | {"cache": self._batch.cache, "use_cache": True}
        return list(self._call(inputs, never, rows=1).logits[:, -1].float().cpu().numpy())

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
        if (
            threads != torch.get_num_threads() and not self._is_borrowed
        ):  # it is the whole program's
            torch.set_num_threads(threads)

    @contextmanager
    def fixed_threads(self) -> Iterator[None]:
        """Use a fixed number of threads, because torch's rounding depends on that number.

        It is half of the cores: with all, a second model on the same cores would slow both
        twentyfold.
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
            start, more = sequence.read[: sequence.pictures.end], self.tokenize(_PROBE)[:3]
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
        ids = [token % self.size for token in self.tokenize(_PROBE)][: self.context_length]
        half = len(ids) // 2
        encoder_ids = ids if self._model.config.is_encoder_decoder else ()
        first, second = (
            self.forward(text, TransformersSequence(self, encoder_ids), never, len(text))[:half]
            .float()
            .log_softmax(-1)
            for text in (ids, [*ids[:half], *((token + 1) % self.size for token in ids[half:])])
        )
        return not torch.allclose(first, second, rtol=0, atol=self.noise)

    @cached_property
    def _supports_tree_mask(self) -> bool:
        """Whether the model takes the mask and the positions that it is given. ALiBi does not."""
        ids = [token % self.size for token in self.tokenize(_PROBE)][:16]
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
        first, second = torch.from_numpy(in_tree), plain.float().cpu()
        return first.shape == second.shape and torch.allclose(
            first.log_softmax(-1), second.log_softmax(-1), rtol=0, atol=self.noise
        )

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

    def _check_readable(self, ids: Sequence[int]) -> None:
        """Refuse an id with no embedding, before it fails the requests that share its pass."""
        if (highest := max(ids, default=0)) >= self._readable:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"The tokenizer gave token {highest}, but this model's ids end at "
                f"{self._readable - 1}.",
                "Use the tokenizer that the model was trained with.",
            )

    def _stop_if_abandoned(self, *_: object) -> None:
        """Runs before each layer, since reading a long prompt is one step of many seconds."""
        if self._abandoned():
            raise Abandoned

    def _template(self, messages: list[dict[str, Any]], **variables: object) -> str:
        """Render with transformers, after our sandbox has shown that the template finishes."""
        try:
            source = self._tokenizer.get_chat_template(
                variables.get("chat_template"), variables.get("tools")
            )
            marks = (self._tokenizer.bos_token or "", self._tokenizer.eos_token or "")
            _bounded_template(source, *marks)(messages, **variables)
        except TemplateLimitError:
            raise
        except Exception:  # transformers reports the same error below
            pass
        return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **variables))

    def _opening_ids(self) -> list[int]:
        """Return the tokens that the tokenizer puts before any text, such as BOS."""
        bare, whole = self.tokenize("a"), self.tokenize("a", special=True)
        start = next((at for at in range(len(whole)) if whole[at : at + len(bare)] == bare), 0)
        return whole[:start]

    def _decoder_start(self) -> list[int]:
        generation = self._model.generation_config
        start = generation.decoder_start_token_id
        ids = [generation.bos_token_id if start is None else start, generation.forced_bos_token_id]
        return [token for token in ids if token is not None]


def _unapplied_settings_notices(generation: object) -> tuple[Notice, ...]:
    values = {name: getattr(generation, name, None) for name in _NOT_APPLIED}
    names = ", ".join(name for name, on in values.items() if on not in (None, _NOT_APPLIED[name]))
    return (
        (Notice(Code.PARAMETER_LEFT_OUT, f"Ignored in the model's generation config: {names}."),)
        if names
        else ()
    )


class TokenBytes:
    """Finds the bytes of each token of a Hugging Face tokenizer, which decodes only to text."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Decoded alone, a token can lose its leading space. After another, it keeps it.
        self._anchor: list[int] = tokenizer.encode("a", add_special_tokens=False)
        self._anchor_length = len(self._decode(self._anchor))
        self._known: dict[tuple[int, bool], bytes] = {}
        added = tokenizer.added_tokens_decoder.items()
        self.special_ids = {*tokenizer.all_special_ids, *(i for i, each in added if each.special)}

    def piece(self, token: int, opening: bool) -> bytes:
        if (token, opening) not in self._known:
            self._known[token, opening] = self._compute_piece(token, opening)
        return self._known[token, opening]

    def _compute_piece(self, token: int, opening: bool) -> bytes:
        spelling = self._tokenizer.convert_ids_to_tokens(token)
        if spelling is None:  # models pad their vocabulary beyond the tokenizer's
            return b""
        if opening:
            text = self._decode([token])
        else:
            text = self._decode([*self._anchor, token])[self._anchor_length :]
        # Part of a character decodes to U+FFFD, so only its spelling tells its bytes.
        return vocabulary_bytes(spelling) if "\ufffd" in text else text.encode()

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))
