"""An attribution as JSON and in words. Scripts depend on the fields: add, but change none."""

import json
import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from playground.analysis.confidence import format_percent
from playground.analysis.sources import spans_of, text_of
from playground.core.attribution import Attribution, Cut, Source, Unit
from playground.core.conversation_tree import Turn
from playground.core.events import Status
from playground.core.messages import ToolCallPart
from playground.core.notices import texts_of
from playground.core.reply import Reply
from playground.core.request import BaseRequest, Mode
from playground.core.secrets import mask_keys
from playground.core.steering import vectors_in
from playground.core.text import excerpt, spell_out
from playground.core.token_place import ANSWER
from playground.reports.quantities import format_count
from playground.reports.summary import format_call
from playground.reports.tables import Table
from playground.runs.compare.document import compact_reply_json
from playground.runs.why.search import SLIGHT, context_of, overlap

Effects = Mapping[Cut, float | None]
_SHARES_OF_THE_LARGEST = (0.05, 0.15, 0.3, 0.5, 0.75)
_AROUND = 24
_MOST_LISTED, _EXCERPT, _EXCERPT_OF_SEVERAL = 12, 100, 24


class LaidOutPrompt(NamedTuple):
    text: str
    spans: list[tuple[int, int]]
    """Where each source is in `text`, without the white space that ends it."""


def why_json(turn: Turn) -> dict[str, Any]:
    """Return one result of `why`: a turn's last attribution, or the error that prevented it."""
    reply = turn.reply
    found = turn.attributions[-1] if turn.attributions else None
    unmeasured = Status.FAILED if reply.error else Status.CANCELLED
    own = found or Attribution(str(reply.model), Unit.SENTENCE, [], [], status=unmeasured)
    effects, places = (
        own.effects(own.span),
        {at: n for n, group in enumerate(own.groups) for at in group},
    )
    rival = own.rival_at(own.span)
    error = reply.error.message if reply.error else own.error
    return {
        "model": own.model,
        "label": reply.label or None,
        "written_by": None if reply.is_score else str(reply.model),
        "status": own.status.value,
        "error": error or None,
        "text": reply.text,
        "tool_calls": [{"name": call.name, "arguments": call.text} for call in reply.tool_calls],
        "finding": format_finding(reply.request, own) or None,
        "selected": own.span and {"start": own.span.start, "end": own.span.stop},
        "versus": rival and {"text": rival.text, "logprob": rival.logprob},
        "logprob": own.logprob(own.span),
        "tokens": [{"text": token.text, "logprob": token.logprob} for token in own.tokens],
        "sources": list(_sources_json(reply.request, own, effects)),
        "context_effect": effects.get(context_of(own)),
        "noise": own.noise(own.span),
        "overlap": overlap(own, own.span) is not None,
        "together": [
            {"sources": sorted({places[at] for at in cut}), "effect": effects.get(cut)}
            for cut in own.together
        ],
        "notices": texts_of(dict.fromkeys([*reply.notices, *own.notices])),
        "record": {
            "reply": json.loads(mask_keys(compact_reply_json(reply))),
            "attribution": json.loads(msgspec.json.encode(found)),
        },
    }


def _sources_json(
    request: BaseRequest, attribution: Attribution, effects: Effects
) -> Iterator[dict[str, Any]]:
    ablations = {each.cut: each.logprobs for each in attribution.ablations}
    for group in attribution.groups:
        spans = [_span_json(request, span) for span in spans_of(attribution.sources, group)]
        several = {"text": "\n".join(span["text"] for span in spans), "spans": spans}
        pairs = zip(attribution.tokens, ablations.get(group, ()), strict=False)
        yield {
            **spans[0],
            **(several if len(spans) > 1 else {}),
            "count": len(group),
            "effect": effects.get(group),
            "token_effects": [
                None if token.logprob is None or rest is None else token.logprob - rest
                for token, rest in pairs
            ],
        }


def _span_json(request: BaseRequest, source: Source) -> dict[str, Any]:
    place: dict[str, Any] = {"tool": source.tool}
    if not source.tool:
        place = {"message": source.message}
        if len(request.messages[source.message].parts) > 1:
            place["part"] = source.part
        place |= {"start": source.start, "end": source.end}
    if source.is_image:
        box = None if source.region is None else [round(each, 4) for each in source.box]
        place = {"message": source.message, "part": source.part, "image": True, "region": box}
    return place | {"text": text_of(request, source)}


def lay_out(request: BaseRequest, attribution: Attribution) -> LaidOutPrompt:
    """Return the prompt as one text, with each message after its role."""
    pieces, length, starts = [], 0, {}

    def write(text: str, key: object = None) -> None:
        nonlocal length
        starts[key], length = length, length + len(text)
        pieces.append(text)

    def write_tools() -> None:
        for source in filter(lambda source: source.tool, attribution.sources):
            write("tool: ")
            write(text_of(request, source), source.tool)
            write("\n")

    for number, message in enumerate(request.messages):
        if number == (1 if request.system else 0):
            write_tools()
        if request.mode is Mode.CHAT:
            write("tool result: " if message.role == "tool" else f"{message.role}: ")
        for each in filter(lambda s: s.is_image and s.message == number, attribution.sources):
            write(text_of(request, each), each)
            write("\n")
        for place, part in enumerate(message.parts):
            if Source(number, place, is_image=True) in starts:
                continue
            text = format_call(part) if isinstance(part, ToolCallPart) else part.text
            write(text or f"[{part.kind}]", (number, place))
            write("" if text.endswith("\n") else "\n")
    spans = []
    for each in attribution.sources:
        start = (
            starts[each if each.is_image else each.tool or (each.message, each.part)] + each.start
        )
        spans.append((start, start + len(text_of(request, each).rstrip())))
    return LaidOutPrompt("".join(pieces).removesuffix("\n"), spans)


def tinted_prompt(turn: Turn, attribution: Attribution) -> Iterator[tuple[str, int | None, str]]:
    """Yield pieces of the prompt, each with its step of the ramp and its effect, if a source."""
    (text, spans), effects = (
        lay_out(turn.reply.request, attribution),
        attribution.effects(attribution.span),
    )
    floors, done = step_floors(attribution, effects), 0
    for group in attribution.groups:
        start, end, effect = spans[group[0]][0], spans[group[-1]][1], effects.get(group)
        yield text[done:start], None, ""
        step = None if effect is None else effect_step(effect, floors)
        yield text[start:end], step, format_effect(effect)
        done = end
    yield text[done:], None, ""


def token_records(turn: Turn, attribution: Attribution) -> Iterator[dict[str, Any]]:
    """Yield a record for each token of the reply under each source, with its effect on that."""
    sources = _sources_json(turn.reply.request, attribution, {})
    for number, source in enumerate(sources):
        effects = source["token_effects"] or [None] * len(attribution.tokens)
        for at, (token, effect) in enumerate(zip(attribution.tokens, effects, strict=True)):
            own = {"at": at, "text": token.text, "logprob": token.logprob}
            yield own | {"source": number, "source_text": source["text"], "effect": effect}


def ranked(attribution: Attribution, effects: Effects) -> list[Cut]:
    """Return the sources and the joint cuts, with the largest effects first."""
    cuts = dict.fromkeys([*attribution.groups, *attribution.together])
    return sorted(cuts, key=lambda cut: (effects.get(cut) is None, -abs(effects.get(cut) or 0)))


def step_floors(attribution: Attribution, effects: Effects) -> list[float]:
    """Return the least effect of each tint. They follow the largest, unless all are slight."""
    largest = max([1, *(abs(effects.get(group) or 0) for group in attribution.groups)])
    return [share * largest for share in _SHARES_OF_THE_LARGEST]


def effect_step(effect: float, floors: list[float]) -> int:
    """Return an effect's step of the colour ramp, which is negative if it lowered the reply."""
    return bisect_right(floors, abs(effect)) * (1 if effect > 0 else -1)


def format_effect(effect: float | None) -> str:
    return "–" if effect is None else f"{round(effect, 2) + 0.0:+.2f}"


def format_chance(logprob: float | None, effect: float | None = 0) -> str:
    """Return the probability that is left once a source with this effect is cut."""
    if logprob is None or effect is None:
        return "–"
    return format_percent(max(math.exp(min(0, logprob - effect)), math.ulp(0)))


def format_without(attribution: Attribution, span: range | None, effect: float | None) -> str:
    """Return what is left without a source: the gap to any rival, or else the probability."""
    if attribution.rival_at(span):
        gap = attribution.gap(span)
        return format_effect(None if gap is None or effect is None else gap - effect)
    return format_chance(attribution.logprob(span), effect)


def format_selection(attribution: Attribution, span: range | None) -> str:
    if span is None:
        return "the reply"
    own = "".join(attribution.tokens[at].text for at in span)
    texts = [own, *(rival.text for rival in [attribution.rival_at(span)] if rival)]
    return " over ".join(f'"{excerpt(text, 40) or spell_out(text)}"' for text in texts)


def format_finding(request: BaseRequest, attribution: Attribution) -> str:
    """Return the source that does most for the selection, or nothing until all are measured."""
    span = attribution.span
    effects, what = attribution.effects(span), format_selection(attribution, span)
    known = {cut: effect for cut in attribution.groups if (effect := effects.get(cut)) is not None}
    if not 0 < len(known) == len(attribution.groups) or attribution.status is not Status.COMPLETED:
        return ""
    best = max(known, key=known.__getitem__)
    # That a reply depends on its question is no news, so the next is named if there is one.
    is_question = best == attribution.groups[-1] and attribution.by.ends_with_the_question
    is_question &= not attribution.sources[-1].is_image
    is_question &= request.messages[attribution.sources[-1].message].role == "user"
    least = max(SLIGHT, noise := attribution.noise(span))
    telling = [cut for cut in sorted(known, key=lambda cut: -known[cut]) if known[cut] > least]
    opening = "Apart from the question, " if is_question and len(telling) > 1 else ""
    verb = "favours" if attribution.rival_at(span) else "raises"
    if not telling:
        known = {cut: e for cut in attribution.together if (e := effects.get(cut)) and e > least}
        if not known:
            none = f"No one {attribution.unit} of the prompt {verb} {what} by more than"
            cause = " Less than that may be the model's rounding." * bool(noise)
            return f"{none} {round(least, 2)} nats.{cause}"
        telling = [max(known, key=known.__getitem__)]
    best, *others = telling[bool(opening) :]
    source = _format_source(request, attribution, best)
    figure = "the gap" if attribution.rival_at(span) else "its probability"
    now, then = (format_without(attribution, span, effect) for effect in (0, known[best]))
    fall = f"from {now} to {then}" if now != then else f"by {known[best]:.1f} nats"
    if best not in attribution.groups:
        alone = f"No one {attribution.unit} {verb} {what} much"
        return f"{alone}, but without {source} together, {figure} falls {fall}."
    claim = f"{source} {verb} {what} most: without it"
    if others and known[best] - known[others[0]] < noise:
        second = _format_source(request, attribution, others[0])
        claim = f"{source} {verb} {what} about as much as {second} does: without the first"
    sentence = f"{opening}{claim}, {figure} falls {fall}."
    return sentence[0].upper() + sentence[1:]


def _format_source(request: BaseRequest, attribution: Attribution, cut: Cut) -> str:
    first, (_, text) = attribution.sources[cut[0]], format_cut(request, attribution, cut)
    if len(cut) == 1 and (first.tool or first.is_image):
        return text if first.is_image else f"the tool {first.tool}"
    return f'"{excerpt(text, 80)}"'


def format_cut(request: BaseRequest, attribution: Attribution, cut: Cut) -> tuple[str, str]:
    """Return where a cut is, and its first words."""
    spans = spans_of(attribution.sources, cut)
    room = _EXCERPT if len(spans) == 1 else _EXCERPT_OF_SEVERAL
    text = " + ".join(excerpt(text_of(request, span), room) for span in spans[:_MOST_LISTED])
    if len(cut) > 1:
        return f"{len(cut):,} together", text
    if attribution.partial:
        return "prompt", text
    if attribution.by.is_fine and not (spans[0].tool or spans[0].is_image):
        text = _in_context(request, spans[0])
    role = "tool" if spans[0].tool else request.messages[spans[0].message].role
    return "result" if role == "tool" and not spans[0].tool else role, text


def _in_context(request: BaseRequest, source: Source) -> str:
    """Return a word or a token in brackets, between the words around it."""
    whole = request.messages[source.message].parts[source.part].text
    own = whole[source.start : source.end]
    start = source.start + len(own) - len(own.lstrip())
    end = start + len(own.strip())
    before = re.search(r"(\S+[^\S\n]*){0,3}\Z", whole[max(0, start - _AROUND) : start])
    after = re.match(r"([^\S\n]*\S+){0,2}", whole[end : end + _AROUND])
    return f"{before[0] if before else ''}[{excerpt(own, _EXCERPT)}]{after[0] if after else ''}"


def format_view(reply: Reply, attribution: Attribution) -> str:
    """Name the model that scored the reply, and the one that wrote it if that is another."""
    label = f" · {reply.label}" if reply.label else ""
    if reply.is_score or attribution.model == str(reply.model):
        return attribution.model + label
    return f"{attribution.model}'s view of a reply by {reply.model}{label}"


def format_overlap(attribution: Attribution, span: range | None) -> str:
    if (found := overlap(attribution, span)) is None:
        return ""
    has_tools = any(source.tool for source in attribution.sources)
    is_call = has_tools and any(token.section > ANSWER for token in attribution.tokens)
    example = "any one tool shows how to call them" if is_call else "when a fact is stated twice"
    return (
        f"The context as a whole gives {format_effect(found.whole)}, and its sources add up to "
        f"{format_effect(found.apart)}: some stand in for others, as {example}."
    )


def findings(attribution: Attribution) -> list[str]:
    stopped = attribution.status is Status.CANCELLED
    unfinished = "It was stopped before everything was measured." if stopped else attribution.error
    return [
        *filter(
            None, [unfinished, format_overlap(attribution, attribution.span), *attribution.notices]
        )
    ]


def ranking_table(reply: Reply, attribution: Attribution) -> Table:
    span = attribution.span
    effects, logprob = attribution.effects(span), attribution.logprob(span)
    cuts = ranked(attribution, effects)
    rows = [
        [
            format_effect(effects.get(cut)),
            format_without(attribution, span, effects.get(cut)),
            *format_cut(reply.request, attribution, cut),
        ]
        for cut in cuts[:_MOST_LISTED]
    ]
    if rest := cuts[_MOST_LISTED:]:
        rows.append(["", "", "", f"and {format_count(len(rest), 'weaker source')}"])
    figure = "" if logprob is None else f" · logprob {logprob:.2f} ({format_chance(logprob)})"
    if (gap := attribution.gap(span)) is not None:
        figure = f" · gap {format_effect(gap)}"
    chosen = f" · {format_selection(attribution, span)}" if span else ""
    steered = attribution.model == str(reply.model) and bool(vectors_in(reply.request.params))
    title = format_view(reply, attribution) + " · steered" * steered + chosen + figure
    source = "source" if attribution.partial else f"source, by {attribution.by}"
    return Table(title, ["effect", "without it", "in", source], rows, (2, 3))
