"""A logged body, read into messages, tools and settings that remember their JSON."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

from playground.core.messages import Message
from playground.core.params import PARAMS, Params
from playground.core.request import Api, LoggedBody, Mode
from playground.core.tools import Tool
from playground.wire import anthropic, ollama, responses
from playground.wire import chat_messages as chat
from playground.wire.detection import apis_of
from playground.wire.responses_tools import read_tools
from playground.wire.settings import read_settings
from playground.wire.source import OUTSIDE, MessageSource, Setting, ToolSource, UnreadableError
from playground.wire.tools import tool_sources

PREFILL_FIELDS = ("continue_final_message", "add_generation_prompt", "continue_")
"""The fields with which some servers are told to continue the last message."""
QUICKLY_READ = 2**15
"""The longest body that is parsed on the event loop. Longer ones are parsed on a thread."""
PREVIOUS, THREAD = "previous_response_id", "thread"
SERVER_STATE = (PREVIOUS, "conversation", THREAD)
"""The fields that name earlier turns, which the server holds."""


@dataclass(frozen=True, slots=True)
class ParsedBody:
    """A body and what it was read as. It is cached and shared, so nothing may change its JSON."""

    fields: dict[str, Any]
    apis: frozenset[Api]
    """The protocols in which it is valid as it stands."""
    mode: Mode
    system_field: str
    messages_field: str
    messages: tuple[MessageSource, ...]
    prefill: MessageSource | None
    tools_field: str
    tools: tuple[ToolSource, ...]
    settings: dict[str, Setting]

    @property
    def params(self) -> Params:
        values = {name: self.value(name) for name in self.settings if name in PARAMS}
        return cast(Params, {name: value for name, value in values.items() if value is not None})

    @property
    def functions(self) -> tuple[Tool, ...]:
        return tuple(source.tool for source in self.tools if source.tool)

    @property
    def has_only_functions(self) -> bool:
        return all(source.tool for source in self.tools)

    @property
    def content_fields(self) -> tuple[str, ...]:
        return self.system_field, self.messages_field, self.tools_field

    @property
    def server_state(self) -> str:
        """The field that names earlier turns on the server, if the body has one."""
        named = (name for name in SERVER_STATE if self.fields.get(name))
        return next((name for name in named if self.fields[name] != {"type": "create"}), "")

    @property
    def conversation(self) -> tuple[Message, ...]:
        return tuple(source.message for source in self.messages)

    @property
    def prefill_text(self) -> str:
        return self.prefill.message.text if self.prefill else ""

    def value(self, name: str) -> Any:
        return self.settings[name].value if name in self.settings else None


@lru_cache(maxsize=8)
def parsed(logged: LoggedBody) -> ParsedBody:
    return parse_body(json.loads(logged.text), logged.api)


def parse_body(fields: dict[str, Any], api: Api) -> ParsedBody:
    field = "input" if api is Api.RESPONSES else "messages" if "messages" in fields else "prompt"
    system_field = "instructions" if api is Api.RESPONSES else "system"
    messages = list(read_conversation(fields.get(field), field, api))
    if system := fields.get(system_field):
        messages.insert(0, anthropic.read_system(system, system_field))
    last = messages[-1].message if messages else None
    prefill = messages.pop() if last and last.role == "assistant" and last.is_plain else None
    if not messages:
        raise UnreadableError("the request has no messages to answer")
    tools_field = "functions" if fields.get("functions") and not fields.get("tools") else "tools"
    if not isinstance(listed := fields.get(tools_field) or [], list):
        raise UnreadableError(f"`{tools_field}` is not a list")
    is_responses = api is Api.RESPONSES
    tools = tuple(read_tools(listed, fields.get(field)) if is_responses else tool_sources(listed))
    return ParsedBody(
        fields,
        apis_of(fields, api),
        Mode.COMPLETION if field == "prompt" else Mode.CHAT,
        system_field,
        field,
        tuple(messages),
        prefill,
        tools_field,
        tools,
        read_settings(fields, [source.tool for source in tools if source.tool], api),
    )


def read_conversation(given: object, field: str, api: Api) -> Iterator[MessageSource]:
    if field == "prompt":
        text = given[0] if isinstance(given, list) and len(given) == 1 else given
        if not isinstance(text, str):
            raise UnreadableError("`prompt` is not one text. Give one prompt at a time, as text")
        return iter([MessageSource(Message.of("user", text), (given,), OUTSIDE)])
    if field == "input" and isinstance(given, str):
        given = [{"role": "user", "content": given}]
    if not isinstance(given, list):
        raise UnreadableError(f"`{field}` is not a list of messages")
    if api is Api.RESPONSES:
        return responses.read_items(given)
    if api is Api.OLLAMA:
        return ollama.read_messages(given)
    return anthropic.read_messages(given) if api is Api.ANTHROPIC else chat.read_messages(given)
