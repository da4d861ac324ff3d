"""A row's several checks, from flags and from its cells, and a judge that is measured."""

import threading
from pathlib import Path

import pytest

import playground
from playground.runs.eval.set_run import SetRun
from tests.support.server import Answer, chat_answer, chat_chunk, chat_end, json_answer
from tests.support.sets import answering, judging, last_words, numbers, parity, sent_to

REFUSAL = json_answer({"error": {"message": "Not allowed."}}, 400)
ODD = "judge:Is it odd?"


@pytest.fixture(autouse=True)
def models(server):
    server.script("m", answering(parity))
    server.script("echo", answering(str))
    server.script("judge", judging("odd".__eq__))


def verdicts(ran):
    return [[check["passed"] for check in row.checks] for row in ran.rows]


def test_a_row_is_right_if_all_hold_and_each_check_has_its_rate(python_client):
    def is_low(reply, row):
        return int(row["prompt"][-1]) < 3, "It is high."

    checks = ["equals:{{ expected }}", "not:contains:odd", is_low]
    ran = python_client().eval("lab:m", numbers(5), check=checks)
    assert [row.correct for row in ran.rows] == [True, False, True, False, False]
    assert ran.rows[1].checks[:2] == [
        {"check": "equals:{{ expected }}", "passed": True, "reason": None},
        {"check": "not:contains:odd", "passed": False, "reason": 'The reply contains "odd".'},
    ]
    rates = [(c["check"], c["pass_rate"], c["first_failure"]) for c in ran.variants[0].checks]
    assert rates[::2] == [
        ("equals:{{ expected }}", 1, None),
        ("python:is_low", 0.6, {"row": 3, "reason": "It is high."}),
    ]
    assert [(c["expected"], c["count"]) for c in ran.variants[0].confusion] == [
        ("even", 3),
        ("odd", 2),
    ]


@pytest.mark.parametrize(
    ("options", "cells", "expected"),
    [
        ({"expect": "{{ x }}", "check": "not:contains:b"}, {"x": "b"}, [False, True]),
        ({"expect": "{{ x }}", "check": ["json", "contains"]}, {"x": "a"}, [False, True]),
        ({"check": "equals:{{ x }}"}, {"x": '["c", "a"]'}, [True]),
        ({"check": "equals:{{ x }}"}, {"x": "[1, 2]", "prompt": "[1, 2]"}, [True]),
        ({"check": "equals:{{ x }}"}, {"x": "{{ 7*7 }}", "prompt": "49"}, [False]),
        ({"check": "equals:{{ x }}"}, {"x": "python:c.py:f"}, [False]),
        ({}, {"checks": "contains:a\r\n\r\nnot:regex:^a$"}, [True, False]),
        ({}, {"Checks": '["equals:{{ x }}"]', "x": "A"}, [True]),
        ({"check": "regex:b"}, {"checks": ["equals:a"]}, [False, True]),
        ({"prompt": "{{ checks }}"}, {"checks": "3"}, []),
        ({}, {"__expected1": "icontains:A", "__expected2": "A"}, [True, False]),
    ],
)
def test_checks_come_from_flags_and_from_cells(python_client, options, cells, expected):
    ran = python_client().eval("lab:echo", [{"prompt": "a", **cells}], **options)
    assert verdicts(ran) == [expected]
    assert ran.variants[0].accuracy == (all(expected) if expected else None)


def test_another_tools_targets_are_judged_with_no_flags(python_client):
    rows = [{"input": "It is Lima.", "target": ["Lima", "Cusco"]}, {"input": "b", "ideal": "b"}]
    assert verdicts(python_client().eval("lab:echo", rows, fail_under=0.5)) == [[None], [True]]
    assert python_client().eval("lab:echo", rows, check="contains").variants[0].accuracy == 1


@pytest.mark.parametrize(
    ("options", "cells", "cause"),
    [
        ({}, {"checks": "python:c.py:f"}, "would run code, which a cell never does"),
        ({}, {"checks": '["not: Python:c.py:f"]'}, "would run code"),
        ({}, {"checks": "similar:a"}, 'row 2: There is no check "similar:a"'),
        ({}, {"checks": "contains:a; not:contains:b"}, "looks like several checks"),
        ({}, {"checks": "equals:{{ x|upper }}"}, "template code"),
        ({}, {"checks": "judge:Is it?"}, "Add --judge MODEL"),
        ({}, {"__expected": "similar(0.8):a"}, 'kind "similar"'),
        ({"check": "equals:x"}, {}, 'names the column "x"'),
        ({"check": "equals:{{ y }}"}, {}, 'no column "y"'),
        ({"check": "number:{{ x }}"}, {"x": "many"}, '"many" is not a number'),
        ({"check": "unsure:5"}, {}, "is not a probability"),
        ({"check": "calls:f({"}, {}, "is not a tool's name"),
        ({"check": "not:calls:refnd", "tools": [{"name": "refund"}]}, {}, 'mean "refund"'),
        ({"check": "json", "choice": ["a", "b"]}, {}, "Judge in one way"),
        ({"judge": "lab:judge"}, {}, "--judge has nothing to answer"),
        (
            {"check": ODD, "judge": "lab:judge", "judge_labels": "x", "labelled_reply": "x"},
            {"x": "3"},
            "Write yes or no",
        ),
        (
            {"check": ODD, "judge": "lab:judge", "judge_labels": "x"},
            {},
            "--labelled-reply COLUMN",
        ),
    ],
)
def test_a_faulty_check_is_refused_before_any_request(python_client, server, options, cells, cause):
    rows = [{"prompt": "a", "x": "1"}, {"prompt": "b", "x": "1", **cells}]
    with pytest.raises(playground.UsageError, match=cause):
        python_client().eval("lab:echo", rows, **options)
    assert server.posts == []


def test_a_failure_is_a_verdict_only_for_an_error_check(python_client, server):
    server.script("m", lambda seen: REFUSAL if last_words(seen) == "bad" else chat_answer("ok"))
    rows = [
        {"prompt": p, "checks": c} for p in ("bad", "good") for c in ("error:allowed", "regex:.")
    ]
    ran = python_client().eval("lab:m", rows)
    assert [(row.status, row.correct) for row in ran.rows] == [
        ("completed", True),
        ("failed", None),
        ("completed", False),
        ("completed", True),
    ]


def test_a_check_that_raises_gives_no_verdict_and_one_traceback(python_client):
    def divides(reply, row):
        return 1 / (reply.text == "odd") > 0

    with pytest.warns(RuntimeWarning, match="(?s)in divides.*ZeroDivisionError") as warned:
        ran = python_client().eval("lab:m", numbers(4), check=divides, fail_under=0.9)
    assert [row.no_verdict for row in ran.rows] == ["check_raised", None] * 2
    assert (len(warned), ran.variants[0].accuracy_range, ran.passed) == (1, [0.5, 1], False)


def test_a_check_with_no_verdict_at_all_is_no_pass(python_client):
    ran = python_client().eval("lab:m", numbers(2), check=["equals:even", lambda reply, row: None])
    assert (ran.variants[0].judged, ran.passed) == (1, False)


def test_history_never_runs_code_by_itself(python_client, server, home):
    (home / "c.py").write_text("open('ran', 'a').write('x')\ndef f(reply, row): return True")
    server.script("m", REFUSAL, answering(parity))
    client = python_client(history=True)
    number = client.eval("lab:m", numbers(2), check="python:c.py:f", jobs=1).id
    with pytest.raises(playground.UsageError, match="never starts that by itself"):
        client.eval(resume=number)
    assert client.eval("lab:m", numbers(2), reuse=number, baseline=number).passed
    assert (home / "ran").read_text() == "x"
    assert client.eval(resume=number, check="python:c.py:f").variants[0].accuracy == 1


def test_a_judge_gives_its_share_and_is_asked_each_question_once(python_client, server):
    server.script("judge", judging("odd".__eq__, 0.7))
    ran = python_client().eval(["lab:m", "lab:m"], numbers(2), check=ODD, judge="lab:judge")
    assert ran.rows[0].checks[0] == {
        "check": ODD,
        "passed": False,
        "reason": "The judge says no, with 30.0% for yes. It is unsure.",
        "share": pytest.approx(0.3),
        "unsure": True,
    }
    assert (len(sent_to(server, "judge")), ran.judge.agreement) == (2, None)
    assert "judge not measured" in repr(ran)
    assert ran.judge_replies(1, 1)[0].tokens[0].top[1].text == "No"


def test_a_judge_that_reasons_is_given_room(python_client, server):
    cut = Answer([chat_chunk("<think>Let me"), chat_end("length")])
    whole = chat_answer("<think>Let me see.</think>", "Yes")
    server.script("judge", lambda seen: cut if "max_tokens" in seen.body else whole)
    ran = python_client().eval("lab:m", numbers(3), check=ODD, judge="lab:judge", jobs=1)
    assert (verdicts(ran), len(sent_to(server, "judge"))) == ([[True]] * 3, 4)


def test_a_judge_is_measured_by_labelled_replies(python_client):
    labelled = [("even", "no"), ("odd", "YES"), ("even", "1"), ("", ""), ("even", "false")]
    rows = [{"prompt": f"Number {n}", "logged": a, "ok": ok} for n, (a, ok) in enumerate(labelled)]
    options = {"judge": "lab:judge", "judge_labels": "ok", "labelled_reply": "logged"}
    ran = python_client().eval(["lab:m"] * 2, rows, check=f"not:{ODD}", **options)
    agreement = ran.judge.agreement
    assert (agreement["agreed"], agreement["labelled"], agreement["false_no"]) == (3, 4, 1)
    assert agreement["interval"] == pytest.approx([0.301, 0.954], abs=1e-3)
    assert agreement == ran.variants[-1].judge_agreement == ran.variants[0].checks[0]["agreement"]


@pytest.mark.parametrize(
    ("checks", "correct", "why"),
    [
        (["equals:{{ x }}", "regex:a"], None, "blank"),
        (["contains:{{ x }}", "regex:a"], None, "blank"),
        (["equals:{{ x }}", "regex:b"], False, None),
        (["equals:a", "judge:Is it {{ x }}?"], None, "blank"),
        (["equals:a", "contains:{{ x }}", "not:regex:^{{ x }}"], True, None),
        (["equals:a{{ x or '' }}"], True, None),
        (["equals:Team {{ x }}"], None, None),
    ],
)
def test_a_blank_cell_never_makes_a_row_right(python_client, checks, correct, why):
    rows = [{"prompt": "a", "x": " "[: "or" not in checks[0]]}, {"prompt": "a", "x": "a"}]
    judge = "lab:judge" if "judge" in checks[-1] else None
    first = python_client().eval("lab:echo", rows, check=checks, judge=judge).rows[0]
    assert (first.correct, first.no_verdict) == (correct, why)


def test_a_reply_that_names_every_label_is_right_for_none(python_client):
    rows = [{"input": "red or blue or green", "target": each} for each in ("red", "blue", "green")]
    ran = python_client().eval("lab:echo", [*rows, rows[0]], check="contains")
    assert [row.no_verdict for row in ran.rows] == ["ambiguous"] * 4


def test_a_function_finds_a_column_as_a_template_does(python_client):
    def finds(reply, row):
        return (row["team_name"], row.get("team_name"), "other" in row) == ("a", "a", False)

    rows = [{"prompt": "a", "Team Name": "a"}]
    assert verdicts(python_client().eval("lab:echo", rows, check=finds)) == [[True]]


def test_marks_measure_the_judge_of_every_later_run(python_client, server):
    client, options = python_client(history=True), {"check": ODD, "judge": "lab:judge"}
    run = SetRun.open(client.eval("lab:m", numbers(3), **options).id)
    for read in run.rows():
        run.mark(next(iter(read.results.values())).checks[0], read.row == 1)
    run.close()
    server.script("lax", judging(bool))
    ran = client.eval("lab:m", numbers(4), check=ODD, judge="lab:lax", reuse=run.number)
    assert (ran.judge.agreement["agreed"], ran.judge.agreement["false_yes"]) == (1, 2)
    ran.write("report.md")
    assert "always said no would agree" in Path("report.md").read_text()


def test_a_judge_that_fails_costs_no_reply(python_client, server):
    server.script("judge", REFUSAL, judging("odd".__eq__))
    client = python_client(history=True)
    options = {"check": ODD, "judge": "lab:judge", "jobs": 1}
    ran = client.eval("lab:m", numbers(2), **options)
    assert ran.rows[0].error["message"].startswith("The judge failed. ")
    assert verdicts(client.eval(resume=ran.id)) == [[False], [True]]
    assert (len(sent_to(server, "m")), len(sent_to(server, "judge"))) == (2, 3)


def test_stopping_does_not_wait_for_a_check_and_keeps_the_reply(python_client, server):
    began, may_end = threading.Event(), threading.Event()

    def hangs(reply, row):
        began.set()
        return may_end.wait(60)

    client = python_client(history=True)
    threading.Thread(target=lambda: began.wait(60) and client.close()).start()
    with pytest.raises(playground.UsageError, match="was closed"):
        client.eval("lab:m", numbers(1), check=hangs)
    assert client.last_evaluation.rows[0].status == "pending"
    may_end.set()
    assert python_client(history=True).eval(resume=1, check=hangs).variants[0].accuracy == 1
    assert len(server.posts) == 1
