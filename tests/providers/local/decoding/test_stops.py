"""Stop sequences apply to the answer, and not to reasoning or to tool calls."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.client.splitting import ReplySplitter
from playground.core.events import Finish, Token
from playground.core.inspection import Piece
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.request import Continuation, Mode, ModelRef, Request
from playground.core.tools import Tool
from playground.providers.chat_format import render
from playground.providers.chat_renderer import make_template
from playground.providers.local.decoding import generate
from playground.providers.local.decoding.kv_cache import KVCachePool, Step
from playground.providers.local.interface import (
    Prompt,
    local_capabilities,
    never,
    sampler_support,
    step_in_turn,
)
from playground.providers.tokens import AnswerFinder, cut_at_stops
from tests.providers.test_chat_format import TEMPLATES

PLAIN = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
TO_FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


class Scripted:
    """A model that writes the given pieces, and then its end token. Ids under 256 are bytes."""

    capabilities = local_capabilities(sampler_support(4096, {"temperature": 0}))
    context_length = chunk_size = 4096
    placement, rounds_by_batch, end_ids = "cpu", False, (0,)
    step = staticmethod(step_in_turn)

    def __init__(self, pieces, template):
        self._pieces = [*(bytes([byte]) for byte in range(256)), *map(str.encode, pieces)]
        self._template, self.size = (
            make_template(TEMPLATES.get(template, template)),
            len(self._pieces),
        )

    def encode(self, request, answering):
        rendered = render(request, self._template, answering)
        text = rendered.text + request.prefill
        return Prompt.of(rendered, list(text.encode()), False, text)

    def control_tokens(self, text):
        return []

    def split(self, text, opening):
        return [Piece(byte, bytes([byte])) for byte in text.encode()]

    def piece(self, token, opening):
        return self._pieces[token]

    def open(self, prompt, isolated):
        return self

    def feed(self, ids, abandoned, every):
        following = [max(256, token + 1) % self.size for token in ids]
        return np.eye(self.size, dtype=np.float32)[following if every else following[-1:]]


def written(pieces, stop, template=PLAIN, **fields):
    backend = Scripted(pieces, template)
    request = Request("m", (Message.of("user", "Hi"),), params={"stop": (stop,)}, **fields)
    pool, reply = KVCachePool(backend), Reply(ModelRef("lab", "m"), request)
    splitter, answer = ReplySplitter(reply, backend.capabilities), None
    steps = generate.decode(pool, request, never)
    while True:
        made = steps.send(answer)
        answer = pool.step([made])[0] if isinstance(made, Step) else None
        for event in made.events if isinstance(made, Step) else made:
            ended = isinstance(event, Finish)
            for each in [*splitter.flush(), event] if ended else splitter.push(event):
                reply.apply(each, 0)
            if ended:
                return reply


def in_pieces(text, cuts):
    edges = sorted({0, len(text), *(cut for cut in cuts if cut < len(text))})
    return list(map(text.__getitem__, map(slice, edges, edges[1:])))


CUTS = st.sets(st.integers(1, 120)) | st.just(range(1, 200))


@pytest.mark.parametrize(
    ("template", "text", "stop", "parts"),
    [
        (PLAIN, "\n<think>\nA\nB\n</think>\n\nYes\nNo", "\n", ("A\nB", "Yes")),
        (PLAIN + "<think>\n", "A. B.\n</think>\n\nYes. No.", ".", ("A. B.", "Yes")),
        (PLAIN, f"<|channel|>analysis<|message|>a<b{TO_FINAL}c<d", "<", ("a<b", "c")),
        (PLAIN, "<|channel|>final<|message|>Yes|No", "|", ("", "Yes")),
        ("own-tags", "<muse>A. B</muse>Yes. No", ".", ("A. B", "Yes")),
        (PLAIN, "<think>A</think>Yes >Yes!", ">Yes", ("A", "Yes ")),
        (PLAIN, "\nYes", "\n", ("", "")),
        (PLAIN, "<thi", "h", ("", "<t")),
        (PLAIN, "Use <think>. Then", ".", ("", "Use <think>")),
    ],
)
@given(cuts=CUTS)
def test_a_stop_ends_the_answer_however_the_text_is_cut(template, text, stop, parts, cuts):
    reply = written(in_pieces(text, cuts), stop, template)
    assert (reply.reasoning_text, reply.text) == parts
    assert (reply.end_cause, reply.end_token.text) == ("stop_sequence", stop)


def test_the_model_writes_nothing_after_the_stop_whose_figures_are_kept():
    reply = written(["<think>", "A", ".", "</think>", "Yes", ".", " No", "!"], ".")
    assert (reply.usage.completion_tokens, reply.end_token.id) == (6, 256 + 5)


def test_reasoning_that_never_ends_is_kept_whole():
    reply = written(["<think>", "A.", " B. </th"], ".")
    assert (reply.reasoning_text, reply.end_cause) == ("A. B. </th", "end_token")


def test_a_completion_has_no_reasoning():
    assert written(["<think>A", ". B"], ".", mode=Mode.COMPLETION).text == "<think>A"


@pytest.mark.parametrize(
    "start",
    [
        {"prefill": "<think>A"},
        {"continuation": Continuation("<think>A", tuple(b"<think>A"), verbatim=True)},
        {"continuation": Continuation("<thi", (), "nk>A", verbatim=True)},
    ],
)
def test_a_reply_that_goes_on_from_reasoning_finishes_it(start):
    reply = written([". B.", "</think>", "Yes", ". No"], ".", **start)
    assert reply.text.endswith("Yes")
    assert (reply.end_cause, reply.usage.completion_tokens) == ("stop_sequence", 4)


def test_a_reply_that_goes_on_from_its_answer_does_not_begin_to_reason():
    start = Continuation("Use ", tuple(b"<think>A</think>Use "))
    assert written(["<think>", ". B"], ".", continuation=start).text == "<think>"


@given(cuts=CUTS)
def test_a_tool_call_is_written_whole(cuts):
    call = '<tool_call>\n{"name": "tide", "arguments": {"at": "a\\nb",\n"n": 1}}\n</tool_call>'
    tools = (Tool("tide", "", {"type": "object"}),)
    reply = written(in_pieces(f"<think>A\n</think>Sure.\n{call}", cuts), "\n", tools=tools)
    assert (reply.text, reply.end_cause) == ("Sure.", "end_token")
    assert [each.text for each in reply.tool_calls] == ['{"at": "a\\nb",\n"n": 1}']
    assert written(in_pieces(f"Sure.\nI will.{call}", cuts), "\n", tools=tools).text == "Sure."


async def test_a_stream_that_is_cut_here_keeps_its_reasoning():
    async def stream():
        for text in ("<think>A.", "</think>", "Yes. No"):
            yield Token(text)

    request = Request("m", (Message.of("user", "Hi"),))
    *tokens, finish = [each async for each in cut_at_stops(stream(), ["."], request=request)]
    assert "".join(token.text for token in tokens) == "<think>A.</think>Yes"
    assert finish.cause == "stop_sequence"


@pytest.mark.parametrize("may_reason", [True, False])
def test_the_blank_line_after_a_prefilled_thought_is_no_part_of_the_answer(may_reason):
    finder = AnswerFinder(may_open=True)
    finder.go_on_from("<think>It is Paris.</think>\n", may_reason)
    answer = "".join(map(finder.feed, ["\n", "Paris", "\n"])) + finder.finish()
    assert (len(answer), answer.count("\n"), answer[1:]) == (7, 1, "Paris\n")
