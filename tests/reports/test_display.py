"""A reply in a notebook, on a page, and through Rich."""

import io
from html.parser import HTMLParser

import pytest
from rich.console import Console

from playground.core.comparison import comparison_of
from playground.core.conversation_tree import Turn
from playground.core.events import PartDelta, Token
from playground.core.messages import PartKind
from playground.core.text import printable
from playground.runs.compare.report import ComparisonReport
from tests.support.bench import reply_of
from tests.support.comparisons import HOSTILE
from tests.support.server import Answer, chat_chunk, chat_end, sse


@pytest.fixture
def reply(python_client, server):
    texts = [*HOSTILE, "[red]markup[/]"]
    chunks = [chat_chunk(text, 0.25, [('"><b onclick="x">', 0.5)]) for text in texts]
    others = {"reasoning_content": "<img src=x>", "refusal": "</div><script>"}
    server.script("m", Answer([sse({"choices": [{"delta": others}]}), *chunks, chat_end()]))
    return python_client().generate("lab:m", "Hi", prefill="<i>")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_html_tints_reasoning_that_has_probabilities(python_client, server):
    chunks = [chat_chunk(text, 0.25, []) for text in ("<think>", "Hm", "</think>", "Yes")]
    server.script("m", Answer([*chunks, chat_end()]))
    reasoning = python_client().generate("lab:m", "Hi")._repr_html_().partition("</details>")[0]
    assert [tag for tag, attributes in Page(reasoning).tags if "title" in attributes] == ["span"]


def test_the_html_tints_each_token_and_holds_all_text_as_text(reply):
    page = Page(reply._repr_html_())
    assert {tag for tag, _ in page.tags} == {"div", "span", "details", "summary"}
    assert {name for _, attributes in page.tags for name in attributes} == {
        "class", "dir", "style", "title",
    }  # fmt: skip
    assert "<i>" + printable(reply.text) in page.text.replace("↵", "")
    tokens = [attributes for _, attributes in page.tags if "title" in attributes]
    assert [token["style"][:11] for token in tokens] == ["background:"] * len(reply.tokens)
    assert tokens[3]["title"].splitlines() == [
        '   50.0%  "><b·onclick="x">',
        "▸  25.0%  =1+1",
        "   25.0%  all others",
        "logprob -1.386 · rank 2",
    ]


@pytest.mark.parametrize(("unchecked", "mark"), [(True, "?"), (False, "✗")])
def test_a_page_tells_a_call_that_was_not_checked_from_a_wrong_one(unchecked, mark):
    reply = reply_of(PartDelta(PartKind.TOOL_CALL, Token("{}"), name="tide"))
    (call,) = reply.tool_calls
    call.problems, call.unchecked = ("<b>The reason.",), unchecked
    page = Page("".join(ComparisonReport(comparison_of([Turn(reply)])).page()))
    assert f"{mark} <b>The reason." in page.text


def test_rich_tints_the_text_and_obeys_none_of_it(reply):
    console = Console(file=io.StringIO(), force_terminal=True, color_system="truecolor", width=200)
    console.print(reply)
    shown = console.file.getvalue()
    assert "\x1b[2J" not in shown
    assert all(words in shown for words in ("48;2;", "[red]markup[/]", "lab:m · stop", "Refused"))
