import asyncio
import random
import resource
import shutil
import signal
import sqlite3
import stat
import subprocess
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.core.conversation_tree import Turn
from playground.core.errors import UsageError
from playground.core.events import Token
from playground.core.messages import Message
from playground.core.request import Mode
from playground.history import run_rows
from playground.history.entries import History, history_path
from playground.history.save_tracker import Run, SaveTracker
from playground.session.conversation import follow_up, run_again
from tests.history.test_migration import FORMATS
from tests.support.bench import ask, reply_of, until
from tests.support.comparisons import (
    everything,
    find,
    load,
    recording,
    request_comparison,
    rich_comparison,
    titles,
)
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, chat_end, sse
from tests.support.terminal import COMMAND

pytestmark = pytest.mark.slow


def say(workbench, prompt, text):
    workbench.panes[0].tree.add(Turn(reply_of(Token(text), prompt=prompt)))


@pytest.mark.parametrize("make", [rich_comparison, request_comparison])
async def test_everything_comes_back(make, server, bench):
    workbench = await make(server, bench)
    await recording(workbench).aclose()
    assert everything(load(1)) == everything(workbench.comparison)
    assert stat.S_IMODE(history_path().stat().st_mode) == 0o600


async def test_a_reopened_request_goes_out_as_it_did(server, bench):
    await recording(await request_comparison(server, bench)).aclose()
    workbench = bench()
    workbench.open(load(1))
    run_again(workbench, workbench.panes[:1])
    await workbench.wait()
    assert server.posts[2].body == server.posts[1].body


async def test_a_reply_is_saved_and_found_while_it_streams(server, bench):
    server.script("m", chat_answer("Half", "way", end=HANG))
    workbench = bench("lab:m")
    recorder = recording(workbench)
    follow_up(workbench, "Hi")
    await until(lambda: titles("halfway"))
    (reply,) = load(1).replies()
    assert (reply.text, reply.status, reply.tokens[0].top[1].text) == (
        "Halfway",
        "cancelled",
        "other",
    )
    assert "still being written" in reply.notices[-1]
    await recorder.aclose()


async def test_search_takes_word_starts_across_turns_and_any_script(bench):
    workbench = bench("lab:m")
    recorder = recording(workbench)
    say(workbench, "Café menu", "Soup of the day")
    say(workbench, "Pudding?", "東京の天気")
    workbench.start_new_chat()
    say(workbench, "Other", "soup_spoon NOT here")
    await recorder.aclose()
    assert titles("sou") == ["Other", "Café menu"]
    assert titles("CAFE pudd 天気 -") == ["Café menu"]
    assert titles("soup NOT") == ["Other"]
    assert titles("天京") == titles("menu spoon") == []

    @given(
        st.lists(st.sampled_from([*"a\"'*:^()-+{}\\%;\0 ", " OR ", "NEAR(", "text:", "é"])).map(
            "".join
        )
    )
    def no_query_is_syntax(query):
        assert set(titles(query)) <= {"Other", "Café menu"}

    no_query_is_syntax()


@pytest.mark.parametrize(
    ("query", "word"), [("ELAN", "élan"), ("élan", "Elan"), ("привет", "Привет"), ("날씨", "날씨")]
)
async def test_a_match_is_shown_whatever_its_case_and_accents(query, word, bench):
    say(workbench := bench("lab:m"), "İ" * 200, f"{'나 시 ' * 60}then {word} follows")
    await recording(workbench).aclose()
    (entry,) = find(query)
    assert entry.match.startswith("…")
    assert f"then {word} follows" in entry.match


async def test_one_damaged_reply_does_not_stop_a_search(bench):
    workbench = bench("lab:m")
    recorder = recording(workbench)
    say(workbench, "Broken", "soup")
    workbench.start_new_chat()
    say(workbench, "Whole", "soup")
    await recorder.aclose()
    with closing(sqlite3.connect(history_path())) as db, db:
        db.execute("UPDATE replies SET indexed = 0")
        db.execute("DELETE FROM words")
        db.execute("UPDATE token_chunks SET data = x'c1' WHERE id = 1")
    assert titles("soup") == ["Whole"]
    with pytest.raises(UsageError, match="Entry 1 of history is damaged"):
        load(1)


async def test_rename_and_delete(bench):
    workbench = bench("lab:m")
    recorder = recording(workbench)
    say(workbench, "Secret", "words")
    await recorder.save()
    await recorder.rename(1, "'); DROP TABLE comparisons; --")
    say(workbench, "More", "words")
    await recorder.save()
    assert titles("drop") == ["'); DROP TABLE comparisons; --"]
    assert await recorder.query(History.prompts) == ["Secret", "More"]
    await recorder.delete(1)
    assert await recorder.query(History.prompts) == []
    await recorder.aclose()
    assert titles() == titles("words") == []
    with pytest.raises(UsageError, match="no entry 1"):
        load(1)


async def test_two_that_go_on_with_one_entry_both_keep_their_work(bench):
    first, second = bench("lab:m"), bench("lab:m")
    one, other = recording(first), recording(second)
    say(first, "Start", "a")
    await one.save()
    await other.open(1)
    say(first, "Left", "b")
    say(second, "Right", "c")
    await one.aclose()
    await other.aclose()
    assert [[reply.text for reply in load(n).replies()] for n in (1, 2)] == [["a", "b"], ["a", "c"]]


def test_many_that_start_together_all_save():
    runs = [
        subprocess.Popen([COMMAND, "run", "-m", "demo:bigram", f"p{n}"], stderr=subprocess.PIPE)
        for n in range(6)
    ]
    assert [run.communicate()[1] for run in runs] == [b""] * 6
    assert sorted(titles()) == [f"p{n}" for n in range(6)]


@pytest.mark.parametrize("damage", [lambda _: b"not a database" * 99, lambda data: data[:5000]])
async def test_a_damaged_file_is_kept_and_a_new_one_begun(damage, bench):
    history_path().parent.mkdir(parents=True)
    history_path().write_bytes(damaged := damage((FORMATS / "history-1.db").read_bytes()))
    workbench = bench("lab:m")
    recorder = recording(workbench)
    say(workbench, "New", "a")
    await recorder.aclose()
    (kept,) = history_path().parent.glob("*damaged*.db")
    assert kept.read_bytes() == damaged
    assert [str(kept) in warning for warning in recorder.warnings] == [True]
    assert titles() == ["New"]


async def test_a_file_deleted_under_it_is_written_again(bench):
    workbench = bench("lab:m")
    recorder = recording(workbench)
    say(workbench, "First", "a")
    await recorder.save()
    shutil.rmtree(history_path().parent)
    say(workbench, "Second", "b")
    await recorder.aclose()
    assert [reply.text for reply in load(1).replies()] == ["a", "b"]


async def test_a_newer_file_is_refused_untouched(bench):
    history_path().parent.mkdir(parents=True)
    shutil.copy(FORMATS / "history-1.db", history_path())
    with closing(sqlite3.connect(history_path())) as db:
        db.execute("PRAGMA user_version = 99")
    before = history_path().read_bytes()
    workbench = bench("demo:bigram")
    recorder = recording(workbench, slot=True)
    assert (await ask(workbench)).status == "completed"
    await recorder.aclose()
    assert ["newer playground" in warning for warning in recorder.warnings] == [True]
    assert list(history_path().parent.iterdir()) == [history_path()]
    assert history_path().read_bytes() == before


async def test_a_full_disk_warns_once_and_nothing_is_lost_when_there_is_room_again(bench):
    workbench = bench("lab:m")
    recorder = recording(workbench)
    say(workbench, "First", "a")
    await recorder.save()
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]))
    try:
        say(workbench, "Second", "long " * 2**18)
        await recorder.save()
        workbench.start_new_chat()
        say(workbench, "Third", "c")
        await recorder.save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [warning[:22] for warning in recorder.warnings] == ["Nothing is being saved"]
    await recorder.aclose()
    assert [reply.characters for reply in load(1).replies()] == [1, 5 * 2**18]
    assert (titles(), recorder.problem) == (["Third", "First"], "")


async def test_a_search_that_is_cancelled_doubles_no_token(bench):
    workbench = bench("lab:m")
    recorder = recording(workbench)
    for turns in range(1, 6):
        say(workbench, "Hi", "a")
        search = asyncio.create_task(recorder.query(History.find))
        for _ in range(turns):
            await asyncio.sleep(0)
        search.cancel()
    await recorder.aclose()
    assert ([reply.text for reply in load(1).replies()], titles()) == (["a"] * 5, ["Hi"])


async def test_damage_that_a_search_finds_is_announced_and_what_is_open_saved_again(bench):
    workbench = bench("lab:m")
    recorder = recording(workbench)
    say(workbench, "Open", "a")
    await recorder.save()
    with closing(sqlite3.connect(history_path())) as db:
        db.execute("DROP TABLE requests")
    with pytest.raises(UsageError, match="damaged"):
        await recorder.query(History.prompts)
    await recorder.aclose()
    assert (len(recorder.warnings), titles()) == (1, ["Open"])


async def test_an_absurd_count_from_a_server_does_not_stop_the_saving(server, bench):
    usage = sse({"usage": {"completion_tokens": 2**31}})
    server.script("m", Answer([chat_chunk("Bare"), usage, chat_end()]))
    await ask(workbench := bench("lab:m"))
    await recording(workbench).aclose()
    assert [reply.text for reply in load(1).replies()] == ["Bare"]


def prose(size):
    """Text that neither repeats nor is JSON as it stands, and that a template would trim."""
    dice = random.Random(1)
    words = ["".join(dice.choices("etaoinshrdlü", k=dice.randint(2, 9))) for _ in range(20_000)]
    return " ".join(dice.choices([*words, *['"\n'] * 1000], k=size // 6))[:size] + "\n"


@pytest.mark.parametrize("role", ["user", "system", "prefill"])
async def test_a_long_prompt_is_stored_once_however_many_turns_repeat_it(role, server, bench):
    server.script("m", chat_answer("Fine"))
    workbench, long = bench(*["lab:m"] * 4), prose(10**6)
    workbench.system = long if role == "system" else ""
    workbench.prefill = long if role == "prefill" else ""
    workbench.mode = Mode.COMPLETION if role == "prefill" else Mode.CHAT
    recorder = recording(workbench)
    for turn in range(20):
        follow_up(workbench, long if role == "user" and not turn else f"Turn {turn}")
        await workbench.wait()
        server.seen.clear()
    await recorder.aclose()
    assert sum(path.stat().st_size for path in history_path().parent.iterdir()) < 10**7
    saved = load(1)
    assert saved.lineup == workbench.lineup
    for before, after in zip(workbench.comparison.replies(), saved.replies(), strict=True):
        assert (after.request, after.request_record) == (before.request, before.request_record)


async def test_a_message_goes_with_the_last_run_that_holds_it(bench):
    workbench = bench("lab:m")
    recorder = recording(workbench)
    for answer in ("first", "second"):
        say(workbench, "Shared secret", answer)
        workbench.start_new_chat()
    await recorder.delete(1)
    assert [reply.request.messages for reply in load(2).replies()] == [
        (Message.of("user", "Shared secret"),)
    ]
    assert [entry.id for entry in find("secret")] == [2]
    await recorder.delete(2)
    say(workbench, "Other", "words")  # it takes the deleted message's id
    await recorder.aclose()
    assert titles("secret") == []
    with closing(sqlite3.connect(history_path())) as db:
        assert db.execute("SELECT content FROM message_parts").fetchall() == [("Other",)]


def test_a_run_of_another_kind_is_saved_but_is_no_comparison():
    run = Run("set", "", "Tickets", ["lab:m"], 0, [reply_of(Token("billing"))], lambda _: "{}")
    history = History(history_path())
    with closing(history.database):
        number = history.save(SaveTracker().unsaved(run)).id
        with history.database.transaction() as db:
            assert [reply.text for reply in run_rows.read(db, number).replies] == ["billing"]
    assert titles() == titles("billing") == []
