import json
import re
from collections.abc import Sequence

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.analysis.fields import Field, fields_of
from playground.core.events import Token


def spelt(text):
    """Split at bars. Each token's logprob is a power of two, so a sum names its tokens."""
    return [Token(piece, -(2.0**place)) for place, piece in enumerate(text.split("|"))]


def pairs(text):
    return [(field.path, field.value) for field in fields_of([Token(text, -1)])]


def leaves(value, path=""):
    if not (value and isinstance(value, dict | list)):
        return [(path, value)]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    steps = [(str(key).replace("~", "~0").replace("/", "~1"), inner) for key, inner in items]
    return [leaf for step, inner in steps for leaf in leaves(inner, f"{path}/{step}")]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(max_size=6)
KEYS = st.text('ab/~"\\é', max_size=3)


def containers(inner):
    return st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4)


DOCUMENTS = containers(st.recursive(SCALARS, containers, max_leaves=8))


@pytest.mark.parametrize(
    ("text", "value", "first", "last"),
    [
        ('{"|a|":"|Par|is|"}', "Paris", 3, 4),
        ('{"a|":"P|aris"|}', "Paris", 1, 2),
        ('{"a":| |1|2,| "b"', 12, 2, 3),
        ('{"a":"|\\|u00|e9|"}', "é", 1, 3),
        ('{"a":"|"|}', "", 1, 1),
        ('{"a":[| |]|}', [], 2, 2),
        ('{"a":"||x||y||"}', "xy", 2, 4),
    ],
)
def test_a_value_is_spelt_by_the_tokens_that_hold_its_characters(text, value, first, last):
    logprob = -sum(2.0**place for place in range(first, last + 1))
    assert fields_of(spelt(text)) == [Field("/a", value, logprob, first, last)]


def test_a_token_without_a_figure_makes_only_its_own_field_unknown():
    tokens = [Token("["), Token("1", -1), Token("2"), Token(","), Token("3", -2), Token("]")]
    assert [field.logprob for field in fields_of(tokens)] == [None, -2]


def test_a_prefill_begins_the_json_and_has_no_fields_of_its_own():
    fields = fields_of(spelt('ris|","c":|1|}'), prefix='{"a":0,"b":"Pa')
    assert fields == [Field("/b", "Paris", None, 0, 0), Field("/c", 1, -4, 2, 2)]


@pytest.mark.parametrize(
    "text",
    ["", "42", '"yes"', "true", "[1] Smith says so", "[1, 2,]", '{"a":1,}', "[1}", '{"a" 1}',
     '["\\x"]', "[01]", "[1 2]", "{1:2}", 'Sure: {"a":1}', "```python\n[1]\n```", "[1][2]"],
)  # fmt: skip
def test_other_text_has_no_fields(text):
    assert pairs(text) == []


@pytest.mark.parametrize("end", ["", "\n``", "\n```", "\n```\nThat is all."])
@pytest.mark.parametrize("fence", ["```\n", "\n```JSON\r\n"])
def test_json_in_a_fence_counts(fence, end):
    assert pairs(fence + '{"a": 1}' + end) == [("/a", 1)]


def test_a_repeated_key_is_listed_each_time():
    assert pairs('{"a":1,"a":2}') == [("/a", 1), ("/a", 2)]


def test_every_value_can_be_written_as_json():
    numbers = ["NaN", "-Infinity", "1e999", "9" * 400, "9" * 5000]
    found = pairs(f'[{",".join(numbers)},"\\ud800"]')
    assert [value for _, value in found[:-1]] == numbers
    assert json.dumps(found, allow_nan=False, ensure_ascii=False).encode()


def test_deep_nesting_neither_recurses_nor_fills_memory():
    assert pairs("[" * 50_000 + "1" + "]" * 50_000) == [("/0" * 50_000, 1)]
    assert 0 < sum(len(path) for path, _ in pairs("[1," * 50_000)) < 20_000_000


def test_prose_is_rejected_without_being_read():
    class Prose(Sequence):
        def __len__(self):
            return 2_000_000

        def __getitem__(self, place):
            assert place < 100
            return Token(" word")

    assert fields_of(Prose()) == []


@given(DOCUMENTS, st.sampled_from([None, 1]), st.booleans(), st.data())
def test_any_document_gives_its_leaves_however_it_is_split_or_cut(document, indent, escape, data):
    text = json.dumps(document, indent=indent, ensure_ascii=escape)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=20)))
    tokens = [Token(text[a:b], -1) for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    fields = fields_of(tokens)
    assert [(field.path, field.value) for field in fields] == leaves(document)
    for field in fields:
        written = json.dumps(field.value, ensure_ascii=escape)
        core = written[-1] if written in ('""', "[]", "{}") else re.sub('^"|"$', "", written)
        assert core in "".join(token.text for token in tokens[field.first : field.last + 1])
        assert tokens[field.first].text
        assert tokens[field.last].text
        assert field.logprob == field.first - field.last - 1
    kept = data.draw(st.integers(0, len(tokens)))
    early = fields_of(tokens[:kept])
    assert early == fields[: len(early)]
    assert len(early) >= sum(
        field.last < kept and any(token.text for token in tokens[field.last + 1 : kept])
        for field in fields
    )


@given(st.text('[]{}",:\\ 1-.e', max_size=12))
def test_any_text_is_read_as_the_standard_parser_reads_it(text):
    found = pairs(text)
    try:
        document = json.loads(text)
    except ValueError:
        assert isinstance(found, list)
    else:
        expected = leaves(document) if isinstance(document, dict | list) else []
        assert [path for path, _ in found] == [path for path, _ in expected]
