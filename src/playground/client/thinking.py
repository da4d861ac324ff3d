"""Moving a reply's opening <think> block out of its text."""

from dataclasses import replace
from enum import Enum, auto

from playground.core.events import Event, Reasoning, Token

_OPEN, _CLOSE = "<think>", "</think>"


class _State(Enum):
    UNDECIDED = auto()
    THINKING = auto()
    LEAVING = auto()
    ANSWERING = auto()


class ThinkSplitter:
    """Only a tag at the very start counts: a later one is the model writing about tags."""

    def __init__(self, active: bool, midway: bool = False) -> None:
        """`midway`, any more of a thought joins what an earlier attempt left."""
        self._state = _State.UNDECIDED if active else _State.ANSWERING
        self._held: list[Token] = []
        self._ids: list[int] = []
        self._thought = ""
        self._span: int | None = 0
        self._opening = not midway

    def push(self, event: Event) -> list[Event]:
        if isinstance(event, Reasoning) and not event.text:
            self._state = _State.THINKING
            return []
        if self._state is _State.ANSWERING or not isinstance(event, Token):
            return [event]
        if self._state is _State.UNDECIDED:
            return self._decide(event)
        return self._think(event) if self._state is _State.THINKING else self._leave(event)

    def flush(self) -> list[Event]:
        rest: list[Event] = [*self._held, *self._reasoning(self._thought, last=True)]
        self._held, self._thought = [], ""
        return rest

    def _decide(self, token: Token) -> list[Event]:
        self._held.append(token)
        start = "".join(held.text for held in self._held).lstrip()
        if start.startswith(_OPEN):
            for held in self._held[:-1]:
                self._count(held)
            self._state, self._held = _State.THINKING, []
            return self._think(replace(token, text=start.removeprefix(_OPEN)))
        if _OPEN.startswith(start) and len(self._held) < 2 * len(_OPEN):
            return []
        self._state = _State.ANSWERING
        return self.flush()

    def _think(self, token: Token) -> list[Event]:
        thought, closed, after = (self._thought + token.text).partition(_CLOSE)
        if closed:
            self._state, self._thought = _State.LEAVING, ""
            return [*self._reasoning(thought.rstrip()), *self._leave(replace(token, text=after))]
        self._count(token)
        tag = thought.rfind("<")
        end = tag if tag >= 0 and _CLOSE.startswith(thought[tag:]) else len(thought)
        end = len(thought[:end].rstrip())
        self._thought = thought[end:]
        return self._reasoning(thought[:end])

    def _leave(self, token: Token) -> list[Event]:
        """The blank lines after the tag belong to neither part."""
        if not (text := token.text.lstrip("\n")):
            self._count(token)
            return []
        self._state = _State.ANSWERING
        return [*self._reasoning("", last=True), replace(token, text=text)]

    def _count(self, token: Token) -> None:
        self._ids += token.ids
        self._span = None if self._span is None or token.span is None else self._span + token.span

    def _reasoning(self, text: str, last: bool = False) -> list[Event]:
        """The `last` may have no text: the closing tag's ids are needed to go on from a reply."""
        text = text.lstrip() if self._opening else text
        if not (text or (last and self._ids)):
            return []
        event = Reasoning(text, self._span, tuple(self._ids))
        self._span, self._ids, self._opening = 0, [], False
        return [event]
