"""The command that shows how close the replies are in meaning."""

from collections.abc import Mapping

from playground.tui.dialogs.chooser import Chooser, Item, filter_items
from playground.tui.screens.main import MainScreen
from playground.tui.widgets.closeness import Closeness

_OFFERED = {
    "transformers:sentence-transformers/all-MiniLM-L6-v2": "91 MB, runs here",
    "openai:text-embedding-3-small": "is sent the replies",
    "ollama:nomic-embed-text": "",
}


class EmbeddingChooser(Chooser[str]):
    def __init__(self) -> None:
        super().__init__("Which embedding model?", "Choose, or type provider:name")

    def items(self, query: str) -> Mapping[str, Item]:
        offered = filter_items({name: Item(name, aside) for name, aside in _OFFERED.items()}, query)
        return ({query: Item(query, "as typed")} if ":" in query else {}) | offered

    def status_message(self, query: str) -> str:
        return "To be asked no more, set embedding_model in the config."

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(chosen)


def show(screen: MainScreen) -> None:
    state, drawer = screen.state, screen.drawer

    def use(name: str) -> None:
        model = state.workbench.registry.resolve(name)
        state.embedding_model = name
        drawer.show(Closeness(state, model, lambda: drawer.call_later(drawer.sync)))

    if isinstance(drawer.report, Closeness):
        drawer.show(None)
    elif state.embedding_model:
        use(state.embedding_model)
    else:
        screen.ask(EmbeddingChooser(), use)
