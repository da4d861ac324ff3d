"""Checking that a conversation hangs together."""

from collections.abc import Callable, Sequence

from playground.core.errors import UsageError
from playground.core.messages import Message, ToolCallPart, ToolResultPart


def check_conversation(
    messages: Sequence[Message], name: Callable[[int], str] = lambda index: f"Message {index + 1}"
) -> None:
    """Refuse a tool result that answers no earlier call. `name` words a message's index."""
    if problem := orphan_result(messages, name):
        raise UsageError(f"{problem}.")


def orphan_result(messages: Sequence[Message], name: Callable[[int], str]) -> str:
    """Return what to say of the first tool result that answers no earlier call, if there is one."""
    called: set[str] = set()
    for index, message in enumerate(messages):
        for part in message.parts:
            if isinstance(part, ToolCallPart):
                called.add(part.id)
            elif isinstance(part, ToolResultPart) and part.call_id not in called:
                return (
                    f'{name(index)} is the result of the tool call "{part.call_id}", which no '
                    "earlier message makes. Check its call id, or leave it out"
                )
    return ""
