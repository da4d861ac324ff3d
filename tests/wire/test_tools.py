"""Files of tools and schemas, in the shape of any protocol."""

import json

import pytest

from playground.core.errors import UsageError
from playground.core.tools import OutputSchema, Tool
from playground.wire.images import open_image
from playground.wire.tools import open_schema, open_tools, read_tool_choice
from tests.support.logged import BODIES, HEIGHT, PORT

TIDE = {"name": "tide", "parameters": PORT}


@pytest.fixture
def saved(home):
    def save(value):
        (home / "f.json").write_text(value if isinstance(value, str) else json.dumps(value))
        return home / "f.json"

    return save


@pytest.mark.parametrize(
    "value",
    [
        TIDE,
        [{"type": "function", "function": TIDE}],
        [{"type": "function", **TIDE}],
        {"tools": [{"name": "tide", "input_schema": PORT}]},
        {"functions": [TIDE]},
        {"jsonrpc": "2.0", "result": {"tools": [{"name": "tide", "inputSchema": PORT}]}},
    ],
)
def test_tools_are_read_in_any_shape(saved, value):
    assert open_tools(saved(value)) == ((Tool("tide", "", PORT),), [])


def test_a_built_in_tool_is_left_out_and_announced(saved):
    tools, (notice,) = open_tools(saved(BODIES["anthropic"]))
    assert [tool.name for tool in tools] == ["tide"]
    assert 'the tool "web_search"' in notice


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ([TIDE, TIDE], '2 tools are named "tide"'),
        (PORT, "bare schema"),
        ([TIDE, {"parameters": PORT}], "tool 2 cannot be read: it has no `name`"),
        ([{"name": "a", "parameters": {"type": "text"}}], 'schema of "a" is not valid at /type'),
        ('[\n{"name": "a",}]', "line 2, column 14"),
        (7, "neither a tool nor a list"),
    ],
)
def test_faulty_tools_are_refused_with_the_cause(saved, value, said):
    with pytest.raises(UsageError, match=r"Cannot read .*f.json") as raised:
        open_tools(saved(value))
    assert said in str(raised.value)


@pytest.mark.parametrize("value", [HEIGHT, {"name": "h", "schema": HEIGHT}, *BODIES.values()])
def test_a_schema_is_read_bare_or_wrapped(saved, value):
    assert open_schema(saved(value)).schema == HEIGHT


def test_a_schema_may_have_properties_named_like_a_wrappers(saved):
    schema = {"type": "object", "properties": {"text": {}, "format": {}, "schema": {}}}
    assert open_schema(saved(schema)) == OutputSchema(schema)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ({"type": "object", "required": "a"}, "not valid at /required"),
        ({"height": 2.1}, "no keyword of JSON Schema"),
        ([HEIGHT], "a schema is a JSON object"),
        ("", "it is empty"),
        ('{"items":' * 150 + "{}" + "}" * 150, "more than 100 levels"),
    ],
)
def test_a_faulty_schema_is_refused_with_the_cause(saved, value, said):
    with pytest.raises(UsageError) as raised:
        open_schema(saved(value))
    assert said in str(raised.value)


def test_a_tool_choice_is_a_word_a_name_or_a_protocols_object():
    tools = [Tool("tide")]
    given = ["Auto", "any", "tide", '{"type": "tool", "name": "tide"}', {"type": "none"}]
    read = [read_tool_choice(each, tools) for each in given]
    assert read == ["auto", "required", "tide", "tide", "none"]
    with pytest.raises(UsageError, match=r'No tool is named "tides".*tide'):
        read_tool_choice("tides", tools)
    with pytest.raises(UsageError, match="needs tools"):
        read_tool_choice("required", [])


def test_an_image_is_known_by_its_bytes(home):
    (home / "a.jpg").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert open_image("a.jpg").url == "data:image/png;base64,iVBORw0KGgo="
    (home / "b.png").write_text("<svg/>")
    with pytest.raises(UsageError, match="not a PNG, JPEG, GIF or WebP"):
        open_image("b.png")
