"""Matches a tool call's frame, the fixed text around its name and arguments, as text streams in."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import product

from playground.core.call_format import ARGUMENTS, ID, NAME, CallFormat
from playground.core.text import shared_length

TAG = re.compile(r"<[^<>\s\ue000-\ue002]+>|\[[A-Z_/]+\]")
_ATOM = re.compile(rf"{TAG.pattern}|\w+|\s|.")
_SPACE = r"\s{0,32}+"
_RECIPIENT = f"to=functions.{NAME}"


def atoms(text: str) -> list[str]:
    """Split text into tags, words and single characters."""
    return _ATOM.findall(text)


def shared_start(first: str, second: str) -> str:
    """Return the start that two texts share, without cutting a tag or a word."""
    own = atoms(first)
    return "".join(own[: shared_length(own, atoms(second))])


def shared_end(first: str, second: str) -> str:
    own = atoms(first)[::-1]
    return "".join(own[: shared_length(own, atoms(second)[::-1])][::-1])


class Pattern:
    """Matches part of a frame. Whitespace may differ, and a slot such as NAME matches any value."""

    def __init__(self, frame: str, name_characters: str = "") -> None:
        self.frame = frame.strip()
        pieces = [atom for atom in atoms(frame) if not atom.isspace()]
        word = rf"[\w./{re.escape(name_characters)}-]{{1,128}}+"
        steps: list[str] = []
        for at, atom in enumerate(pieces):
            steps.append(_SPACE)
            if atom == NAME:
                steps.append(word if NAME in pieces[:at] else f"(?P<name>{word})")
            elif atom == ID:
                steps.append(r"[\w.:-]{1,64}+")
            elif atom == ARGUMENTS:  # they run no further than the frame's last tag
                steps.append(rf"(?P<arguments>(?:(?!{re.escape(pieces[-1])}).)+?)")
            else:
                steps += map(re.escape, atom)
        if pieces[-1] in (NAME, ID):
            steps.append("(?=.)")  # only the next character shows that the slot has ended
        self._whole = re.compile("".join(steps), re.DOTALL)
        self._start = re.compile("".join(rf"(?:{step}|\Z)" for step in steps) + r"\Z", re.DOTALL)

    def match(self, text: str) -> re.Match[str] | None:
        return self._whole.match(text)

    def may_match(self, text: str) -> bool:
        """Return whether more text could still make a match."""
        return bool(self._start.match(text))


@lru_cache(maxsize=256)
def pattern(frame: str, name_characters: str = "") -> Pattern:
    return Pattern(frame, name_characters)


def openings(opening: str) -> list[str]:
    """Return a call's opening, and the variants of it that models are known to write."""
    found = [opening, re.sub(rf"\[\w+\]{ID}", "", opening)]
    for one, other in (('"arguments"', '"parameters"'), ('"parameters"', '"arguments"')):
        found.append(opening.replace(one, other))
    if opening.lstrip().startswith('{"'):
        found += [each.replace("{", '{"type": "function", ', 1) for each in found]
        found += [f"<|python_tag|>{each}" for each in found]
    if _RECIPIENT in opening:  # the recipient may come before or after the channel
        heads = (f"{_RECIPIENT}<|channel|>commentary", f"<|channel|>commentary {_RECIPIENT}")
        kinds = ("", " json", " <|constrain|>json")
        found += [f"{head}{kind}<|message|>" for head, kind in product(heads, kinds)]
    return [*dict.fromkeys(found)]


def whole_calls(form: CallFormat) -> list[str]:
    """Return the frames of a tagged JSON call that has its name last, or has no arguments."""
    envelope = re.fullmatch(rf'(.+)\{{("\w+": ?"{NAME}"), ?("\w+":) ?', form.opening, re.DOTALL)
    closing = form.closing.strip()
    if not envelope or not TAG.search(envelope[1]) or not TAG.fullmatch(atoms(closing or " ")[-1]):
        return []
    before, name, key = envelope.groups()
    return [f"{before}{{{name}{closing}", f"{before}{{{key}{ARGUMENTS}, {name}{closing}"]


def closings(form: CallFormat) -> list[str]:
    """Return the pieces of what follows a call's arguments. A model may leave any of them out."""
    pieces = re.split(rf"({TAG.pattern}|[}}\]])", form.closing + form.ending)
    return [piece for piece in pieces if piece.strip()]


def undecided_from(text: str, marks: Iterable[str]) -> int:
    """Return where `text` ends in the start of one of `marks`, or its length if it does not."""
    starts = (
        at
        for mark in marks
        for at in range(max(0, len(text) - len(mark) + 1), len(text))
        if mark.startswith(text[at:])
    )
    return min(starts, default=len(text))
