"""promptfoo's assertions, which must give the verdicts that promptfoo gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.analysis.patterns import is_found
from playground.core.errors import UsageError
from playground.importers.data.columns import DataError
from playground.importers.data.promptfoo import Assertion, read_assertions
from playground.runs.eval.authoring import guess_task
from playground.runs.eval.record import Task
from tests.support.sets import cases_of


def holds(cell, reply, **cells):
    ((_, check, exact),) = read_assertions({"__expected": cell, **cells})
    kind, _, value = check.removeprefix("not:").partition(":")
    assert exact
    found = is_found(value, reply) if kind == "regex" else reply == value
    return found != check.startswith("not:")


@pytest.mark.parametrize(
    ("cell", "right", "wrong"),
    [
        ("Oslo", "Oslo", "oslo"),
        ("Note: 5 km", "Note: 5 km", "5 km"),
        ("equals: cost", "cost", "cost."),
        ("not-equals:a", "b", "a"),
        (42, "42", "42.0"),
        ("contains: safe", "It is unsafe", "Safe"),
        ("contains:a.b {1} (?x)", "a.b {1} (?x)", "axb {1} (?x)"),
        ("icontains:ÉTÉ", "cet été", "ete"),
        ("not-icontains:sorry", "Sure", "SORRY!"),
        ("contains-any:red, green,", "evergreen", "blue"),
        ('contains-any:"1,000", "say ""hi"""', 'I say "hi"', "1 or 000"),
        ("icontains-all:a1,B2", "b2\nA1", "a1"),
        ("not-contains-all:a,b", "a", "ba"),
        ("starts-with:Yes", "Yesterday", " Yes"),
        (r"regex:^\d+$", "12", "12\n"),
        (r"regex:^\d$", "3", "٣"),
        (r"regex:caf\b", "café", "cafe"),
        ("regex:a.b", "a b", "a\rb"),
        (r"regex:^[+-\d]+$", "-1", ","),
        (r"regex:^[\w-.]+$", "a-b.c", "é"),
        (r"regex:(?<n>a)\k<n>[^]", "aa\n", "ab\n"),
        ("regex:(?i)yes", "YES", "no"),
        ("regex:yes", "yes", "YES"),
    ],
)
def test_an_assertion_gives_promptfoos_verdicts(cell, right, wrong):
    assert (holds(cell, right), holds(cell, wrong)) == (True, False)


WORDS = st.text(r"aAéÉ.*+?()[]|^$\}1-", min_size=1, max_size=3)


@given(st.lists(WORDS, min_size=1, max_size=3), st.lists(WORDS).map("\n".join))
def test_a_search_is_for_substrings(words, reply):
    for kind, combine in (("any", any), ("all", all)):
        cell = f"contains-{kind}:{', '.join(words)}"
        assert holds(cell, reply) == combine(word in reply for word in words)
        assert holds(f"i{cell}", reply) == combine(w.lower() in reply.lower() for w in words)
    assert holds(f"starts-with:{words[0]}", reply) == reply.startswith(words[0])


def test_every_column_of_assertions_counts_and_notes_are_ignored():
    cells = {"expected": "x", "__expected": " ", "__expected1": "is-json", "__expected3": None}
    cells |= {" __expected2": "grade: Is kind", "__metric": "m", "__metadata:tags[]": "a,b"}
    assert read_assertions(cells) == [
        Assertion("is-json", "json", True),
        Assertion("grade: Is kind", "judge:Does the reply meet this rubric? Is kind", False),
    ]
    assert read_assertions({"expected": "x", "__index_level_0__": 1}) == []


def test_a_column_is_filled_in_as_plain_text():
    assert holds("contains-all:{{ city }},{{n}}", "Bern, CH 3", city="Bern, CH", n=3)
    assert not holds("contains-any:{{ city }}", "CH", city="Bern, CH")
    assert holds("{{ a }}", "{{ 7*7 }}", a="{{ 7*7 }}")


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("similar(0.8):Hello", 'kind "similar"'),
        ("not-contains-json", 'kind "contains-json"'),
        ("latency(200)", 'kind "latency"'),
        ("trajectory:tool-used:add", 'kind "trajectory"'),
        ("some-new-kind:x", 'kind "some-new-kind"'),
        ("javascript:output.length > 1", 'kind "javascript" runs code'),
        ("fn:true", 'kind "fn" runs code'),
        ("python: True", 'kind "python" runs code'),
        ("file://check.py", 'kind "file" runs code'),
        ("contains:file://words.txt", "names a file"),
        ("Icontain: x", 'Did you mean "icontains"?'),
        ("contains:", "its value is empty"),
        ('contains-any:"a, b', "a quote in it is not closed"),
        ('is-json:{"type": "object"}', "--schema"),
        ("contains:{{ a | upper }}", "template code"),
        ("contains:{{ town }}", 'no column "town"'),
        ("regex:(", "cannot be used"),
        (r"regex:\p{L}", "differs between JavaScript and Python"),
        (["a", "b"], "Give each a column"),
    ],
)
def test_an_assertion_that_we_lack_is_refused_by_name(cell, said):
    with pytest.raises(DataError) as raised:
        read_assertions({"a": "b", "__expected": cell})
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("column", "harmless", "harmful"),
    [
        ("__threshold", "0.8", "0.5"),
        ("__providerOutput", "", "Hi"),
        ("__config:__expected:weight", "", "2"),
        ("text", "a file", "file://a.txt"),
    ],
)
def test_a_column_that_would_change_the_verdict_is_refused(column, harmless, harmful):
    cells = {"__expected1": "a", "__expected2": "b"}
    assert len(read_assertions(cells | {column: harmless})) == 2
    with pytest.raises(DataError, match=column):
        read_assertions(cells | {column: harmful})


def test_special_columns_have_names_of_their_own(home):
    (path := home / "a.csv").write_text("text,Expected,__expected,__prefix\nHi,yes,no,Say \n")
    with pytest.raises(UsageError, match="its __prefix is a part of the prompt"):
        cases_of(path, prompt="{{ text }}")
    (case,), _ = cases_of(path, prompt="{{ __prefix }}{{ text }}", expect="{{ expected }}")
    assert (case.prompt, case.expected) == ("Say Hi", "yes")
    path.write_text("prompt,__expected,__expected\nHi,a,b\n")
    with pytest.raises(UsageError, match="Rename one"):
        cases_of(path)


def test_the_form_takes_no_assertion_for_a_prompt_or_an_answer():
    sample = [{"body": "Hi", "__expected": f"icontains:{word}"} for word in "abab"]
    assert guess_task(sample) == Task("{{ body }}", rows_have_checks=True)
