"""Divides a prompt into the sources that `why` tests, and removes some of them.

A source is a token, word, sentence, line, paragraph or message of the prompt, or one of its tools.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from msgspec import structs

from playground.core.attribution import Cut, Source, Unit
from playground.core.messages import Message, RefusalPart, TextPart, ToolResultPart
from playground.core.request import BaseRequest
from playground.core.request_record import PromptCut
from playground.core.tools import named_tool

SomeRequest = TypeVar("SomeRequest", bound=BaseRequest)
_CUTTABLE = (TextPart, ToolResultPart, RefusalPart)


def sources_of(request: BaseRequest, unit: Unit, tokens: Sequence[str] = ()) -> list[Source]:
    """Return the sources in the prompt's order, where the tools follow the system prompt.

    To split by token, `tokens` has the texts of those of the whole prompt, with its template.
    """
    from playground.analysis.segmenting import TokenFinder, segments

    split = TokenFinder(tokens).spans if unit is Unit.TOKEN else partial(segments, unit=unit)
    sources = [
        Source(number, place, *span)
        for number, message in enumerate(request.messages)
        for place, part in enumerate(message.parts)
        if isinstance(part, _CUTTABLE)
        for span in split(part.text)
    ]
    opening = sum(source.message == 0 for source in sources) if request.system else 0
    sources[opening:opening] = (Source(tool=tool.name) for tool in request.tools)
    return sources


def sentence_starts(request: BaseRequest, sources: Sequence[Source]) -> list[int]:
    """Return the number of the first of some finer sources in each sentence."""
    begun = sorted((s.message, s.part, s.start) for s in sources_of(request, Unit.SENTENCE))
    # A token may begin with the space that ends the sentence before.
    own = [s.tool or bisect_right(begun, (s.message, s.part, s.end - 1)) for s in sources]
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
    return not one.tool and (one.message, one.part) == (other.message, other.part)


def text_of(request: BaseRequest, source: Source) -> str:
    if source.tool:
        tool = next(tool for tool in request.tools if tool.name == source.tool)
        return ": ".join(filter(None, [tool.name, tool.description]))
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
        text = parts[place].text
        starts, ends = [0, *(span.end for span in own)], [*(span.start for span in own), len(text)]
        kept = "".join(text[start:end] for start, end in zip(starts, ends, strict=True))
        parts[place] = structs.replace(parts[place], text=kept)
        messages[number] = Message(messages[number].role, tuple(parts))
    left = tuple(tool for tool in request.tools if tool.name not in tools)
    choice = request.tool_choice if left and named_tool(request.tool_choice) not in tools else ""
    return replace(request, messages=tuple(messages), tools=left, tool_choice=choice)


def check_sources(request: BaseRequest, sources: Iterable[Source]) -> None:
    """Raise `ValueError` if a source that was read from a file does not lie within this request."""
    for source in sources:
        if source.tool:
            fits = any(tool.name == source.tool for tool in request.tools)
        else:
            exists = 0 <= source.message < len(request.messages)
            parts = request.messages[source.message].parts if exists else ()
            fits = 0 <= source.part < len(parts) and isinstance(parts[source.part], _CUTTABLE)
            fits = fits and 0 <= source.start < source.end <= len(parts[source.part].text)
        if not fits:
            raise ValueError("an attribution has a source that is not in its prompt")
