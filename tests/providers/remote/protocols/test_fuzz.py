"""The stream reader, over a real socket, however the bytes are cut and whatever they hold."""

import json
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from playground.reports.results import result_json
from tests.support.bench import ask
from tests.support.server import Answer, chat_chunk, chat_end, sse

pytestmark = pytest.mark.slow

QUICK = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
TEXTS = st.lists(st.text('a é日😀\n\r\u2028\\":', min_size=1, max_size=4), min_size=1, max_size=6)
KEYS = "choices delta content logprobs token logprob bytes top_logprobs tokens token_logprobs usage"
KEYS += " tool_calls function name index id finish_reason reasoning text prompt_tokens"
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "a", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=6,
)


@QUICK
@given(TEXTS, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.floats(0, 1), max_size=6))
async def test_the_tokens_join_to_the_text(server, bench, texts, newline, cuts):
    data = b": hello\n\n" + b"".join(chat_chunk(text, 0.5) for text in texts) + chat_end()
    data = data.replace(b"\\u65e5", "日".encode()).replace(b"\n", newline)
    edges = sorted({0, len(data), *(int(cut * len(data)) for cut in cuts)})
    parts = (data[start:end] for start, end in pairwise(edges))
    server.script("m", Answer([each for part in parts for each in (part, 0.002)]))
    reply = await ask(bench("lab:m"))
    assert (reply.status, reply.tokens.texts) == ("completed", texts)


def spoilt(value, junk, turns):
    """`value` with `junk` at the place that `turns` lead to."""
    if not (turns and isinstance(value, dict | list) and value):
        return junk
    key = [*(value if isinstance(value, dict) else range(len(value)))][turns[0] % len(value)]
    value[key] = spoilt(value[key], junk, turns[1:])
    return value


@settings(QUICK, max_examples=150)
@given(JUNK, st.lists(st.integers(0, 11), max_size=8))
async def test_a_garbled_event_keeps_what_came_and_is_no_crash(server, bench, junk, turns):
    event = spoilt(json.loads(chat_chunk("b", 0.5, [("c", 0.1)])[5:]), junk, turns)
    server.script("m", Answer([chat_chunk("Kept", 0.5), sse(json.dumps(event)), chat_end()]))
    reply = await ask(bench("lab:m"))
    assert reply.text.startswith("Kept")
    assert reply.error is None or reply.error.kind in ("protocol", "server")
    assert json.dumps(result_json(reply), allow_nan=False, ensure_ascii=False).encode()
