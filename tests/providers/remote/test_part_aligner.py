"""Whatever a server's parser holds back or drops, a part's tokens join to its text."""

import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from playground.core.messages import PartKind
from playground.providers.remote.part_aligner import PartAligner
from playground.wire.chunks import part_delta
from playground.wire.logprobs import entry

TEXT = st.text('ab é日😀\n"{}<>/', min_size=1, max_size=8)
CUTS = st.lists(st.integers(0, 40), max_size=10)
KINDS = st.sampled_from([PartKind.REASONING, PartKind.TOOL_CALL])


def cut(whole, cuts):
    edges = sorted({0, len(whole), *(at for at in cuts if at < len(whole))})
    return [whole[start:end] for start, end in pairwise(edges)]


def entries_of(written, cuts):
    return [entry(piece, -1.0) for piece in cut(written.encode(), cuts)]


@given(KINDS, TEXT, CUTS, CUTS)
def test_no_token_and_no_figure_is_lost(kind, text, token_cuts, delta_cuts):
    written, aligner = f"[[{text}]]", PartAligner(0)
    aligner.add(entries := entries_of(written, token_cuts))
    deltas = [d for each in cut(text, delta_cuts) for d in aligner.align(part_delta(kind, each))]
    tokens = [delta.token for delta in deltas + aligner.finish()[0]]
    assert "".join(token.text for token in tokens) == text
    assert "".join(token.as_written for token in tokens) == written
    assert sum(token.logprob or 0 for token in tokens) == -len(entries)


@given(st.lists(st.tuples(KINDS, TEXT, TEXT, CUTS), max_size=4))
def test_entries_of_another_text_change_none_of_it(chunks):
    aligner = PartAligner(0)
    for kind, text, written, cuts in chunks:
        aligner.add(entries_of(written, cuts))
        tokens = [delta.token for delta in aligner.align(part_delta(kind, text))]
        assert "".join(token.text for token in tokens) == text
        assert all(token.text in token.as_written for token in tokens if token.logprob)


@given(st.dictionaries(TEXT, TEXT | st.integers(), max_size=3), st.booleans(), CUTS)
def test_a_whole_call_keeps_its_value(value, as_json, cuts):
    own = json.dumps(value, indent=1) if as_json else " ".join(f"{k}={v}" for k, v in value.items())
    aligner = PartAligner(0)
    aligner.add(entries_of(f"tide({own})", cuts))
    call = part_delta(PartKind.TOOL_CALL, json.dumps(value, ensure_ascii=False), name="tide")
    deltas = list(aligner.align(call, whole=True))
    assert json.loads("".join(delta.token.text for delta in deltas)) == value
