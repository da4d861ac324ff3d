"""Shrinks as a kind of run."""

import json

from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.core.request import LoggedBody, ModelRef
from playground.history.entries import History
from playground.runs import Kind
from playground.runs.outlines import load_record, read_record
from playground.runs.shrink import record
from playground.runs.shrink.record import Shrink
from playground.runs.shrink.report import ShrinkReport
from playground.runs.shrink.wording import format_headline
from playground.wire.body import parsed
from playground.wire.json_text import dumps
from playground.wire.served import request_of

SMALLEST, REST, WHOLE, WORKING = 1, 2, 3, 4
"""The numbers by which `--entry` chooses between a shrink's requests."""


class ShrinkKind(Kind[Shrink]):
    screen = "shrinks:open_saved"

    def load(self, history: History, number: int) -> Shrink:
        return load_record(history.database, record.KIND, number, Shrink)

    def read(self, text: str) -> Shrink:
        shrink = read_record(text, Shrink)
        for entry in {SMALLEST, *_bodies(shrink)}:
            unsent_reply(shrink, entry)
        shrink.example  # noqa: B018 - it raises if it is damaged
        return shrink

    def headline(self, history: History, number: int) -> str:
        return format_headline(self.load(history, number))

    def report(self, record: Shrink, number: int | None) -> ShrinkReport:
        return ShrinkReport(record, number)

    def served_replies(self, record: Shrink, entry: int | None) -> dict[int, Reply]:
        if (number := SMALLEST if entry is None else entry) not in _bodies(record):
            raise UsageError(
                f"A shrink has its smallest request as entry {SMALLEST}, the whole one as {WHOLE}, "
                f"and once it has found a cause, the request without that as {REST}."
            )
        return {number: unsent_reply(record, number)}


def _bodies(shrink: Shrink) -> dict[int, str]:
    texts = (shrink.request, shrink.rest, shrink.original, shrink.working)
    return {number: text for number, text in enumerate(texts, SMALLEST) if text}


def unsent_reply(shrink: Shrink, entry: int) -> Reply:
    """Return an empty reply that holds one of a shrink's requests, or raise `ValueError`."""
    if not isinstance(fields := json.loads(_bodies(shrink).get(entry, "")), dict):
        raise ValueError("its request is not a JSON object")
    model, logged = (
        ModelRef.parse(shrink.model),
        LoggedBody(shrink.api, dumps(fields), shrink.headers),
    )
    return Reply(model, request_of(parsed(logged), model.name, logged))


KIND = ShrinkKind()
