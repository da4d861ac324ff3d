"""What a model can do, which decides what is sent and which controls are enabled."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from playground.core.messages import PartKind
from playground.core.request import Api, Mode

NAMED_TOOL = "named"
TEXT_PARTS = frozenset({PartKind.TEXT, PartKind.REFUSAL})
"""The kinds of part that every model takes."""


class Probabilities(StrEnum):
    """Which distribution a model's logprobs describe."""

    RAW = "raw"
    POST_SAMPLER = "post-sampler"
    UNSTATED = "unstated"


@dataclass(frozen=True, slots=True)
class Support:
    """How a model takes one parameter."""

    low: float = -math.inf
    high: float = math.inf
    """The highest value or, for stop sequences, the most of them."""
    default: float | str | None = None
    """What the model does when the parameter is unset, where that is known."""
    choices: tuple[str, ...] = ()
    needs_effort: str = ""
    """The parameter works only while the reasoning effort is this."""
    refused_with: str = ""
    """The parameter is refused in a request that has this other one."""


@dataclass(frozen=True, slots=True)
class Capabilities:
    params: Mapping[str, Support]
    """The parameters that the model takes. Any other is left out."""
    probabilities: Probabilities = Probabilities.UNSTATED
    modes: frozenset[Mode] = frozenset(Mode)
    prefill: bool = True
    parts: frozenset[PartKind] = TEXT_PARTS
    """The kinds of part that a request's messages may hold."""
    reasoning_keys: tuple[str, ...] = ()
    """If not empty, earlier reasoning is sent only if its provider data has one of these keys."""
    tools: bool = False
    """Whether it takes tools."""
    tool_choices: frozenset[str] = frozenset()
    """The `TOOL_CHOICES` that it takes, and `NAMED_TOOL` if it can be made to call a given one."""
    schemas: bool = False
    """Whether its answer can be constrained to a JSON Schema."""
    apis: frozenset[Api] = frozenset()
    """The protocols that it speaks. A logged request in one of them is sent unchanged."""
    hidden_template: bool = False
    """Whether a server applies an open model's chat template, whose result we cannot see."""
    resumes: bool = False
    """Whether it accepts a request's `continuation`, and gives logprobs for the forced text."""
    continues_reasoning: bool = False
    """Whether it can continue from inside reasoning that its server split off."""
    scores: bool = False
    """Whether it may be able to score a text. For a server, only a request can confirm that."""
    is_precise: bool = False
    """Whether it is known to run in float32 or better, so that rounding hardly moves a logprob."""
    shows_layers: bool = False
    """Whether the states between its blocks may be read and patched."""
    continues_prompt: bool = True
    """Whether a completion continues its prompt, which an encoder-decoder's does not."""
    title: str = ""
    """A short name for the pane, where there is a better one than provider:name."""
    summary: str = ""
    """A line for the empty pane: what this model is and where it runs."""
    download_bytes: int = 0
    """The bytes that the first run still has to download."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """The parameters that the server has refused, each with its error message."""
    why_no_images: str = ""
    """A more specific error for a request with an image, if the usual one would mislead."""


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """A row of a provider's list of models."""

    name: str
    gives_probabilities: bool | None = None
    """Whether it gives logprobs, or None where only a request would tell."""
