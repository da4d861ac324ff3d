"""From a prompt given in Python, as text or as OpenAI-style messages, to typed messages."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import msgspec

from playground.core.errors import UsageError
from playground.core.messages import Message
from playground.core.notices import Code, Notice
from playground.core.text import well_formed
from playground.reports.public_reply import Reply, as_core
from playground.wire.chat_messages import MESSAGE_FIELDS, read_message
from playground.wire.messages import check_conversation
from playground.wire.source import other_fields

Prompt: TypeAlias = str | Sequence[Mapping[str, Any] | Reply]


def read_prompt(prompt: Prompt) -> tuple[list[Message], list[Notice]]:
    """Return a prompt's messages, and a notice for whatever of them is not sent as it was."""
    if isinstance(prompt, str):
        return [Message.of("user", well_formed(prompt))], []
    if not isinstance(prompt, list | tuple):
        raise TypeError(f"A prompt is text or a list of messages, not {type(prompt).__name__}.")
    messages, notices = [], []
    for number, given in enumerate(prompt):
        if isinstance(given, Reply):
            messages.append(as_core(given).message)
            continue
        try:
            messages.append(read_message(_plain(given)))
            msgspec.json.encode(messages[-1])  # half of a surrogate pair could not be sent
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            raise UsageError(f"Message {number} is not an OpenAI chat message: {error}.") from None
        if given["role"] == "developer":
            notices.append(
                Notice(Code.MESSAGE_CHANGED, "A developer message was sent as a system message.")
            )
        notices += (
            Notice(Code.FIELD_LEFT_OUT, f'The "{key}" of a message was left out.')
            for key in other_fields(given, MESSAGE_FIELDS)
        )
    check_conversation(messages, lambda index: f"Message {index}")
    return messages, list(dict.fromkeys(notices))


def _plain(message: object) -> object:
    """Return a message whose texts are of the type str itself, and not NumPy's."""
    if not isinstance(message, Mapping):
        return message
    return {key: well_formed(v) if isinstance(v, str) else v for key, v in message.items()}
