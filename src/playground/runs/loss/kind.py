"""The losses of training files, as a kind of run."""

import zlib

from msgspec import Struct

from playground.history.entries import History
from playground.runs import Kind
from playground.runs.loss import record
from playground.runs.loss.record import Loss, LossRun, RowRecord
from playground.runs.loss.report import LossReport
from playground.runs.loss.store import SavedRows, TemporaryRows
from playground.runs.loss.wording import format_headline
from playground.runs.outlines import load_record, read_record


class _Record(Struct):
    loss: Loss
    rows: list[bytes]


class LossKind(Kind[LossRun]):
    screen = "losses:open_saved"

    def load(self, history: History, number: int) -> LossRun:
        return LossRun(load_record(history.database, record.KIND, number, Loss), SavedRows(number))

    def read(self, text: str) -> LossRun:
        saved, store = read_record(text, _Record), TemporaryRows()
        for data in saved.rows:
            try:
                if len(RowRecord.unpacked(data).readings) != len(saved.loss.variants):
                    raise ValueError("a row does not have each model's tokens")
            except zlib.error:
                raise ValueError("a row is damaged") from None
            store.add(data)
        return LossRun(saved.loss, store)

    def headline(self, history: History, number: int) -> str:
        return format_headline(self.load(history, number).loss)

    def report(self, record: LossRun, number: int | None) -> LossReport:
        return LossReport(record, number)


KIND = LossKind()
