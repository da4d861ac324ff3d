import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from playground.analysis import patterns, validation
from playground.analysis.validation import MAX_PROBLEMS, UncheckedError, schema_problems

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
TIDE = {
    "type": "object",
    "properties": {
        "port": {"enum": ["A", "B"]},
        "days": {"type": "array", "items": {"$ref": "#/$defs/day"}},
    },
    "required": ["port"],
    "additionalProperties": False,
    "$defs": {"day": {"type": "integer", "minimum": 1}},
}


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        ('{"port": "A", "days": [1]}', []),
        ('{"port": "C"}', ['/port is "C", but it must be one of ["A", "B"].']),
        ("{}", ["The top level: 'port' is a required property."]),
        (
            '{"port": "A", "days": [null, 0]}',
            [
                "/days/0 is null, but its type must be integer.",
                '/days/1 is 0, but the schema has "minimum": 1.',
            ],
        ),
        (" ", ["Not JSON: it is empty."]),
        ('{"port": "A', ["Not JSON: it stops before it is complete."]),
        ('{"port":\n A}', ["Not JSON: expecting value at line 2, column 2."]),
        ('{"port": NaN}', ["Not JSON: NaN is not a number that JSON has."]),
        ("```json\n{}\n```", ["Not JSON: it is in a Markdown fence."]),
    ],
)
def test_a_problem_is_a_sentence_with_its_pointer(text, problems):
    assert schema_problems(text, TIDE) == problems


@pytest.mark.parametrize(
    ("rule", "right", "wrong"),
    [
        ({"multipleOf": 0.01}, "19.99", "19.995"),
        ({"pattern": "^/u{1,2}/{id}$"}, '"/uu/{id}"', '"/u/7"'),
        ({"multipleOf": 0.1}, "0.3", "1e-9"),
        ({"pattern": r"^\p{L}+$"}, '"é"', '"é1"'),
    ],
)
def test_numbers_are_decimal_and_patterns_know_unicode_at_any_depth(rule, right, wrong):
    schema = {"$schema": DRAFT_7, "items": {"$ref": "#"}, **rule}
    assert schema_problems(f"[[{right}]]", schema) == []
    assert schema_problems(f"[[{wrong}]]", schema)[0].startswith("/0/0 is ")


def test_without_a_schema_any_object_will_do():
    assert schema_problems('{"a": ' + "9" * 5000 + "}", None) == []
    assert schema_problems("[1]", None) == ["The top level is [1], but its type must be object."]


def test_problems_are_few_and_short():
    text = "[" + ",".join(['"' + "x" * 5000 + '"'] * 50) + "]"
    problems = schema_problems(text, {"items": {"type": "null"}})
    assert len(problems) == MAX_PROBLEMS + 1
    assert problems[-1] == "There are more problems."
    assert max(map(len, problems)) < 200


@pytest.mark.parametrize(
    ("text", "schema", "cause"),
    [
        ("{}", {"properties": {"a": {"type": "text"}}}, "invalid at /properties/a/type"),
        ('"a"', {"pattern": "(a"}, "a pattern of the schema cannot be read"),
        ("{}", {"$ref": "#"}, "refers to itself"),
        ("{}", {"$ref": "#/$defs/gone"}, "/$defs/gone"),
        ("{}", {"$schema": []}, "schema"),
        pytest.param("[" * 200_000 + "]" * 200_000, {}, "nested too deeply", id="deep"),
    ],
)
def test_a_check_that_cannot_be_made_says_why(text, schema, cause):
    with pytest.raises(UncheckedError, match=r"^Not checked") as caught:
        schema_problems(text, schema)
    assert cause in str(caught.value)


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        with pytest.raises(UncheckedError, match=address):
            schema_problems("{}", {"$ref": address})
        with pytest.raises(BlockingIOError):
            server.accept()


SLOW, KEY = "^(a|aa)+$", "a" * 60 + "!"


def doubling(keyword, last):
    steps = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    return {"$ref": "#/$defs/d0", "$defs": steps | {"d40": last}}


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setattr(validation, "_LONGEST_CHECK_S", 0.1)
    monkeypatch.setattr(patterns, "_LONGEST_SEARCH_S", 0.1)


@pytest.mark.parametrize(
    "schema",
    [
        {"patternProperties": {SLOW: {}}},
        {"additionalProperties": False, "patternProperties": {SLOW: {}}},
        {"unevaluatedProperties": False, "allOf": [{"patternProperties": {SLOW: {}}}]},
        {"propertyNames": {"pattern": SLOW}},
        {"not": {"propertyNames": {"pattern": SLOW}}},
        {"allOf": [{"$schema": DRAFT_7, "patternProperties": {SLOW: {}}}]},
        {"patternProperties": {f"^(a|aa){{1,{n}}}$": {} for n in range(14, 900)}},
        {"propertyNames": {"pattern": "((a{999}){999}){999}"}},
        {"propertyNames": {"pattern": "(?x)(a{999} #\n) {9 9 9}"}},
        {"propertyNames": {"pattern": "(" * 40 + "a" + "b)+" * 40}},
        doubling("allOf", {}),
        doubling("anyOf", {"type": "null"}),
        {"unevaluatedProperties": False} | doubling("allOf", {}),
    ],
)
def test_a_check_that_would_not_end_is_neither_a_pass_nor_a_fail(little_time, schema):
    with pytest.raises(UncheckedError):
        schema_problems(json.dumps({KEY: 1}), schema)


def test_a_problem_that_was_found_in_time_stands(little_time):
    schema = {"required": ["b"], "patternProperties": {SLOW: {}}}
    (problem,) = schema_problems(json.dumps({KEY: 1}), schema)
    assert "'b' is a required property" in problem


def test_a_long_key_that_misses_a_nested_repeat_gets_its_verdict():
    schema = {"patternProperties": {"^([a-z]+_?)+$": {}}, "additionalProperties": False}
    (problem,) = schema_problems(json.dumps({"a" * 38 + "1": 1}), schema)
    assert "Additional properties are not allowed" in problem


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"patternProperties": {r"^\p{L}+$": {}}, "additionalProperties": False}, {"é": 1}, {1: 1}),
        ({"pattern": r"^\d+$"}, "12", "12\n"),
        ({"pattern": r"^[\d$]+$"}, "1$", "\u0661"),
        ({"pattern": r"^(?<a>[^])\k<a>\u{1F999}$"}, "\n\n🦙", "ab🦙"),
        ({"uniqueItems": True}, [1, True, [0], [False]], [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]),
        ({"uniqueItems": True}, [{"n": n} for n in range(30_000)], [{}, {}]),
        ({"items": [{"type": "string"}]}, ["a", 1], [1]),
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"format": "date-time"}, "2024-02-29T10:00:00", "tomorrow"),
        ({"format": "email"}, "ada@example.org", "Ada"),
        ({"format": "ipv4"}, "0.0.0.0", "1.2.3"),
        ({"format": "regex", "type": "string"}, "(a{999}){999999}", 1),
    ],
)
def test_a_keyword_means_what_it_does_in_the_standard(schema, right, wrong):
    assert schema_problems(json.dumps(right), schema) == []
    assert schema_problems(json.dumps(wrong), schema)


KEYS = st.sampled_from(["a", "b", "ab"])
SCHEMAS = st.recursive(
    st.sampled_from([True, False, {"type": "null"}, {"required": ["a"]}, {"uniqueItems": True}]),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            **dict.fromkeys(["properties", "patternProperties"], st.dictionaries(KEYS, inner)),
            **dict.fromkeys(["anyOf", "oneOf", "allOf"], st.lists(inner, min_size=1, max_size=2)),
            **dict.fromkeys(["additionalProperties", "unevaluatedProperties"], inner),
        },
    ),
    max_leaves=6,
)


@given(SCHEMAS, st.dictionaries(KEYS, st.sampled_from([None, 1, {"a": 1}, [1, 1]])))
def test_our_keywords_agree_with_jsonschemas_own(schema, value):
    schema = {"allOf": [schema]}
    is_valid = Draft202012Validator(schema).is_valid(value)
    assert (schema_problems(json.dumps(value), schema) == []) is is_valid
