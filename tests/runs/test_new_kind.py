"""A kind that registers once gets its command, its Python call, history and every export."""

import gc
import json
import sys
from types import SimpleNamespace

import pytest

from playground import Client, UsageError
from playground.cli.main import main
from playground.history.run_rows import add_run
from playground.reports.formats import FORMATS, Report
from playground.runs import KINDS, Kind, Registration
from playground.runs.job import Job, Option


class CountReport(Report):
    title = "Counts"

    def __init__(self, counts, number):
        self.counts, self.number = counts, number

    def document(self):
        yield json.dumps({"version": 1, "id": self.number, "counts": self.counts})

    def page(self):
        yield f"<p>{len(self.counts)} counts</p>"

    def blocks(self):
        yield [f"{each['model']}: {each['count']}" for each in self.counts]

    def columns(self):
        return ["model", "count"]

    def records(self):
        return self.counts


class CountKind(Kind):
    def load(self, history, number):
        with history.database.transaction() as db:
            (outline,) = db.execute("SELECT outline FROM runs WHERE id = ?", (number,)).fetchone()
        return json.loads(outline)

    def read(self, text):
        return json.loads(text)["counts"]

    def headline(self, history, number):
        return f"{self.load(history, number)[0]['count']} found"

    def report(self, record, number):
        return CountReport(record, number)


class CountJob(Job):
    OPTIONS = (Option("letter", "what to count", choices=["a", "e"]),)

    async def work(self):
        count = self.spec.text.count(self.spec.options["letter"])
        self.counts = [{"model": str(pane.model), "count": count} for pane in self.spec.panes]

    async def save(self):
        def write(history):
            spec, outline = self.spec, json.dumps(self.counts).encode()
            with history.database.transaction(write=True) as db:
                return add_run(db, "count", spec.text, [], outline, spec.text, spec.name)

        await self.add_entry(write)

    def report(self):
        return CountReport(self.counts, self.number)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(sys.modules, "counting", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "counting.kind", SimpleNamespace(KIND=CountKind()))
    monkeypatch.setitem(sys.modules, "counting.job", SimpleNamespace(JOB=CountJob))
    monkeypatch.setitem(
        KINDS, "count", Registration("counting", "counts", "count", "count a letter")
    )
    yield
    gc.unfreeze()


def test_it_has_a_command_with_history_and_exports(home, capsys):
    flags = ["-m", "demo:bigram", "--letter", "e", "--name", "Vowels", "-o", "out.json"]
    assert main(["count", *flags, "--format", "csv", "The keeper"]) == 0
    assert capsys.readouterr().out.split() == ["model,count", "demo:bigram,4"]
    assert main(["history", "--kind", "count", "--format", "json"]) == 0
    (entry,) = json.loads(capsys.readouterr().out)["entries"]
    assert (entry["title"], entry["headline"]) == ("Vowels", "4 found")
    for source in ("1", "out.json"):
        for name in FORMATS:
            assert main(["export", source, "--format", name]) == 0
            assert ("1 counts" if name == "html" else "demo:bigram") in capsys.readouterr().out
    assert main(["count", *flags, "Again"]) == 2
    assert "there already" in capsys.readouterr().err


def test_it_is_listed_in_help_and_completion(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    assert "count a letter" in capsys.readouterr().out
    assert main(["--completion", "bash"]) == 0
    assert "--letter" in capsys.readouterr().out


def test_python_runs_it_and_checks_its_keywords(home):
    with Client(history=True) as client:
        result = client.run("count", "demo:bigram", "A banana", letter="a")
        with pytest.raises(TypeError, match="letter"):
            client.run("count", "demo:bigram", "A banana", leter="a")
        with pytest.raises(UsageError, match="letter cannot be"):
            client.run("count", "demo:bigram", "A banana", letter="z")
    assert (result.id, result.counts[0].count) == (1, 3)
    result.write(home / "out.md")
    assert "demo:bigram" in (home / "out.md").read_text()
