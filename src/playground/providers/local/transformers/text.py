"""Turns requests into a transformers model's tokens, and its tokens into bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch

from playground.analysis.sandbox import TemplateLimitError
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import ReasoningFormat
from playground.core.inspection import Piece
from playground.core.messages import ImagePart
from playground.core.notices import Code, Notice
from playground.core.request import BaseRequest, Mode, ScoreRequest
from playground.providers.chat_format import render
from playground.providers.chat_renderer import make_template
from playground.providers.local.interface import (
    Prompt,
    split_exactly,
    split_gap,
)
from playground.providers.local.transformers import inspection
from playground.providers.local.transformers.vision import (
    Vision,
    images_of,
    typed_parts,
    with_images_marked,
)
from playground.providers.local.transformers.weights import Loaded
from playground.providers.tokens import vocabulary_bytes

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
_bounded_template = lru_cache(make_template)


class TransformersText:
    """The half of a backend that runs no pass."""

    def __init__(self, loaded: Loaded) -> None:
        self._tokenizer, self._model = loaded.tokenizer, loaded.model
        self._processor, self._notices = loaded.processor, loaded.notices
        self._bytes = TokenBytes(self._tokenizer)
        self._not_applied = _unapplied_settings_notices(self._model.generation_config)
        self.size: int = self._model.config.get_text_config(decoder=True).vocab_size
        # Some read ids that they never write, such as an image's.
        tables = (each for each in self._model.modules() if isinstance(each, torch.nn.Embedding))
        self._readable = max([self.size, *(table.num_embeddings for table in tables)])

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

    def _check_readable(self, ids: Sequence[int]) -> None:
        """Refuse an id with no embedding, before it fails the requests that share its pass."""
        if (highest := max(ids, default=0)) >= self._readable:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"The tokenizer gave token {highest}, but this model's ids end at "
                f"{self._readable - 1}.",
                "Use the tokenizer that the model was trained with.",
            )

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
