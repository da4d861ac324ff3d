"""The format in which a model writes its tool calls, as learnt from its chat template."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from playground.core.messages import ToolCallPart
from playground.core.tools import Tool

NAME, ID, ARGUMENTS = "\ue000", "\ue001", "\ue002"
"""Placeholders for a call's name, id and arguments. They are private-use characters."""
ANSWER_IN_PREFILL = "answer_in_prefill"
"""For a call that began in a prefill, the provider data key that holds the text before it."""


class ArgumentTags(NamedTuple):
    """The text around each argument, where they are not written as one JSON object."""

    before_key: str
    before_string: str
    before_other: str
    """What comes between the key and a value that is not a string."""
    after_value: str


@dataclass(frozen=True, slots=True)
class CallFormat:
    """The text around a reply's tool calls. As an event, it is sent before the first token."""

    opening: str
    """All that comes before the first call's arguments."""
    closing: str = ""
    """What follows each call's arguments."""
    next_opening: str = ""
    """The text from there to the next call's arguments, or "" if a reply has only one call."""
    ending: str = ""
    """What follows the last call. It can run on into the token that ends the turn."""
    tags: ArgumentTags | None = None
    after_reasoning: str = ""
    """What closes the reasoning when a call follows it, where the template shows that."""
    in_content: bool = False
    """Whether the template writes no calls, so that earlier ones go back as a message's text."""
    tools: tuple[Tool, ...] = ()
    turn_end: str = ""
    """The end of `closing` and `ending` that ends every turn, and so is not part of the calls."""


COMMON_FORMAT = CallFormat(
    opening=f'<tool_call>\n{{"name": "{NAME}", "arguments": ',
    closing="}\n</tool_call>",
    next_opening=f'\n<tool_call>\n{{"name": "{NAME}", "arguments": ',
    in_content=True,
)
"""The format that most open models know, used when a template shows none."""


def prefill_without(calls: Iterable[ToolCallPart], prefill: str) -> str:
    """Return a reply's prefill without any tool call that began in it."""
    rests = (call.provider_data.get(ANSWER_IN_PREFILL) for call in calls)
    return next((rest for rest in rests if isinstance(rest, str)), prefill)
