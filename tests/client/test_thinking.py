"""Telling reasoning from the answer, token by token."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.client.thinking import ThinkSplitter
from playground.core.events import ReasoningOpened, Token
from tests.support.bench import ask, reply_of
from tests.support.server import chat_answer


def split(texts, opened=False):
    splitter = ThinkSplitter(may_open=True)
    events = [ReasoningOpened()] if opened else []
    events += [Token(text, -1.0, id=number, span=1) for number, text in enumerate(texts)]
    return reply_of(*(out for event in events for out in splitter.push(event)), *splitter.flush())


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("\n<think>\na < b </th\n</think>\n\nYes <think>", ("a < b </th", "Yes <think>")),
        ("<think>cut short </thi", ("cut short </thi", "")),
        ("<think>\n\n</think>\n\nYes", ("", "Yes")),
        ("<thing> is <think>", ("", "<thing> is <think>")),
        (" <th", ("", " <th")),
    ],
)
@given(cuts=st.sets(st.integers(1, 45)))
def test_however_the_tags_are_cut_every_token_is_in_one_part(text, parts, cuts):
    edges = sorted({0, len(text), *(cut for cut in cuts if cut < len(text))})
    texts = list(map(text.__getitem__, map(slice, edges, edges[1:])))
    reply = split(texts)
    assert (reply.reasoning_text, reply.text) == parts
    assert reply.has_reasoning == bool(parts[0])
    assert reply.reasoning_ids + reply.tokens.ids_before(len(reply.tokens)) == [*range(len(texts))]
    assert reply.token_count == len(texts)


def test_a_tag_that_the_prompt_opened():
    reply = split(["Hm.", "</think>", "\n", "Yes"], opened=True)
    assert (reply.reasoning_text, reply.text) == ("Hm.", "Yes")


def test_a_token_that_ends_the_reasoning_and_begins_the_answer_is_counted_once():
    reply = split(["<think>", "Hm.</think>Yes"])
    assert [(token.text, token.logprob) for token in reply.reasoning] == [("", -1), ("Hm.", None)]
    assert [(token.text, token.logprob) for token in reply.tokens] == [("Yes", -1)]


async def test_reasoning_keeps_its_probabilities_out_of_the_answers_perplexity(server, bench):
    server.script("m", chat_answer("<think>", "Hm", ".", "</think>", "Yes"))
    reply = await ask(bench("lab:m"))
    reasoning, answer = reply.parts
    assert (reasoning.kind, reasoning.text, answer.text) == ("reasoning", "Hm.", "Yes")
    assert [token.top[1].text for token in reasoning.tokens()] == ["other"] * 4
    assert (reply.perplexity, reply.bits_per_byte) == pytest.approx((2, 1 / 3))
