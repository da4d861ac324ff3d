"""Stop sequences, split characters, token bytes and chat templates."""

from itertools import pairwise

import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st

from playground.core.errors import ModelError
from playground.core.events import Token
from playground.core.messages import Message
from playground.core.request import Request
from playground.providers.chat_format import render
from playground.providers.local.decoding.prompt import fit_prompt
from playground.providers.local.interface import Prompt
from playground.providers.local.transformers.text import TokenBytes
from playground.providers.tokens import Detokenizer, StopMatcher

short = st.text("ab\n", min_size=1, max_size=4)


@given(st.lists(short, max_size=12), st.lists(short, min_size=1, max_size=3))
def test_a_stop_sequence_ends_the_text_and_never_leaks(texts, stops):
    matcher, out, so_far = StopMatcher(stops), [], ""
    for text in texts:
        out += matcher.push(Token(text))
        so_far += text
        if matcher.stopped:
            break
    found = [at for stop in stops if (at := so_far.find(stop)) >= 0]
    assert matcher.stopped == bool(found)
    assert "".join(t.text for t in out + matcher.flush()) == so_far[: min(found, default=None)]


def test_tokens_are_held_only_while_they_are_undecided():
    matcher = StopMatcher(["END"])
    pushed = [[t.text for t in matcher.push(Token(text))] for text in ("a", " E", "N", "V", "E")]
    assert pushed == [["a"], [], [], [" E", "N", "V"], []]


@given(st.binary(min_size=1) | st.text(min_size=1).map(str.encode), st.sets(st.integers(1, 30)))
def test_however_bytes_are_cut_the_text_and_the_total_logprob_are_kept(data, cuts):
    edges = [0, *sorted(cut for cut in cuts if cut < len(data)), len(data)]
    detokenizer, out = Detokenizer(), []
    for start, end in pairwise(edges):
        out += detokenizer.push(data[start:end], Token("", -1.0, span=1))
    out += detokenizer.flush()
    assert "".join(token.text for token in out) == data.decode(errors="replace")
    assert -sum(token.logprob for token in out) == sum(t.span for t in out) == len(edges) - 1
    assert "".join(token.as_written for token in out) == data.decode(errors="backslashreplace")
    assert [token.restored().text for token in out] == [token.text for token in out]


def byte_fallback_tokenizer():
    """Made as Llama 2's and Mistral's are."""
    pieces = ["<unk>", "▁", "a", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, [("▁", "a")], byte_fallback=True)
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    steps = tokenizers.decoders
    tokenizer.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.mark.models
@pytest.mark.parametrize("family", ["byte-level", "byte-fallback", "google/flan-t5-small"])
def test_token_bytes_join_to_what_the_tokenizer_decodes(family, fetch, smol):
    if family == "byte-fallback":
        tokenizer = byte_fallback_tokenizer()
    else:
        folder = smol if family == "byte-level" else fetch(family)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    piece = TokenBytes(tokenizer).piece

    @given(st.text(st.characters(exclude_categories=["Cs"])).map("a café 😀 日本 , ".__add__))
    def check(text):
        ids = tokenizer.encode(text, add_special_tokens=False)
        joined = b"".join(piece(token, at == 0) for at, token in enumerate(ids))
        expected = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        assert joined.decode(errors="replace") == expected

    check()


def by_character(request):
    return Prompt([ord(c) for c in "|".join(m.text for m in request.messages)], True)


def fitted(*messages, context=40):
    request = Request("m", tuple(Message.of(*m) for m in messages), may_be_cut=True)
    prompt, cut = fit_prompt(request, by_character, context, 99)
    assert by_character(request.without(cut)).ids == prompt.ids
    return "".join(map(chr, prompt.ids)), prompt.notices


def test_a_prompt_that_fits_is_left_alone():
    assert fitted(("user", "x" * 39)) == ("x" * 39, ())


def test_a_long_prompt_loses_its_start_and_keeps_the_system_prompt():
    text, (notice,) = fitted(("system", "RULES"), ("user", "old " * 50 + "the question"))
    assert text == "RULES|old old old the question"
    assert "oldest 188 were left out" in notice


def test_old_turns_go_whole():
    turns = [("user", "a" * 20), ("assistant", "b" * 9), ("user", "c"), ("assistant", "d")]
    assert fitted(("system", "RULES"), *turns, ("user", "e"))[0] == "RULES|c|d|e"


def test_a_prompt_is_cut_only_when_that_was_asked_for():
    with pytest.raises(ModelError, match=r"has 1,500 tokens.*holds 40\..*--truncate"):
        fit_prompt(Request("m", (Message.of("user", "x" * 1500),)), by_character, 40, 99)


@pytest.mark.parametrize("length", range(40, 50))
def test_a_cut_keeps_all_that_fits(length):
    assert len(fitted(("user", "x" * length))[0]) == 30
    turns = [("user", "a"), ("assistant", "b")] * length
    assert len(fitted(*turns, ("user", "c"))[0]) == 29


def test_cutting_a_long_conversation_reads_it_whole_only_once():
    read = []

    def encode(request):
        read.append(len(request.messages))
        return by_character(request)

    turns = (Message.of("user", "a"), Message.of("assistant", "b")) * 5000
    fit_prompt(Request("m", (*turns, turns[0]), may_be_cut=True), encode, 40, 99)
    assert sum(read) < len(turns) + 200


def test_a_later_system_message_keeps_its_place():
    turns = [("user", "a" * 40), ("assistant", "b"), ("user", "c"), ("assistant", "d")]
    assert fitted(*turns, ("system", "RULES"), ("user", "e"))[0] == "c|d|RULES|e"


def test_a_system_prompt_that_leaves_no_room_is_an_error():
    with pytest.raises(ModelError, match="no room"):
        fitted(("system", "x" * 50), ("user", "Hi"))


def test_a_template_that_refuses_a_system_prompt_gets_it_in_the_first_message():
    def template(messages, **_):
        if messages[0]["role"] == "system":
            raise ValueError("System role not supported")
        return f"<user>{messages[0]['content']}"

    rendered = render(
        Request("m", (Message.of("system", "Be brief."), Message.of("user", "Hi"))), template
    )
    assert rendered.text == "<user>Be brief.\n\nHi"
    assert "no system prompt" in rendered.notices[0]
