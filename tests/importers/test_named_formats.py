"""The rows of Inspect, OpenAI evals, ShareGPT, Alpaca and LLaMA-Factory, in every kind of file."""

import copy
import datetime
import decimal
import gzip
import json
from contextlib import suppress

import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.core.errors import UsageError
from playground.core.request import Mode
from playground.importers.data import DataFile, parquet, reading
from playground.importers.data.columns import PROMPT_COLUMNS, DataError, TooManyRowsError
from playground.importers.data.huggingface import check_expected
from playground.importers.data.python_rows import GivenRows
from playground.runs.eval.authoring import guess_task
from playground.runs.eval.prompts import PromptReader
from playground.runs.eval.record import Task
from playground.wire.chat_messages import chat_message
from tests.support.sets import cases_of, write_rows


def read(cells, *columns):
    return PromptReader(None, Mode.CHAT, columns).read(cells)


def rows_of(path, wanted=(PROMPT_COLUMNS,), notices=None, most=None):
    notices = [] if notices is None else notices
    return [*reading.read_rows(DataFile(str(path)), wanted, notices, most)]


def said(prompt):
    return [(message.role, message.text) for message in prompt.messages]


def turns(*pairs):
    return [{"from": speaker, "value": value} for speaker, value in pairs]


def typed(role, *parts):
    return {"role": role, "content": [{"type": kind, "value": value} for kind, value in parts]}


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


USER = {"role": "user", "content": "Tide?"}
PORT = {"type": "dict", "properties": {"port": {"type": "str"}, "at": {"type": "List[float]"}}}
TOOLS = json.dumps([{"name": "tide", "parameters": PORT, "required": ["port"]}])
ASKED = [("system", "Be brief."), ("user", "Tide?")]
FORMATS = {
    "inspect": (
        [
            {
                "id": "a",
                "input": [{"role": "system", "content": "Be brief."}, USER],
                "target": ["high", "up"],
            },
            {"id": "b", "input": [USER | {"role": "User", "source": "input"}], "target": ["low"]},
        ],
        [(ASKED, ("high", "up")), (ASKED[1:], ("low",))],
    ),
    "openai evals": (
        [{"input": [{"role": "system", "content": "Tide?"}], "ideal": "high"}],
        [(ASKED[1:], ("high",))],
    ),
    "sharegpt": (
        [
            {"conversations": turns(("human", "Tide?"), ("gpt", "high")), "system": "Be brief."},
            {"conversations": turns(("human", "Tide?"), ("gpt", "<think>Hm.</think>\nlow"))},
        ],
        [(ASKED, "high"), (ASKED[1:], "low")],
    ),
    "alpaca": (
        [
            {"instruction": "Tide?", "input": "", "output": "high", "system": "Be brief."},
            {"instruction": "At", "input": "Hull", "output": "low", "history": [["Hi", "Yes?"]]},
        ],
        [(ASKED, "high"), ([("user", "Hi"), ("assistant", "Yes?"), ("user", "At\nHull")], "low")],
    ),
    "llama-factory": (
        [
            {
                "messages": [
                    typed("user", ("text", "Tide?")),
                    typed("assistant", ("reasoning", "Hm."), ("text", "high")),
                ],
                "tools": TOOLS,
            }
        ],
        [(ASKED[1:], "high")],
    ),
}


def save(path, rows):
    frame = pandas.DataFrame(rows)
    as_json = frame.map(lambda cell: json.dumps(cell) if isinstance(cell, list) else cell)
    lines = "".join(json.dumps(row, default=str) + "\n" for row in rows)
    {
        "a.jsonl": lambda: path.write_text(lines),
        "a.jsonl.gz": lambda: path.write_bytes(gzip.compress(lines.encode())),
        "a.json": lambda: path.write_text(json.dumps({"name": "set", "samples": rows}, indent=1)),
        "a.csv": lambda: as_json.to_csv(path, index=False),
        "printed.csv": lambda: frame.to_csv(path),
        "a.xlsx": lambda: as_json.to_excel(path, index=False),
        "a.parquet": lambda: frame.to_parquet(path),
        "no-ending": lambda: frame.to_parquet(path),
    }[path.name]()
    return path


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "file",
    ["a.jsonl", "a.jsonl.gz", "a.json", "a.csv", "printed.csv", "a.xlsx", "a.parquet", "no-ending"],
)
def test_a_format_gives_the_same_prompts_in_any_file(home, name, file):
    rows, expected = FORMATS[name]
    sample = [row.cells for row in rows_of(save(home / file, rows))]
    prompts = [*map(read, sample)]
    assert [(said(each), each.targets or each.reference.text) for each in prompts] == expected
    assert guess_task(sample) == Task(rows_have_checks=bool(prompts[0].targets))
    assert len(cases_of(home / file)[0]) == len(rows)


CALLS = call("tide", port="Hull"), call("tide", port="Leith")
TAGGED = "".join(f"<tool_call>\n{each}\n</tool_call>" for each in CALLS)
NAMED = json.dumps([{"name": "tide", "content": level} for level in ("high", "low")])
RESULTS = "<tool_response>high</tool_response>\n<tool_response>low</tool_response>"
INSPECTS = [
    {"id": f"call_000{number}", "function": "tide", "arguments": {"port": port}}
    for number, port in ((1, "Hull"), (2, "Leith"))
]


@pytest.mark.parametrize(
    "cells",
    [
        {
            "conversations": [
                USER,
                *turns(
                    ("function_call", f"[{','.join(CALLS)}]"), ("observation", '["high", "low"]')
                ),
            ]
        },
        {"conversations": [USER, *turns(("gpt", TAGGED), ("tool", RESULTS))]},
        {
            "messages": [
                USER,
                typed("assistant", *(("tool_call", each) for each in CALLS)),
                typed("tool", ("text", NAMED)),
            ]
        },
        {
            "input": [
                USER,
                {"role": "assistant", "content": "", "tool_calls": INSPECTS},
                {
                    "role": "tool",
                    "content": "high",
                    "tool_call_id": "call_0001",
                    "function": "tide",
                },
                {"role": "tool", "content": "low", "tool_call_id": "call_0002", "function": "tide"},
            ]
        },
    ],
)
def test_each_tool_call_gets_its_result(cells):
    before, reader = copy.deepcopy(cells), PromptReader(None, Mode.CHAT, ())
    prompt = reader.read(cells | {"tools": TOOLS})
    _, asked, *results = map(chat_message, prompt.messages)
    ports = {c["id"]: json.loads(c["function"]["arguments"])["port"] for c in asked["tool_calls"]}
    assert {ports[r["tool_call_id"]]: r["content"] for r in results} == {
        "Hull": "high",
        "Leith": "low",
    }
    at = {"type": "array", "items": {"type": "number"}}
    properties = {"port": {"type": "string"}, "at": at}
    schema = {"type": "object", "properties": properties, "required": ["port"]}
    assert (prompt.tools[0].parameters, reader.notices, cells) == (schema, {}, before)


def test_parquet_adds_no_argument_or_parameter_of_another_row(home):
    def row(name):
        made = {"function": {"name": "f", "arguments": {name: 1}}}
        schema = {"type": "object", "properties": {name: {"type": "integer"}}}
        messages = [USER, {"role": "assistant", "tool_calls": [made]}]
        return {"messages": messages, "tools": [{"name": "f", "parameters": schema}]}

    rows = [row("a"), row("b")]
    assert [read(each.cells) for each in rows_of(save(home / "a.parquet", rows))] == [
        *map(read, rows)
    ]


def test_choices_are_listed_by_letter_unless_they_are_ranked():
    for choices in (["ebb", "flood"], "ebb, flood"):
        cells = {"input": "Tide?", "choices": choices, "target": "B"}
        assert read(cells).messages[0].text.startswith("Tide?\n\nA) ebb\nB) flood\n\nAnswer with")
        assert read(cells).targets == ("B",)
        assert (said(ranked := read(cells, "choices")), ranked.targets) == (ASKED[1:], ("flood",))


def test_a_target_is_a_list_only_where_the_file_could_not_say_so():
    assert read({"input": "Sort 2, 1", "target": "[1, 2]"}).targets == ("[1, 2]",)
    assert read({"input": 7, "target": 0}).targets == ("0",)
    assert read({"prompt": "Hi", "input": "x", "target": "y"}).targets == ()


def test_the_parts_and_examples_of_an_input_are_read():
    image = {"type": "image", "image": "data:image/png;base64,AA=="}
    example = {"role": "system", "name": "example_assistant", "content": "Hi"}
    asked = {"role": "user", "content": [{"type": "text", "text": "Tide?"}, image]}
    first, last = read({"input": [example, asked]}).messages
    assert (first.role, last.text, last.parts[1].url) == ("assistant", "Tide?", image["image"])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"text": "Hi"}, "Nor is there one of messages"),
        ({"input": " ", "target": "a"}, "the prompt is empty"),
        ({"input": "Hi", "language": "Welsh"}, 'also the column "language"'),
        ({"input": "Hi", "target": "Welsh", "__expected": "Helo"}, 'also the column "target"'),
        ({"input": "Who?", "context": "Ann ran.", "target": "Ann"}, 'also the column "context"'),
        ({"input": [USER], "choices": ["a", "b"]}, 'also the column "choices"'),
        ({"input": "Hi", "choices": ["a", "b"], "target": 1}, "--expect-index"),
        ({"input": "Hi", "choices": ["a", "b"], "target": ["A", "B"]}, "several targets"),
        ({"input": "Hi", "target": "a", "files": {"a": "b"}}, "sandbox"),
        ({"input": "[{'role': 'user'} {'role': 'user'}]"}, "not valid JSON"),
        ({"input": {"question": "Hi"}}, "neither a text nor"),
        ({"input": [USER, {"role": "assistant", "content": "It"}], "target": "a"}, "--prefill"),
        ({"input": [USER | {"content": [{"type": "image", "image": "a.png"}]}]}, "is a file"),
        ({"instruction": "Hi", "output": "a", "history": "Hi"}, "list of pairs"),
        ({"instruction": "<image>Who?", "output": "a", "images": ["a.png"]}, "stands for a file"),
        ({"conversations": turns(("humn", "Hi"))}, 'Did you mean "human"?'),
        ({"conversations": turns(("function_call", "tide()"))}, "tool call is not JSON"),
        ({"conversations": turns(("function_call", TAGGED), ("tool", "x"))}, "told apart"),
        ({"messages": [typed("user", ("audio_url", "a.wav"))]}, 'type "audio_url"'),
    ],
)
def test_a_row_that_would_get_a_wrong_verdict_is_refused(cells, cause):
    with pytest.raises(DataError) as raised:
        read(cells)
    assert cause in str(raised.value)


NAMES = ["role", "from", "value", "content", "type", "tool_calls", "function", "name", "parameters"]
WORDS = ["user", "assistant", "tool", "gpt", "function_call", "text", "tool_call", "dict", *CALLS]
VALUES = st.recursive(
    st.sampled_from([None, 1, "", *WORDS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=8,
)
MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(WORDS[:5]) | VALUES}, optional=dict.fromkeys(NAMES[2:6], VALUES)
)


@given(st.sampled_from(PROMPT_COLUMNS), st.lists(MESSAGES, max_size=4) | VALUES, VALUES, VALUES)
def test_any_row_is_read_or_refused(column, asked, target, tool):
    for more in ({}, {"target": target}, {"choices": target, "ideal": "A"}, {"tools": [tool]}):
        with suppress(DataError):
            assert read({column: asked} | more).messages


def test_parquets_values_are_those_of_a_text_file(home):
    columns = {
        "day": [datetime.date(2026, 3, 1)],
        "price": pa.array([decimal.Decimal("1E-8")]),
        "small": pa.array([[0.1, float("nan")]], pa.list_(pa.float32())),
        "raw": ["é".encode()],
        "map": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        "about": pa.array([{"a": None, "b": 1}]),
        "kind": pa.array(["x"]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), path := home / "a.parquet")
    values = ["2026-03-01", "0.00000001", [0.1, None], "é", {"a": 1}, {"a": None, "b": 1}, "x"]
    assert [*rows_of(path)[0].cells.values()] == values


def test_bytes_are_left_out_unless_a_template_uses_them(home):
    path, notices = save(home / "a.parquet", [{"prompt": "Who?", "image": b"\x89PNG"}] * 2), []
    assert rows_of(path, [("prompt",)], notices)[0].cells == {"prompt": "Who?"}
    assert notices == ['The column "image" holds media or bytes, and was left out.']
    with pytest.raises(DataError, match="cannot be used as a text"):
        rows_of(path, [("image",)])


FEATURES = {"label": {"names": ["ebb", "flood"], "_type": "ClassLabel"}}
LABELLED = [{"text": "Tide?", "label": number} for number in (1, -1)]


class Dataset(list):
    """What is used of `datasets.Dataset`, which is too heavy for the tests to depend on."""

    features = type("Features", (), {"to_dict": lambda _: FEATURES})()

    def with_format(self, _):
        return self


def test_a_class_label_has_its_number_and_its_name(home):
    metadata = {"huggingface": json.dumps({"info": {"features": FEATURES}})}
    pq.write_table(pa.Table.from_pylist(LABELLED, metadata=metadata), path := home / "a.parquet")
    rows = rows_of(path)
    assert rows == [*GivenRows(Dataset(LABELLED))([], [])]
    assert [[*row.cells.values()][1:] for row in rows] == [[1, "flood"], [None, None]]
    assert guess_task([row.cells for row in rows]).expect == "{{ label_name }}"
    check_expected("{{ label|int }}", rows[0])
    with pytest.raises(DataError, match="label_name"):
        check_expected("{{ label }}", rows[0])
    with pytest.raises(TypeError, match=r'data\["test"\]'):
        GivenRows({"train": Dataset(), "test": Dataset()})


def test_a_packed_file_that_cannot_be_read_is_refused(home, monkeypatch):
    rows = [{"prompt": "a" * 5000}] * 3
    path, packed = save(home / "a.parquet", rows), save(home / "a.jsonl.gz", rows)
    with pytest.raises(TooManyRowsError):
        rows_of(path, most=2)
    for whole, cause in ((path, "no Parquet file that can be read"), (packed, "cut short")):
        (cut := home / f"cut-{whole.name}").write_bytes(whole.read_bytes()[:-9])
        with pytest.raises(DataError, match=cause):
            rows_of(cut)
    for module, whole in ((parquet, path), (reading, packed)):
        with monkeypatch.context() as patch:
            patch.setattr(module, "LARGEST_DATA", 10_000)
            with pytest.raises(DataError, match="over the limit"):
                rows_of(whole)
    monkeypatch.setattr(reading, "is_installed", lambda _: False)
    with pytest.raises(UsageError, match=r"pip install .*pyarrow"):
        cases_of(path)


def test_a_reply_that_the_file_marks_as_bad_is_not_expected(home):
    rows = [{"instruction": "Hi", "output": "Go away", "kto_tag": tag} for tag in (True, False)]
    sample = rows_of(write_rows(home / "a.jsonl", rows))
    assert [bool(read(row.cells).reference) for row in sample] == [True, False]
