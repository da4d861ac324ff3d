"""A scripted model for prompt sets, and short ways to read rows."""

import json
from pathlib import Path

import msgspec

from playground.core.comparison import Lineup
from playground.core.request import Mode
from playground.importers.data import DataFile
from playground.runs.eval.record import Case, Task
from playground.runs.eval.spool import Spool
from tests.support.server import chat_answer

TICKETS = str(Path(__file__).parents[2] / "examples" / "tickets.csv")


def last_words(seen):
    return seen.body["messages"][-1]["content"]


def answering(answer):
    """Script a model whose reply is `answer` of the prompt."""
    return lambda seen: chat_answer(answer(last_words(seen)))


def parity(prompt):
    return ["even", "odd"][int(prompt.split()[-1]) % 2]


def numbers(count):
    return [{"prompt": f"Number {n}", "expected": parity(str(n))} for n in range(count)]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def cases_of(path, mode=Mode.CHAT, data=None, **task):
    """Return a file's cases and its notices."""
    spool = Spool(Task(**task), Lineup(mode=mode), DataFile(str(path), **data or {}))
    try:
        return [msgspec.json.decode(saved.record, type=Case) for saved in spool], spool.notices
    finally:
        spool.close()
