"""A look at the layers as a kind of run."""

from playground.core.text import excerpt
from playground.history.entries import History
from playground.runs import Kind
from playground.runs.layers import record
from playground.runs.layers.record import Layers
from playground.runs.layers.report import LayersReport
from playground.runs.layers.wording import format_finding
from playground.runs.outlines import load_record, read_record


class LayersKind(Kind[Layers]):
    screen = "layers:open_saved"

    def load(self, history: History, number: int) -> Layers:
        return load_record(history.database, record.KIND, number, Layers)

    def read(self, text: str) -> Layers:
        if not (layers := read_record(text, Layers)).lenses:
            raise ValueError("it has no model")
        return layers

    def headline(self, history: History, number: int) -> str:
        return excerpt(
            format_finding(self.load(history, number).lenses[0]).partition(", and")[0], 60
        )

    def report(self, record: Layers, number: int | None) -> LayersReport:
        return LayersReport(record, number)


KIND = LayersKind()
