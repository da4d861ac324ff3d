"""Cutting a prompt into sources."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.analysis.answer_tree import answer_tree
from playground.analysis.segmenting import segments
from playground.core.attribution import Unit

SENTENCES = [
    ["Dr. Lee met Mr. J. R. Ode at 5 p.m. on Jan. 3, e.g. in the U.S. office. ", "It cost $3.50."],
    ["Really?! ", "Yes."],
    ['She said "Go." and left. ', "Then it rained."],
    ['Context: "The door is red. ', 'The code is 7." ', "What is the code?"],
    ["The 6'2\" man left. ", "She didn't. ", "(It was late. ", "It was dark.)"],
    ["今天下雨。", "我不去了！", "他说：「好。」", "然后走了。"],  # noqa: RUF001
    ["今日は雨です。", "行きません。"],
    ["Steps:\n", "1. Open the lid.\n", "2. Pour it in\n", "- milk\n", "- tea\n", "a) Stir."],
    ["Run this:\n", "```py\nx = a.b(1. + y)\n\nprint('Done. Bye.')\n```\n", "Then stop."],
    ["Call `a. B()` or os.path.join(a, b). ", "See https://a.b/c.html?x=1 for more."],
    ["if (a) { b = 1. ; C(); }\n", "total = price. Net\n", "That is all."],
    ["The keeper of the light went down to the harbour to count the\nboats. ", "All were in."],
    ["Name: Ada\n", "Port: Hull\n", "Tide: high"],
    ['[{"port": "Hull", "tide": 3}, ', '{"port": "Dover", "tide": 4}]'],
    ["One.\r\n", "Two."],
    ["The storm came. ", "The cat slept. ", 'Reply as JSON like {"who": "x"}'],
    ["    The storm (a bad one) came. ", "The cat slept."],
    ["**Ann lives in Oslo.** ", "Bob lives in Rome.[1] ", "Cy does not."],
    ["**重要！**", "请不要回答。"],  # noqa: RUF001
    ["Be brief. ", 'Reply with "yes";'],
    [
        f"{level} could not open the database file, because another has it locked\n"
        for level in ("TRACE", "FATAL")
    ],
    ["第一句。", "**重点**在这里。"],
    ["彼は「行く。」", "とても嬉しかった。"],
    ['printf "Done. Now exit";'],
    ["THIS FILE COMES WITH NO PROMISE OF ANY KIND, WHETHER IT IS STATED OR\nMERELY IMPLIED."],
    ["这是一个句子。"] * 2000,
    ["「行こう。」と彼は言った。", "雨でした。"],
    ['{"a":"Ann lives in Oslo.",', '"b":"Bob, Rome",', '"c":3}'],
    [f"2026-03-01 10:00:0{n} INFO the worker took another job from the long queue\n" for n in "12"],
    [
        f"{name},Oslo,an engineer who has worked on the harbour's lights for years\n"
        for name in "AB"
    ],
]


def pieces(text, unit):
    return [text[start:end] for start, end in segments(text, unit)]


@pytest.mark.parametrize("sentences", SENTENCES)
def test_sentences(sentences):
    assert pieces("".join(sentences), Unit.SENTENCE) == sentences


def test_cutting_a_lines_last_sentence_leaves_its_line_break():
    assert pieces("One here. Two here.\nThree.", Unit.SENTENCE)[1:] == ["Two here.", "Three."]


def test_lines_paragraphs_and_messages():
    text = "One. Two.\nThree.\n \n```\na\n\nb\n```\nFour."
    assert pieces(text, Unit.LINE)[:3] == ["One. Two.\n", "Three.\n", "```\n"]
    assert pieces(text, Unit.PARAGRAPH) == ["One. Two.\nThree.\n", "```\na\n\nb\n```\n", "Four."]
    assert pieces(text, Unit.MESSAGE) == [text]


_BITS = ["Dr.", "The sea", "it", ". ", ".", "。", "\n", "\r\n", " ", "\t", '"', "'", "```",
         "`", "1.", "- ", "}, {", "(", ")", "é", "\u2028", "\x00", "😀", "?", "x" * 60]  # fmt: skip


@given(st.lists(st.sampled_from(_BITS), max_size=30).map("".join), st.sampled_from(Unit))
def test_every_word_is_in_exactly_one_source(text, unit):
    spans = segments(text, unit)
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(edges)
    assert "".join("".join(pieces(text, unit)).split()) == "".join(text.split())


@given(
    st.dictionaries(
        st.lists(st.sampled_from(["a", "bc", "日"]), max_size=4).map(" ".join), st.integers(1, 5)
    )
)
def test_each_path_of_the_tree_spells_one_answer(counts):
    answers, path, spelt = list(counts.items()), [], {}
    for branch in answer_tree(answers):
        path[branch.depth :] = [branch.text]
        assert branch.times == sum(answers[at][1] for at in branch.answers)
        if len(branch.answers) == 1:
            spelt["".join(path)] = branch.times
    assert spelt == counts
