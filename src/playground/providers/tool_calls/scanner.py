"""Telling tool calls from the answer in a reply's text, as it grows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from playground.core.call_format import CallFormat
from playground.providers.tool_calls.arguments import JsonArguments, TaggedArguments
from playground.providers.tool_calls.patterns import (
    TAG,
    Pattern,
    closings,
    openings,
    pattern,
    whole_calls,
)

_BRACKETS = ("}", "]")


class Span(NamedTuple):
    written: str
    text: str
    """What it adds to the answer, or to the call's arguments."""
    call: int | None = None
    """The call that it belongs to, counted from 0, or None for the answer."""


class CallScanner:
    """Divides text into spans. How the text was cut into pieces changes none of its parts.

    A call begins once its whole opening has come, the name included. Anything less stays text.
    """

    def __init__(self, form: CallFormat, answer_length: int = 0) -> None:
        """`answer_length` is how much of the text is known to be the answer, whatever it says."""
        self.names: list[str] = []
        """The tool of each call so far."""
        self._form = form
        self._odd = "".join(sorted({*re.sub(r"[\w\s]", "", "".join(t.name for t in form.tools))}))
        self._wholes = self._patterns(whole_calls(form))
        self._first = self._patterns(openings(form.opening)) + self._wholes
        if form.after_reasoning:  # the header of a new message, where the call has its own
            self._first += self._patterns(form.after_reasoning + x for x in openings(form.opening))
        # Without a tag, an opening could be any JSON, so it counts only where no text came before.
        self._anywhere = [each for each in self._first if TAG.search(each.frame)]
        later = openings(form.next_opening) if form.next_opening else [f";{form.opening}"]
        self._later = self._patterns(later) + self._first
        self._end_tags = [piece for piece in closings(form) if TAG.fullmatch(piece)]
        self._closings: list[Pattern] = []
        self._arguments: JsonArguments | TaggedArguments | None = None
        self._answer_left = answer_length
        self._step = self._at_start
        self._pending = ""
        self._ended = False
        self._spans: list[Span] = []

    @property
    def in_arguments(self) -> bool:
        return self._arguments is not None

    def feed(self, text: str) -> list[Span]:
        """Take more text, and return the spans that are now decided."""
        self._pending += text
        while self._pending and self._step():
            pass
        spans, self._spans = self._spans, []
        return spans

    def finish(self) -> list[Span]:
        """Return the rest, now that no more text will come."""
        self._ended = True
        return self.feed("")

    # Each step returns False if it can decide nothing until more text comes.

    def _at_start(self) -> bool:
        if known := self._pending[: self._answer_left]:
            self._answer_left -= len(known)
            self._take(len(known), known, in_call=False)
            return True
        if self._open_call(self._first):
            return True
        if self._may_match(self._first):
            return False
        self._step = self._in_answer
        return True

    def _in_answer(self) -> bool:
        text = self._pending
        starts = (text.find(each.frame[0]) for each in self._anywhere)
        start = min((at for at in starts if at >= 0), default=len(text))
        length = len(text[:start].rstrip())  # the blank space before a call is part of its frame
        if not length:
            if self._open_call(self._anywhere):
                return True
            if self._may_match(self._anywhere):
                return False
        self._take(length or 1, text[: length or 1], in_call=False)
        return True

    def _in_arguments(self) -> bool:
        assert self._arguments
        pieces = self._arguments.read(self._pending, self._ended)
        for written, text in pieces:
            self._take(len(written), text)
        if self._arguments.done:
            self._arguments, self._step = None, self._after_call
            return True
        return bool(pieces)

    def _after_call(self) -> bool:
        if space := len(self._pending) - len(self._pending.lstrip()):
            self._take(space)
            return True
        if self._open_call(self._later):
            return True
        if self._may_match(self._later):
            return False
        for closing in self._closings:
            if match := closing.match(self._pending):
                self._take(match.end())
                if closing.frame not in _BRACKETS:  # small models write one too many
                    self._closings.remove(closing)
                return True
        if self._may_match(self._closings):
            return False
        if self._ended and any(each.may_match(self._pending) for each in self._closings):
            self._take(len(self._pending))
        self._step = self._in_answer
        return True

    def _open_call(self, candidates: Sequence[Pattern]) -> bool:
        matches = (each.match(self._pending) for each in candidates)
        opening, match = next(
            (pair for pair in zip(candidates, matches, strict=True) if pair[1]), (None, None)
        )
        if not match:
            return False
        self.names.append(match["name"])
        self._closings = self._patterns(closings(self._form))
        if opening in self._wholes:
            arguments = match.groupdict().get("arguments")
            start, end = match.span("arguments") if arguments else (match.end("name"),) * 2
            self._take(start)
            self._take(end - start, arguments or "{}")
            self._take(match.end() - end)
            self._step = self._after_call
            return True
        self._take(match.end())
        if self._form.tags:
            schemas = (tool.parameters for tool in self._form.tools if tool.name == match["name"])
            self._arguments = TaggedArguments(self._form.tags, next(schemas, {}))
        else:
            self._arguments = JsonArguments(self._end_tags)
        self._step = self._in_arguments
        return True

    def _may_match(self, candidates: Sequence[Pattern]) -> bool:
        return not self._ended and any(each.may_match(self._pending) for each in candidates)

    def _take(self, length: int, text: str = "", in_call: bool = True) -> None:
        written, self._pending = self._pending[:length], self._pending[length:]
        self._spans.append(Span(written, text, len(self.names) - 1 if in_call else None))

    def _patterns(self, frames: Iterable[str]) -> list[Pattern]:
        return [pattern(frame, self._odd) for frame in frames]


def read_calls(form: CallFormat, text: str) -> tuple[str, list[tuple[str, str]]]:
    """Return the answer in a whole text, and each call's name and arguments."""
    scanner = CallScanner(form)
    return divide(scanner.feed(text) + scanner.finish(), scanner.names)


def divide(spans: Iterable[Span], names: Sequence[str]) -> tuple[str, list[tuple[str, str]]]:
    """Return the answer that some spans spell, and each call's name and arguments."""
    texts: defaultdict[int | None, list[str]] = defaultdict(list)
    for span in spans:
        texts[span.call].append(span.text)
    return "".join(texts[None]), [(name, "".join(texts[call])) for call, name in enumerate(names)]
