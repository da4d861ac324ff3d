"""Files of rows, as people save them."""

import csv
import datetime
import enum
import io
import json

import numpy as np
import openpyxl
import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from playground.checks import Match
from playground.core.errors import UsageError
from playground.importers.data import DataFile, reading
from playground.importers.data.columns import DataError
from playground.importers.data.python_rows import given_rows
from playground.runs.eval import spool
from playground.runs.eval.authoring import append_row
from tests.support.requests import TIDE
from tests.support.sets import cases_of

ROWS = [["007", "Café, two\nlines"], ["NA", 'Say "{{ 7*7 }}"; now'], ["1e3", "=1+1"]]
PROMPTS = [f"{number}: {text}" for number, text in ROWS]
OBJECTS = [{"id": number, "text": text} for number, text in ROWS]
TEMPLATE = "{{ id }}: {{ text }}"


def table(header=("id", "text"), rows=ROWS, separator=",", ending="\n"):
    output = io.StringIO()
    csv.writer(output, delimiter=separator, lineterminator=ending).writerows([header, *rows])
    return output.getvalue()


def jsonl(objects=OBJECTS):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in objects)


def prompts(path, template=TEMPLATE, **data):
    return [case.prompt for case in cases_of(path, prompt=template, data=data)[0]]


def problem(path, **options):
    with pytest.raises(UsageError) as raised:
        cases_of(path, **{"prompt": TEMPLATE} | options)
    return str(raised.value)


@pytest.fixture
def saved(home):
    def save(name, content, encoding="utf-8"):
        (home / name).write_bytes(
            content if isinstance(content, bytes) else content.encode(encoding)
        )
        return home / name

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", table()),
        ("a.csv", table(separator=";")),
        ("a.CSV", table().replace("\n", "\r\n")),
        ("a.csv", table(ending="\r")),
        ("a.csv", table(ending="\n\n,\n")),
        ("a.csv", "Tickets, March; all of them\n\n" + table()),
        ("a.csv", "Tickets;\n" + table(separator=";")),
        ("a.csv", "sep=;\n" + table(separator=";")),
        ("a.csv", table(["ID", " Text "])),
        ("a.csv", table(["id", "text", ""], [[*row, ""] for row in ROWS])),
        ("a.csv", table().replace("id,text", "id, text").replace("1e3,", "1e3, ")),
        ("a.csv", table(rows=[ROWS[0], ["ID", "Text"], *ROWS[1:]])),
        ("a.tsv", table(separator="\t")),
        ("a.txt", table(separator="\t")),
        ("a.jsonl", jsonl()),
        ("a.jsonl", "\n" + jsonl().replace("\n", "\r\n\r\n")),
        ("a.jsonl", jsonl({"ID": number, " Text ": text} for number, text in ROWS)),
        ("a.json", json.dumps(OBJECTS)),
        ("a.json", json.dumps({"data": OBJECTS}, indent=2)),
        ("a", json.dumps(OBJECTS, indent=2)),
    ],
)
def test_a_file_gives_the_same_prompts_however_it_was_saved(saved, name, content, encoding):
    assert prompts(saved(name, content, encoding)) == PROMPTS


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    st.lists(st.lists(st.text('a,;\t|" \n{é', min_size=1), min_size=2, max_size=2), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_any_table_that_a_writer_makes_is_read_back(saved, rows, separator):
    rows = [row for row in rows if "".join(row).strip()] or [["a", "b"]]
    path = saved("a.csv", table(rows=rows, separator=separator))
    assert prompts(path) == [f"{number}: {text}" for number, text in rows]


def test_a_legacy_encoding_is_read_only_when_it_is_named(saved):
    path = saved("a.csv", table(), "windows-1252")
    assert "line 2: this is not UTF-8 text" in problem(path)
    assert "--encoding windows-1252" in problem(path)
    assert prompts(path, encoding="cp1252") == PROMPTS
    assert 'no encoding "klingon"' in problem(path, data={"encoding": "klingon"})


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", "id,txt\n1,a\n", 'line 1: there is no column "text". Did you mean "txt"?'),
        ("a.csv", "id,text\n1,a\n2,b,c\n", "line 3: this row has 3 cells"),
        ("a.csv", 'id,text\n1,"a\nb"\n2\n', "line 4: this row has 1 cell,"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "line 2: a quote here is never closed"),
        ("a.csv", "id,Text,TEXT\n1,a,b\n", 'line 1: the columns "Text" and "TEXT"'),
        ("a.csv", "id,text\n1,a\nText,ID\nb,2\n", "line 3: this is the header in another order"),
        ("a.csv", "1,a\n2,b\n3,c\nid,text\nx,d\n", "line 4: the header is here"),
        ("a.jsonl", '```json\n{"id": 1, "text": "a"}\n```', "line 1: it begins with a Markdown"),
        ("a.csv", "id,text\n", "it has no rows"),
        ("a.csv", "", "it has no rows"),
        ("a.jsonl", '{"id": 1, "text": "a"}\n{"id": 2}\n', 'line 2: there is no column "text"'),
        ("a.jsonl", '{"id": 1, "text": "a"}\n{"id": 2,}\n', "line 2: the JSON breaks at column"),
        ("a.json", '[{"id": 1, "text": "a"},\n7]', "line 2: a row must be an object"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.xlsx", b"PK\x03\x04broken", "no workbook that can be read"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as CSV, JSONL or xlsx"),
    ],
    ids=range(16),
)
def test_a_faulty_file_is_refused_with_the_line_and_the_cause(saved, name, content, said):
    assert said in problem(saved(name, content))


def test_a_file_past_a_limit_is_refused(saved, monkeypatch):
    path = saved("a.csv", table())
    monkeypatch.setattr(spool, "MOST_ROWS", 2)
    assert "over 2 rows" in problem(path)
    assert prompts(path, limit=2) == PROMPTS[:2]
    monkeypatch.setattr(reading, "LARGEST_DATA", 20)
    assert "over the limit" in problem(path)
    with pytest.raises(DataError, match="over the limit"):  # as for a pipe, which has no size
        list(reading.read_lines(io.BufferedReader(io.BytesIO(path.read_bytes())), ""))


def test_the_ending_or_the_given_format_chooses_the_reader(saved):
    assert prompts(saved("a.csv", jsonl()), data_format="jsonl") == PROMPTS
    assert prompts(saved("a.json", table()), data_format="CSV") == PROMPTS
    assert prompts(saved("a", table(["[id]", "text"])), data_format="csv") == PROMPTS
    assert "the JSON breaks" in problem(saved("a.json", table()))
    assert 'Did you mean "jsonl"?' in problem(saved("a", jsonl()), data={"data_format": "jsonll"})


def test_a_workbook_gives_the_text_that_its_cells_show(home):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Rows")
    for row in (["Tickets"], [], ["ID", " Text "], [7, ROWS[0][1]], [], ROWS[1], [0.1 + 0.2, True]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(path := home / "a.xlsx")
    assert prompts(path) == [*PROMPTS[:2], "0.3: TRUE"]

    book.copy_worksheet(sheet).append([1, "=A1"])
    book.save(path)
    assert "Choose one with --sheet" in problem(path)
    assert len(prompts(path, sheet="rows")) == 3
    assert "line 8: a formula has no value" in problem(path, data={"sheet": "Rows Copy"})


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ({"prompt": "{{ text"}, "--prompt is not a valid template"),
        ({"prompt": "{{ text.__class__.__mro__ }}"}, "unsafe"),
        ({"prompt": ""}, "Give a template"),
        ({"expect": "{{ id }}", "choice": ("a", "b")}, 'line 2: "007" is none of the choices'),
        ({"expect_index": "{{ id }}", "choice": ("a", "b")}, "is no place among 2 choices"),
        ({"expect": "{{ id }}", "check": Match.NUMBER}, 'line 4: "NA" is not a number'),
        ({"choices": "text"}, "must hold a JSON list"),
        ({"choice": ("a", "b"), "target": "c"}, "Judge in one way"),
    ],
)
def test_a_task_that_does_not_suit_the_rows_is_refused(saved, task, said):
    assert said in problem(saved("a.csv", table()), **task)


def test_choices_that_are_numbers_are_never_taken_for_places(saved):
    path = saved("a.jsonl", jsonl([{"prompt": "Half of 2?", "options": [2, 0, 1], "gold": 1}]))
    for flag, expected in (("expect", "1"), ("expect_index", "0")):
        (case,), _ = cases_of(path, choices="options", **{flag: "{{ gold }}"})
        assert case.expected == expected


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a.csv", "Tickets\r\n" + table(separator=";", ending="\r\n"), "utf-16"),
        ("a.tsv", table(separator="\t").rstrip(), "utf-8-sig"),
        ("a.jsonl", jsonl().rstrip(), "utf-8"),
        ("a.csv", "", "utf-8"),
    ],
)
def test_a_row_is_added_in_the_form_of_the_others(saved, name, content, encoding):
    path, text = saved(name, content, encoding), 'Ærø;\t"x",\ny'
    before = path.read_bytes()
    append_row(DataFile(str(path)), {"id": "-1", "text": text})
    assert path.read_bytes().startswith(before)
    assert prompts(path) == [*(PROMPTS if content else ()), f"-1: {text}"]


def test_a_formula_is_never_added_to_a_table(saved):
    path = saved("a.csv", table())
    with pytest.raises(UsageError, match="as a formula"):
        append_row(DataFile(str(path)), {"id": "4", "text": "=A1"})
    assert prompts(path) == PROMPTS


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (0.25, "0%", "25%"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (-5, '0" CR";0" DR"', "5 DR"),
        (0, "+0.0%;-0.0%;0.0%", "0.0%"),
        (datetime.timedelta(minutes=75), "[mm]:ss", "75:00"),
        (-5, "0;[Red]0", "-5"),
        (0.25, "0.00;-0.00%", "0.25"),
        (500, '[>=1000]0" big";0" small"', "500"),
        (datetime.time(13, 5), "[$-en-US]h:mm AM/PM", "1:05 PM"),
        (1234.5, '_($* #,##0.00_);_($* \\(#,##0.00\\);_($* "-"??_);_(@_)', "$1,234.50"),
        (2.5, "#,##0\\ [$€-407]", "3 €"),
        (1 / 3, "0.00", "0.33"),
        (1.5, "0.0##", "1.5"),
        (0.00001, "General", "0.00001"),
        (0.5, "# ?/?", "0.5"),
        (datetime.time(9, 30), "h:mm", "9:30"),
        (datetime.time(13, 5, 7), "hh:mm:ss AM/PM", "01:05:07 PM"),
        (datetime.timedelta(hours=26), "[h]:mm", "26:00"),
    ],
)
def test_a_cell_is_read_in_its_format(home, value, number_format, shown):
    book = openpyxl.Workbook()
    book.active.append(["text"])
    book.active.cell(2, 1, value).number_format = number_format
    book.save(home / "a.xlsx")
    assert prompts(home / "a.xlsx", "{{ text }}") == [shown]


@pytest.mark.parametrize("name", ["range", "namespace", "dict", "self"])
def test_a_column_may_have_one_of_jinjas_own_names(saved, name):
    template = f"{{{{ {name} }}}}{{% for _ in range(2) %}}!{{% endfor %}}"
    assert prompts(saved("a.csv", f"{name},id\nwide,1\n"), template) == ["wide!!"]


def test_quotes_in_a_tsv_swallow_no_row(saved):
    texts = ['"Hello there', "second", 'the 5 inch"', '"Hi" he said']
    rows = [f"{text}\t1\n" for text in texts]
    assert prompts(saved("a.tsv", "".join(["text\tid\n", *rows])), "{{ text }}") == texts
    late = saved("b.tsv", "".join(["text\tid\n", *["a\t1\n"] * 600, *rows[:3]]))
    assert "line 602: a quote here makes one cell" in problem(late)


@pytest.mark.parametrize("before", [0, 498])
def test_a_tsvs_quoted_cell_may_hold_indented_code(saved, before):
    rows = [*[["1", "a"]] * before, ["2", "def f():\n\treturn 1"]]
    assert prompts(saved("a.tsv", table(rows=rows, separator="\t")))[-1] == "2: " + rows[-1][1]


def test_a_row_with_examples_is_a_row_and_pandas_columns_are_rows(saved):
    row = {"prompt": "asked", "examples": [{"prompt": "shot"}]}
    assert prompts(saved("a.jsonl", jsonl([row])), "") == ["asked"]
    assert prompts(saved("b.jsonl", jsonl([row, row])), "") == ["asked"] * 2
    titled = {"prompt": "asked", "data": row["examples"]}
    assert prompts(saved("d.json", jsonl([titled])), "") == ["shot"]
    assert prompts(saved("e.jsonl", jsonl([titled, titled])), "") == ["asked"] * 2
    assert prompts(saved("c.json", pandas.DataFrame(OBJECTS).to_json())) == PROMPTS


def test_a_frames_cells_keep_their_values():
    columns = {
        "label": [1, None],
        "small": [1.5e-12, 3.14159265358979],
        "day": pandas.to_datetime(["2026-03-01", None]),
        "choices": [np.array(["a", "b"]), np.array(["c", "d"])],
    }
    rows = [[1, 1.5e-12, "2026-03-01", ["a", "b"]], [None, 3.14159265358979, None, ["c", "d"]]]
    read = [[*row.cells.values()] for row in given_rows(pandas.DataFrame(columns))]
    assert json.dumps(read) == json.dumps(rows)
    days = [datetime.date(2026, 3, 1), np.datetime64("2026-03-01", "ns")]
    (row,) = given_rows([{"n": np.int64(7), "days": days, "band": pandas.Interval(0, 1)}])
    assert row.cells == {"n": 7, "days": ["2026-03-01"] * 2, "band": "(0, 1]"}
    (row,) = given_rows(pandas.DataFrame({"price": np.float32([19.99]), "tags": [set("dcbae")]}))
    assert row.cells == {"price": 19.99, "tags": [*"abcde"]}
    (row,) = given_rows([{"label": enum.Enum("Mood", {"GLAD": "glad"}).GLAD, "n": np.array(7)}])
    assert row.cells == {"label": "glad", "n": 7}


def test_a_prompt_has_its_rows_tools_unless_they_are_mere_words(saved):
    rows = [{"prompt": "Hi", "tools": tools} for tools in ([TIDE], "a hammer")]
    cases, _ = cases_of(saved("a.jsonl", jsonl(rows)))
    assert [[tool.name for tool in case.tools] for case in cases] == [["tide"], []]
