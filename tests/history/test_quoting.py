"""A text that repeats messages is stored as quotes of them, and comes back the same."""

import json

from hypothesis import given
from hypothesis import strategies as st

from playground.history.quoting import Source, quote, unquote

texts = st.lists(st.sampled_from(["a" * 20, "word ", "\n", '"', "\\", "é😀", "\0"])).map("".join)


@given(st.lists(texts, max_size=4), st.data(), st.booleans())
def test_whatever_is_made_of_the_messages_comes_back(contents, data, in_json):
    forms = [f for c in contents for f in (c, c.strip(), c[7:], c[:-7], json.dumps(c)[1:-1])]
    text = "".join(data.draw(st.lists(st.sampled_from([*forms, "<|turn|>"]))))
    quoted = quote(text, [Source(n, 0, content) for n, content in enumerate(contents)], in_json)
    assert unquote(quoted, lambda message, _: contents[message]) == text


def test_arguments_are_found_where_they_were_sent_as_an_object():
    arguments = json.dumps({"path": "a.txt", "text": "line\n" * 50}, indent=1)
    body = json.dumps({"input": json.loads(arguments)}, separators=(",", ":"))
    quoted = quote(body, [Source(1, 0, arguments)], in_json=True)
    assert (quoted[::2], unquote(quoted, lambda *_: arguments)) == (['{"input":', "}"], body)


def test_a_message_is_found_trimmed_cut_short_or_out_of_order():
    first, second = " " + "abc\n" * 100, "".join(map(str, range(200)))
    sources = [Source(1, 0, first), Source(2, 0, second)]
    quoted = quote(f"<a>{second[90:]}<b>{first.strip()}<c>", sources, in_json=False)
    assert quoted == ["<a>", (2, 0, 0, 90, len(second)), "<b>", (1, 0, 0, 1, 400), "<c>"]
