"""A verdict is right, or there is none: fragments, unjudged rows, and what a row's cells mean."""

import csv
import html
import json
import math
from itertools import product

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import playground
from playground.core.events import Alternative, Token
from playground.runs.eval.judging import choice_logprobs
from playground.runs.eval.summary import _paired_tests
from tests.cli.test_run import run
from tests.support.requests import TIDE, call_answer
from tests.support.server import Answer, chat_answer, chat_chunk, chat_end, json_answer, sse
from tests.support.sets import answering, cases_of, last_words, numbers, parity, write_rows

EXPECT = "{{ expected }}"
REFUSED = json_answer({"error": {"message": "no"}}, 400)


def number_of(seen):
    return int(last_words(seen).split()[-1])


def ending(reason, text="even", tokens=None, **delta):
    usage = {"prompt_tokens": 3, "completion_tokens": tokens} if tokens else None
    last = {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}], "usage": usage}
    return Answer([chat_chunk(text), sse(last), sse("[DONE]")])


def shown(ran):
    return ran._repr_mimebundle_(["text/plain"], [])["text/plain"]


@pytest.mark.parametrize(
    ("answer", "options", "correct", "why"),
    [
        (ending("content_filter"), {"max_tokens": 9}, None, "content_filter"),
        (ending("length"), {}, None, "default_limit"),
        (ending("length", tokens=4), {"max_tokens": 9}, None, "model_limit"),
        (ending("length", "", reasoning="Hm"), {"max_tokens": 9}, None, "still_reasoning"),
        (ending("length", tokens=9), {"max_tokens": 9}, True, None),
        (ending("stop", "Even. Or odd."), {}, None, "ambiguous"),
    ],
)
def test_only_the_users_own_limit_has_a_fragment_judged(
    python_client, server, answer, options, correct, why
):
    server.script("m", answer)
    ran = python_client().eval("lab:m", numbers(1), expect=EXPECT, **options)
    (row,), (variant,) = ran.rows, ran.variants
    assert (row.status, row.correct, row.no_verdict) == ("completed", correct, why)
    assert variant.no_verdict_reasons == ({why: 1} if why else {})
    assert ("no verdict on 1 of the replies" in " ".join(shown(ran).split())) == bool(why)
    assert (variant.accuracy, ran.passed) == ((None, False) if why else (1, True))


def test_the_summary_counts_replies_with_no_verdict_and_names_the_cure(server, lab_config, home):
    def cut_on_the_last(seen):
        end = chat_end("length" if number_of(seen) == 9 else "stop")
        return chat_answer(parity(last_words(seen)), end=end)

    server.script("m", cut_on_the_last)
    rows = write_rows(home / "rows.jsonl", numbers(10))
    words = ["eval", rows, "-m", "lab:m", "--config", lab_config, "--expect", EXPECT]
    done = run(*words, "--fail-under", "0.95", "-o", str(home / "r.html"))
    assert (done.returncode, run(*words, "--fail-under", "0.9").returncode) == (3, 0)
    assert "90.0–100.0%" in done.stdout
    assert done.stderr.lower().count("default limit") == 1
    for text in (done.stderr, (home / "r.html").read_text()):
        assert "no verdict on 1 of the replies" in text
        assert "Set --max-tokens" in text


def test_a_model_that_fails_on_the_hard_rows_is_not_called_better(python_client, server):
    server.script("shy", lambda s: REFUSED if number_of(s) >= 10 else answering(parity)(s))
    server.script("bold", answering(lambda text: parity(text) if len(text) > 8 else "hm"))
    ran = python_client().eval(["lab:shy", "lab:bold"], numbers(30), expect=EXPECT)
    (shy, bold), (pair,) = ran.variants, ran.comparisons
    assert (shy.accuracy, shy.accuracy_range) == (1, [1 / 3, 1])
    assert bold.accuracy_range == [bold.accuracy] * 2
    assert (pair.wins, pair.p < 0.05, pair.better, pair.settled) == ([10, 0], True, None, False)
    assert "33.3–100.0%" in repr(ran)
    assert "no clear difference" not in shown(ran)


def test_a_row_that_expects_nothing_leaves_no_accuracy_open(python_client, server):
    server.script("m", lambda seen: REFUSED if number_of(seen) else chat_answer("even"))
    rows = [*numbers(1), {"prompt": "Number 1", "expected": ""}]
    assert python_client().eval("lab:m", rows, expect=EXPECT).variants[0].accuracy_range == [1, 1]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(*[st.integers(0, 1)] * 3), max_size=3),
    st.integers(3, 10),
    st.sets(st.tuples(st.integers(0, 2), st.integers(0, 2)), max_size=4),
)
def test_no_outcome_of_the_unjudged_rows_overturns_a_settled_test(mixed, leads, unjudged):
    def pairs(scores):
        ranges = np.stack([np.nan_to_num(scores, nan=end) for end in (0, 1)], axis=-1)
        return {test.variants: test for test in _paired_tests(scores, ranges)}

    scores, places = np.array([*mixed, *[(1, 0, 1)] * leads, (1, 1, 1)], float), [*unjudged]
    for place in places:
        scores[place] = np.nan
    claimed = [test for test in pairs(scores).values() if test.settled]
    for outcome in product((0, 1), repeat=len(places)):
        for place, value in zip(places, outcome, strict=True):
            scores[place] = value
        whole = pairs(scores)
        assert all(test.settled for test in whole.values())
        assert [whole[test.variants].better for test in claimed] == [t.better for t in claimed]


def test_a_change_that_a_failed_repeat_could_undo_is_not_claimed(python_client, server):
    client, options = python_client(history=True), {"expect": EXPECT, "repeat": 2, "seed": 0}
    server.script("m", lambda seen: chat_answer("odd" if seen.body["seed"] else "even"))
    first = client.eval("lab:m", numbers(1), **options)
    server.script("m", lambda seen: REFUSED if seen.body["seed"] else chat_answer("even"))
    second = client.eval("lab:m", numbers(1), baseline=first.id, **options)
    changes = second.variants[0].changes
    assert (changes["fixed"], changes["unjudged"], second.rows[0].change) == (0, 1, None)


@pytest.mark.parametrize(
    "cell",
    [["NYC", "New York"], '["NYC", "New York"]', "['NYC', 'New York']", "['NYC' 'New York']",
     {"text": ["NYC", "New York"], "answer_start": [0, 9]}],
)  # fmt: skip
@pytest.mark.parametrize("check", ["equals", "contains", "regex"])
def test_any_of_a_list_of_answers_is_right(python_client, server, cell, check):
    server.script("m", answering(str))
    rows = [{"prompt": said, "expected": cell} for said in ("nyc", "New York", "Newark")]
    ran = python_client().eval("lab:m", rows, expect=EXPECT, check=check)
    assert [row.correct for row in ran.rows] == [True, True, False]
    assert (ran.rows[0].accepted, ran.to_dict()["notices"]) == (["NYC", "New York"], [])


def test_a_list_holds_numbers_or_choices_too_and_is_one_value_as_json(python_client, server):
    server.script("m", chat_answer("2"))
    client, rows = python_client(), [{"prompt": "The keeper", "expected": [1, 2]}]
    verdicts = [
        client.eval("lab:m", rows, expect=EXPECT, check=c).rows[0] for c in ("number", "json")
    ]
    assert [row.correct for row in verdicts] == [True, False]
    options = {"mode": "completion", "choice": ["sea", "boats", "of"], "expect_index": EXPECT}
    (row,) = client.eval("demo:trigram", rows, **options).rows
    assert (row.answer, row.accepted, row.correct) == ("of", ["boats", "of"], True)


def test_a_rows_system_column_is_its_system_prompt(python_client, server):
    server.script("m", chat_answer("Hm"))
    rows = [
        {"prompt": "1", "System": "Be brief."},
        {"messages": [{"role": "user", "content": "2"}], "system": [{"text": "Be brief."}]},
        {"prompt": "3", "system": ""},
    ]
    python_client().eval("lab:m", rows, jobs=1)
    python_client().eval("lab:m", rows[:1], prompt="On {{ system }}")
    assert [[each["content"] for each in post.body["messages"]] for post in server.posts] == [
        ["Be brief.", "1"], ["Be brief.", "2"], ["3"], ["On Be brief."]
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"expect": "team"}, "Write {{ team }}"),
        ({"prompt": "Which team? {prompt}"}, "Write {{ prompt }}"),
        ({"prompt": r"{{ prompt }}\nTeam:"}, "For a line break"),
        ({"exact": True}, "Add --expect"),
        ({"exact": True, "choice": ["a", "b"], "expect_index": "0"}, "leave it out"),
        ({"check": "contains", "choice": ["a", "b"]}, "Judge in one way"),
        ({"expect": "a", "target": " a"}, "leave out --expect"),
        ({"mode": "completion"}, "Use chat mode"),
        ({"mode": "completion", "prompt": "{{ system }}", "target": "of"}, "Begin --target with"),
    ],
)
def test_what_would_not_do_what_was_meant_is_refused(python_client, server, options, cure):
    rows = [{"prompt": "Hi", "team": "billing", "system": "Be brief."}]
    with pytest.raises(playground.UsageError) as refusal:
        python_client().eval("lab:m", rows, **options)
    assert (cure in str(refusal.value), server.posts) == (True, [])


def test_one_answer_may_be_expected_of_every_row(home):
    rows = write_rows(home / "rows.jsonl", [{"prompt": "Hi", "id": 1}])
    for expect, meant in (("safe", "safe"), ("{% raw %}/{id}{% endraw %}", "/{id}")):
        (case,), notices = cases_of(rows, expect=expect)
        assert (case.expected, notices) == (meant, ())


@pytest.mark.parametrize("words", [["--expect", ""], ["--resume", "1", "--baseline", "1"]])
def test_an_option_that_would_have_no_effect_is_refused(words):
    done = run("eval", "-m", "demo:bigram", "rows.csv", *words)
    assert (done.returncode, words[-2] in done.stderr.splitlines()[-1]) == (2, True)


@pytest.mark.parametrize(
    ("expected", "correct"),
    [
        ("tide", True),
        ('tide({"days": 2.0, "port": "Hull"})', True),
        ('tide({"port": "Hull", "days": 20})', False),
        ('tide({"port": "Hull", "days": 2})\ntide({"port": "Hull", "days": 2})', False),
    ],
)
def test_a_call_is_checked_with_its_arguments(python_client, server, expected, correct):
    server.script("m", call_answer('{"port": "Hull", "days": 2}'))
    rows = [{"prompt": "Tide?", "expected": expected}]
    assert (
        python_client().eval("lab:m", rows, expect=EXPECT, tools=[TIDE]).rows[0].correct is correct
    )


def test_every_report_holds_each_variants_whole_settings(server, lab_config, home):
    server.script("m", chat_answer("even"))
    systems = [f"{'Think it over. ' * 40}<{word}>{' Be brief.' * 40}" for word in ("one", "two")]
    (home / "tools.json").write_text(json.dumps([TIDE]))
    paths = {name: home / f"r.{name}" for name in ("json", "jsonl", "csv", "html")}
    done = run(
        *("eval", write_rows(home / "rows.jsonl", numbers(1)), "-m", "lab:m"),
        *("--config", lab_config, "--sweep", f"system={json.dumps(systems)}"),
        *("--tools", str(home / "tools.json"), "--temperature", "0.25"),
        *(word for path in paths.values() for word in ("-o", str(path))),
    )
    texts = {name: path.read_text() for name, path in paths.items()}
    for records in (
        json.loads(texts["json"])["variants"],
        [*map(json.loads, texts["jsonl"].splitlines())],
        [*csv.DictReader(texts["csv"].splitlines())],
    ):
        assert [record["system"] for record in records] == systems
        assert all("port" in str(r["tools"]) and "0.25" in str(r["params"]) for r in records)
    for text in (html.unescape(texts["html"]), " ".join(done.stdout.split())):
        assert all(words in text for words in (*systems, '"port"', "0.25"))


def test_perplexity_is_per_token_on_screen_and_the_json_keeps_its_own(python_client):
    client, options = python_client(), {"mode": "completion"}
    ran = client.eval("demo:trigram", ["The keeper"], target=" of the sea", **options)
    (variant,), alone = (
        ran.variants,
        client.score("demo:trigram", " of the sea", "The keeper", **options),
    )
    assert variant.token_perplexity == pytest.approx(alone.perplexity)
    assert variant.perplexity == pytest.approx(alone.perplexity**3)
    assert f"{variant.token_perplexity:.2f} {variant.perplexity:.2f}" in " ".join(
        shown(ran).split()
    )


def counting(after_one):
    """Script a server that echoes, with characters as tokens. 9 in 10 answers start with 1."""

    def likeliest(before):
        return {"=": {"1": 0.9, "2": 0.1}, "1": after_one}.get(before[-1], {"\n": 0.9})

    def echo(seen):
        text = seen.body["prompt"].replace("= ", "=\0") + "."
        tops = [likeliest(text[:at].replace("\0", "")) for at in range(1, len(text))]
        tops = [{"\0": 1} if c == "\0" else top for c, top in zip(text[1:], tops, strict=True)]
        logprobs = {
            "tokens": [*text.replace("\0", " ")],
            "token_logprobs": [
                None,
                *(math.log(t.get(c, 0.001)) for t, c in zip(tops, text[1:], strict=True)),
            ],
            "top_logprobs": [None, *({c: math.log(p) for c, p in top.items()} for top in tops)],
        }
        return json_answer({"choices": [{"text": text.replace("\0", " "), "logprobs": logprobs}]})

    return echo


@pytest.mark.parametrize(
    ("after_one", "shares"),
    [
        ({"0": 0.8, "\n": 0.2}, [0.18, 0.72, 0.1]),
        ({"0": 0.2, ".": 0.8}, [0.72, 0.18, 0.1]),
        ({"0": 0.3, "2": 0.6, "\n": 0.1}, [0.09, 0.27, 0.1]),
    ],
)
def test_a_choice_that_begins_another_counts_where_it_ends(
    python_client, server, after_one, shares
):
    server.script("m", counting(after_one))
    choices = ["1", "10", "2"]
    (row,) = python_client().eval("lab:m", ["x ="], mode="completion", choice=choices).rows
    assert [math.exp(each["logprob"]) for each in row.choices] == pytest.approx(shares)
    assert row.answer == choices[shares.index(max(shares))]


def test_a_target_whose_rank_is_unknown_is_not_called_wrong(python_client, server):
    def without_alternatives(seen):
        answer = json.loads(counting({})(seen).body[0])
        del answer["choices"][0]["logprobs"]["top_logprobs"]
        return json_answer(answer)

    server.script("m", without_alternatives)
    rows = [{"prompt": "x =", "next": digit} for digit in "12"]
    ran = python_client().eval("lab:m", rows, mode="completion", target="{{ next }}")
    assert [(r.status, r.correct) for r in ran.rows] == [("completed", True), ("failed", None)]


def test_a_choice_keeps_the_full_stop_that_another_has_as_its_point():
    def token(text, share, *top):
        return Token(text, math.log(share), tuple(Alternative(t, math.log(p)) for t, p in top))

    one, end = token("1", 0.5), token("\n", 0.1, (".", 0.8))
    scores = [[one, end], [one, token(".", 0.8), token("5", 0.25), end]]
    assert [*map(math.exp, choice_logprobs(["1", "1.5"], scores))] == pytest.approx([0.4, 0.1])


def test_a_tie_has_no_verdict_and_a_repeated_choice_splits_nothing(python_client, server):
    server.script("m", counting({}))
    rows = [{"prompt": "x =", "of": of, "expected": of[0]} for of in (["3", "4"], ["1", "1", "2"])]
    tied, twice = (
        python_client().eval("lab:m", rows, mode="completion", choices="of", expect=EXPECT).rows
    )
    assert (tied.correct, tied.no_verdict) == (None, "tie")
    assert (twice.correct, twice.confidence) == (True, pytest.approx(0.9))


@pytest.mark.models
@pytest.mark.parametrize("backend", ["transformers", "llama", "llama-server"])
def test_ten_can_beat_one_on_real_models(backend, request, python_client):
    if backend == "llama-server":
        url = request.getfixturevalue("llama_server")
        client, model = (
            python_client(own={"kind": "openai-compatible", "base_url": url}),
            "own:smol",
        )
    else:
        path = request.getfixturevalue("smol" if backend == "transformers" else "exact_gguf")
        client, model = python_client(), f"{backend}:{path}"
    rows = [{"prompt": "6, 7, 8, 9,", "expected": "10"}, {"prompt": "5, 4, 3, 2,", "expected": "1"}]
    ran = client.eval(model, rows, mode="completion", choice=["1", "10"], expect=EXPECT)
    assert [(row.correct, row.confidence > 0.9) for row in ran.rows] == [(True, True)] * 2


@pytest.mark.parametrize(
    ("check", "expected", "reply", "correct"),
    [
        ("regex", "^[A-Z]{3}$", "abc", False),
        ("regex", "^[^a-z]+$", "HELLO", True),
        ("regex", r"\p{Lu}", "abc", False),
        ("regex", "^yes", "Yes", True),
        ("json", '{"id": "aB3x"}', '{"id": "Ab3X"}', False),
        ("json", '{"a": 1}', 'Sure: {"a": 1}', True),
        ("equals", "[NYC, New York]", "NYC", True),
        ("equals", "[\u201cNYC\u201d, \u201cx\u201d]", "NYC", True),
        ("equals", "[a, b]", "[a, b]", True),
    ],
)
def test_a_cell_means_what_its_writer_meant(python_client, server, check, expected, reply, correct):
    server.script("m", chat_answer(reply))
    rows = [{"prompt": "Go", "expected": expected}]
    assert (
        python_client().eval("lab:m", rows, check=check, expect=EXPECT).rows[0].correct is correct
    )


@pytest.mark.parametrize("expected", ["tide", 'tide({"port": "Dover"})'])
def test_a_call_that_is_only_written_out_was_not_made(python_client, server, expected):
    server.script("m", chat_answer(expected))
    rows = [{"prompt": "Go", "tools": [TIDE], "expected": expected}]
    assert python_client().eval("lab:m", rows, expect=EXPECT).rows[0].correct is False


def test_a_number_that_a_workbook_shows_rounded_is_right_in_full_too(python_client, server, home):
    book = openpyxl.Workbook()
    book.active.append(["prompt", "expected"])
    for reply in ("3.14159", "3.14", "3.1"):
        book.active.append([reply, 3.14159])
        book.active.cell(book.active.max_row, 2).number_format = "0.00"
    book.save(home / "pi.xlsx")
    server.script("m", answering(str))
    ran = python_client().eval("lab:m", home / "pi.xlsx", check="number", expect=EXPECT)
    assert [row.correct for row in ran.rows] == [True, True, False]


@pytest.mark.parametrize(
    ("row", "options", "problem"),
    [
        ({"system": "A", "system_prompt": "B"}, {}, "two system prompts"),
        ({"messages": [{"role": "user", "content": "Stay"}]}, {}, "ask different things"),
        ({}, {"system": "c", "sweep": {"system": ["a", "b"]}}, "set twice"),
        ({}, {"choice": ["a", "b"], "sweep": {"temperature": [0, 1]}}, "without sampling"),
        ({}, {"sheet": "One"}, "for a file"),
    ],
)
def test_what_would_be_dropped_is_refused(python_client, row, options, problem):
    with pytest.raises(playground.UsageError, match=problem):
        python_client().eval("demo:bigram", [{"prompt": "Go"} | row], **options)
