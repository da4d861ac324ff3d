"""What `layers` found. History and the JSON export store it: add fields, and change none."""

from msgspec import Struct

from playground.core.events import Alternative, Status
from playground.core.layers import Layer, Text

KIND = "layers"
_LEAST_GAP, _MOST_OVERSHOOT, _LEAST_STEPS = 0.1, 3, 4


class Patching(Struct):
    own: float
    source: float
    name: str
    """The second prompt, or the model, that the states come from."""
    model: str
    text: Text
    tokens: list[str]
    places: list[int | None]
    """For each token of the prompt, the source's that stands for it, if there is one."""
    columns: dict[int, list[float]] = {}
    """For each place that has been measured, the figure with each layer's state put in."""
    farthest: float = 0.0
    """The most that any of those differs from `own`."""
    rounding: float = 0.0
    """The step in which the model's precision rounds a figure."""

    @property
    def is_blurred(self) -> bool:
        """Whether rounding alone could move a figure by a good share of the gap."""
        return max(abs(self.source - self.own), _LEAST_GAP) < _LEAST_STEPS * self.rounding

    @property
    def has_gap(self) -> bool:
        """Whether the two figures are far enough apart for a share of that to mean anything."""
        least = max(_LEAST_GAP, self.farthest / _MOST_OVERSHOOT)
        return abs(self.source - self.own) >= least and not self.is_blurred

    def add(self, place: int, effects: list[float]) -> None:
        self.columns[place] = effects
        self.farthest = max(self.farthest, *(abs(each - self.own) for each in effects))

    def share(self, layer: int, place: int) -> float | None:
        """Return how much of the way to the source's figure one state takes the model."""
        if place not in self.columns or not self.has_gap:
            return None
        return (self.columns[place][layer] - self.own) / (self.source - self.own)


class Lens(Struct):
    """One model's view of one token."""

    model: str
    label: str = ""
    text: Text = Text([])
    tokens: list[str] = []
    prompt: str = ""
    target: str = ""
    versus: str | None = None
    layers: list[Layer] = []
    columns: dict[int, list[Alternative]] = {}
    """For each place that has been measured, each layer's likeliest next token."""
    distances: list[float] = []
    """At each layer, how far its state is from the first model's, as a share of that state."""
    patching: Patching | None = None
    notices: list[str] = []
    error: str = ""

    def __post_init__(self) -> None:
        patching, count, places = self.patching, len(self.layers), range(len(self.tokens))
        maps = ((self.columns, count), (patching.columns if patching else {}, count - 1))
        is_whole = (
            all(at in places and len(c) == size for own, size in maps for at, c in own.items())
            and len(self.distances) in (0, count)
            and all(each.top for each in self.layers)
            and bool(self.tokens or not count)
        )
        if patching:
            sources = {None, *range(len(patching.tokens))}
            is_whole &= len(patching.places) == len(places) and {*patching.places} <= sources
        if not is_whole:
            raise ValueError("its figures do not fit its tokens and layers")


class Layers(Struct):
    lenses: list[Lens]
    status: Status = Status.CANCELLED
    name: str = ""
