import copy
import csv
import html
import io
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from playground.core.errors import UsageError
from playground.core.limits import LARGEST_IMPORT
from playground.reports.formats import FORMATS, write_report
from playground.runs.compare.report import ComparisonReport
from tests.conftest import need
from tests.support.comparisons import (
    HOSTILE,
    everything,
    open_document,
    read_document,
    render,
    request_comparison,
    rich_comparison,
)

pytestmark = pytest.mark.slow

SAMPLE = Path(__file__).parents[2] / "formats" / "export-1.json"
DOCUMENT = json.loads(SAMPLE.read_bytes())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("make", [rich_comparison, request_comparison])
async def test_json_loses_nothing(make, encoding, server, bench):
    original = (await make(server, bench)).comparison
    again = read_document(render(original, "json").encode(encoding), "x")
    assert again.lineup == original.lineup
    for before, after in zip(original.replies(), again.replies(), strict=True):
        assert list(after.tokens) == list(before.tokens)
        assert (after.end_token, after.end_cause) == (before.end_token, before.end_cause)
        for name in ("request", "request_record", "usage", "token_count", "ttft_s", "context_use"):
            assert getattr(after, name) == getattr(before, name)
    assert everything(again) == everything(original)


@pytest.mark.parametrize("name", ["markdown", "html"])
async def test_a_readable_export_has_every_part_of_a_request(name, server, bench):
    text = render((await request_comparison(server, bench)).comparison, name)
    assert "<i>" not in text or name == "markdown"
    shown = html.unescape(re.sub(r"</?span\b[^>]*>", "", text))
    expected = [
        "=terse", "The next high tide.", "additionalProperties", "user (muted)", "[image/png",
        '{"port": 7}', "its type must be string", "12:04", "Tides", "/port", "50.0%",
        "end token 49.7%", "<|end|>", "1 token forced",
    ]  # fmt: skip
    assert [words for words in expected if words not in shown] == []


async def test_csv_has_the_other_parts_on_a_replys_first_row(server, bench):
    text = render((await request_comparison(server, bench)).comparison, "csv")
    called, answered, *_, forced = csv.DictReader(io.StringIO(text, newline=""))
    assert (called["label"], called["text"]) == ("'=terse", "")
    assert json.loads(called["tool_calls"])[0]["text"] == '{"port": 7}'
    assert answered["reasoning"] == "Tides"
    assert json.loads(answered["fields"])[0]["value"] == "<i>Hull"
    assert (forced["forced"], json.loads(forced["end"])["logprob"]) == ("1", -0.7)


def places(value, path=()):
    yield path
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in list(keys)[: None if isinstance(value, dict) else 4]:
        yield from places(value[key], (*path, key))


ODD = [None, -1, 0, 1, 7, 2**70, 1e308, -1e308, "", "x", "\ud800", [], [0], [[]], {}, True, "GONE"]


def changed(document, path, value):
    document = holder = copy.deepcopy(document)
    for key in path[:-1]:
        holder = holder[key]
    if value == "GONE":
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return json.dumps(document).encode()


@settings(max_examples=400)
@given(st.sampled_from([*places(DOCUMENT)][1:]), st.sampled_from(ODD))
def test_a_changed_file_is_refused_in_words_or_is_fit_for_use(path, value):
    try:
        comparison = read_document(changed(DOCUMENT, path, value), "x.json")
    except UsageError as error:
        message = str(error)
    else:
        assert all(render(comparison, name).encode() for name in FORMATS)
        return
    assert message.startswith("Cannot open x.json: ")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (SAMPLE.read_bytes()[:999], "truncated"),
        (b'{"version": 2}', "Upgrade playground"),
        (b'{"version": 1, "results": []}', "playground export"),
        (b'{"version": 1, "lineup": ' + b"[" * 10**6, "nested too deeply"),
        (b"\x89PNG", "not UTF-8"),
    ],
    ids=range(5),
)
def test_what_is_no_export_is_refused(data, words):
    with pytest.raises(UsageError, match=words):
        read_document(data, "x")


def test_a_file_past_the_limit_is_not_read(home):
    (home / "big.json").touch()
    os.truncate(home / "big.json", LARGEST_IMPORT + 1)
    with pytest.raises(UsageError, match="limit of 512 MiB"):
        open_document(home / "big.json")


def test_markdown_holds_model_text_only_in_code():
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(
        render(open_document(SAMPLE), "markdown")
    )
    kinds = {each.type for token in tokens for each in (token, *(token.children or ()))}
    assert not {k for k in kinds if re.match("html|link|image|em|strong", k)}
    assert any("".join(HOSTILE[:6]) in token.content for token in tokens if token.type == "fence")
    headings = [tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open"]
    assert "heading" not in headings
    assert any("branched to" in heading for heading in headings)


def test_csv_has_no_formula_and_gives_every_token_back():
    comparison = open_document(SAMPLE)
    rows = list(csv.DictReader(io.StringIO(render(comparison, "csv"), newline="")))
    assert not any(row["text"].lstrip().startswith(tuple("=+-@")) for row in rows)
    tokens = [token for reply in comparison.replies() for token in reply.tokens]
    assert [row["text"].removeprefix("'") for row in rows] == [token.text for token in tokens]
    assert [row["logprob"] and float(row["logprob"]) for row in rows] == [
        "" if token.logprob is None else token.logprob for token in tokens
    ]
    assert {row["scored_by"] for row in rows} == {"", "demo:bigram"}


def test_a_file_is_not_replaced_unasked(home):
    (home / "a.md").write_text("mine")
    with pytest.raises(UsageError, match="there already"):
        write_report(ComparisonReport(open_document(SAMPLE)), home / "a.md", False)
    assert (home / "a.md").read_text() == "mine"


def test_the_page_in_a_real_browser(home):
    from playwright.sync_api import sync_playwright

    program = need(shutil.which("chromium") or shutil.which("google-chrome"), "no Chromium on PATH")
    path = write_report(ComparisonReport(open_document(SAMPLE)), home / "page.html", False)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        fetched, complaints = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        first, second = (page.locator("section").nth(n).bounding_box() for n in range(2))
        assert first["y"] == second["y"]
        token = page.get_by_text(HOSTILE[0], exact=True).first
        assert token.evaluate("e => getComputedStyle(e).backgroundColor") != "rgba(0, 0, 0, 0)"
        token.hover()
        card = page.locator("#card").inner_text().split("\n")
        assert card[:6] == ["<b>", "50.0%", HOSTILE[0], "25.0%", "all others", "25.0%"]
        assert page.title() == "<i>the keeper</i> `x`"
        assert page.locator("img, i, #card b").count() == 0
        assert (fetched, complaints) == ([path.as_uri()], [])
