"""Keys are dropped from a logged body wherever they are, and nothing that a model reads is."""

import json
from copy import deepcopy

import pytest

from playground.importers.keys import drop_keys

KEY = "Zq81LmNo4pQr7StUv0WxYz3Ab"


@pytest.mark.parametrize(
    "fields",
    [
        {"data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": KEY}}}]},
        {"metadata": {"config": json.dumps({"api_key": KEY})}},
        {"metadata": {"callback": f"https://example.invalid/x?api_key={KEY}"}},
        {"metadata": {"db": f"postgres://user:{KEY}@db.invalid/x"}},
        {"metadata": {"sent": [["x-api-key", KEY]]}},
        {"metadata": {"note": f"use Bearer {KEY} here"}},
        {"metadata": {"note": f"Bearer%20sk-{KEY}"}},
    ],
)
def test_a_key_is_dropped_from_any_field(fields):
    assert drop_keys(fields)
    assert KEY not in json.dumps(fields)


def test_what_the_model_reads_is_left():
    schema = {"properties": {"password": {"type": "string"}}, "required": ["password", "token"]}
    body = {
        "messages": [{"role": "user", "content": f"Is sk-{KEY} valid?"}],
        "tools": [{"function": {"name": "log_in", "parameters": schema}}, {"parameters": schema}],
        "metadata": {"user": '{"name": "Ann"}', "page": "https://example.invalid/?q=1"},
    }
    before = deepcopy(body)
    assert (drop_keys(body), body) == ([], before)
