"""Files of rows that are small to send and would be costly to read, and a disk that is full."""

import json
import os
import re
import subprocess
import sys
import zipfile

import openpyxl
import pytest
from openpyxl.styles import Font

from playground.core.errors import UsageError
from playground.importers.data import workbook
from playground.runs.eval import spool, templates
from playground.runs.eval.cases import CaseMaker
from tests.support.sets import cases_of, numbers, write_rows

SHEET = "xl/worksheets/sheet1.xml"


def book_of(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book, home, part=SHEET, change=lambda xml: xml):
    """Save a workbook, with one part of it changed."""
    book.save(home / "plain.xlsx")
    with (
        zipfile.ZipFile(home / "plain.xlsx") as old,
        zipfile.ZipFile(home / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == part else old.read(name))
    return home / "a.xlsx"


def merging(*ranges):
    cells = "".join(f'<mergeCell ref="{each}"/>' for each in ranges)
    return lambda xml: xml.replace(
        b"</sheetData>", f"</sheetData><mergeCells>{cells}</mergeCells>".encode()
    )


def prompts(path, **task):
    return [case.prompt for case in cases_of(path, **task)[0]]


def test_empty_styled_cells_at_a_sheets_far_corners_cost_nothing(home):
    book = book_of(["prompt"], ["Hi"])
    for place in ("XFD3", "A1048576"):
        book.active[place].font = Font(bold=True)
    assert prompts(saved(book, home, change=merging("B2:XFD1048576"))) == ["Hi"]


def test_a_merged_cell_is_in_each_row_that_it_spans(home):
    book = book_of(["team", "text"], ["billing", "a"], [None, "b"], [], [None, "c"], ["tech", "d"])
    path = saved(book, home, change=merging("A2:A4", "A6:A1048576"))
    assert prompts(path, prompt="{{ team }}:{{ text }}") == [
        "billing:a", "billing:b", ":c", "tech:d"
    ]  # fmt: skip


def test_a_value_far_past_the_header_is_refused(home):
    book = book_of(["prompt"], *[["Hi"]] * 60)
    book.active["XFD61"] = "lost"
    with pytest.raises(UsageError, match="line 61: this row has a cell past"):
        prompts(saved(book, home))


@pytest.mark.parametrize(
    ("part", "mark", "filler", "said"),
    [
        (SHEET, b"</sheetData>", b"<row/>" * 2_000_001, "XML tags"),
        ("xl/styles.xml", b"</cellXfs>", b"<xf/>" * 1_000_001, "XML tags"),
        (SHEET, b"</sheetData>", b"a" * 18 * 2**20, "a cell is over the limit"),
    ],
    ids=["rows", "styles", "text"],
)
def test_a_small_workbook_that_unpacks_to_a_huge_one_is_refused(home, part, mark, filler, said):
    path = saved(book_of(["prompt"], ["Hi"]), home, part, lambda x: x.replace(mark, filler + mark))
    with pytest.raises(UsageError, match=said):
        prompts(path)


def test_text_counts_for_each_cell_that_shows_it(home, monkeypatch):
    book = book_of(["prompt", "id"], ["a" * 1000, 1], *[[None, 1]] * 20)
    monkeypatch.setattr(workbook, "LARGEST_DATA", 10_000)
    monkeypatch.setattr(workbook, "check_size", lambda _: None)  # which has the same limit
    with pytest.raises(UsageError, match="its cells are over the limit"):
        prompts(saved(book, home, change=merging("A2:A22")))


def write(kind, home, count):
    rows = numbers(count)
    if kind == "xlsx":
        return saved(book_of(["Title"], [], ["prompt"], *([row["prompt"]] for row in rows)), home)
    texts = {
        "jsonl": "\n\n".join(map(json.dumps, rows)),
        "json": json.dumps(rows),
        "csv": "Title\nprompt,more\n" + "".join(f'{row["prompt"]},"a\nb"\n\n' for row in rows),
    }
    (path := home / f"a.{kind}").write_text(texts[kind])
    return path


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json", "xlsx"])
def test_one_row_too_many_is_refused_before_any_is_filled_in(kind, home, monkeypatch):
    monkeypatch.setattr(spool, "MOST_ROWS", 300)
    monkeypatch.setattr(workbook, "_CHUNK", 37)
    assert prompts(write(kind, home, 300)) == [row["prompt"] for row in numbers(300)]
    assert len(prompts(write(kind, home, 301), data={"limit": 300})) == 300
    monkeypatch.delattr(CaseMaker, "case")
    with pytest.raises(UsageError, match=r"over 300 rows\. Use --limit"):
        prompts(write(kind, home, 301))


def test_too_many_requests_are_refused_before_any_row_is_filled_in(home, monkeypatch):
    monkeypatch.delattr(CaseMaker, "case")
    with pytest.raises(UsageError, match="over 10,000 rows, and a run has at most 10,000,000"):
        prompts(write("jsonl", home, 10_001), repeat=1000)


def test_an_error_is_refused_in_a_column_that_is_used(home):
    path = saved(book_of(["prompt", "Team"], ["Hi", "#N/A"]), home)
    assert prompts(path) == ["Hi"]
    with pytest.raises(UsageError, match='line 2: the "Team" is the error #N/A'):
        prompts(path, expect="{{ team }}")


def test_a_template_that_is_slow_on_each_row_is_refused(home, monkeypatch):
    monkeypatch.setattr(templates, "_SPARE_S", 0.1)
    slow = "{% for a in range(99999) %}{% for b in 'ab' %}{% endfor %}{% endfor %}{{ prompt }}"
    with pytest.raises(UsageError, match="takes too long on every row"):
        prompts(write_rows(home / "a.jsonl", numbers(1000)), prompt=slow)


def test_a_template_may_not_fill_the_disk(home, monkeypatch):
    monkeypatch.setattr(spool, "_LARGEST_FILLED", 10**6)
    with pytest.raises(UsageError, match="line 10: with their templates filled in"):
        prompts(write_rows(home / "a.jsonl", numbers(20)), prompt="{{ prompt[0] * 10**5 }}")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot limit a file's size")
@pytest.mark.parametrize(("piped", "count"), [(False, 2000), (False, 20), (True, 2000)])
def test_a_full_disk_is_named_with_its_cure(home, piped, count):
    import resource

    path = write_rows(home / "a.jsonl", numbers(count))
    done = subprocess.run(
        [sys.executable, "-m", "playground", "eval", "-m", "demo:bigram", "-" if piped else path],
        input=(home / "a.jsonl").read_text(),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 2
    assert re.fullmatch(r".*The rows cannot be kept in .* set TMPDIR to .*\n", done.stderr)
