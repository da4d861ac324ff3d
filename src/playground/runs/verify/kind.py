"""Verifications as a kind of run."""

import json

from playground.history.entries import History
from playground.runs import Kind
from playground.runs.outlines import load_record, read_record
from playground.runs.verify import record
from playground.runs.verify.record import Verification
from playground.runs.verify.report import VerifyReport
from playground.runs.verify.wording import format_headline


class VerifyKind(Kind[Verification]):
    screen = "verifications:open_saved"

    def load(self, history: History, number: int) -> Verification:
        return load_record(history.database, record.KIND, number, Verification)

    def read(self, text: str) -> Verification:
        verification = read_record(text, Verification)
        if not verification.models:
            raise ValueError("it has no model")
        for finding in (each for model in verification.models for each in model.findings):
            if not isinstance(json.loads(finding.request or "{}"), dict):
                raise ValueError("a finding's request is not a JSON object")
        return verification

    def headline(self, history: History, number: int) -> str:
        return format_headline(self.load(history, number))

    def report(self, record: Verification, number: int | None) -> VerifyReport:
        return VerifyReport(record, number)


KIND = VerifyKind()
