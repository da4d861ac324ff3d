"""The legends of the token colours and of the studies' tints."""

from collections.abc import Iterable
from itertools import pairwise

from playground.tui.bar import Span
from playground.tui.state import AppState
from playground.tui.themes import Styles

_OPPOSITES = str.maketrans("≥≤", "<>")


def legend(state: AppState) -> list[Span]:
    """Return the swatches that explain the token colours. Steps that look alike share one."""
    styles = state.styles
    if not state.coloured:
        return [Span("colours off", styles.muted, "screen.colours")]
    ramp, labels = styles.ramp, state.measure.labels
    swatches = [
        (label, style)
        for label, (style, following) in zip(labels, pairwise(ramp), strict=False)
        if style != following
    ]
    rest = swatches[-1][0].translate(_OPPOSITES) if swatches else "any"
    spans = []
    for label, style in [*swatches, (rest, ramp[-1])]:
        margin = Span(" ", styles.text if style.underline else style)  # or underlines would join
        spans += [margin, Span(label, style), margin]
    return [span._replace(action="screen.colours") for span in spans]


def floor_swatches(floors: Iterable[object], styles: Styles) -> list[Span]:
    """Return a swatch for the floor of each tint that looks unlike the one before it."""
    steps = zip(floors, styles.ramp[1:], styles.ramp, strict=False)
    return [Span(f" ≥{floor} ", style) for floor, style, before in steps if style != before]
