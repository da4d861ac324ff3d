"""Finding the step that a request follows, or was called by, from the history that they share.

No protocol names the conversation that a request belongs to. The evidence is that a request holds
an earlier step's reply. Only hashes and a few short texts are kept, so a server can do this too.
"""

from array import array
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from playground.core.messages import Message, ToolCallPart
from playground.core.text import shared_length
from playground.runs.trace.bodies import Entry
from playground.wire.json_text import decoded

Owner = TypeVar("Owner")

_MOST_WAITING, _MOST_RECENT = 1000, 200
# A shorter text may well turn up twice by chance.
_TELLING_REPLY, _TELLING_ARGUMENT = 40, 12
_LONGEST_COMPARED, _MOST_ARGUMENTS = 1000, 20


class _Marks(NamedTuple):
    """Hashes of what a model said. A strong one is unlikely to have been said by another step."""

    strong: frozenset[int] = frozenset()
    weak: frozenset[int] = frozenset()

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "_Marks":
        calls = [call for message in messages for call in message.parts_of(ToolCallPart)]
        text = "".join("".join(message.text for message in messages).split())
        strong = {hash((call.id, call.name)) for call in calls if call.id}
        strong |= {hash(text)} if len(text) >= _TELLING_REPLY else set()
        weak = {hash(each) for each in (text, *(call.name for call in calls)) if each}
        return cls(frozenset(strong), frozenset(weak))


@dataclass(eq=False)
class Footprint(Generic[Owner]):
    """What linking needs of a step."""

    owner: Owner
    system: int
    turns: Sequence[int]
    """The key of each message but the system's."""
    last: tuple[int, int]
    """The length and the hash of its last message's text."""
    task: str
    answered: _Marks
    """The last that the assistant said in its conversation."""
    answered_at: int
    said: _Marks | None = None
    """Its own reply, once that has come."""
    opening: str = ""
    """The start of that reply's text, without white space."""
    arguments: list[str] = field(default_factory=list)
    has_failed: bool = False
    is_followed: bool = False


class Link(NamedTuple, Generic[Owner]):
    footprint: Footprint[Owner]
    follows: Owner | None
    called_by: Owner | None
    is_retry: bool = False
    """Whether it only asks again what the step that it follows failed to answer."""


class Linker(Generic[Owner]):
    def __init__(self) -> None:
        self._recent = deque[Footprint[Owner]](maxlen=_MOST_RECENT)
        self._waiting: dict[Footprint[Owner], None] = {}
        """The steps whose tools are still at work, which may take any number of other steps."""

    def link(self, owner: Owner, entries: Sequence[Entry]) -> Link[Owner]:
        """Place a request that has just come."""
        turns = [entry for entry in entries if entry.message.role != "system"]
        new = _footprint(owner, entries, turns)
        older = [*dict.fromkeys([*self._waiting, *self._recent])]
        earlier = (
            _answered_by(new, older)
            or _tried_before(new, older)
            or _grown_from(new, turns[-1].message.text if turns else "", older)
        )
        self._recent.append(new)
        if earlier:
            earlier.is_followed = True
            self._waiting.pop(earlier, None)
            return Link(new, earlier.owner, None, earlier.turns == new.turns)
        callers = [each.owner for each in self._waiting if _sets_task(each, new)]
        return Link(new, None, callers[0] if len(callers) == 1 else None)

    def note_reply(self, step: Footprint[Owner], reply: Message, has_failed: bool) -> None:
        calls = reply.parts_of(ToolCallPart)
        step.said, step.has_failed = _Marks.of([reply]), has_failed
        step.opening = "".join(reply.text[:_LONGEST_COMPARED].split())[:_TELLING_REPLY]
        texts = (text for call in calls for text in _texts_in(decoded(call.text)))
        step.arguments = sorted(texts, key=len)[-_MOST_ARGUMENTS:]
        if calls and not step.is_followed:
            self._waiting[step] = None
            if len(self._waiting) > _MOST_WAITING:
                del self._waiting[next(iter(self._waiting))]


def _footprint(owner: Owner, entries: Sequence[Entry], turns: Sequence[Entry]) -> Footprint[Owner]:
    end = len(turns)
    while end and turns[end - 1].message.role != "assistant":
        end -= 1
    start = end
    while start and turns[start - 1].message.role == "assistant":
        start -= 1
    last = turns[-1].message.text if turns else ""
    asked = (entry.message.text for entry in reversed(turns) if entry.message.role == "user")
    return Footprint(
        owner,
        hash(tuple(entry.key for entry in entries if entry.message.role == "system")),
        array("q", [entry.key for entry in turns]),
        (len(last), hash(last)),
        next(asked, "").strip()[: 4 * _LONGEST_COMPARED],
        _Marks.of([entry.message for entry in turns[start:end]]),
        start if end else -1,
    )


def _answered_by(new: Footprint[Owner], older: list[Footprint[Owner]]) -> Footprint[Owner] | None:
    """Return the step whose reply is the last one in a conversation."""
    if new.answered_at < 0:
        return None
    start = new.turns[: new.answered_at]
    before, by_evidence = set(start), defaultdict[tuple[bool, ...], list[Footprint[Owner]]](list)
    for old in older:
        if old.said is None or not old.turns:
            continue
        is_strong = not old.said.strong.isdisjoint(new.answered.strong)
        is_weak = not old.said.weak.isdisjoint(new.answered.weak)
        if (is_strong or old.turns[-1] in before) and ((is_start := old.turns == start) or is_weak):
            by_evidence[is_strong, is_weak, is_start].append(old)
    # Histories are long, so they are compared only among the steps with the best evidence.
    for _, alike in sorted(by_evidence.items(), reverse=True):
        ranked = [
            (shared, old.system == new.system, not old.has_failed, not old.is_followed, order)
            for order, old in enumerate(alike)
            # With more in common, the reply is an example that both were given.
            if (shared := shared_length(old.turns, new.turns)) <= new.answered_at
        ]
        if ranked:
            return alike[max(ranked)[-1]]
    return None


def _tried_before(new: Footprint[Owner], older: list[Footprint[Owner]]) -> Footprint[Owner] | None:
    failed = (old for old in reversed(older) if old.has_failed and not old.is_followed)
    return next((old for old in failed if (old.system, old.turns) == (new.system, new.turns)), None)


def _grown_from(
    new: Footprint[Owner], text: str, older: list[Footprint[Owner]]
) -> Footprint[Owner] | None:
    """Return the step whose last message this one's goes on from, as a scratchpad does."""
    for old in reversed(older):
        length, digest = old.last
        is_alike = old.opening and old.system == new.system and old.turns[:-1] == new.turns[:-1]
        is_longer = is_alike and 0 < length < len(text) and hash(text[:length]) == digest
        if is_longer and old.opening in "".join(text[length:].split()):
            return old
    return None


def _sets_task(caller: Footprint[Owner], new: Footprint[Owner]) -> bool:
    """Return whether a call's argument is the task of a conversation that begins."""
    return any(
        (text == new.task or (len(text) >= _TELLING_ARGUMENT and text in new.task))
        # The same agent may be given the same task again, which the call only quoted.
        and not (caller.system == new.system and text in caller.task)
        for text in caller.arguments
    )


def _texts_in(value: object) -> Iterator[str]:
    waiting = [value]
    for each in waiting:
        if isinstance(each, dict | list):
            waiting += each.values() if isinstance(each, dict) else each
        elif isinstance(each, str) and each.strip():
            yield each.strip()[:_LONGEST_COMPARED]
