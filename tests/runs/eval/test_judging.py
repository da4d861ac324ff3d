"""The three ways to judge, and what the results add up to."""

import json
import math
from contextlib import closing

import pytest
from scipy import stats

import playground
from playground.checks import Match
from playground.checks.verdicts import passes
from playground.core.events import Token
from playground.importers.data import DataFile
from playground.reports.quantities import percent
from playground.runs.eval.authoring import guess_task, sample_rows
from playground.runs.eval.record import Task
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.summary import summarise
from tests.support.bench import reply_of
from tests.support.requests import TIDE, call_answer
from tests.support.server import chat_answer, json_answer
from tests.support.sets import TICKETS, answering, last_words, numbers, parity

EXPECT = "{{ expected }}"


@pytest.mark.parametrize(
    ("check", "answer", "expected", "forgiving", "exact"),
    [
        ("equals", " Billing\n", "billing", True, False),
        ("equals", "billing.", "billing", True, False),
        ("contains", "It is STRASSE.", "straße", True, False),
        ("regex", "Answer: B", r"^answer: [ab]$", True, False),
        ("number", "12 + 30 is $1,042.50.", "1042.5", True, True),
        ("number", "From 3-4", "4", None, True),
        ("number", "It is -4", "4", False, False),
        ("number", "It is \u20134", "-4", True, True),
        ("number", r"\boxed{1{,}000}", "1000", True, True),
        ("number", "12345678901234567", "12345678901234568", False, False),
        ("number", "0.3", "0.30000000000000004", True, True),
        ("json", "```json\r\n{}\r\n```", "{}", True, False),
        ("number", "10%\u201320%", "20", None, True),
        ("number", "**Answer**\u201342 or **-42**", "-42", None, True),
        ("number", "**Answer**\u201342", "42", True, True),
        ("number", "forty-two", "42", True, False),
        ("contains", "It is Safe, or unsafe", "safe", True, False),
        ("json", '```\n{"a": 1}\n```\nOr:\n```\n{"a": 2}\n```', '{"a": 1}', None, False),
        ("regex", "GET /users/{id}", "/users/{id}$", True, True),
        ("number", "None", "0", None, False),
        ("json", '```json\n{"b": [1.0], "a": "X"}\n```', '{"a": "x", "b": [1]}', True, False),
        ("json", '{"a": 1}', '{"a": true}', False, False),
        ("json", '{"a": NaN}', None, False, False),
        ("json", "[]", None, True, True),
    ],
)
def test_a_check_forgives_how_an_answer_is_written_unless_it_is_exact(
    check, answer, expected, forgiving, exact
):
    reply = reply_of(Token(answer))
    assert [passes(Match(check), reply, expected, e) for e in (False, True)] == [forgiving, exact]


def test_choices_are_ranked_by_the_logprobs_that_score_gives(python_client):
    client, choices = python_client(), ["the boats", "the sea", "a light"]
    rows = [{"prompt": "The keeper of", "expected": "The Boats"}]
    ran = client.eval("demo:trigram", rows, mode="completion", choice=choices, expect=EXPECT)
    alone = [
        client.score("demo:trigram", f" {text}", "The keeper of", mode="completion")
        for text in choices
    ]
    logprobs, (row,) = [sum(t.logprob for t in each.tokens) for each in alone], ran.rows
    assert [choice["logprob"] for choice in row.choices] == pytest.approx(logprobs)
    assert (row.answer, row.correct) == ("the boats", True)
    assert row.confidence == pytest.approx(math.exp(max(logprobs)) / sum(map(math.exp, logprobs)))
    assert [reply.tokens for reply in ran.replies(0)] == [each.tokens for each in alone]
    by_character = max(choices, key=lambda text: logprobs[choices.index(text)] / len(text))
    assert ran.variants[0].accuracy_norm == (by_character == "the boats")


def test_a_target_is_right_if_greedy_decoding_writes_it(python_client):
    client, options = python_client(), {"mode": "completion"}
    greedy = client.generate("demo:trigram", "The keeper", temperature=0, max_tokens=3, **options)
    rows = [{"prompt": "The keeper", "next": text} for text in (greedy.text, " of the fog")]
    ran = client.eval("demo:trigram", rows, target="{{ next }}", **options)
    assert [row.correct for row in ran.rows] == [True, False]
    mean = sum(row.logprob for row in ran.rows) / 2
    assert ran.variants[0].perplexity == pytest.approx(math.exp(-mean))


def test_a_model_that_cannot_score_says_so_before_any_row_is_sent(python_client, server):
    server.script("m", json_answer({"error": {"message": "echo is not supported"}}, 400))
    with pytest.raises(playground.UsageError, match="lab:m cannot rank choices"):
        python_client().eval(["demo:bigram", "lab:m"], numbers(9), choice=["even", "odd"])
    assert not any("Number" in json.dumps(post.body) for post in server.posts)


def test_the_summary_counts_failures_apart_and_pairs_the_rows(python_client, server):
    def shaky(seen):
        number = int(last_words(seen).split()[-1])
        refusal = json_answer({"error": {"message": "no"}}, 400)
        return refusal if number >= 36 else chat_answer("even" if number % 4 else "hm")

    server.script("good", answering(parity))
    server.script(
        "near", answering(lambda prompt: "odd" if prompt == "Number 0" else parity(prompt))
    )
    server.script("shaky", shaky)
    ran = python_client().eval(["lab:good", "lab:near", "lab:shaky"], numbers(40), expect=EXPECT)
    good, near, shaky = ran.variants
    assert [(v.accuracy, v.failed) for v in ran.variants] == [(1, 0), (39 / 40, 0), (9 / 36, 4)]
    assert shaky.interval == pytest.approx([*stats.binomtest(9, 36).proportion_ci(method="wilson")])
    assert {(c["expected"], c["answer"]): c["count"] for c in shaky.confusion} == {
        ("even", None): 9,
        ("even", "even"): 9,
        ("odd", "even"): 18,
    }
    assert [(test.wins, test.rows, test.better) for test in ran.comparisons] == [
        ([1, 0], 40, None),
        ([27, 0], 36, 0),
        ([26, 0], 36, 1),
    ]
    assert ran.comparisons[1].p == pytest.approx(3 * stats.binomtest(27, 27).pvalue)
    assert (good.latency["median_s"] > 0, near.dollars, ran.passed) == (True, None, False)


def test_with_repeats_the_row_is_the_unit_and_each_has_its_own_seed(python_client, server):
    server.script("m", lambda seen: chat_answer("even" if seen.body["seed"] < 13 else "odd"))
    ran = python_client().eval("lab:m", numbers(4)[::2], expect=EXPECT, repeat=4, seed=10)
    (variant,) = ran.variants
    assert sorted(post.body["seed"] for post in server.posts) == [10, 10, 11, 11, 12, 12, 13, 13]
    assert (variant.accuracy, variant.judged, len(ran.rows)) == (0.75, 2, 8)
    assert variant.interval[0] < stats.binomtest(6, 8).proportion_ci(method="wilson").low - 0.1


def test_a_row_may_hold_messages_and_a_variant_tools(python_client, server):
    server.script("m", call_answer('{"port": "Hull"}'))
    call = {"id": "c", "function": {"name": "tide", "arguments": '{"port": "hull"}'}}
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tide?"}]
    rows = [{"messages": [*asked, {"role": "assistant", "tool_calls": [call]}]}]
    ran = python_client().eval("lab:m", rows, check="json", tools=[TIDE], sweep='system=["", "Hm"]')
    assert [row.correct for row in ran.rows] == [True, True]
    assert {post.body["messages"][0]["content"] for post in server.posts} == {"Be brief.", "Hm"}
    assert all(len(post.body["messages"]) == 2 and post.body["tools"] for post in server.posts)


def test_a_new_run_says_which_rows_were_fixed_and_which_broke(python_client, server):
    server.script("m", answering(lambda prompt: "even" if prompt[0] == "N" else "odd"))
    client, rows = python_client(history=True), numbers(5)
    first = client.eval("lab:m", rows[:4], expect=EXPECT)
    second = client.eval(
        "lab:m", rows[::-1], prompt="> {{ prompt }}", expect=EXPECT, baseline=first.id
    )
    assert [row.change for row in second.rows] == [None, "fixed", "broke", "fixed", "broke"]


def test_a_variant_that_is_kept_is_compared_with_itself(python_client, server):
    server.script("m", lambda seen: chat_answer(seen.body["messages"][0]["content"]))
    client, rows = python_client(history=True), numbers(4)
    first = client.eval("lab:m", rows, expect=EXPECT, sweep={"system": ["odd", "even"]})
    kept = client.eval("lab:m", rows, expect=EXPECT, system="even", baseline=first.id)
    assert {row.change for row in kept.rows} == {None}


def test_a_label_inside_another_is_not_taken_for_the_answer(python_client, server):
    server.script("m", chat_answer("It is unsafe."))
    rows = [{"prompt": "?", "expected": label} for label in ("spam", "safe", "unsafe")] * 2
    (variant,) = python_client().eval("lab:m", rows, expect=EXPECT, check="contains").variants
    assert [(cell["answer"], cell["count"]) for cell in variant.confusion] == [("unsafe", 2)] * 3


def test_a_percentage_is_never_rounded_to_none_or_all():
    assert [percent(share, 0) for share in (0, 0.004, 0.5, 0.996, 1)] == [
        "0%", "<1%", "50%", ">99%", "100%"
    ]  # fmt: skip


def test_a_task_is_guessed_from_the_columns():
    assert guess_task(sample_rows(DataFile(TICKETS))) == Task("{{ text }}", "{{ team }}")


def test_the_spaces_that_end_a_completion_move_to_what_is_scored(python_client):
    ran = python_client().eval("demo:bigram", ["The keeper "], mode="completion", target="of")
    (score,) = ran.replies(0)
    assert (score.text, score.usage.prompt_tokens) == (" of", 3)  # with the opening token


def test_a_choice_with_no_probability_fails_and_is_never_guessed_at(python_client):
    (row,) = python_client().eval("demo:bigram", ["The"], choice=["sea", "zebra"]).rows
    assert (row.status, row.answer) == ("failed", None)
    assert 'no probability for "zebra"' in row.error["message"]


def test_a_reply_that_could_not_be_checked_is_neither_right_nor_wrong(python_client, server):
    server.script("m", chat_answer("{}"))
    ran = python_client().eval(
        "lab:m", ["Hi"], check="json", schema={"type": "object", "$ref": "#/$defs/gone"}
    )
    assert (ran.variants[0].accuracy, ran.variants[0].failed) == (None, 1)
    assert "may not follow the schema" in " ".join(ran.rows[0].notices)


def test_a_notebook_shows_the_summary_with_its_text_as_text(python_client, server):
    server.script("m", answering(parity))
    ran = python_client().eval("lab:m", numbers(4), expect=EXPECT, label="<b>")
    html = ran._repr_mimebundle_([], [])["text/html"]
    assert ("100.0%" in html, "&lt;b&gt;" in html, "<b>" in html) == (True, True, False)


def test_variants_that_gave_the_chosen_reply_all_win_its_vote(python_client, server):
    for model, text in zip("abc", ["Yes", "Yes", "No"], strict=True):
        server.script(model, chat_answer(text))
    ran = python_client(history=True).eval(["lab:a", "lab:b", "lab:c"], ["Hi", "Ho"])
    with closing(SetRun.open(ran.id)) as run:
        run.votes |= {0: 1, 1: None}
        assert [(v.votes.wins, v.votes.ties) for v in summarise(run).variants] == [
            (1, 1),
            (1, 1),
            (0, 1),
        ]
