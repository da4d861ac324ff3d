import math
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.core.events import Alternative, Progress, Status, Token, Usage
from playground.core.reply import Reply
from playground.core.request import ModelRef, Request
from playground.core.text import one_line, printable, spell_out
from playground.core.token_list import TokenList

logprobs = st.floats(-50, 0)
counts = st.none() | st.integers(0, 10**6)
alternatives = st.lists(st.builds(Alternative, st.text(), logprobs), max_size=3).map(tuple)
tokens = st.builds(
    Token, st.text(), st.none() | logprobs, alternatives, counts, st.none() | st.floats(0, 9),
    counts, counts, st.text(max_size=3),
)  # fmt: skip


def reply_after(*timed_events):
    reply = Reply(ModelRef("demo", "bigram"), Request("bigram", ()))
    for now, event in timed_events:
        reply.apply(event, now)
    return reply


@given(st.lists(tokens, max_size=8))
def test_the_columns_give_back_what_was_put_in(originals):
    stored = TokenList()
    for token in originals:
        stored.append(token)
    assert list(stored) == originals


@given(st.lists(st.lists(tokens, max_size=4), max_size=3))
def test_columns_are_added_at_once_as_their_tokens_would_be(chunks):
    at_once, one_by_one = TokenList(), TokenList(token for chunk in chunks for token in chunk)
    for chunk in chunks:
        at_once.extend(columns := TokenList(chunk).columns(0, len(chunk)))
        with pytest.raises(ValueError, match="do not fit"):
            at_once.extend(columns._replace(ranks=[*columns.ranks, 1]))
    assert list(at_once) == list(one_by_one)


def test_timing_leaves_out_loading_and_the_prompt():
    reply = reply_after(
        (0, Progress(Status.LOADING)),
        (10, Progress(Status.WAITING)),
        (12, Token("a", span=1)),
        (12.5, Token("b", span=1)),
        (13, Token("😀", span=3)),
    )
    assert (reply.ttft_s, reply.token_count, reply.tokens_per_s) == (2, 5, 4)


def test_chunks_are_not_counted_as_tokens():
    reply = reply_after((0, Token("two words")), (1, Token(" and more")))
    assert (reply.token_count, reply.tokens_per_s, reply.perplexity) == (None, None, None)
    reply.apply(Usage(3, 5), 2)
    assert (reply.token_count, reply.tokens_per_s) == (5, 4)


def test_hidden_reasoning_does_not_inflate_the_rate():
    reply = reply_after((50, Token("a b")), (52, Token(" c")), (52, Usage(3, 1005, 1000)))
    assert (reply.token_count, reply.tokens_per_s) == (1005, 2)


def test_perplexity_is_per_token_of_the_model_and_skips_the_unknown():
    half = math.log(0.5)
    reply = reply_after(
        (0, Token("a", half, span=1)), (0, Token("😀", 3 * half, span=3)), (0, Token("?"))
    )
    assert reply.perplexity == pytest.approx(2)


@given(st.text(st.characters()))
def test_nothing_that_a_terminal_obeys_gets_through(text):
    assert len(printable(text)) == len(text)
    assert not any(c < " " or "\x7f" <= c <= "\x9f" for c in one_line(text))
    assert spell_out(text).encode().decode().isprintable()


def test_whitespace_is_made_visible():
    assert spell_out(" a\n\t\xa0\x1b") == "·a↵⇥\\xa0␛"


def test_another_thread_may_read_tokens_as_they_are_added():
    tokens, token = TokenList(), Token("a", -1.0, (Alternative("a", -1.0),) * 20)

    def look(frame, *_):  # between every two lines of an append
        assert all(each == token for each in tokens)
        return look

    sys.settrace(lambda frame, *_: look if frame.f_code.co_name == "append" else None)
    try:
        tokens.append(token)
        tokens.append(token)
    finally:
        sys.settrace(None)
