"""Whether both models predict alike from the same ids, and if not, what the cause is.

Rounding can move a model further than a fault does, so the size of the divergence names nothing.
The metadata is compared, then the weights, and then the reference is given one fault after
another, to see whether any brings it closer to the model.
"""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Sequence

from playground.core.errors import ModelError
from playground.core.inspection import UNALTERED, Alteration, Piece, Quantity, Runtime, Weights
from playground.core.request import Request
from playground.reports.quantities import format_count, percent
from playground.runs.verify import probes
from playground.runs.verify.cures import Fault, cure
from playground.runs.verify.divergence import Measure, Reading, format_kl, most_rounding
from playground.runs.verify.evidence import format_number, quote, table
from playground.runs.verify.record import Exhibit
from playground.runs.verify.subject import REFUSALS, CannotCheckError, Pair
from playground.runs.verify.trials import is_closer, try_other_ropes
from playground.runs.verify.weights import Match, TensorMatch, WeightComparison, compare_weights

_SHAPE = (Quantity.LAYERS, Quantity.WIDTH)
_LONGEST, _SPARE, _OWN_TOKENS, _OWN_REPLY = 640, 8, 256, 32
_TOO_SMALL_TO_HIDE_A_FAULT, _GROWING = 0.03, 2
_MOST_LISTED = 8
_EXACT = 1e-7
_BASE_ALONE = Alteration(without_adapter=True)


async def check(pair: Pair) -> None:
    _compare_metadata(pair)
    weights = None if pair.result.findings else await _check_weights(pair)
    request = probes.conversation(probes.STORY_REQUEST)
    prompt = await pair.prompt(request)
    text = (await _pieces(pair, prompt + probes.STORY))[: min(_LONGEST, _window(pair))]
    reading = Reading(pair, text, 0)
    measure = await reading.measure(on_progress=lambda share: pair.on_progress(share * 0.7))
    pair.verified.divergence = measure.figures
    pair.result.evidence += reading.evidence("the text", measure)
    if weights and weights.having(Match.CHANGED) and measure.mean < _EXACT:
        pair.result.findings.clear()
        pair.note("Its weights differ but compute the same, as after an exact rescaling.")
    if pair.own:
        await _measure_own(pair, pair.own)
    if not pair.result.findings:
        await _explain(pair, reading, measure, weights)


def _window(pair: Pair) -> int:
    return (
        min(each.facts.context or _LONGEST + _SPARE for each in (pair.reference, pair.model))
        - _SPARE
    )


async def _pieces(pair: Pair, text: str) -> list[Piece]:
    """Return a text as the reference's tokens, or as words if neither model shows its tokens."""
    for subject in (pair.reference, pair.model):
        if pieces := (await subject.tokenize(text)).pieces:
            bos = subject.facts.bos if subject.facts.opening else None
            return [*pieces] if bos is None or pieces[0].id == bos.id else [bos, *pieces]
    return [Piece(-1, word.encode()) for word in re.findall(r"\s*\S+", text)][: _LONGEST // 2]


async def _measure_own(pair: Pair, request: Request) -> None:
    """Add the divergence over the end of the user's request, and the reference's reply to it."""
    try:
        prompt = await pair.prompt(request)
        reply = await pair.reference.complete(prompt, {"temperature": 0, "max_tokens": _OWN_REPLY})
        text = await _pieces(pair, prompt + reply.text)
        if len(text) > _window(pair):
            raise CannotCheckError("It does not fit the window.")
        reading = Reading(pair, text, len(text) - _OWN_TOKENS, share=1 / 4)
        measure = await reading.measure()
    except (ModelError, CannotCheckError) as error:
        if isinstance(error, ModelError) and error.kind not in REFUSALS:
            raise
        return pair.note(f"The numbers were not compared on your request. {error}")
    pair.note(f"On your request and its reply, the mean KL is {format_kl(measure.mean)}.")
    pair.result.evidence += reading.evidence("your request", measure)
    return None


def _compare_metadata(pair: Pair) -> None:
    old, new = pair.reference.facts.architecture, pair.model.facts.architecture
    shared = [each for each in Quantity if each in old and each in new]
    # llama.cpp shows a number with six decimals.
    differing = [
        each
        for each in shared
        if not math.isclose(old[each].value, new[each].value, rel_tol=1e-4, abs_tol=5.1e-7)
    ]
    rows = [(q.value, format_number(old[q].value), format_number(new[q].value)) for q in shared]
    evidence = table("The metadata", [("", "the reference", "this model"), *rows])
    for each in differing:
        what = (
            f"{pair.it}'s {each} is {format_number(new[each].value)} and {pair.original}'s is "
            f"{format_number(old[each].value)}"
        )
        if each in _SHAPE:
            return pair.find(f"{what}, so it is another model. Check which was exported.", evidence)
        right = format_number(old[each].value).replace(",", "")
        pair.find(
            f"{what}. {cure(Fault.METADATA, pair.model.runtime, new[each].key, right)}", evidence
        )
    return None


async def _check_weights(pair: Pair) -> WeightComparison | None:
    """Report weights that differ. Return the comparison, or None if they cannot both be seen."""
    own = await pair.model.inspector.weights(UNALTERED)
    expected = own and await pair.reference.inspector.weights(UNALTERED)
    if not (
        own and expected and (found := await asyncio.to_thread(compare_weights, expected, own))
    ):
        return None
    rope = pair.reference.facts.metadata.get("rope_parameters")
    is_llama3 = isinstance(rope, dict) and rope.get("rope_type") == "llama3"
    if changed := found.having(Match.CHANGED):
        what = await _other_weights(pair, own, found)
        pair.find(what, _listing("The tensors that differ by more than rounding", changed))
    elif wrong := found.having(Match.NOT_INTERLEAVED):
        pair.find(
            f"The rows of the query and key weights in {pair.it} are not in the order that "
            "llama.cpp needs for RoPE. Convert it again, with llama.cpp's own "
            "convert_hf_to_gguf.py.",
            table(
                f"The first of {len(wrong):,} tensors",
                [("name",), *((each.name,) for each in wrong[:_MOST_LISTED])],
            ),
        )
    elif wrong := found.damaged:
        more = f" and {len(wrong) - 1:,} more" if len(wrong) > 1 else ""
        pair.find(
            f"{pair.it} has other weights than {pair.original} in `{wrong[0].name}`{more}, so the "
            "file is damaged or was edited. Export it again.",
            _listing("The tensors that are unlike the reference's", wrong),
        )
    elif is_llama3 and own.aliases and "rope_freqs.weight" not in own.tensors:
        pair.find(
            f"{pair.it} lacks `rope_freqs.weight`, which holds Llama 3's RoPE scaling, so it "
            "reads long texts wrongly. Convert it again, with the newest llama.cpp."
        )
    elif _scales_rope_alone(rope, own):
        pair.find(
            f"{pair.it} scales RoPE by a tensor, `rope_freqs.weight`, and {pair.original} does "
            "not. Convert it again, from the reference's own config.json."
        )
    return found


def _scales_rope_alone(rope: object, own: Weights) -> bool:
    factors = own.tensors.get("rope_freqs.weight")
    is_plain = isinstance(rope, dict) and rope.get("rope_type") == "default"
    return bool(is_plain and factors and (factors.rows[0] != 1).any())


async def _other_weights(pair: Pair, own: Weights, found: WeightComparison) -> str:
    if pair.reference.facts.adapters and (
        base := await pair.reference.inspector.weights(_BASE_ALONE)
    ):
        plain = await asyncio.to_thread(compare_weights, base, own)
        if plain and not plain.having(Match.CHANGED):
            return _not_merged(pair)
    return describe_changes(found, pair.it, pair.original, bool(pair.model.facts.adapters))


def describe_changes(found: WeightComparison, it: str, original: str, has_adapter: bool) -> str:
    """Return what it means that some tensors were changed, and what to do."""
    changed, unrelated = found.having(Match.CHANGED), found.having(Match.UNRELATED)
    of_all = f"of {format_count(len(found.tensors), 'tensor')}"
    what = f"{it} has other weights than {original}: "
    if 2 * len(unrelated) > len(found.tensors):
        return (
            f"{what}{len(unrelated):,} {of_all} bear no likeness, and {len(changed):,} more "
            "differ. It is another model, so check which one was exported."
        )
    what += f"{len(changed):,} {of_all} differ by more than rounding"
    what += f", and {len(unrelated):,} more could not be matched" if unrelated else ""
    if has_adapter:
        return f"{what}, with its adapter applied. Check that it is the adapter that was meant."
    kinds = Counter(each.kind for each in changed)
    if all(re.search("embd|embed|lm_head|^output$", kind) for kind in kinds):
        rest = f"{len(unrelated):,} other tensors could not be matched"
        return (
            f"{it} has other embeddings than {original}, in `{changed[0].name}`, and "
            f"{rest if unrelated else 'its other weights agree'}. If tokens were added or trained, "
            "export their embeddings too."
        )
    if not any(re.search("norm|embd|embed|ln_", kind) for kind in kinds):
        return (
            f"{what}, all in {', '.join(sorted(kinds))}. So an adapter was merged into only one of "
            "them: merge it, and export that model."
        )
    return f"{what}. It is another checkpoint or fine-tune, so check which one was exported."


def _not_merged(pair: Pair) -> str:
    return (
        f"{pair.it} is the base model: the adapter was not merged into it. Call "
        "`merge_and_unload()`, save the result, and export that."
    )


def _listing(title: str, tensors: Sequence[TensorMatch]) -> Exhibit:
    worst = sorted(tensors, key=lambda each: -each.error)[:_MOST_LISTED]
    rows = [(each.name, percent(each.error, 2) if each.error < 1 else ">100%") for each in worst]
    return table(title, [("tensor", "difference"), *rows])


async def _explain(
    pair: Pair, reading: Reading, measure: Measure, weights: WeightComparison | None
) -> None:
    """Decide what the divergence is due to, if the metadata and the weights show nothing."""
    reference, facts = pair.reference.facts, pair.model.facts
    most = most_rounding(_bits(pair, weights))
    is_large, kl = measure.mean > most, format_kl(measure.mean)
    may_alter = reference.runtime.is_local
    if may_alter and reference.adapters and not weights:
        base = await reading.measure(_BASE_ALONE)
        if await is_closer(reading, measure, _BASE_ALONE, base, "the adapter was not merged"):
            rows = [("with its adapter", kl), ("without it", format_kl(base.mean))]
            return pair.find(
                _not_merged(pair), table("The mean KL", [("from the reference", ""), *rows])
            )
    has_rope = Quantity.ROPE_BASE in reference.architecture
    is_rope_stated = has_rope and Quantity.ROPE_BASE in facts.architecture
    is_in_the_config = is_large and _other_settings(pair)
    if may_alter and has_rope and (is_large or not is_rope_stated) and not is_in_the_config:
        await try_other_ropes(pair, reading, measure)
    if pair.result.findings:
        return None
    is_seen = weights and not weights.having(Match.UNRELATED)
    if is_large:
        return _report_unexplained(pair, measure, weights, most)
    if (
        not (is_seen and (may_alter or is_rope_stated))
        and measure.mean > _TOO_SMALL_TO_HIDE_A_FAULT
    ):
        raise CannotCheckError(
            f"The mean KL is {kl}. A quantisation can explain that, but so can other weights, and "
            "they cannot be seen here. Verify the file itself, and then the server against the "
            "file."
        )
    is_rounded = is_seen and weights and not weights.having(Match.CHANGED)
    seen = "The weights differ only by rounding" if is_rounded else "It is within rounding"
    if weights and weights.is_identical:
        seen = "The weights are the same"
    kl = "at least " * measure.is_lower_bound + kl
    pair.result.summary = f"{seen}. The mean KL is {kl}, over {len(measure.kl):,} tokens."
    if not is_seen:
        pair.note("The weights were not compared, so a change smaller than this KL would not show.")
    return None


def _bits(pair: Pair, weights: WeightComparison | None) -> float | None:
    """Return the precision whose rounding can come between the two models."""
    both = (pair.reference, pair.model)
    stated = [each.facts.bits for each in both]
    if weights is None:
        bits = None if None in stated else min(filter(None, stated))
    else:  # the same quantised weights still round their products differently
        bits = max(weights.bits, 8) if weights.is_identical else weights.bits
    # Every runtime but transformers keeps its cache in 16 bits.
    is_exact = all(each.runtime is Runtime.CHECKPOINT for each in both)
    return bits if bits is None or is_exact else min(bits, 16)


def _other_settings(pair: Pair) -> list[str]:
    """Return the keys of the architecture that differ, if both models are in one format."""
    old, new = pair.reference.facts.metadata, pair.model.facts.metadata
    return [key for key, value in old.items() if new.get(key, value) != value]


def _report_unexplained(
    pair: Pair, measure: Measure, weights: WeightComparison | None, most: float
) -> None:
    old, new = pair.reference.facts, pair.model.facts
    what = (
        f"On the same tokens, {pair.it} is further from {pair.original} than rounding explains "
        f"(mean KL {format_kl(measure.mean)})"
    )
    unrelated = weights.having(Match.UNRELATED) if weights else []
    if keys := _other_settings(pair):
        right, own = (quote(str(each.metadata[keys[0]])) for each in (old, new))
        fix = cure(Fault.METADATA, pair.model.runtime, keys[0], right)
        pair.find(f"{what}: its `{keys[0]}` is {own}, and not {right}. {fix}")
    elif unrelated:
        pair.find(
            f"{what}: it has other weights, such as `{unrelated[0].name}`. Check which model was "
            "exported.",
            _listing("The tensors that are unlike the reference's", unrelated),
        )
    elif new.adapters and not old.adapters:
        pair.find(
            f"{what}: it applies the adapter {quote(new.adapters[0])}. Leave that out, or give "
            "the reference the same."
        )
    elif measure.growth > _GROWING and not (old.runtime.is_local and weights):
        fix = cure(Fault.ROPE_BASE, pair.model.runtime)
        pair.find(
            f"{what}, and more so along the text, as with a wrong RoPE or a quantised cache. {fix}"
        )
    elif weights:
        pair.find(
            f"{what}, though the samples of its weights agree. "
            f"{cure(Fault.ARITHMETIC, pair.model.runtime)}"
        )
    else:
        pair.find(
            f"{what}, all along the text, as with other weights. Check which model it has loaded."
        )
