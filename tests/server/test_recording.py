"""What history keeps of calls."""

import json
import sqlite3
import time
from contextlib import closing

import openai
import pytest

import playground
from playground.history.database import Database
from playground.history.entries import History, history_path
from playground.runs.calls.store import list_calls, load_call
from playground.runs.eval.authoring import row_of
from playground.runs.trace.store import load_trace
from tests.cli.test_lost_work import Obstacle, read_until
from tests.cli.test_run import run
from tests.history.test_erasing import KEY, on_disk, stored_values
from tests.server.test_chat import USAGE
from tests.support import agents
from tests.support.requests import TIDE
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, chat_end, json_answer
from tests.support.serving import HELLO

pytestmark = pytest.mark.slow


def saved(*words, failed=False):
    with closing(Database(history_path())) as database:
        return list_calls(database, words, failed, 1000)


def test_each_call_is_listed_with_its_figures_and_exports_as_a_comparison(serve, server, home):
    server.script("m", Answer([chat_chunk("Ahoy", 0.5), USAGE, chat_end()]), json_answer({}, 429))
    with (home / "lab.toml").open("a") as config:
        config.write("\nprice = { input = 1000, output = 2000 }")
    served = serve("-m", "lab:m", "--label", "gpt-4.1")
    served.chat("gpt-4.1", tools=[TIDE], temperature=0.3)
    served.post(model="gpt-4.1")
    served.post(model="absent")
    served.stop()

    rows = [(s.model, s.status, s.http_status, s.prompt_tokens, s.dollars) for *_, s in saved()]
    assert rows == [
        ("gpt-4.1", "completed", 200, 7, 0.011),
        ("gpt-4.1", "failed", 429, None, None),
        ("absent", "failed", 404, None, None),
    ]
    assert ([c.id for c in saved("ahoy")], [c.id for c in saved(failed=True)]) == ([1], [2, 3])
    exported = json.loads(run("export", "1").stdout)
    assert exported["results"][0]["tokens"][0]["logprob"] < 0
    assert exported["lineup"]["params"]["temperature"] == 0.3
    assert exported["results"][0]["request"]["tools"][0]["name"] == "tide"
    assert b"sk-the-clients" not in history_path().read_bytes()
    assert run("history").stdout.startswith("3 served calls not shown.")
    assert "Hello" in run("history", "--kind", "call").stdout
    with closing((history := History(history_path())).database):
        assert history.prompts() == []
    run("history", "--kind", "call", "--prune", "0")
    assert saved() == []


def test_a_refused_call_can_be_found_and_opened(serve):
    served = serve("-m", "lab:m", "--label", "m")
    orphan = {"role": "tool", "tool_call_id": "c9", "content": "12:04"}
    refusals = [{"temperature": 9}, {"messages": [*HELLO, orphan]}, {"model": "absent"}]
    assert [served.post(**fields).status_code for fields in refusals] == [400, 400, 404]
    served.stop()
    assert [call.title for call in saved()] == ["Hello", "12:04", "Hello"]
    for number, said in (("1", "temperature"), ("2", "c9"), ("3", "is not served")):
        (result,) = json.loads(run("export", number).stdout)["results"]
        assert (said in result["error"]["message"], result["label"]) == (True, "m")


def test_a_calls_row_expects_the_answer_without_its_reasoning(serve, server):
    served = serve()
    for texts in (["<think>", "2+2", "</think>\n", "4"], ["2+2", "</think>\n", "4"], ["4"]):
        server.script("m", chat_answer(*texts))
        served.chat()
    served.stop()
    with closing(Database(history_path())) as database:
        replies = [reply for call in saved() for reply in load_call(database, call.id).replies()]
    assert [row_of(reply)["expected"] for reply in replies] == ["4"] * 3


def test_an_agents_calls_store_each_message_once(serve, server):
    server.script("m", chat_answer("Go on"))
    served, messages = serve(), []
    for turn in range(60):
        messages.append({"role": "user", "content": " ".join(f"{turn}.{n}" for n in range(900))})
        served.chat(messages=messages)
        messages.append({"role": "assistant", "content": "Go on"})
    served.stop()
    with closing(sqlite3.connect(history_path())) as db:
        assert db.execute("SELECT count(*) FROM messages").fetchone() == (61,)
        (last,) = db.execute("SELECT max(run) FROM calls").fetchone()  # their trace has an ID too
    assert history_path().stat().st_size < 6 * len(json.dumps(messages))
    with closing(Database(history_path())) as database:
        (reply,) = load_call(database, last).replies()
    assert json.loads(reply.request_record.body)["messages"] == messages[:-1]


def test_sigterm_saves_what_was_in_flight_and_tells_its_client(serve, server):
    server.script("m", chat_answer("Part", end=HANG))
    served = serve()
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    with served.http.stream("POST", "chat/completions", json=body) as response:
        served.stop()
        assert "is stopping" in [*filter(None, response.iter_lines())][-1]
    (result,) = json.loads(run("export", "1").stdout)["results"]
    assert (result["text"], result["status"], saved()[0].summary.status) == (
        "Part",
        "cancelled",
        "cancelled",
    )


def test_no_history_saves_nothing(serve):
    served = serve("-m", "demo:bigram", "--no-history")
    served.chat("bigram", max_tokens=1)
    served.stop()
    assert not history_path().exists()


def test_a_history_that_cannot_be_written_fails_no_call(serve):
    history_path().mkdir(parents=True)
    served = serve("-m", "demo:bigram")
    served.chat("bigram", max_tokens=1)
    assert "not being saved" in [served.process.stderr.readline() for _ in range(2)][-1]
    history_path().rmdir()
    served.chat("bigram", max_tokens=1)
    served.stop()
    assert len(saved()) == 2


@pytest.mark.parametrize("kind", ["locked", "full"])
def test_no_call_is_lost_while_history_cannot_be_written(serve, server, kind):
    server.script("m", chat_answer("Hi"))
    served, obstacle, count = serve(), Obstacle(kind), 530 if kind == "full" else 3
    saved()
    obstacle.place(served.process)
    assert {served.post().status_code for _ in range(count)} == {200}
    served.process.terminate()
    read_until(served.process, "Waiting up to")
    obstacle.remove()
    assert (served.process.wait(), len(saved())) == (0, count)


def test_a_deleted_call_is_gone_from_the_disk_while_the_server_runs(serve, server):
    server.script("m", chat_answer("Hi"))
    serve().chat(messages=[{"role": "user", "content": "quetzalcoatlus"}])
    while not saved("Hi"):
        time.sleep(0.05)
    assert run("history", "--delete", "1").returncode == 0
    assert not on_disk("quetzalcoatlus")


def test_a_key_in_a_message_is_sent_on_and_is_not_kept(serve, server):
    server.script("m", chat_answer("It is ", KEY[:15], KEY[15:]))
    own, served = "0a1b2c3d4e5f60718293a4b5c6d7e8f9", serve()
    messages = [{"role": "user", "content": f"{KEY} or {own}?"}]
    answer = served.post(headers={"Authorization": f"Bearer {own}"}, messages=messages).json()
    served.stop()
    assert server.posts[0].body["messages"] == messages
    assert answer["choices"][0]["message"]["content"] == f"It is {KEY}"
    kept = " ".join([*stored_values(), run("export", "1").stdout]).lower()
    assert (KEY[-12:].lower() in kept, own in kept) == (False, False)


def test_calls_that_share_their_history_are_grouped_into_a_trace(serve, server):
    server.script("m", agents.refunding())
    served, tools = serve(), [{"type": "function", "function": {"name": "issue_refund"}}]
    conversations = [[{"role": "user", "content": name}] for name in ("Ann", "Bob", "Cy")]
    for messages in conversations:
        messages.append(served.chat(messages=messages, tools=tools).choices[0].message)
    for messages in conversations[:2]:
        result = {"role": "tool", "tool_call_id": "call_1", "content": messages[0]["content"]}
        served.chat(messages=[*messages, result], tools=tools)
    served.stop()
    with closing((history := History(history_path())).database):
        entries = sorted(history.find(kind="trace"))
        traces = [load_trace(history.database, entry.id) for entry in entries]
        assert [(t.title, len(t.steps), t.steps[0].results) for t in traces] == [
            ("Ann", 2, {0: "Ann"}),
            ("Bob", 2, {0: "Bob"}),
        ]
        history.rename(entries[0].id, "kept")
        assert history.prune("call", time.time() + 1) == 3
        assert [entry.title for entry in history.find(kind="trace")] == ["kept"]
    with playground.trace(replay=entries[0].id) as trace:
        client = openai.OpenAI(base_url=trace.base_url)
        call = client.chat.completions.create(model="m", messages=conversations[0][:1], tools=tools)
        result = {"role": "tool", "tool_call_id": "call_1", "content": "Ann"}
        messages = [conversations[0][0], call.choices[0].message, result]
        last = client.chat.completions.create(model="m", messages=messages, tools=tools)
    assert last.choices[0].message.content == "Refunded."
