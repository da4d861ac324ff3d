"""What the lens, a patch and two models' states show, in sentences and tables."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from playground.core.events import Alternative
from playground.core.steering import format_vectors
from playground.core.text import spell_out
from playground.reports.quantities import percent
from playground.reports.tables import Table
from playground.runs.layers.record import Lens, Patching

CAUTION = "Before the last layer, these are projections of the state, and not the model's belief."
FLOORS = (0.05, 0.15, 0.3, 0.6, 0.85)
"""The least probability, or share restored, of each tint."""
_ROUNDING, _CARRIES = 1e-4, 0.5


class Cell(NamedTuple):
    text: str
    step: int | None
    """Its step of the ramp, -1 if it goes the other way, or None if it has no figure."""
    words: str


def name_of(lens: Lens) -> str:
    steered = f" · steered by {format_vectors(lens.text.vectors)}" * bool(lens.text.vectors)
    return (lens.label or lens.model) + steered


def quoted(token: str) -> str:
    return f"`{spell_out(token)}`"


def chance(logprob: float | None) -> str:
    return percent(0 if logprob is None else math.exp(logprob))


def _held_from(holds: Sequence[bool]) -> int:
    """Return the layer from which something holds up to the last."""
    return max((at + 1 for at, each in enumerate(holds) if not each), default=0)


def leads_from(lens: Lens) -> int | None:
    first = _held_from([each.rank == 1 for each in lens.layers])
    return first if first < len(lens.layers) else None


def format_finding(lens: Lens) -> str:
    if not lens.layers:
        return lens.error or "It was stopped before the lens was read."
    target, last, end = quoted(lens.target), len(lens.layers) - 1, lens.layers[-1]
    if (first := leads_from(lens)) is not None:
        when = (
            f"from layer {first} of {last}" if first < last else f"only at the last layer, {last}"
        )
        text = f"{target} leads {when}, and ends at {chance(end.logprob)}."
    else:
        led = [at for at, each in enumerate(lens.layers) if each.rank == 1]
        text = (
            f"{target} last leads at layer {led[-1]} of {last}" if led else f"{target} never leads"
        )
        text += f", and ends at rank {end.rank:,}, behind {quoted(end.top[0].text)}."
    if lens.versus is not None:
        ahead = [each.rank < (each.versus_rank or 0) for each in lens.layers]
        since = _held_from([each == ahead[-1] for each in ahead])
        side = "ahead of" if ahead[-1] else "behind"
        text += f" It is {side} {quoted(lens.versus)} from layer {since}."
    return text


def parts_at(lens: Lens) -> int | None:
    return next((at for at, each in enumerate(lens.distances) if each > _ROUNDING), None)


def format_parting(lens: Lens, first: Lens) -> str:
    if (at := parts_at(lens)) is None:
        return "Its states at this token are the first model's, in every layer."
    steps = [new - old for old, new in zip([0, *lens.distances], lens.distances, strict=False)]
    most = max(range(len(steps)), key=steps.__getitem__)
    text = (
        f"Its state parts from the first model's at layer {at}. The gap grows most at layer "
        f"{most}, and ends at {percent(lens.distances[-1])} of the state."
    )
    pairs = zip(lens.layers, first.layers, strict=False)
    since = _held_from([own.top[0].text != other.top[0].text for own, other in pairs])
    if since < len(lens.layers):
        text += f" Their likeliest tokens differ from layer {since} on."
    return text


def format_metric(lens: Lens) -> str:
    if lens.versus is None:
        return f"logprob of {quoted(lens.target)}"
    return f"logit of {quoted(lens.target)} less {quoted(lens.versus)}"


def is_whole(patching: Patching) -> bool:
    return len(patching.columns) == sum(each is not None for each in patching.places)


def carriers(lens: Lens) -> Iterator[tuple[int, int, int, float]]:
    """Yield each place whose states restore half of the gap: it, their layers, and their best."""
    assert lens.patching
    for place in sorted(lens.patching.columns):
        shares = [lens.patching.share(at, place) or 0 for at in range(len(lens.layers) - 1)]
        if (best := max(shares)) >= _CARRIES:
            first = last = shares.index(best)
            while first and shares[first - 1] >= _CARRIES:
                first -= 1
            while last + 1 < len(shares) and shares[last + 1] >= _CARRIES:
                last += 1
            yield place, first, last, best


def format_patching(lens: Lens) -> str:
    patching = lens.patching
    assert patching
    figures = (
        f"The {format_metric(lens)} is {patching.own:.2f} here, and {patching.source:.2f} in "
        f"{patching.name}."
    )
    if patching.is_blurred:
        return f"{figures} That is too close to name a state in half precision. Use dtype float32."
    if not patching.has_gap:
        return f"{figures} That is too close to name a state. Patch from a more different answer."
    if not is_whole(patching):
        return f"{figures} The map is not whole."
    strongest = sorted(sorted(carriers(lens), key=lambda each: -each[3])[:3])
    said = [
        f"{quoted(lens.tokens[place])} (token {place}) in "
        + (f"layers {first} to {last}" if first < last else f"layer {first}")
        for place, first, last, _ in strongest
    ]
    if not said:
        return f"No one state restores half of the gap. {figures}"
    return f"Half of the gap or more is restored at {', and at '.join(said)}. {figures}"


def sentences_of(lens: Lens, first: Lens) -> list[str]:
    said = [format_patching(lens)] if lens.patching else []
    said += [*([format_parting(lens, first)] if lens.distances else []), format_finding(lens)]
    return [*said, *[lens.error] * bool(lens.error and lens.layers), *lens.notices]


def lens_cell(lens: Lens, layer: int, place: int) -> Cell:
    if place not in lens.columns:
        return Cell("", None, "not measured")
    text, logprob = lens.columns[place][layer]
    step = bisect_right(FLOORS, math.exp(logprob))
    return Cell(spell_out(text), step, f"next {quoted(text)} {chance(logprob)}")


def patch_cell(lens: Lens, layer: int, place: int) -> Cell:
    patching = lens.patching
    assert patching
    if (source := patching.places[place]) is None:
        return Cell("–", None, "it has no counterpart")
    if place not in patching.columns:
        return Cell("", None, "not measured")
    figure = patching.columns[place][layer]
    words = f"with {quoted(patching.tokens[source])}'s state: {figure:.2f}"
    if (share := patching.share(layer, place)) is None:
        return Cell(f"{figure:.1f}", 0, words)
    step = -1 if share <= -FLOORS[0] else bisect_right(FLOORS, share)
    return Cell(f"{share:.0%}" if step else "·", step, f"{words}, which restores {share:.0%}")


def format_top(top: Sequence[Alternative]) -> str:
    return "  ".join(f"{spell_out(text)} {_roughly(math.exp(logprob))}" for text, logprob in top)


def _roughly(share: float) -> str:
    return "<1%" if share < 0.005 else ">99%" if share >= 0.995 else f"{share:.0%}"


def lens_table(lens: Lens, count: int = 3) -> Table:
    header = ["layer", spell_out(lens.target), "rank"]
    header += [spell_out(lens.versus), "rank"] if lens.versus is not None else []
    rows = []
    for at, each in enumerate(lens.layers):
        row = [str(at), chance(each.logprob), f"{each.rank:,}"]
        if lens.versus is not None:
            row += [chance(each.versus_logprob), f"{each.versus_rank or 0:,}"]
        gap = [percent(lens.distances[at])] if lens.distances else []
        rows.append([*row, *gap, format_top(each.top[:count])])
    header += [*["gap"] * bool(lens.distances), "likeliest"]
    return Table("", header, rows, (len(header) - 1,))
