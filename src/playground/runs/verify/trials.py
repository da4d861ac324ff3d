"""Gives the reference one fault after another, to see whether any brings it closer to the model."""

import math

from playground.core.inspection import UNALTERED, Alteration, Quantity
from playground.runs.verify.cures import Fault, cure
from playground.runs.verify.divergence import Measure, Reading, format_kl, most_rounding
from playground.runs.verify.evidence import format_number, table
from playground.runs.verify.subject import CannotCheckError, Pair

_USUAL_BASES = (1e4, 5e4, 1e5, 5e5, 1e6, 5e6, 1e7)
_FIRST_STEPS = (Alteration(rope_base=0.5), Alteration(rope_base=2), Alteration(rope_scale=0.5))
_MOST_STEPS = 7
_POSSIBLE, _LIKELY, _CERTAIN = 1.5, 2.5, 4
"""Standard errors."""
_BLUR = 0.12
"""Rounding blurs a model, and so does a slower RoPE or a lost adapter. Either can therefore take
away some of a healthy quantisation's divergence: up to 7% on SmolLM2-135M, in Q2_K."""


async def is_closer(
    reading: Reading, measure: Measure, alteration: Alteration, altered: Measure, fault: str
) -> bool:
    """Return whether an alteration surely brings the models closer. Raise if it may."""
    margin = 0 if alteration.rope_base < 1 else _BLUR
    evidence = measure.evidence_for(altered, margin)
    if _POSSIBLE < evidence < _CERTAIN and (denser := reading.denser()) is not reading:
        evidence = (await denser.measure()).evidence_for(await denser.measure(alteration), margin)
    if _LIKELY < evidence < _CERTAIN:
        raise CannotCheckError(
            f"It may be that {fault}, but rounding hides too much to tell. Verify a copy with "
            "more bits."
        )
    return evidence >= _CERTAIN


async def try_other_ropes(pair: Pair, reading: Reading, measure: Measure) -> None:
    """Step the reference's RoPE base or its scale, for as long as that brings it closer."""
    base = pair.reference.facts.architecture[Quantity.ROPE_BASE].value
    tried = {UNALTERED: measure}

    async def mean(alteration: Alteration) -> float:
        if alteration not in tried:
            tried[alteration] = await reading.measure(alteration)
            pair.on_progress(1 - 0.9 / len(tried) ** 2 - 0.2 / len(tried))
        return tried[alteration].mean

    def closest() -> Alteration:
        return min(tried, key=lambda each: tried[each].mean)

    steps = {each: await mean(each) for each in _FIRST_STEPS}
    step, last = min(steps, key=steps.__getitem__), measure.mean
    for power in range(1, _MOST_STEPS):
        if (now := await mean(Alteration(step.rope_base**power, step.rope_scale**power))) >= last:
            break
        last = now
    if (found := base * closest().rope_base) != base:
        await mean(Alteration(min(_USUAL_BASES, key=lambda b: abs(math.log(b / found))) / base))
    best = closest()
    # Any fault flattens a model, as a wrong RoPE does. Only the right one explains most of it.
    if tried[best].mean > max(most_rounding(pair.model.facts.bits), measure.mean / 2):
        return
    if not await is_closer(reading, measure, best, tried[best], "its RoPE settings differ"):
        return
    rows = [
        (
            format_number(round(base * each.rope_base)),
            format_number(1 / each.rope_scale),
            format_kl(measured.mean),
        )
        for each, measured in tried.items()
    ]
    evidence = table(
        "The KL from the reference, with other RoPE settings",
        [("base", "scaling", "mean KL"), *rows],
    )
    if best.rope_base != 1:
        fault, own = Fault.ROPE_BASE, format_number(base)
        what = f"its RoPE base were about {format_number(round(base * best.rope_base))}"
    else:
        fault, own = Fault.ROPE_SCALE, "not"
        what = f"RoPE were scaled by about {format_number(1 / best.rope_scale)}"
    fix = cure(fault, pair.model.runtime)
    pair.find(f"{pair.it} behaves as if {what}, and {pair.original}'s is {own}. {fix}", evidence)
