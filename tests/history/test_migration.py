"""What earlier versions saved opens whole, however the upgrade goes."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from playground.core.errors import UsageError
from playground.history.entries import History, history_path
from playground.history.schema import VERSION
from playground.reports.formats import render
from playground.runs import find_run, list_runs, open_export
from playground.runs.calls.store import list_calls, load_call
from playground.runs.diff.report import diff_json
from playground.runs.diff.store import load_diff
from playground.runs.eval.record import Cell
from playground.runs.eval.reports.records import SetReport
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.summary import summarise
from tests.support.bench import until
from tests.support.comparisons import everything, load, open_document, titles
from tests.support.terminal import COMMAND

FORMATS = Path(__file__).parents[1] / "formats"
FIRST_EXPORT = json.loads((FORMATS / "export-1.json").read_bytes())


def install(name):
    history_path().parent.mkdir(parents=True)
    shutil.copy(FORMATS / name, history_path())


def version_1_file():
    install("history-1.db")
    return closing(sqlite3.connect(history_path()))


def with_fields_of(sample, value):
    """Return an export without the fields that were added since `sample`. No other may differ."""
    if isinstance(value, dict) and isinstance(sample, dict):
        return {key: with_fields_of(sample[key], value[key]) for key in sample}
    if isinstance(value, list) and isinstance(sample, list) and len(value) == len(sample):
        return [*map(with_fields_of, sample, value)]
    return value


def as_first_released(value):
    return with_fields_of(FIRST_EXPORT, value)


def version():
    with closing(sqlite3.connect(history_path())) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def multiply(db, runs):
    """Add runs to a version 1 file, each with one of its replies and a prompt of its own."""
    outline = {
        "lineup": {"panes": ["lab:m"]},
        "threads": [{"turns": FIRST_EXPORT["threads"][0]["turns"][:1], "shown": 0}],
    }
    source = (1 << 20) + 4
    with db:
        for run in range(2, runs + 1):
            values = (run, run, f"question {run}", json.dumps(outline).encode())
            db.execute("INSERT INTO comparisons VALUES (?, 0, ?, 0, '', ?, 'lab:m', ?)", values)
            ids = {"row": (run << 20) + 1, "source": source, "prompt": f"question {run}"}
            for statement in (
                "replies SELECT :row, 1, outcome FROM replies WHERE id = :source",
                "stretches SELECT NULL, :row, data FROM stretches WHERE reply = :source",
                "requests SELECT :row, created, :prompt, CAST(replace(asked, prompt, :prompt)"
                " AS BLOB) FROM requests WHERE id = :source",
            ):
                db.execute(f"INSERT INTO {statement}", ids)


def test_the_files_of_version_1_open_whole():
    install("history-1.db")
    migrated = everything(load(1))
    assert as_first_released(migrated) == FIRST_EXPORT
    assert everything(open_document(FORMATS / "export-1.json")) == migrated
    kinds = [part["kind"] for part in migrated["results"][3]["parts"]]
    assert kinds == ["reasoning", "text", "tool_call", "refusal"]
    assert titles("keeper 本語 brief hm") == ["<i>the keeper</i> `x`"]
    history = History(history_path())
    with closing(history.database):
        assert history.prompts() == ["<i>the keeper</i> `x`", "and then?"]
    assert version() == VERSION


def test_the_files_of_version_2_open_whole():
    install("history-2.db")
    expected = json.loads((FORMATS / "export-1-parts.json").read_bytes())
    assert with_fields_of(expected, everything(load(2))) == expected
    assert everything(open_document(FORMATS / "export-1-parts.json")) == everything(load(2))
    assert as_first_released(everything(load(1))) == FIRST_EXPORT


def test_the_comparison_of_version_3_opens_whole():
    install("history-3.db")
    expected = json.loads((FORMATS / "export-1-request.json").read_bytes())
    assert with_fields_of(expected, everything(load(1))) == expected
    assert everything(open_document(FORMATS / "export-1-request.json")) == everything(load(1))


@pytest.mark.parametrize(("number", "name"), [(2, "set-1-choices.json"), (3, "set-1-replies.json")])
def test_the_sets_of_version_3_open_whole(number, name):
    install("history-3.db")
    expected = json.loads((FORMATS / name).read_bytes())
    with closing(SetRun.open(number)) as run:
        exported = json.loads("".join(render(SetReport(run, summarise(run)), "json")))
        (case,) = run.store.cases(range(1))
        texts = [reply.text for reply in run.replies(Cell(0, 0), case)]
    assert with_fields_of(expected, exported) == expected
    assert texts == ([" the", " of"] if case.choices else [expected["rows"][0]["answer"]])


def test_the_studies_of_version_3_open_whole():
    install("history-3-studies.db")
    expected = json.loads((FORMATS / "export-1-studies.json").read_bytes())
    assert with_fields_of(expected, everything(load(1))) == expected
    assert everything(open_document(FORMATS / "export-1-studies.json")) == everything(load(1))
    turn = load(1).trees[0].current
    assert (len(turn.attributions[0].ablations), turn.samples.count) == (4, 6)
    expected = json.loads((FORMATS / "diff-1.json").read_bytes())
    with closing(History(history_path()).database) as database:
        assert with_fields_of(expected, diff_json(load_diff(database, 2), 2)) == expected


def test_the_calls_of_version_4_open_whole():
    install("history-4.db")
    expected = json.loads((FORMATS / "export-1-call.json").read_bytes())
    with closing(History(history_path()).database) as database:
        assert with_fields_of(expected, everything(load_call(database, 1))) == expected
        listed = [
            (c.route, c.http_status, c.prompt_tokens)
            for *_, c in list_calls(database, [], False, 9)
        ]
    assert listed == [
        ("chat/completions", 200, 7),
        ("completions", 200, 3),
        ("embeddings", 200, None),
        ("chat/completions", 404, None),
    ]


async def test_a_kill_in_the_middle_of_upgrading_10000_runs_loses_none():
    with version_1_file() as db:
        multiply(db, 10_000)
        before = list(db.iterdump())
    log = Path(f"{history_path()}-wal")
    with subprocess.Popen([COMMAND, "history"]) as upgrade:  # noqa: ASYNC220
        await until(lambda: log.exists() and log.stat().st_size > 2**20)
        upgrade.kill()
    assert version() == 1
    with closing(sqlite3.connect(history_path())) as db:
        assert list(db.iterdump()) == before

    assert (len(titles()), titles("question 9999"), version()) == (
        10_000,
        ["question 9999"],
        VERSION,
    )
    assert as_first_released(everything(load(1))) == FIRST_EXPORT
    (last,) = everything(load(10_000))["results"]
    assert last["request"]["messages"][-1]["text"] == "question 10000"
    assert last["tokens"] == FIRST_EXPORT["results"][3]["tokens"]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE requests SET asked = x'ff7b' WHERE id >> 20 = 2",
        "UPDATE replies SET outcome = '[]' WHERE id >> 20 = 2",
        "UPDATE stretches SET data = x'c1' WHERE reply >> 20 = 2",
        "UPDATE comparisons SET outline = x'ff' WHERE id = 2",
    ],
)
def test_one_damaged_run_does_not_stop_the_upgrade(damage):
    with version_1_file() as db, db:
        multiply(db, 3)
        db.execute(damage)
    assert titles("question 3") == ["question 3"]
    assert load(3).title == "question 3"
    with pytest.raises(UsageError, match="Entry 2 of history is damaged"):
        load(2)


def test_the_upgrade_gives_back_the_room_of_repeated_prompts():
    with version_1_file() as db, db:
        long = " ".join(map(str, range(100_000)))
        db.execute(
            "UPDATE requests SET asked = CAST(replace(asked, 'Be brief.', ?) AS BLOB)", [long]
        )
    before = history_path().stat().st_size
    assert next(load(1).replies()).request.system == long
    assert history_path().stat().st_size < before / 3


def listed(query=""):
    with closing((history := History(history_path())).database):
        return [(e.id, e.kind, e.headline) for e in list_runs(history, query, 20)]


def test_the_sets_of_version_3_get_headlines_and_their_rows_are_found():
    install("history-3.db")
    sets = [(3, "set", "accuracy 50.0%, 50.0%"), (2, "set", "accuracy 66.7%, 66.7%")]
    assert listed()[:2] == listed("keeper sea") == sets


def test_a_why_of_version_3_is_listed_as_one_and_is_still_a_comparison():
    install("history-3-studies.db")
    diff, why = listed()
    assert (diff, why[:2], why[2][0] in "+-") == ((2, "diff", "KL 0.5197"), (1, "why"), True)
    assert len(titles()) == 1


def test_the_runs_of_version_5_open_whole():
    install("history-5.db")
    assert [kind for _, kind, _ in listed()] == ["diff", "set", "why", "comparison"]
    with closing((history := History(history_path())).database):
        for number, name in ((2, "why-1-record"), (3, "set-1-record"), (4, "diff-1-record")):
            kind = find_run(str(number), history).kind
            runs = kind.load(history, number), open_export(FORMATS / f"{name}.json").record
            saved, opened = ("".join(render(kind.report(run, None), "csv")) for run in runs)
            assert saved == opened


def test_the_traces_of_version_6_open_whole():
    install("history-6.db")
    expected = json.loads((FORMATS / "trace-1.json").read_bytes())
    with closing((history := History(history_path())).database):
        kind = find_run("1", history).kind
        saved, served = kind.load(history, 1), kind.load(history, 5)
    for trace in (saved, open_export(FORMATS / "trace-1.json").record):
        exported = json.loads("".join(render(kind.report(trace, 1), "json")))
        assert with_fields_of(expected, exported) == expected
    assert [step.change and step.change.where for step in served.steps] == [None, "system"]
    recorded = open_export(FORMATS / "recording-1.json").record
    assert recorded.ignored == ["dates"]
    assert [(s.body.text, s.answer, s.reply.is_edited) for s in recorded.steps] == [
        (s.body.text, s.answer, s.reply.is_edited) for s in saved.steps
    ]


def test_a_shrink_and_a_why_with_a_rival_open_whole():
    install("history-6-studies.db")
    with closing((history := History(history_path())).database):
        for number, name in ((1, "shrink-1.json"), (2, "why-1-versus.json")):
            kind = find_run(str(number), history).kind
            runs = kind.load(history, number), open_export(FORMATS / name).record
            saved, opened = ("".join(render(kind.report(run, None), "markdown")) for run in runs)
            expected = json.loads((FORMATS / name).read_bytes())
            finding = expected.get("finding") or expected["results"][0]["finding"]
            assert (finding in saved, finding in opened) == (True, True)


def test_a_new_file_has_the_tables_of_an_upgraded_one():
    def tables():
        with closing(History(history_path()).database) as database, database.transaction() as db:
            return sorted(db.execute("SELECT type, name FROM sqlite_schema"))

    install("history-4.db")
    upgraded = tables()
    history_path().unlink()
    assert tables() == upgraded
