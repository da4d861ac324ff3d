"""Finding the assistant's turns under templates that do not mark them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.providers.assistant_spans import NoMaskError, TurnFinder
from playground.providers.chat_renderer import make_template
from tests.support.faults import CHATML, TOOLS_TEMPLATE
from tests.support.training import chat

END = "<|im_end|>"
BRACKETS = (
    "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content | trim }} [/INST]"
    "{% else %}{{ m.content }}" + END + "{% endif %}{% endfor %}"
)
TEXTS = st.lists(st.sampled_from(["a", " ", "\n", "é", "assistant", "user", "[/INST]"])).map(
    "".join
)


def turns(source, messages, **variables):
    template = make_template(source)

    def render(chat, is_asking):
        return template(chat, add_generation_prompt=is_asking, **variables)

    text = render(messages, False)
    return [text[a:b] for a, b in TurnFinder(render, [END], [END]).spans(messages, text)]


@pytest.mark.parametrize("source", [CHATML, BRACKETS, TOOLS_TEMPLATE.read_text()])
@given(st.lists(TEXTS, min_size=2, max_size=6))
def test_each_turn_is_its_answer_and_its_end_token(source, texts):
    assert turns(source, chat(*texts)["messages"]) == [each + END for each in texts[1::2]]


def test_a_call_and_its_reasoning_are_trained_and_its_result_is_not():
    call = {"function": {"name": "tide", "arguments": {"day": 1}}}
    messages = [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": "", "reasoning_content": "Ask.", "tool_calls": [call]},
        {"role": "tool", "content": "Noon"},
        {"role": "assistant", "content": "Noon"},
    ]
    assert turns(TOOLS_TEMPLATE.read_text(), messages) == [
        '<think>Ask.</think><tool_call>{"name": "tide", "arguments": {"day": 1}}</tool_call>' + END,
        "Noon" + END,
    ]


def test_a_template_whose_own_text_depends_on_a_message_gives_no_mask():
    source = "{{ messages[0].content | length }}" + CHATML
    with pytest.raises(NoMaskError, match="depends"):
        turns(source, chat("Hi", "Ahoy")["messages"])
