"""The command that shows how close the replies are in meaning, and its table."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence

from playground.client.embedding import Embedder
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.errors import ModelError
from playground.core.events import Event, Progress, Status
from playground.core.request import ModelRef
from playground.core.samples import answer_text
from playground.tui.bar import Span
from playground.tui.dialogs.chooser import Chooser, Item, filter_items
from playground.tui.screens.main import MainScreen
from playground.tui.state import AppState
from playground.tui.widgets.reports import note_lines, pane_label, table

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
        return "To skip this question, set embedding_model in the config."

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


class Closeness:
    """A report of the cosine similarity of each pair of replies. It updates with them."""

    title = "Closeness in meaning: 1 is the same"

    def __init__(self, state: AppState, model: ModelRef, changed: Callable[[], object]) -> None:
        self._state, self._model, self._changed = state, model, changed
        self._texts: list[str] = []
        self._outcome: Embedded | str = ""
        """The embeddings of `_texts`, or a status or an error to show instead."""
        self._task: asyncio.Task[None] | None = None

    def lines(self, width: int) -> list[list[Span]]:
        state, styles, panes = self._state, self._state.styles, self._state.workbench.panes
        ended = [
            (pane, turn, text)
            for pane in state.workbench.enabled
            if (turn := pane.tree.current)
            and not turn.reply.running
            and (text := answer_text(turn.reply)).strip()
        ]
        if len(ended) < 2:
            return note_lines(
                state, "This needs two enabled panes whose replies have ended.", width
            )
        if (texts := [text for _, _, text in ended]) != self._texts:
            self._start(texts)
        if isinstance(outcome := self._outcome, str):
            return note_lines(state, outcome, width)
        heads = (Span(f"pane {panes.index(pane) + 1}", styles.text) for pane, _, _ in ended)
        rows = [[Span("cosine", styles.muted), *heads]]
        for (pane, turn, _), own in zip(ended, outcome.rows, strict=True):
            cells = (
                Span("–", styles.muted)
                if other is own
                else Span(_cosine(own, other), styles.strong)
                for other in outcome.rows
            )
            rows.append([pane_label(state, pane, turn), *cells])
        notes = " ".join([f"By {self._model}.", *outcome.notices])
        return table(rows, width) + note_lines(state, notes, width)

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    def _start(self, texts: list[str]) -> None:
        self.close()
        self._texts, self._outcome = texts, f"Asking {self._model}…"
        self._task = asyncio.create_task(self._embed(texts))

    async def _embed(self, texts: list[str]) -> None:
        embedder = Embedder(self._state.workbench.client, self._model, EmbeddingRequest(texts))
        embedder.averages = True  # cut short, two replies that begin alike would be the same
        embedder.on_event = self._note
        try:
            self._outcome = await embedder.run()
        except ModelError as error:
            self._outcome, self._state.embedding_model = f"✗ {error.message}", ""
        self._changed()

    def _note(self, event: Event) -> None:
        if isinstance(event, Progress) and event.status is Status.DOWNLOADING and event.total:
            self._outcome = f"Downloading {self._model}: {event.done / event.total:.0%}"
            self._changed()


def _cosine(one: Sequence[float], other: Sequence[float]) -> str:
    lengths = math.hypot(*one) * math.hypot(*other)
    product = math.fsum(a * b for a, b in zip(one, other, strict=True))
    return f"{product / lengths:.3f}" if lengths else "unknown"
