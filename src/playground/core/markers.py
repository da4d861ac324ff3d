"""The markers that models write around their reasoning."""

from typing import NamedTuple


class Markers(NamedTuple):
    opening: str
    closings: tuple[str, ...] = ()
    """Any of these ends the reasoning. With none, `opening` is only the header of the answer."""


THINK = Markers("<think>", ("</think>",))
_FINAL = "<|channel|>final<|message|>"
CHANNELS = Markers(
    "<|channel|>analysis<|message|>", (f"<|end|><|start|>assistant{_FINAL}", f"<|end|>{_FINAL}")
)

KNOWN_MARKERS = (
    THINK,
    CHANNELS,
    Markers(_FINAL),
    Markers("[THINK]", ("[/THINK]",)),
    Markers("<thought>", ("</thought>",)),
    Markers("<|START_THINKING|>", ("<|END_THINKING|><|START_RESPONSE|>",)),
    Markers("<seed:think>", ("</seed:think>",)),
    Markers("◁think▷", ("◁/think▷",)),
    Markers("<|channel>thought", ("<channel|>",)),
)
"""The markers to look for when a server hides the template. Otherwise we learn them from it."""
