"""The legend of the token colours, which the top bar and the help both show."""

from itertools import pairwise

from playground.tui.bar import Span
from playground.tui.state import AppState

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
