"""The dialog that asks for a sweep, of a pane or of a set's variants."""

from collections.abc import Mapping

from playground.core.errors import UsageError
from playground.core.sweep import SWEEPABLE, Sweep
from playground.core.text import well_formed
from playground.tui.dialogs.chooser import Chooser, Item, filter_items
from playground.tui.errors import logged

_SWEEPS = ("temperature=0,0.7,1.4", "seed=1..4", "top_p=0.5,0.9,1", "repetition_penalty=1,1.1,1.3")


class SweepDialog(Chooser[Sweep]):
    """Asks for a setting and the values to sweep it over."""

    def __init__(self, title: str) -> None:
        super().__init__(f"Sweep {title}", "parameter=value,value,…")

    def items(self, query: str) -> Mapping[str, Item]:
        if "=" in query:
            return {query: Item(query, "a pane for each value")}
        names = {f"{name}=": Item(f"{name}=") for name in SWEEPABLE}
        return filter_items({text: Item(text) for text in _SWEEPS} | names, query)

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen and chosen.endswith("=") and chosen != query:
            self.search_for(chosen)
            return
        try:
            self.dismiss(Sweep.parse(well_formed(chosen or query)))
        except UsageError as error:
            self.show_error(logged(error))
