"""What a set's variants send for each row, and the settings that are refused before any is sent."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.checks.expected_calls import format_calls, parse_calls
from playground.client.fitting import fit_scoring
from playground.core.capabilities import Capabilities
from playground.core.comparison import Lineup, PaneSetup
from playground.core.errors import UsageError
from playground.core.messages import Message, ToolCallPart
from playground.core.request import Mode, ModelRef
from playground.runs.eval.authoring import row_of
from playground.runs.eval.record import Case, Cell
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.templates import RowTemplate, edited_template
from playground.runs.eval.variants import variants_of
from tests.cli.test_run import run
from tests.support.requests import TIDE, call_answer
from tests.support.server import chat_answer
from tests.support.sets import write_rows

ROWS = [{"prompt": "Hi", "Lang": "French"}, {"prompt": "Bye", "Lang": "{{ 7*7 }}"}]
DEMO = PaneSetup(ModelRef("demo", "bigram"))


@pytest.fixture
def systems(server, python_client):
    """Run rows on a server, and return the system prompt of each request."""
    server.script("good", chat_answer("Fine"))

    def evaluate(rows=ROWS, **options):
        python_client().eval("lab:good", rows, jobs=1, **options)
        firsts = [post.body["messages"][0] for post in server.posts]
        return [each["content"] if each["role"] == "system" else None for each in firsts]

    return evaluate


def test_a_system_prompt_is_filled_in_for_each_row(systems):
    assert systems(system="Answer in {{ lang }}") == ["Answer in French", "Answer in {{ 7*7 }}"]


def test_a_system_file_and_a_sweep_are_filled_in(server, home, lab_config):
    server.script("good", chat_answer("Fine"))
    (home / "system.txt").write_text("Use {{ lang }}")
    given = [
        "eval",
        write_rows(home / "a.jsonl", ROWS[:1]),
        "--config",
        lab_config,
        "-m",
        "lab:good",
    ]
    run(*given, "--system-file", "system.txt")
    run(*given, "--sweep", 'system=["{{ lang|upper }}", "No {{ lang }}"]')
    sent = {post.body["messages"][0]["content"] for post in server.posts}
    assert sent == {"Use French", "FRENCH", "No French"}


def test_a_prefill_is_filled_in(python_client):
    def logprobs(prefill):
        ran = python_client().eval("demo:bigram", rows, prefill=prefill, choice=["sea", "of"])
        return [row.logprob for row in ran.rows]

    rows = [{"prompt": "Hi", "word": word} for word in ("the", "keeper")]
    assert logprobs("By {{ word }}") == [logprobs("By the")[0], logprobs("By keeper")[1]]
    assert logprobs("By the") != logprobs("By keeper")


@pytest.mark.parametrize(
    "text",
    [
        'Like {"a": {"b": 1}}',
        'Like {{"a": true}}',
        "Sets {{1, 2}, {3}} {#top} 5{%",
        r"\boxed{lang}",
    ],
)
def test_braces_that_are_no_template_are_sent_as_they_are(systems, text):
    assert systems(system=text) == [text] * 2


def test_a_raw_block_keeps_its_braces(systems):
    assert systems(system="{% raw %}Hi {{ name }}{% endraw %}") == ["Hi {{ name }}"] * 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Hi {{ name }}", 'row 1: the system prompt has {{ name }}, but there is no column "name"'),
        ("In {{ lang }", "The system prompt is not a valid template"),
        ("In {lang}", "Write that column as {{ lang }}"),
    ],
)
def test_a_system_prompt_that_cannot_be_filled_in_sends_nothing(systems, server, text, said):
    with pytest.raises(UsageError) as raised:
        systems(system=text)
    assert said in str(raised.value)
    assert "{% raw %}" in str(raised.value)
    assert not server.posts


def test_a_variant_replaces_the_rows_system_prompt_or_builds_on_it(systems):
    messages = [{"role": "system", "content": "Own."}, {"role": "user", "content": "Hi"}]
    sweep = {"system": ["", "{{ system }} More.", "Other.", "{{ none }}"]}
    assert systems([{"messages": messages}], sweep=sweep) == ["Own.", "Own. More.", "Other.", None]


def test_a_row_that_was_saved_with_nothing_filled_in_is_asked_as_it_was_run():
    case = Case(1, {"lang": "French"}, (Message.of("system", "Own."), Message.of("user", "Hi")))
    lineup = Lineup([DEMO, PaneSetup(DEMO.model, system="")], system="In {{ lang }}")
    assert [each.asked(case).system for each in variants_of(lineup)] == ["In {{ lang }}", "Own."]


@pytest.mark.parametrize(
    ("mode", "prompt", "prefill", "choices", "scored"),
    [
        (Mode.CHAT, "Q", "Category:", ("a", "b"), "Category:| a"),
        (Mode.CHAT, "Q", "Category: ", ("a", "b"), "Category:| a"),
        (Mode.CHAT, "Q", "It is", ("(A)", "(B)"), "It is| (A)"),
        (Mode.CHAT, "Q", "It is", (" a", " b"), "It is| a"),
        (Mode.CHAT, "Q", "It is", (".", "?"), "It is|."),
        (Mode.CHAT, "Q", '{"team": "', ("a", "b"), '{"team": "|a'),
        (Mode.CHAT, "Q", "Answer:\n", ("a", "b"), "Answer:\n|a"),
        (Mode.CHAT, "Q", "0.", ("5", "7"), "0.|5"),
        (Mode.CHAT, "Q", "答案是", ("对", "错"), "答案是|对"),
        (Mode.CHAT, "Q", "", ("a", "b"), "|a"),
        (Mode.COMPLETION, "Q:", "", ("a", "b"), "| a"),
        (Mode.COMPLETION, "Q: ", "", ("a", "b"), "| a"),
        (Mode.COMPLETION, "Q:", "", (" a", " b"), "| a"),
        (Mode.COMPLETION, "Q", " A: ", ("a", "b"), " A:| a"),
    ],
)
def test_a_choice_follows_with_one_space_where_one_belongs(mode, prompt, prefill, choices, scored):
    (variant,) = variants_of(Lineup([DEMO], mode=mode, prefill=prefill))
    case = Case(1, {}, (Message.of("user", prompt),), choices=choices)
    request = variant.empty_replies(case, 0)[0].request
    assert f"{request.prefill}|{request.text}" == scored


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"choice": ["a", "b"], "repeat": 2}, "repeats cannot differ"),
        ({"mode": "completion", "sweep": {"system": ["A", "B"]}}, "no place for a system prompt"),
    ],
)
def test_settings_that_would_change_nothing_are_refused(python_client, options, said):
    with pytest.raises(UsageError, match=said):
        python_client().eval("demo:bigram", ROWS, **options)


@pytest.mark.parametrize(
    ("source", "edited", "template"),
    [
        ("In {{ lang|upper }}.", "Only in EN, please.", "Only in {{ lang|upper }}, please."),
        ("A sentence in {{ lang }}.", "Ten sentences in en!", "Ten sentences in {{ lang }}!"),
        ("{% if lang %}Yes{% endif %}", "Yes, sir", "{% if lang %}Yes{% endif %}, sir"),
        ("{% if lang %}Yes{% endif %}", "No", None),
        ("In {{ lang }}.", "Hi.", None),
    ],
)
def test_an_edit_keeps_what_the_template_does_with_a_cell(source, edited, template):
    assert edited_template(source, {"lang": "en"}, edited) == template


@given(st.lists(st.text("a {}%#'\n"), min_size=3, max_size=3))
def test_any_edit_around_the_cells_gives_a_template_that_repeats_it(texts):
    edited = "{}Sea{}Sky{}".format(*texts)
    template = edited_template("a {{ one }} a {{ two }}", {"one": "Sea", "two": "Sky"}, edited)
    filled = RowTemplate("", template).render({"one": "Fog", "two": "Ice"})
    assert filled == "{}Fog{}Ice{}".format(*texts)


@given(st.lists(st.dictionaries(st.text(), st.text() | st.integers()), min_size=1, max_size=3))
def test_calls_are_read_as_they_were_written(arguments):
    calls = [ToolCallPart(json.dumps(each, indent=1), "a.b-c") for each in arguments]
    assert parse_calls(format_calls(calls)) == [("a.b-c", each) for each in arguments]


@pytest.mark.parametrize("text", ["", "refund", "f(x)", "Call f()", "f() now", "f({"])
def test_other_text_is_no_call(text):
    assert parse_calls(text) is None


@pytest.mark.parametrize(("amount", "right"), [("49.990", True), ("4999", False)])
def test_a_row_made_from_a_call_expects_its_arguments(server, python_client, home, amount, right):
    server.script("m", call_answer('{"amount":\n49.99}'), call_answer(f'{{"amount": {amount}}}'))
    client = python_client(history=True)
    served = SetRun.open(client.eval("lab:m", [{"prompt": "Refund it", "tools": [TIDE]}]).id)
    with closing(served):
        (first,) = served.rows()
        row = row_of(served.replies(Cell(0, 0), first.case)[0])
    assert row["expected"] == 'tide({"amount": 49.99})'
    assert client.eval("lab:m", [row], expect="{{ expected }}").rows[0].correct is right


@pytest.mark.parametrize("check", ["equals", "json"])
def test_a_row_made_from_a_call_asks_the_same_and_expects_its_whole_list(
    server, python_client, check
):
    server.script("m", *[chat_answer('["red", "green"]')] * 2, chat_answer('"red"'))
    client, asked = (
        python_client(history=True),
        {"tool_choice": "none", "schema": {"type": "array"}},
    )
    served = SetRun.open(client.eval("lab:m", [{"prompt": "List"}], tools=[TIDE], **asked).id)
    with closing(served):
        (first,) = served.rows()
        row = row_of(served.replies(Cell(0, 0), first.case)[0])
    ran = client.eval("lab:m", [row] * 2, expect="{{ expected }}", check=check, jobs=1)
    assert [each.correct for each in ran.rows] == [True, False]
    assert server.posts[1].body == server.posts[0].body


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({}, {"tools", "tool_choice", "response_format"}),
        ({"tools": "unset"}, {"response_format"}),
        ({"sweep": "tools=unset"}, {"response_format"}),
        ({"sweep": "tool_choice=unset"}, {"tools", "response_format"}),
        ({"schema": "unset"}, {"tools", "tool_choice"}),
        ({"sweep": "schema=unset"}, {"tools", "tool_choice"}),
    ],
)
def test_unset_leaves_out_what_a_row_brings(options, sent, server, python_client):
    server.script("good", chat_answer("{}"))
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    brought = {
        "tools": [{"type": "function", "function": {"name": "tide", "parameters": schema}}],
        "tool_choice": "auto",
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}},
    }
    python_client().eval("lab:good", [{"prompt": "Hi", **brought}], **options)
    assert server.posts[-1].body.keys() & brought.keys() == sent


@pytest.mark.parametrize("params", [{}, {"seed": 1}])
def test_choices_give_up_batching_only_for_a_seed(params):
    (variant,) = variants_of(Lineup([DEMO], params))
    case = Case(1, {}, (Message.of("user", "Hi"),), choices=("a", "b"))
    for reply in variant.empty_replies(case, 0):
        fitted, notices = fit_scoring(reply.request, Capabilities({}, scores=True))
        assert (fitted.repeatable, notices) == (bool(params), [])
