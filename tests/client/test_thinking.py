"""Telling reasoning from the answer, token by token."""

import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.core.events import ReasoningFormat, Token
from playground.core.markers import THINK
from playground.providers.thinking import ThinkSplitter
from tests.cli.test_run import run
from tests.support.bench import ask, reply_of, start, until
from tests.support.comparisons import everything, load, recording
from tests.support.server import chat_answer

TO_FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


def split(texts, opened=False):
    splitter = ThinkSplitter(may_open=True, hidden_template=True)
    events = [ReasoningFormat(opened=THINK)] if opened else []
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
        ("[THINK]Hm.[/THINK]Yes", ("Hm.", "Yes")),
        (f"<|channel|>analysis<|message|>Hm.{TO_FINAL}Yes", ("Hm.", "Yes")),
        ("<|channel|>final<|message|>Yes", ("", "Yes")),
        (" Six sevens.\n</think>\n\n42 </think>\n", ("Six sevens.", "42 </think>\n")),
        ("Hm. </think>\n42", ("Hm.", "42")),
        ("</think>42", ("", "42")),
        (f"Hm.{TO_FINAL}42", ("Hm.", "42")),
        ("analysisHm.assistantfinal42", ("Hm.", "42")),
        *(
            (about_tags, ("", about_tags))
            for about_tags in (
                "Close it with `</think>`.",
                "Write </think> at the end.",
                "Like <think>this</think>, you see",
                "```\n</think>\n```",
                "The word assistantfinal",
            )
        ),
    ],
)
@given(cuts=st.sets(st.integers(1, 90)))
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


async def test_an_answer_that_turns_out_to_be_reasoning_is_put_right_in_history(server, bench):
    answer = chat_answer("Six", " sevens.", "</think>", "42")
    answer.body.insert(2, saved := threading.Event())
    server.script("m", answer)
    recorder = recording(workbench := bench("lab:m"))
    start(workbench)
    await until(lambda: workbench.panes[0].reply.text == "Six sevens.")
    await recorder.save()
    saved.set()
    await workbench.wait()
    await recorder.aclose()
    (reply,) = load(1).replies()
    assert (reply.reasoning_text, reply.text, reply.perplexity) == ("Six sevens.", "42", 2)
    assert everything(load(1)) == everything(workbench.comparison)


def test_jsonl_and_a_stream_say_when_the_answer_starts_again(server, lab_config, python_client):
    server.script("m", chat_answer("Six", " sevens.", "</think>", "42"))
    lines = run("run", "-m", "lab:m", "--config", lab_config, "--format", "jsonl", "Hi").stdout
    events = [each for each in map(json.loads, lines.splitlines()) if each["event"] != "status"]
    assert [each.get("text", each.get("tokens")) for each in events] == [
        "Six",
        " sevens.",
        2,
        "42",
        "42",
    ]
    assert events[2]["event"] == "reclassify"
    stream = python_client().stream("lab:m", "Hi")
    assert ([token.text for token in stream][-1], stream.reply.text) == ("42", "42")
