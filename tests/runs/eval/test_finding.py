"""The sentence that comes before a set's figures."""

import pytest
from rich.console import Console

from playground.runs.eval.reports.text import format_finding
from tests.support.server import chat_answer, json_answer


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (["yes"], "It is right on 100% of the 12 rows"),
        (["no", "yes"], "Variant 2 is better than the other."),
        (["yes", "yes2"], "no clear difference"),
        (["yes", "yes2", "no"], "none is clearly the best"),
        (["yes", "fails"], "depends on rows that have no verdict"),
    ],
)
def test_it_claims_only_what_the_rows_show(models, words, server, python_client):
    for name in ("yes", "yes2", "no"):
        server.script(name, chat_answer(name.removesuffix("2")))
    server.script("fails", json_answer({"error": "bad"}, 400))
    rows = [{"prompt": f"Is {n} a number?"} for n in range(12)]
    ran = python_client().eval([f"lab:{name}" for name in models], rows, expect="yes")
    assert words in format_finding(ran._run, ran._summary)


@pytest.mark.parametrize(
    ("reply", "check", "advises"),
    [("I would say maybe", "equals", True), ("yes", "equals", False), ("no", "contains", False)],
)
def test_a_set_that_no_reply_equals_says_what_to_change(
    reply, check, advises, server, python_client
):
    server.script("m", chat_answer(reply))
    ran = python_client().eval("lab:m", [{"prompt": "Is it?"}], expect="yes", check=check)
    assert ("ask for it alone" in format_finding(ran._run, ran._summary)) == advises


def test_the_terminal_and_the_reports_say_it_before_the_figures(server, python_client, home):
    server.script("m", chat_answer("yes"))
    ran = python_client().eval("lab:m", [{"prompt": "Is it?"}], expect="yes")
    (console := Console(record=True, width=200)).print(ran)
    for name in ("set.md", "set.html"):
        ran.write(home / name)
    for text in (console.export_text(), *(path.read_text() for path in home.glob("set.*"))):
        assert text.index("It is right on 100%") < text.index("95% interval")
