"""A scripted model for prompt sets, and short ways to read rows."""

import json
import re
from pathlib import Path

from playground.core.comparison import Lineup
from playground.core.request import Mode
from playground.importers.data import DataFile
from playground.runs.eval.record import Task
from playground.runs.eval.spool import Spool
from tests.support.server import Answer, chat_answer, chat_chunk, chat_end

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
        return [*spool.cases()], spool.notices
    finally:
        spool.close()


def judging(verdict, share=0.9):
    """Script a judge whose answer is `verdict` of the judged reply, with that share."""

    def answer(seen):
        reply = re.search(r"<reply-\w+>\n(.*)\n</reply-", last_words(seen), re.DOTALL)[1]
        word, other = ("Yes", "No") if verdict(reply) else ("No", "Yes")
        return Answer([chat_chunk(word, share, [(other, 1 - share)]), chat_end()])

    return answer


def sent_to(server, model):
    return [seen for seen in server.posts if seen.body["model"] == model]
