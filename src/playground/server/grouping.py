"""Grouping served calls into traces, by the history that their requests share."""

from dataclasses import dataclass

from playground.core.events import Status
from playground.history.database import Database
from playground.runs.trace.bodies import Entry
from playground.runs.trace.linking import Linker
from playground.runs.trace.store import group_calls
from playground.server.calls import ServedCall


@dataclass(eq=False)
class _Saved:
    number: int
    title: str
    model: str
    ended: float


class CallGrouper:
    """A call that shares nothing with another is in no trace."""

    def __init__(self, name: str) -> None:
        self.unsaved: list[tuple[_Saved, _Saved]] = []
        """Each call that is yet to be added to a trace, after the call that it belongs with."""
        self._name = name
        self._linker = Linker[_Saved]()

    def add(self, call: ServedCall, number: int) -> None:
        """Take in a call that has ended and is saved, after any that it could follow."""
        if not (reply := next((each for each in call.replies if not each.is_score), None)):
            return
        saved = _Saved(number, call.title, str(call.model), call.ended or 0)
        link = self._linker.link(saved, [*map(Entry.of, reply.request.messages)])
        has_failed = reply.status is not Status.COMPLETED
        self._linker.note_reply(link.footprint, reply.message, has_failed)
        caller = link.called_by if link.called_by and link.called_by.ended <= call.created else None
        if (earlier := link.follows or caller) and not link.is_retry:
            self.unsaved.append((earlier, saved))

    def forget(self) -> None:
        """Start again, since history has."""
        self.unsaved, self._linker = [], Linker()

    def save(self, database: Database) -> None:
        """Write the groups, on the thread that writes the calls."""
        with database.transaction(write=True) as db:
            for earlier, call in self.unsaved:
                group_calls(db, earlier.number, call.number, earlier.title, call.model, self._name)
        self.unsaved = []
