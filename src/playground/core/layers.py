"""What can be asked about a model's states, and the answers.

Layer 0 is the embeddings, and layer N is the state that leaves N blocks. Block N reads layer N.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from playground.core.events import Alternative
from playground.core.request import Request
from playground.core.steering import Vectors

NEEDS_TRANSFORMERS = "Only a causal transformers model shows its layers. Choose the checkpoint."


class Named(NamedTuple):
    """A token, by its text. The id is used if it spells that text in this model too."""

    text: str
    id: int | None = None


class Text(Struct, frozen=True):
    """Tokens for a model to read, and the vectors that steer it meanwhile."""

    ids: Sequence[int]
    vectors: Vectors = {}


class Question(Struct):
    pass


class Locate(Question):
    request: Request
    tokens: Sequence[Named]


class ReadLens(Question):
    text: Text
    target: int | None
    """The token to follow, or None for the likeliest."""
    versus: int | None


class MapLens(Question):
    text: Text


class ReadStates(Question):
    text: Text
    places: Sequence[int]


class Patch(Question):
    """Asks for the target's figure with each of some states put in, one at a time."""

    text: Text
    places: Sequence[int]
    states: "States"
    target: int
    versus: int | None


class Contrast(Question):
    """Asks by how much some texts' states exceed their opposites', and for the mean of both."""

    pairs: Sequence[tuple[str, str]]


class Answer(Struct):
    pass


class Located(Answer):
    ids: list[int]
    texts: list[str]
    prompt: str
    """The text of which `ids` are the tokens."""
    tokens: list[Named]
    notices: list[str]


class States(Answer):
    data: bytes
    """float32, by layer, place and width."""
    shape: tuple[int, ...]


class Layer(Struct):
    """What the model's own last step makes of one layer's state."""

    logprob: float | None
    """The target's, or None if the model rules it out."""
    rank: int
    top: list[Alternative]
    versus_logprob: float | None = None
    versus_rank: int | None = None


class LensReading(Answer):
    target: Named
    layers: list[Layer]
    states: States
    rounding: float
    """The most that lies between one of these logits and the next number of its precision."""


class LensColumn(Answer):
    place: int
    top: list[Alternative]
    """Each layer's likeliest next token."""


class PatchColumn(Answer):
    place: int
    effects: list[float]
