"""Schemas as zod and pydantic write them: whatever a model writes under one is valid by it.

The writer here picks any allowed token, and likes to repeat itself. scripts/zod_schemas.mjs made
zod_schemas.jsonl.
"""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from playground.analysis.validation import schema_problems
from playground.core.call_format import COMMON_FORMAT, NAME, ArgumentTags, CallFormat
from playground.core.errors import ModelError
from playground.core.messages import Message
from playground.core.request import Request
from playground.core.tools import OutputSchema, Tool
from playground.providers.local.constraints.constraint import _build
from playground.providers.local.constraints.schemas import check_schema
from playground.providers.local.constraints.vocabulary import Vocabulary
from playground.providers.local.interface import Prompt
from playground.providers.tool_calls.scanner import TaggedArguments
from tests.providers.local.constraints.pydantic_schemas import MODELS

pytestmark = pytest.mark.slow

ZOD = Path(__file__).with_name("zod_schemas.jsonl").read_text().splitlines()
SCHEMAS = {row["name"]: row["schema"] for row in map(json.loads, ZOD)} | {
    f"pydantic {name}": model.model_json_schema() for name, model in MODELS.items()
}
TAGS = ArgumentTags("<parameter=", ">\n", ">\n", "\n</parameter>\n")
TAGGED = CallFormat(f"<function={NAME}>\n", "</function>", tags=TAGS)
WORDS = ['",', '"]', '"}', '":', '["', ' "', "},", "red", "rose", "true", "false", "11", "🦙", ".z"]
PIECES = [
    *(bytes([byte]) for byte in range(255)),
    *(word.encode() for word in (*WORDS, "\n</parameter>\n", "</function>")),
    b"<end>",
]
END = len(PIECES) - 1
CLOSING = [t for t, piece in enumerate(PIECES) if piece.strip()[:1] in (b'"', b"]", b"}", b"<")]


class Backend:
    size, end_ids = len(PIECES), (END,)

    def piece(self, token, _):
        return PIECES[token]

    def is_special(self, token):
        return token == END

    def split(self, text, _):
        return [type("Piece", (), {"id": byte}) for byte in text.encode()]


@pytest.fixture(scope="module")
def vocabulary():
    list((read := Vocabulary(Backend())).read())
    return read


def constraint_for(vocabulary, schema, form=None, given=""):
    asked = {"tools": (Tool("f", "", schema),), "tool_choice": "f"}
    request = Request(
        "m", (Message.of("user", "Hi"),), **(asked if form else {"schema": OutputSchema(schema)})
    )
    constraint, notices = _build(vocabulary, request, Prompt((), True, calls=form), given)
    assert notices == []
    return constraint


def write(constraint, seed, begun=b""):
    """Return a finished reply, or None if the writer did not come to an end."""
    chance, text = random.Random(seed), begun
    for byte in begun:
        constraint.accept(byte)
    weights = np.array([chance.random() ** 8 + 1e-6 for _ in PIECES])
    weights[[*b",1@./-="]] += 0.5
    weights[128:255] = 0  # so that no character is newer than a table of Unicode
    weights[PIECES.index(b".z")] += 0.3
    weights[[*b" \t\r\n"]] = 1e-3
    for _ in range(600):
        allowed = np.flatnonzero(constraint.allowed(len(PIECES)))
        if END in allowed:
            return text.decode()
        (token,) = chance.choices(allowed, weights[allowed] + 1e-9)
        constraint.accept(token)
        text += PIECES[token]
        weights[CLOSING] += 0.01
    return None


def tagged_json(text, schema):
    reader, text, found = TaggedArguments(TAGS, schema), text.partition(">")[2], ""
    while not reader.done:
        for piece in reader.read(text, True):
            text, found = text[len(piece.written) :], found + piece.text
    return found


@pytest.mark.parametrize("name", SCHEMAS)
def test_an_answer_and_a_call_are_valid_by_the_schema_as_it_was_written(vocabulary, name):
    schema = SCHEMAS[name]
    ways = {
        None: (b"", lambda text: text),
        COMMON_FORMAT: (
            b'<tool_call>\n{"name": "f", "arguments": ',
            lambda text: text.partition('"arguments": ')[2].rpartition("}")[0],
        ),
        TAGGED: (b"<function=f>\n", lambda text: tagged_json(text, schema)),
    }
    for form, (begun, json_in) in ways.items():
        texts = (write(constraint_for(vocabulary, schema, form), n, begun) for n in range(20))
        text = json_in(next(filter(None, texts)))
        assert schema_problems(text, schema) == [], text


COLOURS = {"type": "array", "items": {"enum": ["red", "rose"]}, "uniqueItems": True}


@pytest.mark.parametrize(
    ("schema", "allowed", "ruled_out"),
    [
        (COLOURS, '["red", "r', "e"),
        (COLOURS, '["red", "rose"', ","),
        (COLOURS, '<think>["red", "red"] "</think> ["red", "r', "e"),
        ({"uniqueItems": True}, '["a", "\\u0061', '"'),
        ({"uniqueItems": True}, '[1, [1, 1], 10, {"a": 1}, { "a" : 1.0', "}"),
        ({"uniqueItems": True}, "[1, 1", " "),
        ({"items": {"type": "string", "maxLength": 1}, "uniqueItems": True}, '["a", "', "a"),
        ({"properties": {"a": COLOURS}}, '{"a": ["red"], "b": ["red", "red"]', "]"),
        ({"minProperties": 2}, '{"a": 1, "a', '"'),
        ({"format": "date"}, '"2023-02-2', "9"),
        ({"pattern": r"^(?!\.)(?!.*\.\.)[a.]+$"}, '"a.a.', "."),
        ({"pattern": r"^\w+$"}, '"a', "é"),
        ({"patternProperties": {r"^\p{L}+$": {}}, "additionalProperties": False}, '{"é', "1"),
        (SCHEMAS["zod4 record"], '{"value": {"any key": 1, "other": ', '"'),
        (SCHEMAS["zod4 recordByLength"], '{"value": {"ab": 1, "abcd', "e"),
        (SCHEMAS["pydantic dict by enum"], '{"value": {"red": 1, "rose": 2', ","),
    ],
)
def test_just_what_is_invalid_is_ruled_out(vocabulary, schema, allowed, ruled_out):
    tokens = vocabulary.tokenizer.greedy_tokenize(allowed)
    count = constraint_for(vocabulary, schema, given=allowed).count_allowed(
        [*tokens, *ruled_out.encode()]
    )
    assert count == len(tokens)


def test_a_set_that_cannot_be_filled_is_an_error(vocabulary):
    with pytest.raises(ModelError, match="could only repeat"):
        write(constraint_for(vocabulary, COLOURS | {"minItems": 3}), 0)


CHAIN = {
    f"d{n}": {"properties": {"a": {"$ref": f"#/$defs/d{(n + 1) % 2000}"}}} for n in range(2000)
}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "#/$defs/d0", "$defs": CHAIN}, "too large|too deeply|to compile"),
        ({"patternProperties": {f"^a{n}x.*b.{{20}}$": {} for n in range(2000)}}, "to compile"),
    ],
)
def test_a_schema_that_would_crash_or_hang_llguidance_is_refused(monkeypatch, schema, cause):
    monkeypatch.setattr("playground.providers.local.constraints.schemas._LONGEST_TRIAL_S", 1)
    with pytest.raises(ModelError, match=cause):
        check_schema(schema, "The schema")
