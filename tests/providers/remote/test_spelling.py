"""Entries that are spelt as in a vocabulary come out spelt as in the text."""

import pytest

from playground.providers.remote.align import Aligner
from playground.wire.logprobs import entry


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([(" fox", "Ġfox", "ĠcafÃ©"), ("\n", "Ċ", "!")], [(" fox", " café"), ("\n", "!")]),
        ([(" é", "▁é", "ü"), ("\n", "<0x0A>", "▁a")], [(" é", "ü"), ("\n", " a")]),
        ([("é", "Ã©", "e"), ("", "ĠðŁĺ", "x"), (" 😀", "Ģ", "y")], [("é", "e"), (" 😀", "x")]),
        ([("", "Ġfox", "Ġdog"), (" fox", None, None)], [(" fox", " dog")]),
        ([("Ġ", "Ġ", "G"), ("urnata", "urnata", "é")], [("Ġ", "G"), ("urnata", "é")]),
    ],
    ids=["byte-level", "SentencePiece", "split character", "ahead of its text", "Maltese"],
)
def test_tokens_and_their_alternatives_are_spelt_as_in_the_text(chunks, expected):
    aligner, tokens = Aligner(2), []
    for text, own, other in chunks:
        entries = (
            [entry(own.encode(), -1, [(own.encode(), -1), (other.encode(), -2)])] if own else []
        )
        tokens += aligner.feed(text, entries)
    assert [(token.text, token.top[1].text) for token in tokens + aligner.finish()] == expected
