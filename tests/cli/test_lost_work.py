"""However a command ends, and whatever state history is in, what came reaches the user."""

import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import psutil
import pytest

from playground.history.entries import history_path
from tests.cli.test_run import run
from tests.support.bench import until
from tests.support.comparisons import find, titles
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, json_answer
from tests.support.sets import numbers, write_rows
from tests.support.terminal import COMMAND

pytestmark = pytest.mark.slow


@contextmanager
def started(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, *arguments], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def answers_in(report):
    return [json.loads(line)["answer"] for line in report.read_text().splitlines()].count("even")


def read_until(process, words):
    assert any(words in line for line in process.stderr)


class Obstacle:
    """Keeps a process from writing history, by a lock or by a limit on the size of its files."""

    def __init__(self, kind):
        self.kind, self.db = kind, None

    def place(self, process):
        self.process = psutil.Process(process.pid)
        if self.kind == "full":
            self.process.rlimit(psutil.RLIMIT_FSIZE, (1, psutil.RLIM_INFINITY))
        else:
            self.db = sqlite3.connect(history_path(), 60, check_same_thread=False)
            self.db.execute("BEGIN EXCLUSIVE")

    def remove(self):
        if self.db:
            self.db.close()
        else:
            self.process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)


def after(count, action):
    """Script a model that does something before it gives the answer that follows `count`."""

    def answer(seen):
        action()
        return chat_answer("even")

    return [*[chat_answer("even")] * count, answer, chat_answer("even")]


@pytest.mark.parametrize("kind", ["locked", "full"])
def test_a_set_waits_for_history_and_catches_up(flags, server, kind):
    obstacle = Obstacle(kind)
    server.script("m", *after(5, lambda: obstacle.place(process)))
    with started(*flags, "--jobs", "2") as process:
        read_until(process, "The run waits")
        assert len(server.posts) <= 8
        obstacle.remove()
        assert process.wait() == 0
    assert (len(json.loads(run("export", "1").stdout)["rows"]), len(server.posts)) == (30, 30)


def test_ctrl_c_while_it_waits_still_reports_every_answer(flags, server, home):
    obstacle = Obstacle("locked")
    server.script("m", *after(5, lambda: obstacle.place(process)))
    with started(*flags, "--jobs", "1", "-o", "out.jsonl") as process:
        read_until(process, "The run waits")
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    obstacle.remove()
    assert (process.returncode, answers_in(home / "out.jsonl")) == (130, 6)
    assert "could not take 1 answer" in said
    assert "the 25 that it lacks" in said


@pytest.mark.parametrize("kind", ["locked", "full"])
def test_run_waits_for_history_before_it_ends(server, lab_config, kind):
    run("run", "-m", "demo:bigram", "First")
    obstacle = Obstacle(kind)
    server.script("m", *after(0, lambda: obstacle.place(process)))
    with started("run", "-m", "lab:m", "--config", lab_config, "Second") as process:
        read_until(process, "Waiting up to")
        obstacle.remove()
        assert process.wait() == 0
    assert titles("Second even") == ["Second"]


@pytest.mark.parametrize("path", ["rows.jsonl/out.json", "/proc/out.json", f"a/{'n' * 300}.json"])
def test_a_report_that_cannot_be_written_is_refused_before_anything_is_sent(flags, server, path):
    done = run(*flags, "-o", path)
    assert (done.returncode, "Cannot write" in done.stderr, server.posts) == (2, True, [])


def test_a_report_that_fails_at_the_end_loses_no_row(flags, server, home):
    server.script("m", *after(5, lambda: (home / "out").write_text("in the way")))
    done = run(*flags, "--no-history", "-o", "out/report.json")
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    assert (done.returncode, [row["answer"] for row in rows]) == (1, ["even"] * 30)


def test_a_resume_replaces_a_report_only_with_force_and_never_its_rows(flags, server, home):
    server.script("m", json_answer({"error": "No"}, 400), chat_answer("even"))
    run(*flags)
    (home / "out.json").write_text("mine")
    resume = ["eval", "--resume", "1", *flags[3:5]]
    assert "there already" in run(*resume, "-o", "out.json").stderr
    assert "holds the set's rows" in run(*resume, "-o", "rows.jsonl", "--force").stderr
    assert ((home / "out.json").read_text(), len(server.posts)) == ("mine", 30)
    assert run(*resume, "-o", "out.json", "--force").returncode == 0
    assert len(json.loads((home / "out.json").read_text())["rows"]) == 30


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
async def test_no_history_leaves_only_the_report_that_was_named(flags, server, home, stop):
    write_rows(home / "rows.jsonl", [row | {"notes": "x" * 200_000} for row in numbers(30)])
    server.script("m", *[chat_answer("even")] * 5, Answer([HANG]))
    (home / "tmp").mkdir()
    env, before = os.environ | {"TMPDIR": str(home / "tmp")}, {*home.rglob("*")}
    with started(*flags, "--no-history", "--jobs", "1", "-o", "out.jsonl", env=env) as process:
        await until(lambda: len(server.posts) == 6)
        process.send_signal(stop)
        process.communicate()
    left = [path for path in {*home.rglob("*")} - before if path.is_file()]
    lines = {path.name: answers_in(path) for path in left}
    assert lines == ({} if stop is signal.SIGKILL else {"out.jsonl": 5})


def test_a_history_that_others_could_read_becomes_the_owners_alone():
    run("run", "-m", "demo:bigram", "Hi")
    history_path().chmod(0o644)
    with closing(sqlite3.connect(history_path())) as db:
        db.execute("SELECT * FROM runs")
        assert find("Hi")
        modes = [path.stat().st_mode & 0o777 for path in history_path().parent.glob("history.db*")]
    assert modes == [0o600] * 3


async def test_a_why_that_is_killed_keeps_the_reply_so_far(server, lab_config):
    server.script("m", Answer([chat_chunk("Herons"), HANG]))
    with started("why", "-m", "lab:m", "--config", lab_config, "Which bird?") as process:
        await until(lambda: history_path().exists() and find("herons"))
        process.kill()
    assert titles() == ["Which bird?"]
