"""Choosing which sources to cut next, and reading what the cuts show."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from playground.analysis.sources import in_one_part
from playground.core.attribution import Attribution, Cut, Source

MOST_ONE_BY_ONE = 64
"""With more sources than this, groups of them are measured first."""
_FIRST_GROUPS, _SPLIT_INTO, _REFINED = 16, 6, 3
_MOST_REFINING = 96
_MOST_TOGETHER, _MOST_SEARCHED = 4, 256
# In nats: an effect too small to look into, and a gap too large to be the model's noise.
SLIGHT, _TELLING = 0.1, 3.0


class Overlap(NamedTuple):
    """The context matters much more than its sources add up to, so some stand in for others."""

    whole: float
    apart: float


def first_groups(sources: Sequence[Source], exhaustive: bool) -> list[Cut]:
    """Return runs of sources, each within one part of a message unless that makes too many."""
    if exhaustive or len(sources) <= MOST_ONE_BY_ONE:
        return [(at,) for at in range(len(sources))]
    size, last = len(sources) / _FIRST_GROUPS, sources[-1]
    groups = _runs(sources, size, in_one_part)
    if len(groups) > 2 * _FIRST_GROUPS:  # the last part, usually the question, stays separate
        groups = _runs(sources, size, lambda a, b: in_one_part(a, last) == in_one_part(b, last))
    return groups


def first_fine_groups(sources: Sequence[Source], sentences: Sequence[int]) -> list[Cut]:
    """Return the runs of words or tokens that make up sentences, or runs of sentences."""
    edges = [*sentences, len(sources)]
    groups = first_groups([sources[at] for at in sentences], False)
    return [tuple(range(edges[group[0]], edges[group[-1] + 1])) for group in groups]


def _runs(
    sources: Sequence[Source], size: float, may_join: Callable[[Source, Source], bool]
) -> list[Cut]:
    groups: list[list[int]] = []
    for at, source in enumerate(sources):
        if groups and len(groups[-1]) < size and may_join(sources[at - 1], source):
            groups[-1].append(at)
        else:
            groups.append([at])
    return [tuple(group) for group in groups]


def split_group(attribution: Attribution, group: Cut) -> None:
    """Split a group between its sentences, if it has several, or else between its sources."""
    starts = [at - group[0] for at in attribution.sentences if group[0] < at <= group[-1]]
    edges = [0, *starts] if starts else [*range(len(group))]
    edges = [*edges[:: math.ceil(len(edges) / _SPLIT_INTO)], len(group)]
    at = attribution.groups.index(group)
    attribution.groups[at : at + 1] = (group[start:end] for start, end in pairwise(edges))


def context_of(attribution: Attribution) -> Cut:
    """Return every source but the last, which is usually the question, if there are several."""
    has_context = len(attribution.sources) > 2 and attribution.by.ends_with_the_question
    return tuple(range(len(attribution.sources) - 1)) if has_context else ()


def unmeasured(attribution: Attribution, cuts: Sequence[Cut]) -> list[Cut]:
    done = {each.cut for each in attribution.ablations}
    return [cut for cut in dict.fromkeys(cuts) if cut and cut not in done]


def most_cuts(attribution: Attribution) -> int:
    """Return the most cuts that `rounds` can ask for, leaving out its search."""
    first = unmeasured(attribution, [*attribution.groups, context_of(attribution)])
    return len(first) + min(_MOST_REFINING, sum(2 * len(g) - 2 for g in attribution.groups))


def can_search(attribution: Attribution) -> bool:
    return 2 < len(attribution.groups) <= _MOST_SEARCHED and attribution.by.ends_with_the_question


def most_searched(attribution: Attribution) -> int:
    return len(attribution.groups) + _MOST_TOGETHER


def rounds(attribution: Attribution, searches: bool) -> Iterator[list[Cut]]:
    """Yield cuts to measure. Each round depends on the measurements of those before it."""
    yield unmeasured(attribution, [*attribution.groups, context_of(attribution)])
    for _ in range(_MOST_REFINING // (_REFINED * _SPLIT_INTO)):
        if not (coarse := [group for group in _strongest(attribution) if len(group) > 1]):
            break
        for group in coarse:
            split_group(attribution, group)
        yield unmeasured(attribution, attribution.groups)
    if searches and can_search(attribution) and overlap(attribution, attribution.span):
        yield from search(attribution, attribution.span)


def search(attribution: Attribution, span: range | None) -> Iterator[list[Cut]]:
    """Find sources that stand in for each other: keep each alone, then cut the best together."""
    context = context_of(attribution)
    groups = [tuple(at for at in group if at < len(context)) for group in attribution.groups]
    alone = {g: context[: g[0]] + context[g[-1] + 1 :] for g in groups if g}
    yield unmeasured(attribution, [*alone.values()])
    effects = attribution.effects(span)
    best = sorted(alone, key=lambda group: effects.get(alone[group]) or 0)[:_MOST_TOGETHER]
    for together in [*accumulate(best)][1:]:
        yield unmeasured(attribution, [cut := tuple(sorted(together))])
        effects = attribution.effects(span)
        if (effects.get(cut) or 0) > (effects.get(context) or 0) / 2:
            note_together(attribution, cut)
            return


def note_together(attribution: Attribution, cut: Cut) -> None:
    if cut not in (*attribution.together, *attribution.groups):
        attribution.together.append(cut)


def overlap(attribution: Attribution, span: range | None) -> Overlap | None:
    effects, context = attribution.effects(span), context_of(attribution)
    own = [effects.get(group) for group in attribution.groups if group[0] < len(context)]
    if (whole := effects.get(context)) is None or None in own:
        return None
    apart = sum(filter(None, own), 0.0)
    # Small effects of both signs cancel, and so must not pass for an overlap.
    explained = max([apart, *filter(None, own)])
    return Overlap(whole, apart) if whole - explained > max(_TELLING, explained) else None


def _strongest(attribution: Attribution) -> list[Cut]:
    """Return the groups that move the selection most, or else the reply or any one token of it."""
    span = attribution.span
    strengths = {cut: abs(effect or 0) for cut, effect in attribution.effects(span).items()}
    for each in () if span else attribution.ablations:
        pairs = zip(attribution.tokens, each.logprobs, strict=True)
        drops = [
            t.logprob - rest for t, rest in pairs if t.logprob is not None and rest is not None
        ]
        strengths[each.cut] = max([abs(sum(drops)), *map(abs, drops)])
    telling = [group for group in attribution.groups if strengths.get(group, 0) > SLIGHT]
    return sorted(telling, key=strengths.__getitem__, reverse=True)[:_REFINED]
