"""Tools that a model may call, and the schema that its answer must follow.

History and the JSON export store these as they are: add fields with defaults, and change none.
"""

from typing import Any

from msgspec import Struct, field

TOOL_CHOICES = ("auto", "none", "required")
"""The choices that name no tool. Any other is the name of the tool that must be called."""


class Tool(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    """The JSON Schema of its arguments, or nothing if it takes none."""
    strict: bool | None = None
    """Whether the provider must enforce that schema, or None if the request does not say."""


class OutputSchema(Struct, frozen=True, omit_defaults=True):
    schema: dict[str, Any] | None = None
    """The JSON Schema of the answer, or None for any JSON object."""
    name: str = "response"
    strict: bool | None = None


def named_tool(tool_choice: str) -> str:
    """Return the name of the tool that a choice forces, or nothing if it names none."""
    return "" if tool_choice in TOOL_CHOICES else tool_choice
