"""A schema that llguidance cannot hold is refused with the keyword at fault."""

from contextlib import nullcontext

import pytest

from playground.core.errors import ModelError
from playground.providers.local.constraints.schemas import check_schema


def nested(schema):
    return {"type": "object", "properties": {"ok": {"type": "string"}, "a/b": schema}}


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"type": "array", "contains": {"type": "null"}}, "contains"),
        ({"propertyNames": {"pattern": "^ab*c$", "maxLength": 9}}, "propertyNames"),
        ({"not": {"type": "null"}}, "not"),
        ({"type": "string", "pattern": "(?<=a)b"}, "pattern"),
        ({"$ref": "other.json"}, "$ref"),
    ],
)
def test_the_keyword_and_its_place_are_named(schema, keyword):
    with pytest.raises(ModelError) as refusal:
        check_schema(nested(schema), "The schema")
    assert f'because of "{keyword}" at /properties/a~1b' in refusal.value.message


def test_a_misspelt_keyword_is_pointed_out():
    (notice,) = check_schema(nested({"type": "string", "maxlength": 3}), "The schema")
    assert '"maxlength" at /properties/a~1b' in notice


def test_a_format_that_holds_nothing_is_pointed_out():
    (notice,) = check_schema(nested({"type": "string", "format": "postcode"}), "The schema")
    assert '"format" at /properties/a~1b' in notice


def test_a_field_may_have_a_keywords_name():
    assert check_schema({"properties": {"not": {"type": "string"}}}, "The schema") == []


@pytest.mark.parametrize("least", [2, 3])
def test_a_record_with_listed_keys_and_a_least_size_is_held_or_refused(least):
    schema = {"$defs": {"Key": {"enum": ["r", "g"]}}, "type": "object", "minProperties": least}
    schema |= {"propertyNames": {"$ref": "#/$defs/Key"}, "additionalProperties": {"type": "null"}}
    with pytest.raises(ModelError, match="cannot be enforced") if least > 2 else nullcontext():
        assert check_schema(schema, "The schema") == []
