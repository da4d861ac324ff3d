"""The sentence that comes before a set's figures."""

import pytest
from rich.console import Console

from playground.runs.eval.reports.text import format_finding, format_p_value
from tests.support.server import chat_answer, json_answer


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (["yes"], "Its accuracy is 100% on 12 rows."),
        (["no", "yes"], "Variant 2 is better than the other."),
        (["yes", "yes2"], "no clear difference"),
        (["yes", "yes2", "no"], "none is clearly the best"),
        (["yes", "fails"], "depends on the unjudged rows"),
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
        assert text.index("Its accuracy is 100%") < text.index("95% interval")


def test_it_leads_with_the_rows_that_are_in_doubt(server, python_client, home):
    client, rows = python_client(), [{"prompt": f"Is {n} a number?"} for n in range(4)]
    server.script("m", chat_answer("yes"))
    client.eval("lab:m", rows, expect="yes").write(home / "base.json")
    server.script("m", chat_answer("yes"), json_answer({"error": "bad"}, 400))
    ran = client.eval("lab:m", rows, expect="yes", baseline=home / "base.json", jobs=1)
    assert format_finding(ran._run, ran._summary) == (
        "3 rows may have broken since base.json. "
        "Its accuracy is 25–100%, depending on 3 requests that failed."
    )


@pytest.mark.parametrize(("p", "shown"), [(0.00195, "0.002"), (0.0499, "0.049"), (0.05, "0.050")])
def test_a_p_value_is_rounded_on_its_own_side_of_the_threshold(p, shown):
    assert format_p_value(p) == f"p = {shown}"
