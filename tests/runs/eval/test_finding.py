"""The sentence above a set's grid."""

import pytest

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
