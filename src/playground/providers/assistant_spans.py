"""Finds what the assistant writes in a conversation that a chat template has rendered whole.

A template with `{% generation %}` marks says so itself. In any other, the text around each turn is
found by rendering stand-ins for everyone else's messages. Nothing is specific to a model.
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from playground.core.text import shared_length
from playground.providers.chat_renderer import MARK_END, MARK_START

Chat: TypeAlias = Sequence[dict[str, Any]]
Span: TypeAlias = tuple[int, int]
Render: TypeAlias = Callable[[Chat, bool], str]
"""Renders a conversation, with a generation prompt or without."""

_STAND_IN = re.compile(r"Qx7Stand(\d+)In")
_UNIT = re.compile(r"<[^<>\s]{1,40}>|\w+|.", re.DOTALL)
_OF_REASONING = re.compile(r"think|thought|channel|reason", re.IGNORECASE)
_DEPENDS = "the template's own text depends on what a message says"
_ANSWER = "Qx7Answer"


class NoMaskError(Exception):
    """What is trained cannot be known. The message is a clause that says why."""


def text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def marked_spans(marked: str, text: str) -> list[Span]:
    """Return the spans of `text` that its marked rendering has between its marks."""
    spans, starts, length = [], [], 0
    for piece in re.split(f"([{MARK_START}{MARK_END}])", marked):
        if piece == MARK_START:
            starts.append(length)
        elif piece == MARK_END and starts:
            spans.append((starts.pop(), length))
        elif text.startswith(piece, length):
            length += len(piece)
        else:
            raise NoMaskError("the template changes the text between its generation marks")
    return sorted(spans)


class TurnFinder:
    """Finds the assistant's turns under a template that has no marks."""

    def __init__(self, render: Render, ends: Collection[str], special: Collection[str]) -> None:
        """`ends` are the texts of the tokens that end a reply, and `special` of all such tokens."""
        self._render, self._ends, self._special = render, ends, special

    def spans(self, chat: Chat, text: str) -> list[Span]:
        """Return each assistant turn, from the end of its header to the end of its end token."""
        roles = [message["role"] for message in chat]
        turns = [at for at, role in enumerate(roles) if role == "assistant"]
        if any(not at or roles[at - 1] == "assistant" for at in turns):
            raise NoMaskError("it begins with the assistant, or has two of its messages in a row")
        # A system prompt stays, since a template may look for switches in it.
        anchors = {at + side for at in turns for side in (-1, 1)} & {*range(len(chat))}
        skeleton = [_stand_in(each, at) if at in anchors else each for at, each in enumerate(chat)]
        gaps = _gaps(self._render(skeleton, False), chat, text)
        spans = []
        for at in turns:
            if at - 1 not in gaps or (at + 1 < len(chat) and at + 1 not in gaps):
                raise NoMaskError("the template leaves out a message beside the assistant's")
            start, end = gaps[at - 1]
            header = _STAND_IN.split(self._render(skeleton[:at], True))[-1]
            start += _header_length(header, text[start:end])
            spans.append((start, start + self._turn_length(text[start:end], at == len(chat) - 1)))
        return spans

    def _turn_length(self, rest: str, is_last: bool) -> int:
        """Return how much of the text up to the next message is the assistant's."""
        closing = self._closings[is_last]
        closers = {*self._ends, *self._closer(closing)}
        if found := [(rest.find(each), len(each)) for each in closers if each in rest]:
            # Only a real end token can be trusted inside a turn. Any other may also end a thought.
            ends = [each for each in found if rest[each[0] : sum(each)] in self._ends]
            if ends:
                return sum(min(ends))
            return max(rest.rfind(each) + len(each) for each in closers if each in rest)
        if not rest.endswith(closing):
            raise NoMaskError("the template has no token that closes the assistant's turn")
        return len(rest) - len(closing)

    def _closer(self, closing: str) -> list[str]:
        return [
            each for each in self._special if each.strip() and closing.lstrip().startswith(each)
        ]

    @cached_property
    def _closings(self) -> tuple[str, str]:
        """What follows an answer up to the next message, and what follows the last answer."""
        answer = {"role": "assistant", "content": _ANSWER}
        chat = [_stand_in({"role": "user"}, 0), answer, _stand_in({"role": "user"}, 2), answer]
        _, middle, last = (self._render(chat, False) + _ANSWER * 2).split(_ANSWER)[:3]
        return _STAND_IN.split(middle)[0], last


def _stand_in(message: dict[str, Any], number: int) -> dict[str, Any]:
    text = f"Qx7Stand{number}In"
    is_list = isinstance(message.get("content"), list)
    return {**message, "content": [{"type": "text", "text": text}] if is_list else text}


def _gaps(skeleton: str, chat: Chat, text: str) -> dict[int, Span]:
    """Return where `text` has what follows each stand-in of `skeleton`, up to the next one."""
    first, *rest = _STAND_IN.split(skeleton)
    if not text.startswith(first):
        raise NoMaskError(_DEPENDS)
    gaps, at = {}, len(first)
    for number, literal in zip(map(int, rest[::2]), rest[1::2], strict=True):
        if number >= len(chat):
            raise NoMaskError("a message has the text of a stand-in")
        own = text_of(chat[number])
        forms = (own, own.strip(), own.lstrip(), own.rstrip(), *_as_json(own))
        starts = (at + len(form) for form in forms if text.startswith(form + literal, at))
        # The template may have rewritten the message, as when it parses a tool's result.
        if (start := next(starts, -1 if literal in own else text.find(literal, at))) < 0:
            raise NoMaskError(_DEPENDS)
        gaps[number] = start, (at := start + len(literal))
    if at != len(text):
        raise NoMaskError(_DEPENDS)
    return gaps


def _as_json(text: str) -> list[str]:
    return [json.dumps(text, ensure_ascii=escaped)[1:-1] for escaped in (False, True)]


def _header_length(header: str, gap: str) -> int:
    """Return how much of a generation prompt's ending a finished turn begins with.

    The prompt may go on to open a thought that the finished turn does not have.
    """
    if gap.startswith(header):
        return len(header)
    units = _UNIT.findall(header)
    shared = "".join(units[: shared_length(units, _UNIT.findall(gap[: len(header) + 50]))])
    if (rest := header[len(shared) :]).strip() and not _OF_REASONING.search(rest):
        raise NoMaskError("the template begins a finished turn unlike one that it asks for")
    return len(shared)
