"""Reading and checking a set's task, and turning each row into a prompt and its expected answer."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import regex
from msgspec.structs import replace

from playground.checks import Check
from playground.checks.expected_calls import call_of, format_calls
from playground.checks.text import LETTER, plain
from playground.checks.verdicts import folded, why_unusable
from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.limits import MOST_CHOICES, MOST_JOBS
from playground.core.messages import Message, ToolCallPart
from playground.core.notices import texts_of
from playground.core.request import Mode
from playground.core.text import excerpt
from playground.core.tools import OutputSchema, Tool
from playground.importers.data.columns import (
    DataError,
    Row,
    Wanted,
    find_column,
    no_column,
    variable_name,
)
from playground.runs.eval.record import Case, Task
from playground.runs.eval.templates import RowTemplate, cell_text
from playground.runs.options import PlainOptions, with_options
from playground.wire.chat_messages import MESSAGE_FIELDS, read_message
from playground.wire.messages import check_conversation
from playground.wire.source import other_fields
from playground.wire.tools import read_schema, read_tool_choice, read_tools

_MOST_REPEATS = 1000
_JINJA = re.compile(r"\{% *raw.*?endraw *%\}|\{[{%].*?[%}]\}", re.DOTALL)
_TYPED_ESCAPE = (
    r"--prompt has \n as two characters. For a line break, write $'…\n…' in the shell or "
    r'{{ "\n" }} in the template. For the two characters, write {{ "\\n" }}.'
)
_GIST_LENGTH = 160
_LAST_IS_REPLY = "A conversation's last message is not sent where it is the assistant's."
_SAME_PROMPT = "--prompt is the same for every row. A column is written {{ name }}."
_SYSTEM_COLUMNS = ("system", "system_prompt")
_NO_GAP = (
    "the target would run into the prompt's last word. Begin --target with a space, or add --exact "
    "to join them as they are"
)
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
_UNQUOTED_LIST = re.compile(r"\[([^][{}\"',]+(?:,[^][{}\"',]+)+)\]")
_WORD_AFTER_WORD = regex.compile(
    rf"[[{LETTER}\d.,:;?!]--\p{{Hangul}}]{LETTER}|[{LETTER}:?]\d", regex.V1
)
_PYTHON_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NAME_IN_BRACES = re.compile(r"\{\s*(\w[\w ]*)\}|\$(\w+)")


def task_for(lineup: Lineup, options: PlainOptions, resumed: Task | None = None) -> Task:
    """Return the task that the options describe, over that of any run that is resumed."""
    task = with_options(resumed or Task(), options)
    for pane in lineup.panes:
        check_task(replace(task, prompt=pane.edits.prompt or task.prompt))
    return task if resumed else with_first_prompt(task, lineup)


def with_first_prompt(task: Task, lineup: Lineup) -> Task:
    """Let variants that all have their own templates run on a file with no column of prompts.

    The first template then makes the message whose text each variant replaces.
    """
    prompts = [pane.edits.prompt for pane in lineup.panes if pane.enabled]
    return replace(task, prompt=task.prompt or prompts[0]) if prompts and all(prompts) else task


def check_task(task: Task) -> None:
    ways = [bool(task.check), task.ranks, bool(task.target)]
    problems = {
        "Judge in one way: --check, --choice or --choices, or --target.": sum(ways) > 1,
        "Give the choices with --choice or --choices, not both.": task.choice and task.choices,
        "Give --expect or --expect-index, not both.": task.expect and task.expect_index,
        "--expect-index is a place among choices. Add --choice or --choices.": (
            task.expect_index and not task.ranks
        ),
        "--target is what is expected, so leave out --expect.": task.target and task.expect,
        "--exact is about how texts are compared. Add --expect, or leave it out.": (
            task.exact and not (task.expect or task.check or task.target)
        ),
        _TYPED_ESCAPE: "\\n" in _JINJA.sub("", task.prompt) and "\n" not in task.prompt,
        f"Give --choice for each answer, from 2 to {MOST_CHOICES} times.": (
            task.choice and not 2 <= len(task.choice) <= MOST_CHOICES
        ),
        f"--repeat takes a count from 1 to {_MOST_REPEATS}.": not 1 <= task.repeat <= _MOST_REPEATS,
    }
    for problem, applies in problems.items():
        if applies:
            raise UsageError(problem)


def check_jobs(jobs: int | None) -> None:
    if jobs is not None and not 1 <= jobs <= MOST_JOBS:
        raise UsageError(f"--jobs takes a count from 1 to {MOST_JOBS}.")


def check_threshold(fail_under: float | None, task: Task) -> None:
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise UsageError("--fail-under takes an accuracy from 0 to 1, such as 0.8.")
    if fail_under is not None and not task.judges:
        raise UsageError("--fail-under needs an accuracy, so add --expect or --target.")


class CaseMaker:
    """Fills a task's templates in for each row. An invalid row raises `DataError`."""

    def __init__(self, task: Task, mode: Mode, own_prompts: Sequence[str] = ()) -> None:
        """`own_prompts` are the templates that some variants have in place of the task's."""
        check_task(task)
        self.notices: dict[str, None] = {}
        self._task = task
        self._mode = mode
        self._prompt = RowTemplate("--prompt", task.prompt)
        self._own_prompts = [RowTemplate("--prompt", text) for text in own_prompts if task.prompt]
        flag = "--expect-index" if task.expect_index else "--expect"
        self._expect = RowTemplate(flag, task.expect or task.expect_index)
        self._choices = [RowTemplate("--choice", text) for text in task.choice]
        self._target = RowTemplate("--target", task.target)
        self._columns = {variable_name(name) for names in self.wanted for name in names}
        if task.prompt and not all(each.columns for each in (self._prompt, *self._own_prompts)):
            self.notices[_SAME_PROMPT] = None
        texts = [("--prompt", text) for text in (task.prompt, *own_prompts)]
        texts += [(flag, task.expect or task.expect_index), ("--target", task.target)]
        self._plain_texts = [(f, t) for f, t in texts if t and not re.search(r"\{[{%]", t)]

    @property
    def wanted(self) -> Wanted:
        templates = (self._prompt, *self._own_prompts, self._expect, self._target, *self._choices)
        names = [name for template in templates for name in template.columns]
        names += filter(None, [self._task.choices])
        default = [] if self._task.prompt else [("prompt", "messages")]
        return [*default, *((name,) for name in dict.fromkeys(names))]

    def case(self, row: Row) -> Case:
        task, cells = self._task, row.cells
        self._check_plain_texts(cells)
        messages, reference, tools = self._conversation(cells)
        messages = self._with_system(messages, cells)
        expected = self._expect.render(cells) if task.expect or task.expect_index else ""
        if task.check and not task.expect:
            expected = reference
            if not reference and task.check is not Check.JSON:
                raise DataError(f"--check {task.check} needs something to expect. Add --expect")
        choices, target, index = self._choices_of(cells), self._target.render(cells), None
        if task.target and not target:
            raise DataError("the target is empty")
        self._check_gap(messages[-1].text, target)
        answers = [reference] if expected == reference != "" else self._answers(expected, choices)
        if row.in_full and len(answers) == 1 and task.expect and not choices:
            answers = [*dict.fromkeys([*answers, self._expect.render({**cells, **row.in_full})])]
        if answers and choices:
            places = [self._place_among(choices, each) for each in answers]
            answers, index = [*dict.fromkeys(choices[at] for at in places)], places[0]
        for answer in answers if task.check else ():
            if why := why_unusable(task.check or Check.EQUALS, answer):
                raise DataError(f'"{excerpt(answer, 40)}" {why}')
        if len(answers) < 2 or choices:
            expected = target or (cell_text(answers) if len(answers) > 1 else "".join(answers))
        accepted = tuple(answers) if len(answers) > 1 else ()
        used = [cell_text(_cell(cells, name)) for name in self._prompt.columns]
        gist = excerpt(max(used, key=len, default="") or messages[-1].text, _GIST_LENGTH)
        return Case(
            row.line,
            cells,
            messages,
            expected or None,
            choices,
            index,
            target,
            tools,
            gist,
            accepted,
            tool_choice=self._read_tool_choice(cells, tools),
            schema=self._read_schema(cells),
        )

    def check_own_prompt(self, prompt: str, case: Case) -> None:
        """Check the text that a variant's own template gives for a row."""
        if not prompt.strip():
            raise DataError("a variant's prompt is empty. Fill the row in, or remove it")
        self._check_gap(prompt, case.target)

    def _check_gap(self, prompt: str, target: str) -> None:
        """Refuse a target that is a word which follows the prompt's last word with no space."""
        is_joined = _WORD_AFTER_WORD.match(prompt[-1:] + target[:1])
        if is_joined and self._mode is Mode.COMPLETION and not self._task.exact:
            raise DataError(_NO_GAP)

    def _check_plain_texts(self, cells: Mapping[str, Any]) -> None:
        """Refuse a template that names a column in another syntax, as `--expect team` does."""
        for flag, text in self._plain_texts:
            names = [text, *(one or other for one, other in _NAME_IN_BRACES.findall(text))]
            if name := next((name for name in names if name in cells), None):
                raise DataError(
                    f'{flag} names the column "{name}", but would be the same text for every row. '
                    f"Write {{{{ {variable_name(name)} }}}}, or for the text itself put it between "
                    "{% raw %} and {% endraw %}"
                )

    def _answers(self, expected: str, choices: tuple[str, ...]) -> list[str]:
        """Return the answers that a row accepts: its one text, or the items of its list."""
        check = self._task.check
        is_list = expected.lstrip().startswith(("[", "{")) and expected not in choices
        items = _accepted(expected, check) if is_list else None
        # As a pattern, [1, 2] is a class of characters.
        kinds = str if check is Check.REGEX else str | int | float | None
        if items is None or not all(isinstance(item, kinds) for item in items):
            items = [expected]
        return [text for text in map(cell_text, items) if text.strip()]

    def _conversation(
        self, cells: Mapping[str, Any]
    ) -> tuple[tuple[Message, ...], str, tuple[Tool, ...]]:
        """Return a row's messages, the reply that it holds to them if any, and its tools."""
        prompt = self._prompt.render(cells) if self._task.prompt else _cell(cells, "prompt")
        listed = None if self._task.prompt else prompt or _cell(cells, "messages")
        if listed and (isinstance(listed, list) or not prompt):
            return *self._read_messages(_as_list(listed, "messages")), self._read_tools(cells)
        if cell_text(prompt).strip():
            if not self._task.prompt and (also := _listed(_cell(cells, "messages"))):
                messages, reference = self._read_messages(also)
                if messages != (Message.of("user", cell_text(prompt)),):
                    raise DataError(_TWO_PROMPTS)
                return messages, reference, self._read_tools(cells)
            is_tools = re.match(r"\s*\[\s*\{", cell_text(_cell(cells, "tools")))
            tools = self._read_tools(cells) if is_tools and "tools" not in self._columns else ()
            return (Message.of("user", cell_text(prompt)),), "", tools
        if self._task.prompt or find_column("prompt", cells) or find_column("messages", cells):
            raise DataError("the prompt is empty. Fill the row in, or remove it")
        raise DataError(no_column("prompt", cells))

    def _with_system(
        self, messages: tuple[Message, ...], cells: Mapping[str, Any]
    ) -> tuple[Message, ...]:
        """Put the row's system prompt first, unless a template has another use for its column."""
        given = (_cell(cells, name) for name in _SYSTEM_COLUMNS if name not in self._columns)
        for system in filter(str.strip, map(_system_text, given)):
            if messages[0].role != "system":
                messages = (Message.of("system", system), *messages)
            elif messages[0].text != system:
                raise DataError(_TWO_SYSTEMS)
        if self._mode is Mode.COMPLETION and messages[0].role == "system" and messages[0].text:
            raise DataError(_NO_SYSTEM)
        return messages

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
            if self._task.expect or not self._task.check:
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
        if self._task.check is not Check.JSON:
            return format_calls(calls)
        values = [call_of(call)._asdict() for call in calls]
        return cell_text(values if len(values) > 1 else values[0])

    def _read_tools(self, cells: Mapping[str, Any]) -> tuple[Tool, ...]:
        if not (given := _cell(cells, "tools")):
            return ()
        try:
            tools, notices = read_tools(_as_list(given, "tools"))
        except UsageError as error:
            raise DataError(str(error)) from None
        self.notices |= dict.fromkeys(texts_of(notices))
        return tools

    def _read_tool_choice(self, cells: Mapping[str, Any], tools: tuple[Tool, ...]) -> str:
        given = None if "tool_choice" in self._columns else _cell(cells, "tool_choice")
        try:
            return read_tool_choice(given, tools) if tools else ""
        except UsageError as error:
            raise DataError(str(error)) from None

    def _read_schema(self, cells: Mapping[str, Any]) -> OutputSchema | None:
        """Return the schema of a row that has OpenAI's `response_format`, and not just words."""
        given = None if "response_format" in self._columns else _cell(cells, "response_format")
        if isinstance(given, str) and given.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                given = json.loads(given)
        try:
            is_asked_for = isinstance(given, dict) and given.get("type") != "text"
            return read_schema(given) if is_asked_for else None
        except UsageError as error:
            raise DataError(str(error)) from None

    def _choices_of(self, cells: Mapping[str, Any]) -> tuple[str, ...]:
        if not (name := self._task.choices):
            choices = tuple(template.render(cells) for template in self._choices)
        elif find_column(name, cells) is None:
            raise DataError(no_column(name, cells))
        else:
            choices = tuple(map(cell_text, _as_list(_cell(cells, name), name)))
        if self._task.ranks and not 2 <= len(choices) <= MOST_CHOICES:
            raise DataError(f"a row needs 2 to {MOST_CHOICES} choices, and this has {len(choices)}")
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


def _system_text(cell: object) -> str:
    """Return a system prompt. Anthropic's logs have it as a list of text blocks."""
    if isinstance(cell, list) and all(isinstance(each, dict) and "text" in each for each in cell):
        return "\n\n".join(cell_text(block["text"]) for block in cell)
    return cell_text(cell)


def _cell(cells: Mapping[str, Any], name: str) -> Any:
    column = find_column(name, cells)
    return None if column is None else cells[column]


def _as_list(value: object, name: str) -> list[Any]:
    if (items := _listed(value)) is None:
        raise DataError(f'the column "{name}" must hold a JSON list, such as ["a", "b"]')
    return items


def _accepted(text: str, check: Check | None) -> list[Any] | None:
    """Return the answers in a cell's list, which people also type with curly quotes or none."""
    items = _listed(text)
    if check is Check.JSON:  # a list is the answer, unless it only wraps the text of one
        is_wrapper = items and len(items) == 1 and isinstance(items[0], str) and _listed(items[0])
        return items if is_wrapper else None
    if items is not None or check is Check.REGEX:
        return items
    if unquoted := _UNQUOTED_LIST.fullmatch(text.strip()):
        return [item.strip() for item in plain(unquoted[1]).replace('"', "").split(",")]
    return None


def _listed(value: object) -> list[Any] | None:
    """Return a cell's list, if it is one. In a table it is text: JSON, or as Python prints it."""
    for parse in (json.loads, _python_value):
        if isinstance(value, str):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(value.strip())
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        value = value["text"]  # as the Hugging Face hub keeps choices and answers
    return value if isinstance(value, list) else None


def _python_value(text: str) -> object:
    """Read a literal. NumPy prints ['a' 'b'] with no comma, which Python would read as ['ab']."""
    if re.fullmatch(rf"\[(?:\s*+(?:{_PYTHON_STRING}))++\]", text):
        return [*map(ast.literal_eval, re.findall(_PYTHON_STRING, text))]
    return ast.literal_eval(text)
