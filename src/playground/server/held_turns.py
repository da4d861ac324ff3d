"""The latest turns of conversations, which a later request may name and not repeat.

The Responses protocol names them by `previous_response_id`, and Anthropic's by a `thread`.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from playground.core.request import Api
from playground.wire.anthropic import without_cache_marks
from playground.wire.body import PREVIOUS, THREAD
from playground.wire.json_text import Json, object_at, without

MOST_HELD = 256 * 2**20
"""The most bytes of JSON that are kept. The conversations that were used longest ago go first."""
_OVERHEAD = 1000
_OF_A_THREAD = ("system", "tools")
"""The fields that only a thread's first request has."""


@dataclass(eq=False)
class _Turn:
    id: str
    previous: "_Turn | None"
    items: list[Any]
    """What its request added to the conversation, and then its reply."""
    inherited: Json
    holder: str
    """The provider that holds it too, if one does."""
    size: int

    @property
    def lineage(self) -> "list[_Turn]":
        """This turn and those before it, from the latest back."""
        chain = [self]
        while chain[-1].previous:
            chain.append(chain[-1].previous)
        return chain

    @property
    def conversation(self) -> list[Any]:
        return [item for each in reversed(self.lineage) for item in each.items]


class Expanded(NamedTuple):
    """A request's body with the turns that it names written out."""

    fields: Json
    given: Json
    """The body as it came."""
    is_kept: bool = False
    """Whether a later request may name its response."""
    previous: _Turn | None = None
    added: Sequence[Any] = ()

    def for_provider(self, provider: str) -> Json:
        """Return the fields with which a provider of its protocol holds the turns itself."""
        if self.previous and self.previous.holder == provider:
            names = (PREVIOUS, "input", THREAD, "messages", *_OF_A_THREAD)
            as_given = {name: self.given.get(name) for name in names}
            return (
                as_given | {"input": as_given["input"] or []}
                if "input" in self.fields
                else as_given
            )
        return {THREAD: {"type": "create"}} if self.is_kept and THREAD in self.given else {}


class HeldTurns:
    def __init__(self) -> None:
        self._turns = OrderedDict[str, _Turn]()
        self._items: dict[str, Any] = {}
        self._size = 0

    def expand(self, fields: Json, api: Api) -> Expanded:
        """Write out the turns and the items that a body names. An unknown name stays as it is."""
        if api is Api.RESPONSES:
            return self._expand_response(fields)
        if api is Api.ANTHROPIC and isinstance(fields.get("messages"), list):
            return self._expand_thread(fields)
        return Expanded(fields, fields)

    def keep(self, request: Expanded, response: Json, holder: str) -> None:
        inherited = {}
        if "output" in response:
            items = [*request.added, *response["output"]]
            self._items |= {
                item["id"]: item for item in response["output"] if isinstance(item.get("id"), str)
            }
        else:  # a mark is for the turn that brought it, and a request may have only a few
            said = {"role": "assistant", "content": response["content"]}
            items = [*without_cache_marks(request.added), said]
            inherited = {
                name: request.fields[name] for name in _OF_A_THREAD if name in request.fields
            }
        own = [items, None if request.previous else inherited]
        size = len(msgspec.json.encode(own)) + _OVERHEAD
        turn = _Turn(str(response.get("id")), request.previous, items, inherited, holder, size)
        self._size += size - (self._turns[turn.id].size if turn.id in self._turns else 0)
        self._turns[turn.id] = turn
        for each in turn.lineage:  # so that none is dropped before those that follow it
            if each.id in self._turns:
                self._turns.move_to_end(each.id)
        while self._size > MOST_HELD:
            _, gone = self._turns.popitem(last=False)
            self._size -= gone.size
            for item in gone.items:
                self._items.pop(str(item.get("id")), None)

    def _expand_response(self, fields: Json) -> Expanded:
        given = fields.get("input") or []
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        if not isinstance(items, list):
            return Expanded(fields, fields)
        added = [self._referred_to(item) or item for item in items]
        is_stored = fields.get("store") is not False
        if previous := self._turns.get(str(fields.get(PREVIOUS))):
            whole = without(fields, PREVIOUS) | {"input": [*previous.conversation, *added]}
            return Expanded(whole, fields, is_stored, previous, added)
        whole = fields if added == items else fields | {"input": added}
        # If it names a response that we lack, only its provider has the start.
        return Expanded(whole, fields, is_stored and not fields.get(PREVIOUS), None, added)

    def _expand_thread(self, fields: Json) -> Expanded:
        thread, added = object_at(fields, THREAD), fields["messages"]
        if thread.get("type") == "create":
            return Expanded(without(fields, THREAD), fields, True, None, added)
        if not (previous := self._turns.get(str(thread.get("previous_message_id")))):
            return Expanded(fields, fields)
        messages = {"messages": [*previous.conversation, *added]}
        whole = without(fields, THREAD) | previous.inherited | messages
        return Expanded(whole, fields, True, previous, added)

    def _referred_to(self, item: object) -> Any:
        if isinstance(item, dict) and (
            item.keys() == {"id"} or item.get("type") == "item_reference"
        ):
            return self._items.get(str(item.get("id")))
        return None
