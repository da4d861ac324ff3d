import socket

import pytest

from playground.analysis.validation import MAX_PROBLEMS, schema_problems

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
    draft = "http://json-schema.org/draft-07/schema#"
    schema = {"$schema": draft, "items": {"$ref": "#"}, **rule}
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
    [problem] = schema_problems(text, schema)
    assert problem.startswith("Not checked")
    assert cause in problem


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        assert address in schema_problems("{}", {"$ref": address})[0]
        with pytest.raises(BlockingIOError):
            server.accept()
