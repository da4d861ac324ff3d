import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.core.errors import UsageError
from playground.core.params import PARAMS


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("temperature", " 0.7 ", 0.7),
        ("top_k", "40", 40),
        ("seed", str(2**63 - 1), 2**63 - 1),
        ("stop", r'\n\n, END , "a, b", " x"', ("\n\n", "END", "a, b", " x")),
        ("logit_bias", "504=-100, 7:2.5", {504: -100, 7: 2.5}),
        ("logit_bias", '{"504": -100}', {504: -100}),
    ],
)
def test_parse(name, text, value):
    assert PARAMS[name].parse(text) == value


@pytest.mark.parametrize(
    ("name", "text", "cure"),
    [
        ("temperature", "-1", "from 0 to 5"),
        ("temperature", "nan", "from 0 to 5"),
        ("temperature", "inf", "from 0 to 5"),
        ("top_p", "1.5", "from 0 to 1"),
        ("top_k", "1.5", "whole number"),
        ("max_tokens", "0", "from 1 to"),
        ("logit_bias", "cat=1", "TOKEN_ID=BIAS"),
        ("logit_bias", "1=900", "from -100 to 100"),
        ("stop", r'"\q"', "backslash"),
    ],
)
def test_a_wrong_value_says_what_would_do(name, text, cure):
    with pytest.raises(UsageError, match=cure):
        PARAMS[name].parse(text)


@given(st.lists(st.text(min_size=1)).map(tuple))
def test_any_stop_sequences_survive_being_shown_and_read_back(stops):
    assert PARAMS["stop"].parse(PARAMS["stop"].format(stops)) == stops


@given(st.floats(0, 5))
def test_a_number_is_shown_exactly(value):
    assert PARAMS["temperature"].parse(PARAMS["temperature"].format(value)) == value
