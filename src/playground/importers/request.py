"""A request that was read from a file, a log or a paste."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from playground.core.messages import Message
from playground.core.params import Params
from playground.core.request import LoggedBody, Mode
from playground.core.tools import OutputSchema, Tool


@dataclass(frozen=True, slots=True)
class LoggedRequest:
    messages: tuple[Message, ...]
    """The conversation. A system prompt is its first message, wherever the protocol keeps it."""
    prefill: str
    """The assistant's text that ends the conversation, and is to be continued."""
    params: Params
    tools: tuple[Tool, ...]
    tool_choice: str
    schema: OutputSchema | None
    mode: Mode
    model: str
    """The log's name for the model, or nothing if it has none."""
    body: LoggedBody
    reply: Message | None
    """The reply that the log holds."""
    notices: tuple[str, ...]
    """What reading changed or passed over, whichever model runs the request."""
    line: int
    """The line on which its record begins, from 1."""
    number: int = 1
    """Its place among the log's requests, from 1. Those that cannot be read count too."""
    unreadable: Mapping[int, str] = field(default_factory=dict)
    """Why each such request of its log cannot be read, by its number."""
