"""From a row's cells to its prompt, and to what is expected of it."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from playground.core.errors import UsageError
from playground.core.limits import MOST_CHOICES
from playground.core.messages import Message, ToolCallPart
from playground.core.prompt_set import Case, Check, Task
from playground.core.request import Mode
from playground.core.text import excerpt
from playground.core.tools import Tool
from playground.formatting.summary import call_words
from playground.logged.chat_message import MESSAGE_FIELDS, read_message
from playground.logged.conversation import check_conversation
from playground.logged.source import other_fields
from playground.logged.tools import read_tools
from playground.sets.checks import folded, why_unusable
from playground.sets.files.columns import (
    DataError,
    Row,
    Wanted,
    find_column,
    no_column,
    variable_name,
)
from playground.sets.tasks import check_task
from playground.sets.templates import RowTemplate, cell_text

_GIST_LENGTH = 160
_LAST_IS_REPLY = "A conversation's last message is not sent where it is the assistant's."
_TYPED_ESCAPE = r"--prompt has \n as two characters. For a line break, the shell needs $'…\n…'."
_NO_GAP = (
    "--target follows the prompt with no space between them. Begin it with one if it is a word."
)
_SYSTEM_NOT_SENT = (
    'The column "system" is not sent. For a system prompt of its own, give each row "messages".'
)
_EXPECTS_A_LIST = (
    "--expect gives a list, which is compared as its JSON. To take any of its items, use --check "
    "regex with {{ column|join('|') }}."
)
_CHOICE_TWICE = "A row has the same choice twice, which splits that choice's confidence."
_TWO_SPACES = "A prompt ends in a space and a choice follows after another, so there are two."


class CaseMaker:
    """Fills a task's templates in for each row. A row that will not do raises `DataError`."""

    def __init__(self, task: Task, mode: Mode) -> None:
        check_task(task)
        self.notices: dict[str, None] = {}
        self._task = task
        self._mode = mode
        self._prompt = RowTemplate("--prompt", task.prompt)
        flag = "--expect-index" if task.expect_index else "--expect"
        self._expect = RowTemplate(flag, task.expect or task.expect_index)
        self._choices = [RowTemplate("--choice", text) for text in task.choice]
        self._target = RowTemplate("--target", task.target)
        self._columns = {variable_name(name) for names in self.wanted for name in names}
        if "\\n" in re.sub(r"\{[{%].*?[%}]\}", "", task.prompt):
            self.notices[_TYPED_ESCAPE] = None
        for name, text, template in (
            ("--prompt", task.prompt, self._prompt),
            (flag, task.expect or task.expect_index, self._expect),
        ):
            if text and not template.columns:
                same = f"{name} is the same for every row. A column is written {{{{ name }}}}."
                self.notices[same] = None

    @property
    def wanted(self) -> Wanted:
        templates = (self._prompt, self._expect, self._target, *self._choices)
        names = [name for template in templates for name in template.columns]
        names += filter(None, [self._task.choices])
        default = [] if self._task.prompt else [("prompt", "messages")]
        return [*default, *((name,) for name in dict.fromkeys(names))]

    def case(self, row: Row) -> Case:
        task, cells = self._task, row.cells
        messages, reference, tools = self._conversation(cells)
        expected = self._expect.render(cells) if task.expect or task.expect_index else ""
        if task.check and not task.expect:
            expected = reference
            if not reference and task.check is not Check.JSON:
                raise DataError(f"--check {task.check} needs something to expect. Add --expect")
        choices, target, index = self._choices_of(cells), self._target.render(cells), None
        if task.target and not target:
            raise DataError("the target is empty")
        if expected.strip() and choices:
            expected = choices[index := self._place_among(choices, expected)]
        elif expected.strip() and task.check and (why := why_unusable(task.check, expected)):
            raise DataError(f'"{excerpt(expected, 40)}" {why}')
        if (
            expected.startswith('["')
            and task.check in (None, Check.EQUALS, Check.CONTAINS)
            and not choices
        ):
            self.notices[_EXPECTS_A_LIST] = None
        if self._mode is Mode.COMPLETION:
            self._note_the_join(messages[-1].text, target)
        expected = target or (expected if expected.strip() else "")
        used = [cell_text(_cell(cells, name)) for name in self._prompt.columns]
        gist = excerpt(max(used, key=len, default="") or messages[-1].text, _GIST_LENGTH)
        return Case(
            row.line, cells, messages, expected or None, choices, index, target, tools, gist
        )

    def _conversation(
        self, cells: Mapping[str, Any]
    ) -> tuple[tuple[Message, ...], str, tuple[Tool, ...]]:
        """Return a row's messages, the reply that it holds to them if any, and its tools."""
        prompt = self._prompt.render(cells) if self._task.prompt else _cell(cells, "prompt")
        listed = None if self._task.prompt else prompt or _cell(cells, "messages")
        if listed and (isinstance(listed, list) or not prompt):
            return *self._read_messages(_as_list(listed, "messages")), self._read_tools(cells)
        if cell_text(prompt).strip():
            if "system" not in self._columns and cell_text(_cell(cells, "system")).strip():
                self.notices[_SYSTEM_NOT_SENT] = None
            is_tools = re.match(r"\s*\[\s*\{", cell_text(_cell(cells, "tools")))
            tools = self._read_tools(cells) if is_tools and "tools" not in self._columns else ()
            return (Message.of("user", cell_text(prompt)),), "", tools
        if self._task.prompt or find_column("prompt", cells) or find_column("messages", cells):
            raise DataError("the prompt is empty. Fill the row in, or remove it")
        raise DataError(no_column("prompt", cells))

    def _read_messages(self, items: list[Any]) -> tuple[tuple[Message, ...], str]:
        messages, reference = [], ""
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
            reference = self._reference(messages.pop())
            self.notices[_LAST_IS_REPLY] = None
        spoken = [message for message in messages if message.role != "system"]
        if not spoken:
            raise DataError("its messages have nothing to answer. Add one from the user")
        if self._mode is Mode.COMPLETION and (len(spoken) > 1 or not spoken[0].is_plain):
            raise DataError("completion mode continues one text. For messages, use chat mode")
        return tuple(messages), reference

    def _reference(self, reply: Message) -> str:
        """Return a row's own reply in the form that the check compares."""
        if not (calls := reply.parts_of(ToolCallPart)):
            return reply.text
        if self._task.check is Check.JSON:
            return f'{{"name": {json.dumps(calls[0].name)}, "arguments": {calls[0].text or "{}"}}}'
        return calls[0].name if self._task.check is Check.EQUALS else call_words(calls[0])

    def _read_tools(self, cells: Mapping[str, Any]) -> tuple[Tool, ...]:
        if not (given := _cell(cells, "tools")):
            return ()
        try:
            tools, notices = read_tools(_as_list(given, "tools"))
        except UsageError as error:
            raise DataError(str(error)) from None
        self.notices |= dict.fromkeys(notices)
        return tools

    def _choices_of(self, cells: Mapping[str, Any]) -> tuple[str, ...]:
        if not (name := self._task.choices):
            choices = tuple(template.render(cells) for template in self._choices)
        elif find_column(name, cells) is None:
            raise DataError(no_column(name, cells))
        else:
            choices = tuple(map(cell_text, _as_list(_cell(cells, name), name)))
        if self._task.ranks and not 2 <= len(choices) <= MOST_CHOICES:
            raise DataError(f"a row needs 2 to {MOST_CHOICES} choices, and this has {len(choices)}")
        if len(set(choices)) < len(choices):
            self.notices[_CHOICE_TWICE] = None
        if "" in choices:
            raise DataError(f"choice {choices.index('')} is empty, counting from 0")
        return choices

    def _place_among(self, choices: tuple[str, ...], expected: str) -> int:
        shown = excerpt(expected, 40)
        if self._task.expect_index:
            whole = re.fullmatch(r"\s*([0-9]{1,9})(\.0*)?\s*", expected)
            if whole and int(whole[1]) < len(choices):
                return int(whole[1])
            raise DataError(
                f'"{shown}" is no place among {len(choices)} choices, which count from 0. For a '
                "choice's text, use --expect"
            )
        for exact in (True, self._task.exact):
            texts = [folded(choice, exact) for choice in choices]
            if folded(expected, exact) in texts:
                return texts.index(folded(expected, exact))
        cure = "For a choice's place, use --expect-index" if shown.isdecimal() else "Add it"
        raise DataError(
            f'"{shown}" is none of the choices: {excerpt(", ".join(choices), 80)}. {cure}'
        )

    def _note_the_join(self, prompt: str, target: str) -> None:
        if target[:1].isalnum() and prompt[-1:].isascii() and not prompt[-1:].isspace():
            self.notices[_NO_GAP] = None
        if self._task.ranks and prompt.endswith(" "):
            self.notices[_TWO_SPACES] = None


def _cell(cells: Mapping[str, Any], name: str) -> Any:
    column = find_column(name, cells)
    return None if column is None else cells[column]


def _as_list(value: object, name: str) -> list[Any]:
    """Return a cell's list. In a table it is text: JSON, or as Python prints it."""
    for parse in (json.loads, ast.literal_eval):
        if isinstance(value, str):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(value.strip())
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        value = value["text"]  # as the Hugging Face hub keeps choices, beside their letters
    if not isinstance(value, list):
        raise DataError(f'the column "{name}" must hold a JSON list, such as ["a", "b"]')
    return value
