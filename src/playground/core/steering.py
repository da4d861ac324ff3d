"""The two parameters that steer a local model. Unlike a sampler's, they change its logits."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, TypeAlias

from playground.core.errors import UsageError
from playground.core.notices import Code, Notice

STEER, STRENGTH = STEERING = "steer", "steer_strength"
Vectors: TypeAlias = Mapping[str, float]
"""The files of some control vectors, each with its strength."""


def vectors_in(params: Mapping[str, Any]) -> dict[str, float]:
    """Return the vectors that some parameters apply. One at strength 0 is left out."""
    scale = 1 if params.get(STRENGTH) is None else params[STRENGTH]
    return {path: own * scale for path, own in (params.get(STEER) or {}).items() if own * scale}


def format_vectors(vectors: Vectors) -> str:
    return ", ".join(f"{PurePath(path).stem} {strength:+g}" for path, strength in vectors.items())


def steering_notices(params: Mapping[str, Any]) -> list[Notice]:
    if not (vectors := vectors_in(params)):
        return []
    text = f"Steered by {format_vectors(vectors)}. These figures are the steered model's."
    return [Notice(Code.STEERED, text)]


def check_unsteered(params: Mapping[str, Any], what: str) -> None:
    if vectors_in(params):
        raise UsageError(f"{what} compares models as they are. Unset steer, or set it to 0.")
