"""The latest responses of the Responses protocol, which a later request may name and not repeat."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from playground.wire.body import PREVIOUS
from playground.wire.json_text import Json, without

MOST_HELD = 256 * 2**20
"""The most bytes of JSON that are kept. The conversations that were used longest ago go first."""
_OVERHEAD = 1000


@dataclass(eq=False)
class _Stored:
    id: str
    previous: "_Stored | None"
    items: list[Any]
    """What its request added to the conversation, and then its output."""
    output: list[Any]
    holder: str
    """The provider that holds it too, if one does."""
    size: int

    @property
    def lineage(self) -> "list[_Stored]":
        """This response and those before it, from the latest back."""
        chain = [self]
        while chain[-1].previous:
            chain.append(chain[-1].previous)
        return chain


class Expanded(NamedTuple):
    """A request's body with the turns that it names written out."""

    fields: Json
    given: Json
    """The body as it came."""
    previous: _Stored | None = None
    added: list[Any] = []  # noqa: RUF012

    def short_fields(self, provider: str) -> Json:
        """Return the fields that spare a provider the turns which it holds itself."""
        if self.previous and self.previous.holder == provider:
            return {PREVIOUS: self.previous.id, "input": self.given.get("input") or []}
        return {}


class StoredResponses:
    def __init__(self) -> None:
        self._responses = OrderedDict[str, _Stored]()
        self._items: dict[str, Any] = {}
        self._size = 0

    def expand(self, fields: Json) -> Expanded:
        """Write out the turns and the items that a body names. An unknown name stays as it is."""
        given = fields.get("input") or []
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        if not isinstance(items, list):
            return Expanded(fields, fields)
        added = [self._referred_to(item) or item for item in items]
        if not (previous := self._responses.get(str(fields.get(PREVIOUS)))):
            return Expanded(
                fields | {"input": added} if added != items else fields, fields, None, added
            )
        earlier = [item for each in reversed(previous.lineage) for item in each.items]
        whole = without(fields, PREVIOUS) | {"input": [*earlier, *added]}
        return Expanded(whole, fields, previous, added)

    def keep(self, request: Expanded, response: Json, holder: str) -> None:
        if request.given.get("store") is False or request.fields.get(PREVIOUS):
            return  # in the second case, only the provider has the start
        items = [*request.added, *(output := response["output"])]
        size = len(msgspec.json.encode(items)) + _OVERHEAD
        stored = _Stored(str(response.get("id")), request.previous, items, output, holder, size)
        self._forget(stored.id)
        self._responses[stored.id], self._size = stored, self._size + size
        self._items |= {item["id"]: item for item in output if isinstance(item.get("id"), str)}
        for each in stored.lineage:  # so that none is dropped before those that follow it
            if each.id in self._responses:
                self._responses.move_to_end(each.id)
        while self._size > MOST_HELD:
            self._forget(next(iter(self._responses)))

    def _forget(self, response_id: str) -> None:
        if gone := self._responses.pop(response_id, None):
            self._size -= gone.size
            for item in gone.output:
                self._items.pop(str(item.get("id")), None)

    def _referred_to(self, item: object) -> Any:
        if isinstance(item, dict) and (
            item.keys() == {"id"} or item.get("type") == "item_reference"
        ):
            return self._items.get(str(item.get("id")))
        return None
