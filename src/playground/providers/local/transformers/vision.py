"""Gives a vision model its images, through the model's own processor."""

import hashlib
import inspect
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch

from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.messages import ImagePart, Message
from playground.core.request import BaseRequest
from playground.providers.local.interface import Pictures

_IMAGE = "\U0010fff2"
_MOST_ENCODED = 8
_PIXELS = "pixel_"


def images_of(request: BaseRequest) -> tuple[ImagePart, ...]:
    return tuple(part for message in request.messages for part in message.parts_of(ImagePart))


def with_images_marked(request: BaseRequest, mark: str = _IMAGE) -> BaseRequest:
    """Return a request with a mark in the text for each image, which `typed_parts` turns back."""

    def marked(message: Message) -> Message:
        if not message.parts_of(ImagePart):
            return message
        if message.role not in ("user", "system"):
            problem = f"A local model takes no image in a message of the {message.role}'s."
            raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Put it in one of the user's.")
        texts = (mark if isinstance(part, ImagePart) else part.text for part in message.parts)
        text = "\n".join(texts).replace(f"\n{_IMAGE}", _IMAGE).replace(f"{_IMAGE}\n", _IMAGE)
        return Message.of(message.role, text)

    return replace(request, messages=tuple(map(marked, request.messages)))


def typed_parts(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return messages whose contents are lists of typed parts, as a processor's template needs."""

    def parts(content: Any) -> Any:
        if isinstance(content, list):
            return [each for part in content for each in parts(part["text"])]
        first, *others = (content or "").split(_IMAGE)
        listed = [{"type": "text", "text": first}] * bool(first or not others)
        for text in others:
            listed += [{"type": "image"}, *[{"type": "text", "text": text}] * bool(text)]
        return listed

    return [{**message, "content": parts(message["content"])} for message in messages]


class Vision:
    """A model's processor, and what its encoder has made of the latest images."""

    def __init__(self, model: Any, processor: Any) -> None:
        self.processor, self._model = processor, model
        self._takes_features = "mm_encoder_outputs" in inspect.signature(model.forward).parameters
        self._features: OrderedDict[bytes, Any] = OrderedDict()
        self._read = lru_cache(2)(partial(_read, processor, model.config))

    def read(self, text: str, images: Sequence[ImagePart]) -> tuple[list[int], Pictures]:
        """Return a rendered prompt's ids, in which each image has become its many tokens."""
        ids, pictures = self._read(text, tuple(each.url for each in images))
        return [*ids], pictures

    def inputs(self, pictures: Pictures, length: int) -> dict[str, Any]:
        """Return the model's inputs for the first `length` tokens, apart from their ids."""
        inputs = {}
        for name, value in pictures.inputs.items():
            if not isinstance(value, torch.Tensor):
                inputs[name] = value
                continue
            if not name.startswith(_PIXELS) and value.shape[:2] == (1, pictures.length):
                value = value[:, torch.arange(length).clamp(max=pictures.length - 1)]
            dtype = self._model.dtype if value.is_floating_point() else None
            inputs[name] = value.to(self._model.device, dtype)
        if (features := self._features.get(pictures.key)) is None:
            return inputs
        self._features.move_to_end(pictures.key)
        rest = {name: value for name, value in inputs.items() if not name.startswith(_PIXELS)}
        return rest | {"mm_encoder_outputs": {"image": features}}

    def keep(self, pictures: Pictures, output: Any) -> None:
        """Keep what the encoder gave in a pass, so that no later pass has to run it."""
        if self._takes_features and (features := output.get("image_outputs")) is not None:
            for name in {"last_hidden_state", "hidden_states", "attentions"} & features.keys():
                features[name] = None
            self._features[pictures.key] = features
            if len(self._features) > _MOST_ENCODED:
                self._features.popitem(last=False)


def _read(
    processor: Any, config: Any, text: str, urls: Sequence[str]
) -> tuple[list[int], Pictures]:
    from playground.analysis.pictures import decode

    bos = processor.tokenizer.bos_token
    try:
        inputs = processor(
            text=[text],
            images=[[decode(ImagePart(url)) for url in urls]],
            add_special_tokens=not (bos and text.startswith(bos)),
            return_tensors="pt",
        )
    except UsageError as error:
        raise ModelError(ErrorKind.INVALID_REQUEST, str(error)) from None
    except (ValueError, IndexError, StopIteration) as error:
        problem = f"The model's processor refused the images: {str(error).rstrip('.')}."
        cure = "If the prompt has the model's own token for an image, take that out."
        raise ModelError(ErrorKind.INVALID_REQUEST, problem, cure) from None
    ids = inputs.pop("input_ids")[0].tolist()
    token = getattr(config, "image_token_id", None)
    end = len(ids) - ids[::-1].index(token) if token in ids else len(ids)
    key = hashlib.sha256("\0".join(urls).encode()).digest()
    return ids, Pictures(key, end, len(ids), dict(inputs))
