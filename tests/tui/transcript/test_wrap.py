"""Wrapping, and placing the inspector and the panes."""

import math

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from textual.geometry import Region, Size

from playground.core.conversation_tree import Turn
from playground.core.events import Token
from playground.tui.inspector.widget import place
from playground.tui.screens.pane_grid import grid_columns
from playground.tui.transcript.blocks import TokenBlock, TokenSource
from playground.tui.transcript.wrap import Wrapped, glyphs
from tests.support.bench import reply_of

AWKWARD = [*"ab \n\t\x1b日。😀\u0301\u200d\ufe0f❤", "🇦", "🇺", "word", "  ", "👩\u200d💻"]
spans = st.lists(
    st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=4).map("".join), max_size=25
)
widths = st.integers(2, 14)


@given(spans, widths)
def test_streaming_wraps_exactly_as_all_at_once(texts, width):
    streamed = Wrapped(width)
    for text in texts:
        before = list(streamed.rows)
        changed = streamed.append(text)
        assert streamed.rows[:changed] == before[:-1]
    assert streamed.rows == Wrapped(width, "".join(texts)).rows
    assert "".join(streamed.rows) == "".join(texts)


@given(spans, widths)
def test_rows_fit_and_measure_as_the_terminal_will(texts, width):
    for row in Wrapped(width, "".join(texts)).rows:
        shown, cells = glyphs(row.removesuffix("\n"), width)
        assert cell_len("".join(shown)) == sum(cells)
        assert sum(cells) <= width + any(blank in row for blank in " \t")


def test_words_stay_whole_and_clusters_too():
    assert Wrapped(7, "one two three\n\nabcdefghi").rows == [
        "one two ",
        "three\n",
        "\n",
        "abcdefg",
        "hi",
    ]
    assert Wrapped(3, "a👩\u200d💻🇦🇺b").rows == ["a👩\u200d💻", "🇦🇺b"]
    assert Wrapped(6, "日本語。です").rows == ["日本", "語。で", "す"]
    assert "".join(glyphs("a\tb\x1b", 20).shown) == "a   b␛"


@given(
    st.lists(st.sampled_from(["a", " bc", "日本", "😀", "\t", " x\n"]), min_size=1),
    st.integers(4, 14),
)
def test_pointing_at_a_tokens_cell_finds_that_token(texts, width):
    reply = reply_of(*map(Token, texts))
    block = TokenBlock(TokenSource(Turn(reply), reply, reply.tokens, None), width, "lead ")
    block.catch_up()
    for index in range(len(texts)):
        for row, column, cells in block.cells(*block.span(index)):
            for x in range(column, column + cells):
                assert block.token_at(block.offset_at(row, x)[0]) == index


@given(st.integers(0, 79), st.integers(0, 23), st.integers(1, 30), st.integers(3, 11))
def test_the_inspector_stays_on_screen_and_off_its_token(x, y, length, height):
    screen, size = Size(80, 24), Size(40, height)
    token = Region(x, y, length, 1).intersection(screen.region)
    card = Region(*place(size, token, Region(x // 20 * 20, 0, 20, 24), screen), *size)
    assert screen.region.contains_region(card)
    assert not card.overlaps(token)


def test_the_grid_suits_the_terminal():
    assert [grid_columns(count, 80, 20) for count in (1, 2, 3, 4, 8)] == [1, 2, 2, 2, 3]
    assert [math.ceil(count / grid_columns(count, 200, 50)) for count in (5, 8)] == [1, 2]
