"""A prompt that does not fit is refused by every call, and cut by each when that is asked for."""

import pytest

from playground import ModelError

DEMO, LONG = "demo:trigram", "The boats came home. " * 1000
CALLS = {
    "generate": lambda client, **options: client.generate(DEMO, LONG, max_tokens=2, **options),
    "score": lambda client, **options: client.score(DEMO, "The keeper", LONG, **options),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_is_refused_with_both_sizes_unless_it_asks_for_a_cut(call, python_client):
    client = python_client()
    with pytest.raises(ModelError, match=r"has 5,001 tokens.*holds 4,096.*truncate=True") as error:
        CALLS[call](client)
    assert error.value.kind == "context_length"
    reply = CALLS[call](client, truncate=True)
    assert "were left out" in reply.notices[0]
    assert reply.notice_codes[0] == reply.to_dict()["notice_codes"][0] == "prompt_truncated"


def test_a_score_does_not_lose_its_prompt_to_a_long_text(python_client):
    with pytest.raises(ModelError, match="holds 4,096"):
        python_client().score(DEMO, LONG, "The keeper")


def test_in_a_set_only_that_row_fails(python_client):
    client, rows = python_client(), ["The keeper", LONG, "A boat"]
    for truncate, middle in ((None, "failed"), (True, "completed")):
        results = client.eval(DEMO, rows, max_tokens=2, truncate=truncate).rows
        assert [each.status for each in results] == ["completed", middle, "completed"]


@pytest.mark.parametrize("sentences", [817, 1000])
def test_a_rows_choices_all_follow_the_same_cut_prompt(python_client, sentences):
    rows, choices = (
        [("The boats came home. " * sentences).strip()],
        ["the keeper " * 9 + "of", "of"],
    )
    ran = python_client().eval(DEMO, rows, mode="completion", choice=choices, truncate=True)
    assert ran.rows[0].status == "completed"
    assert ran.rows[0].notice_codes == ["prompt_truncated"]
    (notice,) = ran.rows[0].notices
    assert "were left out" in notice
