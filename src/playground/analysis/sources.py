"""Divides a prompt into the sources that `why` tests, and removes some of them.

A source is a token, word, sentence, line, paragraph or message of the prompt, one of its tools,
an image, or a region of an image.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import structs

from playground.core.attribution import REGIONS, Cut, Source, Unit
from playground.core.messages import ImagePart, Message, RefusalPart, TextPart, ToolResultPart
from playground.core.request import BaseRequest, SomeRequest
from playground.core.request_record import PromptCut
from playground.core.tools import named_tool

_GONE = TextPart("")
_CUTTABLE = (TextPart, ToolResultPart, RefusalPart)


def sources_of(request: BaseRequest, unit: Unit, tokens: Sequence[str] = ()) -> list[Source]:
    """Return the sources in the prompt's order, where the tools follow the system prompt.

    To split by token, `tokens` has the texts of those of the whole prompt, with its template.
    """
    from playground.analysis.segmenting import TokenFinder, segments

    images = _images(request)
    if unit is Unit.REGION:
        return [structs.replace(each, region=at) for each in images for at in range(len(REGIONS))]
    split = TokenFinder(tokens).spans if unit is Unit.TOKEN else partial(segments, unit=unit)
    sources = [
        Source(number, place, *span)
        for number, message in enumerate(request.messages)
        for place, part in enumerate(message.parts)
        if isinstance(part, _CUTTABLE)
        for span in split(part.text)
    ]
    # A message's images come before its text, so that its question is still the last source.
    sources = sorted([*images, *sources], key=lambda source: source.message)
    opening = sum(source.message == 0 for source in sources) if request.system else 0
    sources[opening:opening] = (Source(tool=tool.name) for tool in request.tools)
    return sources


def _images(request: BaseRequest) -> list[Source]:
    return [
        Source(number, place, is_image=True)
        for number, message in enumerate(request.messages)
        for place, part in enumerate(message.parts)
        if isinstance(part, ImagePart)
    ]


def sentence_starts(request: BaseRequest, sources: Sequence[Source]) -> list[int]:
    """Return the number of the first of some finer sources in each sentence."""
    begun = sorted((s.message, s.part, s.start) for s in sources_of(request, Unit.SENTENCE))
    # A token may begin with the space that ends the sentence before.
    own = [
        s if s.tool or s.is_image else bisect_right(begun, (s.message, s.part, s.end - 1))
        for s in sources
    ]
    return [at for at in range(len(own)) if not at or own[at] != own[at - 1]]


def still_read(request: BaseRequest, sources: Iterable[Source], cut: PromptCut) -> Iterator[Source]:
    """Yield what is left of each source in a prompt whose start was cut off."""
    for source in sources:
        if (
            source.tool
            or source.message > cut.messages
            or (message := request.messages[source.message]).role == "system"
        ):
            yield source
        elif source.message == cut.messages and source.is_image:
            yield from [source] * (not cut.characters)
        elif source.message == cut.messages:
            before = len(Message(message.role, (*message.parts[: source.part], TextPart(""))).text)
            left = structs.replace(source, start=max(source.start, cut.characters - before))
            if text_of(request, left).strip():
                yield left


def joined(sources: Sequence[Source], group: Cut) -> Source:
    """Return a run of sources in one part as a single source."""
    return structs.replace(sources[group[0]], end=sources[group[-1]].end)


def spans_of(sources: Sequence[Source], cut: Cut) -> list[Source]:
    """Return the spans that a cut removes. Adjacent sources merge, with the whitespace between."""
    runs: list[Cut] = []
    for at in cut:
        if runs and runs[-1][-1] == at - 1 and in_one_part(sources[at - 1], sources[at]):
            runs[-1] = runs[-1][0], at
        else:
            runs.append((at,))
    return [joined(sources, run) for run in runs]


def in_one_part(one: Source, other: Source) -> bool:
    return not (one.tool or one.is_image) and (one.message, one.part) == (other.message, other.part)


def text_of(request: BaseRequest, source: Source) -> str:
    if source.tool:
        tool = next(tool for tool in request.tools if tool.name == source.tool)
        return ": ".join(filter(None, [tool.name, tool.description]))
    if source.is_image:
        images = [(each.message, each.part) for each in _images(request)]
        number = images.index((source.message, source.part)) + 1
        name = f"image {number}" if len(images) > 1 else "the image"
        return name if source.region is None else f"the {REGIONS[source.region]} of {name}"
    return request.messages[source.message].parts[source.part].text[source.start : source.end]


def without(request: SomeRequest, spans: Iterable[Source]) -> SomeRequest:
    """Return the request without these spans, which must be in order. An emptied message stays."""
    by_part, tools = defaultdict(list), set()
    for span in spans:
        if span.tool:
            tools.add(span.tool)
        else:
            by_part[span.message, span.part].append(span)
    messages = list(request.messages)
    for (number, place), own in by_part.items():
        parts: list[Any] = list(messages[number].parts)
        if own[0].is_image:
            messages[number] = Message(
                messages[number].role,
                (*parts[:place], _hidden(parts[place], own), *parts[place + 1 :]),
            )
            continue
        text = parts[place].text
        starts, ends = [0, *(span.end for span in own)], [*(span.start for span in own), len(text)]
        kept = "".join(text[start:end] for start, end in zip(starts, ends, strict=True))
        parts[place] = structs.replace(parts[place], text=kept)
        messages[number] = Message(messages[number].role, tuple(parts))
    for number in {number for (number, _), own in by_part.items() if own[0].is_image}:
        kept_parts = tuple(part for part in messages[number].parts if part is not _GONE)
        messages[number] = Message(messages[number].role, kept_parts or (_GONE,))
    left = tuple(tool for tool in request.tools if tool.name not in tools)
    choice = request.tool_choice if left and named_tool(request.tool_choice) not in tools else ""
    return replace(request, messages=tuple(messages), tools=left, tool_choice=choice)


def _hidden(image: ImagePart, sources: Sequence[Source]) -> ImagePart | TextPart:
    if sources[0].region is None:
        return _GONE
    from playground.analysis.pictures import covered

    return covered(image, (each.box for each in sources))


def check_sources(request: BaseRequest, sources: Iterable[Source]) -> None:
    """Raise `ValueError` if a source that was read from a file does not lie within this request."""
    for source in sources:
        if source.tool:
            fits = any(tool.name == source.tool for tool in request.tools)
        elif source.is_image:
            fits = structs.replace(source, region=None) in _images(request)
            fits = fits and 0 <= (source.region or 0) < len(REGIONS)
        else:
            exists = 0 <= source.message < len(request.messages)
            parts = request.messages[source.message].parts if exists else ()
            fits = 0 <= source.part < len(parts) and isinstance(parts[source.part], _CUTTABLE)
            fits = fits and 0 <= source.start < source.end <= len(parts[source.part].text)
        if not fits:
            raise ValueError("an attribution has a source that is not in its prompt")
