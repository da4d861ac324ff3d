"""Never paying twice: reusing an earlier run's replies, and comparing with its verdicts."""

import json
import random
from xml.etree import ElementTree

import pytest

import playground
from tests.history.test_migration import FORMATS
from tests.support.comparisons import HOSTILE
from tests.support.server import Server, chat_answer, json_answer
from tests.support.sets import answering, judging, numbers, parity, sent_to

EXPECT = {"expect": "{{ expected }}"}


@pytest.fixture(autouse=True)
def models(server):
    server.script("m", answering(parity))
    server.script("lazy", answering(lambda prompt: "even"))
    server.script("judge", judging("odd".__eq__))


@pytest.fixture(params=["history", "report", "reformatted", "evaluation"])
def kept(request, home):
    """Gives each way to name a run that has ended."""

    def keep(ran):
        ran.write(path := home / "report.json")
        if request.param == "reformatted":
            text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True)
            path.write_text(text, encoding="utf-16", newline="\r\n")
        return {"history": ran.id, "evaluation": ran}.get(request.param, path)

    return keep


def test_a_new_row_costs_one_request_for_each_variant(python_client, server, kept):
    client, models = python_client(history=True), ["lab:m", "lab:lazy"]
    options = {"temperature": 0, "stop": ["x"], "logit_bias": {5: 1}, "system": "Hi {{ prompt }}"}
    first = client.eval(models, numbers(4), **options, **EXPECT)
    rows = [row | {"note": "new"} for row in reversed(numbers(5))]
    again = client.eval(models[::-1], rows, **options, check="regex:^odd", reuse=kept(first))
    assert len(server.posts) == 8 + 2
    assert [(v.reused, v.accuracy) for v in again.variants] == [(4, 0), (4, 0.4)]
    assert again.replies(4, 1)[0].tokens == first.replies(0, 0)[0].tokens
    assert again.rows[-1].seconds == first.rows[0].seconds


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": 0.5},
        {"system": "Be brief."},
        {"prompt": "A {{ prompt }}"},
        {"tools": [{"name": "f"}]},
        {"schema": {"type": "string"}},
        {"top_n": 2},
    ],
)
def test_any_change_of_the_request_is_sent(python_client, server, change):
    client = python_client()
    ran = client.eval("lab:m", numbers(2), **change, reuse=client.eval("lab:m", numbers(2)))
    assert (len(server.posts), ran.variants[0].reused) == (4, 0)


def test_another_address_or_config_is_asked_again(python_client, lab, server, kept):
    source, other = kept(python_client(history=True).eval("lab:m", numbers(2))), Server()
    other.script("m", chat_answer("other"))
    for change in ({"base_url": other.url}, {"body": {"route": "b"}}):
        client = python_client(history=True, lab=lab["lab"] | change)
        assert client.eval("lab:m", numbers(2), reuse=source).variants[0].reused == 0
    other.close()
    assert (len(other.posts), len(server.posts)) == (2, 4)


def test_each_sample_is_reused_once_and_a_failure_never(python_client, server):
    refusal = json_answer({"error": {"message": "no"}}, 400)
    server.script("m", *map(chat_answer, "abc"), refusal, *map(chat_answer, "def"))
    client, options = python_client(), {"temperature": 1, "jobs": 1}
    first = client.eval("lab:m", ["Hi", "Hi"], repeat=2, **options)
    again = client.eval("lab:m", ["Hi", "Hi"], repeat=3, **options, reuse=first)
    assert [row.answer for row in again.rows] == ["a", "b", "d", "c", "b", "e"]


def test_scores_are_reused_for_another_expected_answer(python_client):
    client, options = python_client(), {"mode": "completion", "choice": ["the", "of", "them"]}
    first = client.eval("demo:trigram", ["The keeper of"], **options, expect="of")
    again = client.eval("demo:trigram", ["The keeper of"], **options, expect="the", reuse=first)
    assert [(r.correct, r.reused) for r in (*first.rows, *again.rows)] == [
        (False, False),
        (True, True),
    ]
    assert again.rows[0].choices == first.rows[0].choices


def test_the_judge_is_asked_only_what_it_has_not_answered(python_client, server, kept):
    client, judged = python_client(history=True), {"judge": "lab:judge", "check": ["judge:Odd?"]}
    source = kept(client.eval("lab:m", numbers(3), **judged))
    for options, requests in (
        ({}, (0, 0)),
        ({"system": "Be brief."}, (3, 0)),
        ({"check": ["not:judge:Odd?", "judge:Short?"]}, (0, 3)),
        ({"judge": "lab:lazy"}, (0, 0)),
    ):
        server.seen.clear()
        ran = client.eval("lab:m", numbers(3), **judged | options, reuse=source)
        assert (len(sent_to(server, "m")), len(sent_to(server, "judge"))) == requests
        assert (ran.variants[0].answered, len(ran.judge_replies(0)) > 0) == (3, True)
    assert len(sent_to(server, "lazy")) == 3


def test_a_report_that_cannot_be_used_is_refused_with_its_cause(python_client, server, home):
    python_client().eval("lab:m", numbers(2)).write(report := home / "report.json")
    whole = report.read_text()
    for text, cause in (
        (whole[:-40], "not all of it is there"),
        (whole + whole, "not JSON"),
        ("", "not JSON"),
        ("[1]", "not the JSON of a set"),
        ("[" * 5000 + "]" * 5000, "nested too deeply"),
        (whole.replace('"version": 1', '"version": 2'), "Upgrade playground"),
        (whole.replace('"rows":2', '"rows":3'), "do not fit"),
    ):
        report.write_text(text)
        with pytest.raises(playground.UsageError, match=cause):
            python_client().eval("lab:m", numbers(2), reuse=report)
    with pytest.raises(playground.UsageError, match="Write it first, with -o"):
        python_client().eval("lab:m", numbers(2), baseline="absent.json")
    assert len(server.posts) == 2


def tickets(count, **more):
    return [
        {"id": n, "text": f"Number {n}", "expected": parity(str(n))}
        | {k: f(n) for k, f in more.items()}
        for n in range(count)
    ]


@pytest.mark.parametrize("prompt", ["{{ text }}", "Now: {{ text }}"])
@pytest.mark.parametrize(
    "more",
    [
        {"note": str},
        {"id": lambda n: n + 1},
        {"id": str},
        {"text": "The number {}".format},
        {"text": "The number {}".format, "note": str},
    ],
)
def test_rows_match_after_the_changes_that_a_file_goes_through(python_client, prompt, more):
    client, rows = python_client(), tickets(7, **more)
    first = client.eval("lab:m", tickets(6), prompt="{{ text }}", **EXPECT)
    random.Random(1).shuffle(rows)
    ran = client.eval("lab:lazy", rows, prompt=prompt, **EXPECT, baseline=first)
    broke = {row.data["text"][-1] for row in ran.rows if row.change == "broke"}
    assert (broke, ran.variants[0].changes["rows"]) == ({"1", "3", "5"}, 6)


def test_rows_that_only_their_id_matches_are_counted(python_client):
    client, task = python_client(), {"prompt": "{{ text }}", **EXPECT}
    first = client.eval("lab:m", tickets(3), **task)
    ran = client.eval("lab:m", tickets(2, text="The number {}".format), **task, baseline=first)
    (notice,) = ran.to_dict()["notices"]
    assert notice.startswith("2 of the rows match the baseline's by their id")


@pytest.mark.parametrize(
    ("kept_rows", "new", "has_ids", "doubts"),
    [(2, 3, False, 1), (2, 4, False, 0), (3, 3, False, 0), (2, 3, True, 0)],
)
def test_a_wrong_row_that_may_be_a_right_one_reworded_fails_the_gate(
    python_client, kept_rows, new, has_ids, doubts
):
    rows = [
        {"id" if has_ids else "n": n, "prompt": f"Row {n}", "expected": "even"} for n in range(5)
    ]
    rows[3]["expected"] = "odd"
    client = python_client()
    goals = {"baseline": client.eval("lab:lazy", rows[:3], **EXPECT), "fail_on_regression": True}
    ran = client.eval("lab:lazy", [*rows[:kept_rows], rows[new]], **EXPECT, **goals)
    assert (ran.variants[0].changes["may_have_broken"], ran.passed) == (doubts, not doubts)


def test_rows_that_share_only_a_label_do_not_match(python_client, server):
    client = python_client()
    first = client.eval("lab:m", numbers(4), **EXPECT)
    rows = [{"body": f"Item {n}", "expected": parity(str(n))} for n in range(4)]
    with pytest.raises(playground.UsageError, match="No regression could be found"):
        client.eval(
            "lab:m", rows, prompt="{{ body }}", **EXPECT, baseline=first, fail_on_regression=True
        )
    assert len(server.posts) == 4


def test_a_regression_fails_and_the_reports_name_its_rows(python_client, server, home, kept):
    client = python_client(history=True)
    goals = {
        "baseline": kept(client.eval("lab:m", numbers(4), **EXPECT)),
        "fail_on_regression": True,
    }
    assert client.eval("lab:m", numbers(5), **EXPECT, **goals).passed
    server.script(
        "m",
        *map(
            chat_answer, ["even", " ".join([*HOSTILE, "\0\ufffe"]), "It may be even or so", "odd"]
        ),
    )
    ran = client.eval("lab:m", numbers(4), **EXPECT, **goals, jobs=1)
    changes = ran.variants[0].changes
    assert (ran.passed, changes["broke"], changes["may_have_broken"]) == (False, 1, 1)

    ran.write(home / "r.md")
    markdown = (home / "r.md").read_text()
    assert "1 row broke, and 1 row may have broken" in markdown.partition("|")[0]
    assert [f"Number {n}" in markdown for n in range(4)] == [False, True, True, False]
    ran.write(home / "r.xml")
    (suite,) = ElementTree.parse(home / "r.xml").getroot()
    outcomes = [[each.tag for each in case] for case in suite.iter("testcase")]
    assert outcomes == [[], ["failure"], ["skipped"], []]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == [*"4101"]
    assert suite.find("testcase/failure").get("message").startswith("It broke. ✗ equals")


def test_a_committed_report_with_checks_and_marks_is_reused_whole(python_client):
    sample = FORMATS / "set-1-checks.json"
    report, options = json.loads(sample.read_text()), {"temperature": 0, "max_tokens": 2}
    rows = [row["data"] for row in report["rows"]]
    ran = python_client().eval(
        "demo:trigram", rows, **options, check="regex:\\w", reuse=sample, baseline=sample
    )
    assert [(row.answer, row.reused) for row in ran.rows] == [
        (row["answer"], True) for row in report["rows"]
    ]
    assert ran.variants[0].changes["fixed"] == sum(not row["correct"] for row in report["rows"]) > 0
    assert all(token.top for token in ran.replies(0)[0].tokens)


def test_a_report_of_the_last_release_is_a_baseline(python_client):
    report = json.loads((FORMATS / "set-1-replies.json").read_text())
    rows = [row["data"] for row in report["rows"] if not (row["variant"] or row["repeat"])]
    ran = python_client().eval(
        ["lab:lazy"] * len(report["variants"]),
        rows,
        **report["task"] | {"repeat": 1},
        baseline=FORMATS / "set-1-replies.json",
    )
    assert ran.to_dict()["baseline_file"] == "set-1-replies.json"
    assert ran.variants[0].changes["rows"] == len(rows)
