"""The ways to give `Client` a model: by its name, or as objects in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias


class _Base(NamedTuple):
    model: Any
    tokenizer: Any


Model: TypeAlias = str | tuple[Any, Any]
Models: TypeAlias = Model | Sequence[Model]


def without_adapter(model: Any, tokenizer: Any) -> Model:
    """Return a PEFT model's own base, to compare the two. No weight is copied or changed."""
    return _Base(model, tokenizer)


def is_in_memory(model: object) -> bool:
    return isinstance(model, tuple) and len(model) == 2 and not isinstance(model[0], str | tuple)


def is_base(model: Model) -> bool:
    return isinstance(model, _Base)


def listed(models: Models) -> Sequence[Model]:
    is_one = is_in_memory(models) or not isinstance(models, Sequence) or isinstance(models, str)
    return [models] if is_one else models  # type: ignore[list-item]
