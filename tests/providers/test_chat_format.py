"""What the user wrote reaches the model once, and where the template puts it."""

from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from playground.core.errors import ModelError
from playground.core.events import ReasoningFormat
from playground.core.markers import THINK, Markers
from playground.core.messages import Message, ReasoningPart, TextPart, ToolCallPart
from playground.core.request import Request, ScoreRequest
from playground.providers.chat_format import efforts_of, render
from playground.providers.chat_renderer import make_template

TEMPLATES = {
    path.stem: path.read_text() for path in (Path(__file__).parents[1] / "templates").iterdir()
}
TEMPLATES["own-tags"] = (
    "{% for m in messages %}[{{ m.role }}]{% if m.reasoning_content %}<muse>"
    "{{ m.reasoning_content }}</muse>{% endif %}{{ m.content }}[end]{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def rendered(source, *messages, prefill="", answering=False):
    chat = tuple(Message.of(*each) for each in messages or [("user", "Hi")])
    template = make_template(TEMPLATES.get(source, source))
    return render(Request("m", chat, prefill=prefill), template, answering)


@pytest.mark.parametrize("name", sorted(TEMPLATES.keys() - {"opens-think"}))
def test_a_prefill_and_a_scored_reply_go_where_transformers_continues_a_message(name):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "It is"}]
    source = TEMPLATES[name]
    ((expected,), _) = render_jinja_template(
        [chat], chat_template=source, continue_final_message=True
    )
    for prompt in (rendered(name, prefill="It is"), rendered(name, answering=True)):
        assert (prompt.text + "It is", prompt.reasoning.opened) == (expected, None)


@pytest.mark.parametrize(
    ("prefill", "ending", "opened"),
    [
        ("", "assistant\n<think>\n", THINK),
        ("<think>\nSo", "assistant\n<think>\nSo", THINK),
        ("So</think>It", "assistant\n<think>\nSo</think>It", None),
    ],
)
def test_a_prefill_with_markers_of_its_own_is_reasoning(prefill, ending, opened):
    prompt = rendered("opens-think", prefill=prefill)
    assert ((prompt.text + prefill).endswith(ending), prompt.reasoning.opened) == (True, opened)


def chat_ml(asking="", finished="", thinking=""):
    """Return a template that has this after the assistant's name, in each kind of turn."""
    return (
        "{% for m in messages %}[{{ m.role }}]{% if m.reasoning_content %}"
        f"{thinking}{{% elif m.role == 'assistant' %}}{finished}{{% endif %}}{{{{ m.content }}}}"
        "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>"
        "{% endfor %}[end]{% endfor %}"
        f"{{% if add_generation_prompt %}}[assistant]{asking}{{% endif %}}"
    )


def before_scored(source, text="Yes", **more):
    request = ScoreRequest("m", (Message.of("user", "Hi"),), text=text, **more)
    prompt = render(request, make_template(source), True)
    return prompt.text.removeprefix("[user]Hi[end][assistant]"), prompt.notices


EMPTY = "<think></think>"
THINKS = "<think>{{ m.reasoning_content }}</think>"


@pytest.mark.parametrize(
    ("asking", "finished", "text", "expected"),
    [
        (EMPTY, "", "Yes", EMPTY),
        ("Answer:", "", "Yes", "Answer:"),
        ("<a>", "<b>", "Yes", "<a>"),
        ("<think>", "", "Yes", EMPTY),
        ("<think>", "", "Hm</think>Yes", "<think>"),
        ("<think>", "", "<think>Hm</think>Yes", ""),
        ("", EMPTY, "Yes", EMPTY),
        ("", EMPTY, "<think>Hm</think>Yes", ""),
        ("", "<final>", "<final>Yes", ""),
        ("", "Answer: ", "Yes", ""),
        ("", " ", "Yes", " "),
        ("", " ", " Yes", ""),
    ],
)
def test_a_score_and_a_prefill_follow_the_generation_prompt(asking, finished, text, expected):
    source = chat_ml(asking, finished)
    assert before_scored(source, text) == (expected, ())
    assert rendered(source, prefill=text).text == f"[user]Hi[end][assistant]{expected}"


@pytest.mark.parametrize("text", ["", "Yes"])
@pytest.mark.parametrize(
    ("asking", "finished", "reasoning", "expected"),
    [
        (EMPTY, "", "", EMPTY),
        ("<think>", "", "", EMPTY),
        ("", EMPTY, "", EMPTY),
        ("", EMPTY, "Hm", "<think>Hm</think>"),
        ("<think>", EMPTY, "Hm", "<think>Hm</think>"),
    ],
)
def test_scored_calls_follow_it_too(asking, finished, reasoning, expected, text):
    calls = (ToolCallPart("{}", "tide", "c1"),)
    source = chat_ml(asking, finished, THINKS)
    assert before_scored(source, text, calls=calls, reasoning=reasoning) == (expected, ())


@pytest.mark.parametrize(
    "source", [chat_ml(thinking=THINKS), chat_ml("<think>"), chat_ml(finished=EMPTY)]
)
def test_an_answer_is_scored_after_its_reasoning(source):
    assert before_scored(source, reasoning="Hm") == ("<think>Hm</think>", ())


def test_reasoning_that_a_template_has_no_place_for_is_announced():
    text, (notice,) = before_scored(chat_ml(), reasoning="Hm")
    assert (text, "no place for reasoning" in notice) == ("", True)


def test_a_template_that_cuts_words_out_of_the_users_message_is_refused():
    source = "{% for m in messages %}{{ m.content[:40] | replace('/no_think', '') }}{% endfor %}"
    with pytest.raises(ModelError, match="cuts words out of the user message"):
        rendered(source, ("user", "Say which of the two piers the ferry leaves from."))
    assert rendered(source, ("user", "Be /no_think brief.")).text == "Be  brief."


def test_tags_for_training_trim_space_as_in_transformers():
    source = (
        "{% for m in messages %}[ \n  {%- generation -%}\n {{ m.content }}\n"
        "  {% endgeneration %}\n]{% endfor %}"
    )
    ((expected,), _) = render_jinja_template(
        [[{"role": "user", "content": "Hi"}]], chat_template=source
    )
    assert rendered(source).text == expected


def test_a_template_that_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr("playground.analysis.sandbox.LONGEST_S", 0.01)
    loops = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with pytest.raises(ModelError, match="chat template failed"):
        rendered(loops + "{{ messages[0].content }}")


def test_an_empty_system_prompt_adds_nothing_where_there_is_no_system_role():
    assert rendered("no-system-role", ("system", ""), ("user", "Hi")) == rendered("no-system-role")


def test_markers_are_learnt_from_the_template():
    assert rendered("own-tags").reasoning == ReasoningFormat((Markers("<muse>", ("</muse>",)),))
    opens = rendered(TEMPLATES["opens-think"].replace("<think>", "<my:reason>")).reasoning
    assert opens.opened == Markers("<my:reason>", ("</my:reason>",))
    closed = TEMPLATES["opens-think"].replace("<think>", "<|START_THINKING|><|END_THINKING|>")
    assert rendered(closed).reasoning.opened is None


def test_a_system_prompt_that_a_template_would_drop_is_moved_aloud():
    prompt = rendered("no-system-role", ("system", "Be brief."), ("user", "Hi"))
    assert prompt.text.startswith("<|im_start|>user\nBe brief.\n\nHi<|im_end|>")
    assert "takes no system prompt" in prompt.notices[0]


def test_any_other_message_that_it_would_drop_is_refused():
    turns = [("user", "Hi"), ("assistant", "Hi"), ("user", "Hi")]
    with pytest.raises(ModelError, match="a place for user messages"):
        rendered("{{ messages[-1].content }}", *turns)


def test_a_template_that_reads_only_typed_parts_is_given_those():
    source = (
        "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}"
    )
    assert rendered(source, ("system", "S"), ("user", "P"))[:3] == ("SP", True, ())


LAST_HAS_SYSTEM = (
    "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[U]"
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }} {% endif %}"
    "{{ m.content }}[/U]{% else %}[A]{{ m.content }}{% endif %}{% endfor %}"
)


def test_an_answer_keeps_what_a_template_shows_only_in_an_open_turn():
    prompt = rendered(LAST_HAS_SYSTEM, ("system", "Be brief."), ("user", "Hi"), prefill="It")
    assert (prompt.text, prompt.notices) == ("[U]Be brief. Hi[/U][A]", ())


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}", "some of the"),
        ("{% for m in messages|sort(attribute='role') %}{{ m.content }}{% endfor %}", "moves one"),
        ("{% for m in messages %}{{ m.content|trim|tojson }}{% endfor %}", None),
    ],
)
def test_a_template_that_cuts_or_moves_a_message_is_announced(source, said):
    messages = [
        ("user", 'Which "tag"?\n'),
        ("assistant", "It is </think>,\nhere."),
        ("user", "Again"),
    ]
    assert [said in notice for notice in rendered(source, *messages).notices] == [True] * bool(said)


@pytest.mark.parametrize(("name", "count"), [("own-tags", 0), ("channels", 1)])
def test_earlier_reasoning_that_a_template_leaves_out_is_announced(name, count):
    reply = Message("assistant", (ReasoningPart("Hm."), TextPart("Yes")))
    chat = (Message.of("user", "Hi"), reply, Message.of("user", "Why?"))
    notices = render(Request("m", chat), make_template(TEMPLATES[name])).notices
    assert ["leaves out the reasoning" in notice for notice in notices] == [True] * count


@pytest.mark.parametrize(
    ("level", "text", "notices"),
    [("reasoning_effort", "high Hi", 0), ("reasoning_effort == 'max'", "False Hi", 1)],
)
def test_a_template_is_given_the_level_of_effort(level, text, notices):
    source = f"{{% for m in messages %}}{{{{ {level} }}}} {{{{ m.content }}}}{{% endfor %}}"
    request = Request("m", (Message.of("user", "Hi"),), params={"reasoning_effort": "high"})
    prompt = render(request, make_template(source))
    assert (prompt.text, len(prompt.notices), efforts_of(source)[-1]) == (text, notices, "high")
