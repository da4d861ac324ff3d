import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.providers.remote.align import Aligner
from playground.wire.logprobs import entry, read_logprobs


def said(piece, logprob=-1.0):
    return entry(piece if isinstance(piece, bytes) else piece.encode(), logprob)


def align(*chunks):
    aligner = Aligner(top_n=5)
    tokens = [token for text, entries in chunks for token in aligner.feed(text, entries)]
    return [(token.text, token.logprob) for token in tokens + aligner.finish()]


words = st.text("ab <é😀\n", min_size=1, max_size=4)
pieces = words.map(str.encode) | st.binary(max_size=3) | st.just("\ufffd".encode())


@given(st.lists(st.tuples(words | st.just(""), st.lists(pieces.map(said), max_size=3))))
def test_whatever_the_entries_the_tokens_join_to_the_text(chunks):
    tokens = align(*chunks)
    assert "".join(text for text, _ in tokens) == "".join(text for text, _ in chunks)
    assert all(text for text, _ in tokens)


@given(st.lists(words, min_size=1, max_size=10, unique=True), st.data())
def test_entries_that_run_ahead_all_find_their_text(texts, data):
    expected = [(text, -1.0 - at) for at, text in enumerate(texts)]
    whole, chunks, sent_text, sent_entries = "".join(texts), [], 0, 0
    while sent_text < len(whole):
        end = data.draw(st.integers(sent_text + 1, len(whole)))
        needed = next(n for n in range(len(texts) + 1) if len("".join(texts[:n])) >= end)
        count = data.draw(st.integers(max(needed, sent_entries), len(texts)))
        chunks.append((whole[sent_text:end], [said(*e) for e in expected[sent_entries:count]]))
        sent_text, sent_entries = end, count
    assert align(*chunks) == expected


def test_entries_one_chunk_late():
    chunks = [("A", []), (" b", [said("A", -1)]), (" b", [said(" b", -2)]), ("", [said(" b", -3)])]
    assert align(*chunks) == [("A", -1), (" b", -2), (" b", -3)]


def test_an_entry_too_late_for_its_text_is_not_given_to_other_text():
    chunks = [*((c, []) for c in "abcde"), ("a", [*map(said, "abcde")]), ("", [said("a", -3)])]
    assert align(*chunks) == [*((c, None) for c in "abcde"), ("a", -3)]


@given(st.lists(st.text("abcdefgh", min_size=1, max_size=4), min_size=1, max_size=8, unique=True))
def test_text_that_dribbles_in_before_its_entry(texts):
    chunks = [(c, [said(t)] * (at == len(t) - 1)) for t in texts for at, c in enumerate(t)]
    assert align(*chunks) == [(text, -1) for text in texts]


def test_parts_of_a_character_are_summed():
    assert align(("", [said(b"\xf0\x9f")]), ("😀", [said(b"\x98\x80")])) == [("😀", -2)]
    assert align(("", [said("")]), ("😀", [said("😀")])) == [("😀", -2)]


def test_an_entry_without_text_and_text_without_an_entry():
    chunks = [
        ("", [said("<think>")]),
        ("\n\nHi", [said("Hi", -2)]),
        ("!", []),
        (" x", [said(" x")]),
    ]
    assert align(*chunks) == [("\n\n", None), ("Hi", -2), ("!", None), (" x", -1)]


def test_a_trimmed_first_token_and_a_token_cut_by_a_stop():
    assert align(("Hi", [said(" Hi")]), (".", [said(".\n", -2)])) == [("Hi", -1), (".", -2)]


@pytest.mark.parametrize("value", [-9999, -3000.0, float("nan"), float("-inf"), 0.5, "low", None])
def test_a_placeholder_is_unknown(value):
    (only,) = read_logprobs({"content": [{"token": "a", "logprob": value}]}, "a")
    assert only.token.logprob is None


def test_certainty_beside_nothing_but_padding_is_unknown():
    top = [{"token": "a", "logprob": 0.0}, {"token": "b", "logprob": -9999}]
    (only,) = read_logprobs({"content": [{**top[0], "top_logprobs": top}]}, "a")
    assert (only.token.logprob, only.token.top) == (None, ())


@pytest.mark.parametrize("opening", [[], ["<think>"]])
def test_reasoning_that_was_rated_but_not_sent_lends_the_answer_no_figure(opening):
    hidden = [("", [said(text, -3)]) for text in [*opening, "The", " user", "</think>", "\n\n"]]
    answer = [("The", [said("The", -0.2)]), (" sea", [said(" sea", -0.3)])]
    assert align(*hidden, *answer) == [("The", -0.2), (" sea", -0.3)]
