"""Reading what a row asks: its messages, tools and schema, and any reply that it holds."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from playground.core.errors import UsageError
from playground.core.messages import ImagePart, Message
from playground.core.notices import texts_of
from playground.core.request import Mode
from playground.core.tools import OutputSchema, Tool
from playground.importers.data.cells import as_list, cell_of, listed
from playground.importers.data.columns import EMPTY_PROMPT, DataError
from playground.importers.data.conversations import chat_messages
from playground.importers.data.images import with_placed_images
from playground.importers.data.llama_factory import standard_tool
from playground.importers.data.promptfoo import check_affixes
from playground.importers.data.samples import check_media, prompt_column, read_sample
from playground.runs.eval.templates import RowTemplate, cell_text
from playground.wire.chat_messages import MESSAGE_FIELDS, read_message
from playground.wire.messages import check_conversation
from playground.wire.source import other_fields
from playground.wire.tools import read_schema, read_tool_choice, read_tools

_THOUGHT = re.compile(r"\s*<think>.*?</think>\s*", re.DOTALL)
_SYSTEM_COLUMNS = ("system", "system_prompt")
_NO_SYSTEM = (
    "it has a system prompt, and completion mode has none. Use chat mode, or put it into --prompt"
)
_TWO_SYSTEMS = (
    'it has two system prompts among its messages, "system" and "system_prompt". Remove one'
)
_TWO_PROMPTS = (
    'its "prompt" and its "messages" ask different things. Remove one of the columns, or add '
    "--prompt '{{ prompt }}'"
)


class RowPrompt(NamedTuple):
    messages: tuple[Message, ...]
    reference: Message | None = None
    """The reply that a training file has after these messages. It is not sent."""
    targets: tuple[str, ...] = ()
    """The answers that another tool's test file expects, of which any is right."""
    tools: tuple[Tool, ...] = ()
    tool_choice: str = ""
    schema: OutputSchema | None = None


class PromptReader:
    """Reads each row's prompt. An invalid row raises `DataError`."""

    def __init__(self, template: RowTemplate | None, mode: Mode, columns: Collection[str]) -> None:
        """`columns` are those that templates use, which have no meaning of their own."""
        self.notices: dict[str, None] = {}
        self._template, self._mode, self._columns = template, mode, columns

    def read(self, cells: Mapping[str, Any], images: Sequence[ImagePart] = ()) -> RowPrompt:
        check_affixes(cells, self._columns)
        if self._template or prompt_column(cells) in ("prompt", "messages"):
            read = self._own_format(cells, images)
        else:
            read = self._other_format(cells, images)
        return read._replace(
            messages=self._with_system(read.messages, cells),
            tool_choice=self._read_tool_choice(cells, read.tools),
            schema=self._read_schema(cells),
        )

    def _own_format(self, cells: Mapping[str, Any], images: Sequence[ImagePart]) -> RowPrompt:
        """Read a row by the template, or by its column `prompt` or `messages`."""
        prompt = self._template.render(cells) if self._template else cell_of(cells, "prompt")
        given = None if self._template else prompt or cell_of(cells, "messages")
        if given and (isinstance(given, list) or not prompt):
            return self._conversation(as_list(given, "messages"), cells, images)
        if not cell_text(prompt).strip():
            raise DataError(EMPTY_PROMPT)
        asked = self._with_images((Message.of("user", cell_text(prompt)),), images)
        if self._template or not (also := listed(cell_of(cells, "messages"))):
            return RowPrompt(asked, tools=self._tools_unless_words(cells))
        read = self._conversation(also, cells, images)
        if read.messages != asked:
            raise DataError(_TWO_PROMPTS)
        return read

    def _other_format(self, cells: Mapping[str, Any], images: Sequence[ImagePart]) -> RowPrompt:
        items, targets = read_sample(cells, self._columns)
        return self._conversation(items, cells, images)._replace(targets=targets)

    def _conversation(
        self, items: list[Any], cells: Mapping[str, Any], images: Sequence[ImagePart]
    ) -> RowPrompt:
        tools = self._read_tools(cells)
        given = chat_messages(items, bool(tools))
        placed = with_placed_images(given, images) if images else None
        messages, reference = self._read_messages(placed or given)
        messages = messages if placed else self._with_images(messages, images)
        for message in messages:
            check_media(cells, message.text)
        if reference and cell_text(cell_of(cells, "kto_tag")).lower() == "false":
            reference = None  # the file marks it as a bad reply
        if reference and self._mode is Mode.CHAT:
            reference = _without_thought(reference)
        return RowPrompt(messages, reference, tools=tools)

    def _with_images(
        self, messages: tuple[Message, ...], images: Sequence[ImagePart]
    ) -> tuple[Message, ...]:
        """Put images after the text of the last message of the user's."""
        if not images:
            return messages
        asked = [at for at, each in enumerate(messages) if each.role == "user"]
        if self._mode is Mode.COMPLETION or not asked:
            raise DataError("an image needs a message of the user's, in chat mode")
        shown = Message("user", (*messages[asked[-1]].parts, *images))
        return (*messages[: asked[-1]], shown, *messages[asked[-1] + 1 :])

    def _with_system(
        self, messages: tuple[Message, ...], cells: Mapping[str, Any]
    ) -> tuple[Message, ...]:
        """Put the row's system prompt first, unless a template has another use for its column."""
        given = (cell_of(cells, name) for name in _SYSTEM_COLUMNS if name not in self._columns)
        for system in filter(str.strip, map(_system_text, given)):
            if messages[0].role != "system":
                messages = (Message.of("system", system), *messages)
            elif messages[0].text != system:
                raise DataError(_TWO_SYSTEMS)
        if self._mode is Mode.COMPLETION and messages[0].role == "system" and messages[0].text:
            raise DataError(_NO_SYSTEM)
        return messages

    def _read_messages(self, items: list[Any]) -> tuple[tuple[Message, ...], Message | None]:
        messages, reference = [], None
        try:
            for item in items:
                messages.append(read_message(item))
                for key in other_fields(item, MESSAGE_FIELDS):
                    self.notices[f'The "{key}" of a message was left out.'] = None
            check_conversation(messages)
        except UsageError as error:
            raise DataError(str(error)) from None
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            problem = f"message {len(messages) + 1} is not an OpenAI chat message: {error}"
            raise DataError(problem) from None
        if messages and messages[-1].role == "assistant":
            reference = messages.pop()
        spoken = [message for message in messages if message.role != "system"]
        if not spoken:
            raise DataError("its messages have nothing to answer. Add one from the user")
        if self._mode is Mode.COMPLETION and (len(spoken) > 1 or not spoken[0].is_plain):
            raise DataError("completion mode continues one text. For messages, use chat mode")
        return tuple(messages), reference

    def _tools_unless_words(self, cells: Mapping[str, Any]) -> tuple[Tool, ...]:
        is_tools = re.match(r"\s*\[\s*\{", cell_text(cell_of(cells, "tools")))
        return self._read_tools(cells) if is_tools and "tools" not in self._columns else ()

    def _read_tools(self, cells: Mapping[str, Any]) -> tuple[Tool, ...]:
        if not (given := cell_of(cells, "tools")):
            return ()
        try:
            tools, notices = read_tools([*map(standard_tool, as_list(given, "tools"))])
        except UsageError as error:
            raise DataError(str(error)) from None
        self.notices |= dict.fromkeys(texts_of(notices))
        return tools

    def _read_tool_choice(self, cells: Mapping[str, Any], tools: tuple[Tool, ...]) -> str:
        given = None if "tool_choice" in self._columns else cell_of(cells, "tool_choice")
        try:
            return read_tool_choice(given, tools) if tools else ""
        except UsageError as error:
            raise DataError(str(error)) from None

    def _read_schema(self, cells: Mapping[str, Any]) -> OutputSchema | None:
        """Return the schema of a row that has OpenAI's `response_format`, and not just words."""
        given = None if "response_format" in self._columns else cell_of(cells, "response_format")
        if isinstance(given, str) and given.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                given = json.loads(given)
        try:
            is_asked_for = isinstance(given, dict) and given.get("type") != "text"
            return read_schema(given) if is_asked_for else None
        except UsageError as error:
            raise DataError(str(error)) from None


def _without_thought(reply: Message) -> Message:
    """Return a reply without its <think> block, since a model's own is not judged either."""
    thought = _THOUGHT.match(reply.text)
    return reply.reworded(reply.text[thought.end() :]) if thought else reply


def _system_text(cell: object) -> str:
    """Return a system prompt. Anthropic's logs have it as a list of text blocks."""
    if isinstance(cell, list) and all(isinstance(each, dict) and "text" in each for each in cell):
        return "\n\n".join(cell_text(block["text"]) for block in cell)
    return cell_text(cell)
