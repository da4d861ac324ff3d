"""Served calls as a kind of run. Each is exported as a comparison with one pane."""

from playground.core.comparison import Comparison
from playground.core.text import excerpt
from playground.history.entries import History
from playground.runs.calls.report import format_call_status
from playground.runs.calls.store import call_summary, load_call
from playground.runs.compare.kind import ComparisonKind


class CallKind(ComparisonKind):
    screen = "calls:open_saved"
    opens_in_panes = False  # it joins the panes that are there, to be replayed in them

    def load(self, history: History, number: int) -> Comparison:
        return load_call(history.database, number)

    def headline(self, history: History, number: int) -> str:
        call = call_summary(history.database, number)
        headline = f"{format_call_status(call.status, call.http_status)} {call.route}"
        with history.database.transaction() as db:  # many calls can share the name that hides it
            query = "SELECT title FROM runs WHERE id = ? AND name != ''"
            titles = [excerpt(title, 50) for (title,) in db.execute(query, (number,))]
        return " · ".join([headline, *titles])


KIND = CallKind()
