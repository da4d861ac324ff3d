"""What is deleted, and any key, is nowhere in history's files."""

import random
import shutil
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path

import pytest

from playground.core.comparison import comparison_of
from playground.core.conversation_tree import Turn
from playground.core.events import Alternative, Finish, FinishReason, Token
from playground.history.database import HistoryError
from playground.history.entries import History, history_path
from playground.history.outline import as_run
from playground.history.save_tracker import SaveTracker
from playground.history.sessions import SessionSlot
from tests.history.test_history import say
from tests.support.bench import ask, reply_of
from tests.support.comparisons import load, recording, titles
from tests.support.server import chat_answer
from tests.support.sets import numbers

KEY = "sk-proj-Zq81LmNo4pQr7StUv0WxYz3AbCd6EfGh"


def on_disk(word):
    """The index drops the start that a word shares with the one before, so its end is sought."""
    files = history_path().parent.iterdir()
    return any(word[-9:].encode() in path.read_bytes() for path in files)


@pytest.fixture
def history():
    with closing((history := History(history_path())).database):
        yield history


async def test_each_deleted_word_is_gone_and_every_other_is_still_found(bench, history):
    dice, workbench = random.Random(20), bench("lab:m")
    recorder = recording(workbench)  # which keeps its connection, and so the write-ahead log
    words = {
        number: ["".join(dice.choices("bcdfghjklm", k=14)) for _ in range(3)]
        for number in range(1, 31)
    }
    for number, (prompt, answer, name) in words.items():
        say(workbench, f"{prompt} " * dice.choice([1, 40, 900]), answer)
        await recorder.rename(number, name)
        workbench.start_new_chat()
    await recorder.save()
    for number in dice.sample(sorted(words), 30):
        assert all(on_disk(word) and titles(word) for word in words[number])
        history.delete(number)
        assert not any(map(on_disk, words[number]))
    await recorder.aclose()


async def test_an_old_name_and_a_pruned_entry_are_gone(bench, history):
    recorder = recording(workbench := bench("lab:m"))
    say(workbench, "Hello", "quetzalcoatlus")
    await recorder.rename(1, "archaeopteryx")
    await recorder.rename(1, "")
    assert (on_disk("archaeopteryx"), on_disk("quetzalcoatlus")) == (False, True)
    assert history.prune("comparison", 2**34) == 1
    assert not on_disk("quetzalcoatlus")
    await recorder.aclose()


def test_a_sets_rows_are_gone(python_client, history):
    rows = [row | {"note": "quetzalcoatlus"} for row in numbers(3)]
    number = python_client(history=True).eval("demo:bigram", rows, max_tokens=1).id
    assert on_disk("quetzalcoatlus")
    history.delete(number)
    assert not on_disk("quetzalcoatlus")


@pytest.mark.parametrize("is_open", [True, False])
async def test_a_saved_session_lets_go_of_what_is_deleted(bench, history, is_open):
    recorder = recording(workbench := bench("lab:m"), slot=True)
    workbench.system, recorder.draft = "archaeopteryx", lambda: "quetzalcoatlus"
    await ask(workbench, "quetzalcoatlus")
    if not is_open:
        workbench.start_new_chat()
    await recorder.aclose()
    history.delete(1)
    assert (on_disk("archaeopteryx"), on_disk("quetzalcoatlus")) == (False, False)
    slot = SessionSlot(history.database)
    assert [str(pane.model) for pane in slot.take().lineup.panes] == ["lab:m"]
    slot.release()


def test_what_an_earlier_release_left_in_free_pages_goes_too(history):
    history_path().parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "formats" / "history-4.db", history_path())
    with closing(sqlite3.connect(history_path(), isolation_level=None)) as db:
        db.execute("PRAGMA secure_delete = OFF")
        db.execute("INSERT INTO words (rowid, text) VALUES (9, ?)", ("quetzalcoatlus " * 9000,))
        db.execute("DELETE FROM words WHERE rowid = 9")
    assert on_disk("quetzalcoatlus")
    history.delete(1)
    assert not on_disk("quetzalcoatlus")


def test_an_erasure_that_a_reader_holds_up_says_so_and_is_finished_later(history):
    history.save(
        SaveTracker().unsaved(as_run(comparison_of([Turn(reply_of(Token("coelacanth")))])))
    )
    history.database.patience_s = 0
    with closing(sqlite3.connect(history_path())) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs")
        with pytest.raises(HistoryError, match="may still be in the file"):
            history.delete(1)
    assert (titles(), on_disk("coelacanth")) == ([], False)


def stored_values():
    with closing(sqlite3.connect(history_path())) as db:
        for (table,) in db.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        ).fetchall():
            for value in (value for row in db.execute(f"SELECT * FROM {table}") for value in row):
                with suppress(TypeError, zlib.error):
                    value = zlib.decompress(value)
                yield str(value)


async def test_a_key_in_a_prompt_a_setting_or_a_draft_is_masked(bench):
    recorder = recording(workbench := bench("lab:m"), slot=True)
    workbench.system, recorder.draft = f"Sign with {KEY}", lambda: KEY
    say(workbench, f"Is\n{KEY} valid?", "No")
    await recorder.aclose()
    assert not [value for value in stored_values() if KEY[8:20].lower() in value.lower()]
    (reply,) = load(1).replies()
    assert reply.request.messages[-1].text == f"Is\n{'[key]':*<{len(KEY)}} valid?"


def test_a_key_that_a_reply_spells_out_is_masked(history):
    pieces = ["Use ", *(KEY[at : at + 5] for at in range(0, len(KEY), 5)), " now"]
    tokens = [Token(text, -1.0, (Alternative(text, -1.0),), id=7) for text in pieces]
    history.save(
        SaveTracker().unsaved(
            as_run(comparison_of([Turn(reply_of(*tokens, Finish(FinishReason.STOP)))]))
        )
    )
    (reply,) = load(1).replies()
    assert reply.text == f"Use {'[key]':*<{len(KEY)}} now"
    assert "".join(token.top[0].text for token in reply.tokens) == reply.text
    assert [token.id for token in reply.tokens] == [7, *[None] * (len(pieces) - 2), 7]


def test_a_key_in_a_sets_reply_or_a_diffs_text_is_masked(python_client, server, history, home):
    server.script("m", chat_answer("Use ", KEY[:9], KEY[9:]))
    client = python_client(history=True)
    ran = client.eval("lab:m", numbers(1))
    ran.write(home / "set.html")
    client.diff("demo:trigram", "demo:bigram", f"The key {KEY} is").write(home / "diff.json")
    assert ran.replies(0)[0].text == ran.rows[0].answer == f"Use {'[key]':*<{len(KEY)}}"
    assert not on_disk(KEY)
    assert not any(KEY[9:] in (home / name).read_text() for name in ("set.html", "diff.json"))
