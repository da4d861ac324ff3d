"""Every kind of run is listed, exported in every format, and opened again from its JSON."""

import csv
import io
import json
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground.core.errors import UsageError
from playground.history.entries import History, history_path
from playground.history.outline import listed_as
from playground.reports.formats import FORMATS, render
from playground.runs import list_runs, open_export, read_export
from playground.runs.compare.requests import find_requests
from playground.runs.eval.record import Cell
from playground.runs.why.report import why_json
from tests.cli.test_run import run
from tests.history.test_migration import install, with_fields_of
from tests.runs.compare.test_report import ODD, changed, places

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parents[1] / "formats"
EARLIER = ["set-1-choices", "set-1-replies", "diff-1"]
NAMES = [*EARLIER, "why-1", "set-1-record", "set-1-checks", "diff-1-record", "why-1-record"]
NAMES += ["verify-1", "loss-1", "layers-1"]


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_bytes())


def exported(saved, name):
    return "".join(render(saved.kind.report(saved.record, None), name))


@pytest.fixture
def history():
    with closing((history := History(history_path())).database):
        yield history


@pytest.mark.parametrize("name", NAMES)
def test_an_export_opens_in_every_format_and_its_own_export_opens_again(name):
    saved = open_export(SAMPLES / f"{name}.json")
    texts = {form: exported(saved, form) for form in FORMATS}
    rows = list(csv.DictReader(io.StringIO(texts["csv"], newline="")))
    assert len(rows) == len([*map(json.loads, texts["jsonl"].split("\n")[:-1])]) > 0
    assert "\n| " in texts["markdown"]
    assert exported(read_export(texts["json"].encode(), "x"), "json") == texts["json"]
    assert not history_path().exists()


@pytest.mark.parametrize("name", [*EARLIER, "set-1-record", "diff-1-record"])
def test_an_opened_file_gives_the_same_figures(name):
    expected = sample(name) | {"id": None}
    again = json.loads(exported(open_export(SAMPLES / f"{name}.json"), "json"))
    if name == "set-1-record":  # its replies are written in today's form
        del expected["record"]["replies"], expected["record"]["before"]
        del expected["record"]["names_before"]
    if name == "diff-1":  # its one notice of what is unknown is no part of the JSON
        assert again["notices"] == []
    assert with_fields_of(expected, again) | {"notices": []} == expected | {"notices": []}


@pytest.mark.parametrize("name", ["why-1", "why-1-record"])
def test_an_opened_why_gives_the_same_effects(name):
    (before,) = sample(name)["results"]
    after = why_json(open_export(SAMPLES / f"{name}.json").record.trees[0].current)
    assert (after["tokens"], after["overlap"]) == (before["tokens"], before["overlap"])
    assert after["context_effect"] == pytest.approx(before["context_effect"])
    for one, other in zip(before["sources"], after["sources"], strict=True):
        assert (other["text"], other["effect"]) == (one["text"], pytest.approx(one["effect"]))


@pytest.mark.parametrize(("name", "known"), [("set-1-replies", False), ("set-1-record", True)])
def test_a_set_has_probabilities_only_if_its_file_did_and_is_not_resumed(name, known):
    with closing(open_export(SAMPLES / f"{name}.json").record) as opened:
        (reply,) = opened.replies(Cell(0, 0), opened.store.cases(range(1))[0])
        assert reply.text == sample(name)["rows"][0]["answer"]
        assert {token.logprob is not None for token in reply.tokens} == {known}
        with pytest.raises(UsageError, match="cannot be resumed"):
            opened.store.lock()


DOCUMENTS = {name: sample(name) for name in NAMES}
PLACES = [(name, path) for name in NAMES for path in [*places(DOCUMENTS[name])][1:]]


@settings(max_examples=300, deadline=None)
@given(st.sampled_from(PLACES), st.sampled_from(ODD))
def test_a_changed_file_is_refused_in_words_or_is_fit_for_use(place, value):
    name, path = place
    try:
        saved = read_export(changed(DOCUMENTS[name], path, value), "x.json")
    except UsageError as error:
        message = str(error)
    else:
        assert all(exported(saved, form).encode() for form in ("json", "markdown", "csv"))
        return
    assert message.startswith("Cannot open x.json: ")


def test_history_lists_every_kind_and_keeps_what_scripts_rely_on():
    install("history-5.db")
    listed = json.loads(run("history", "--format", "json", "--limit", "2").stdout)
    assert [each["kind"] for each in listed["entries"]] == ["diff", "set"]
    assert [each["kind"] for each in listed["comparisons"]] == ["why", "comparison"]
    assert json.loads(run("export", "last").stdout)["threads"][0]["turns"][0]["attributions"]
    assert run("history", "--prune", "0").stderr == "Deleted 2 comparisons.\n"
    assert "accuracy" in run("history").stdout


def test_calls_are_folded_unless_asked_for_or_found(history):
    install("history-4.db")
    assert run("history").stdout.startswith("4 served calls not shown.")
    calls = list_runs(history, "", 9, "call")
    assert [call.headline for call in calls][::3] == [
        "✗ 404 chat/completions",
        "✓ 200 chat/completions",
    ]
    assert 1 in [each.id for each in list_runs(history, calls[-1].title, 9)]
    history.rename(2, "kept")
    assert (list_runs(history, "", 9), history.count_folded()) == ([], 4)
    (named,) = list_runs(history, "kept", 9)
    assert named.title == "kept"
    assert named.headline.endswith(next(call.title for call in calls if call.id == 2))


def test_a_search_lists_calls_after_the_other_kinds(history):
    install("history-4.db")
    title = list_runs(history, "", 9, "call")[-1].title
    run("run", "-m", "demo:bigram", "--max-tokens", "2", title)
    with history.database.transaction(write=True) as db:
        db.execute("UPDATE runs SET updated = 1 WHERE kind = 'comparison'")
    for limit, kinds in ((1, ["comparison"]), (2, ["comparison", "call"])):
        assert [each.kind for each in list_runs(history, title, limit)] == kinds
    assert list_runs(history, title, -1)[1].kind == "call"


def test_a_headline_follows_its_run(history):
    install("history-5.db")
    (before,) = list_runs(history, "", 9, "set")
    assert history.find("", 9, "set")[0].headline == before.headline
    with history.database.transaction(write=True) as db:
        db.execute("DELETE FROM set_results")
        db.execute("UPDATE runs SET updated = updated + 1")
    assert list_runs(history, "", 9, "set")[0].headline.startswith("0 of ")


def test_the_request_of_a_saved_turn(history):
    install("history-1.db")
    first, second = (find_requests(1, at)[0] for at in (1, -1))
    assert first.messages[-1].text == "<i>the keeper</i> `x`"
    assert (first.messages[0].text, first.reply.role) == ("Be brief.", "assistant")
    assert second.number > 1


def test_the_request_of_a_served_call(history):
    install("history-4.db")
    (request,) = find_requests(1)
    (result,) = sample("export-1-call")["results"][:1]
    assert request.body.text == result["request"]["logged"]["text"]


def test_a_chat_is_listed_as_a_why_only_once_it_is_measured():
    comparison = open_export(SAMPLES / "why-1-record.json").record
    assert listed_as(comparison) == "why"
    for turn in (turn for tree in comparison.trees for turn in tree.turns):
        turn.attributions[-1].tokens = []
    assert listed_as(comparison) == ""
