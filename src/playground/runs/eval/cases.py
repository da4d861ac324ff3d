"""Reading and checking a set's task, and turning each row into a prompt and its expected answer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import regex
from msgspec.structs import replace

from playground.checks import Match
from playground.checks.expected_calls import call_of, format_calls
from playground.checks.text import LETTER, plain
from playground.checks.verdicts import folded, why_unusable
from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.limits import MOST_CHOICES, MOST_JOBS
from playground.core.messages import Message, ToolCallPart
from playground.core.request import Mode
from playground.core.text import excerpt
from playground.importers.data.cells import as_list, cell_of, listed
from playground.importers.data.columns import (
    DataError,
    Row,
    Wanted,
    find_column,
    no_column,
    variable_name,
)
from playground.runs.eval.prompts import PROMPT_COLUMNS, PromptReader
from playground.runs.eval.record import Case, Task
from playground.runs.eval.templates import RowTemplate, cell_text
from playground.runs.options import PlainOptions, with_options

_MOST_REPEATS = 1000
_JINJA = re.compile(r"\{% *raw.*?endraw *%\}|\{[{%].*?[%}]\}", re.DOTALL)
_TYPED_ESCAPE = (
    r"--prompt has \n as two characters. For a line break, write $'…\n…' in the shell or "
    r'{{ "\n" }} in the template. For the two characters, write {{ "\\n" }}.'
)
_GIST_LENGTH = 160
_LAST_IS_REPLY = "A conversation's last message is not sent where it is the assistant's."
_SAME_PROMPT = "--prompt is the same for every row. A column is written {{ name }}."
_NO_GAP = (
    "the target would run into the prompt's last word. Begin --target with a space, or add --exact "
    "to join them as they are"
)
_UNQUOTED_LIST = re.compile(r"\[([^][{}\"',]+(?:,[^][{}\"',]+)+)\]")
_WORD_AFTER_WORD = regex.compile(
    rf"[[{LETTER}\d.,:;?!]--\p{{Hangul}}]{LETTER}|[{LETTER}:?]\d", regex.V1
)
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
        self._task = task
        self._mode = mode
        self._prompt = RowTemplate("--prompt", task.prompt)
        self._own_prompts = [RowTemplate("--prompt", text) for text in own_prompts if task.prompt]
        flag = "--expect-index" if task.expect_index else "--expect"
        self._expect = RowTemplate(flag, task.expect or task.expect_index)
        self._choices = [RowTemplate("--choice", text) for text in task.choice]
        self._target = RowTemplate("--target", task.target)
        self._columns = {variable_name(name) for names in self.wanted for name in names}
        self._reader = PromptReader(self._prompt if task.prompt else None, mode, self._columns)
        self.notices = self._reader.notices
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
        default = [] if self._task.prompt else [PROMPT_COLUMNS]
        return [*default, *((name,) for name in dict.fromkeys(names))]

    def case(self, row: Row) -> Case:
        task, cells = self._task, row.cells
        self._check_plain_texts(cells)
        prompt = self._reader.read(cells)
        messages, reference = prompt.messages, ""
        if prompt.reference:
            reference = self._reference(prompt.reference)
            if task.expect or not task.check:
                self.notices[_LAST_IS_REPLY] = None
        expected = self._expect.render(cells) if task.expect or task.expect_index else ""
        if task.check and not task.expect:
            expected = reference
            if not reference and task.check is not Match.JSON:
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
            if why := why_unusable(task.check or Match.EQUALS, answer):
                raise DataError(f'"{excerpt(answer, 40)}" {why}')
        if len(answers) < 2 or choices:
            expected = target or (cell_text(answers) if len(answers) > 1 else "".join(answers))
        accepted = tuple(answers) if len(answers) > 1 else ()
        used = [cell_text(cell_of(cells, name)) for name in self._prompt.columns]
        gist = excerpt(max(used, key=len, default="") or messages[-1].text, _GIST_LENGTH)
        return Case(
            row.line,
            cells,
            messages,
            expected or None,
            choices,
            index,
            target,
            prompt.tools,
            gist,
            accepted,
            tool_choice=prompt.tool_choice,
            schema=prompt.schema,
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
        kinds = str if check is Match.REGEX else str | int | float | None
        if items is None or not all(isinstance(item, kinds) for item in items):
            items = [expected]
        return [text for text in map(cell_text, items) if text.strip()]

    def _reference(self, reply: Message) -> str:
        """Return a row's own reply in the form that the check compares."""
        if not (calls := reply.parts_of(ToolCallPart)):
            return reply.text
        if self._task.check is not Match.JSON:
            return format_calls(calls)
        values = [call_of(call)._asdict() for call in calls]
        return cell_text(values if len(values) > 1 else values[0])

    def _choices_of(self, cells: Mapping[str, Any]) -> tuple[str, ...]:
        if not (name := self._task.choices):
            choices = tuple(template.render(cells) for template in self._choices)
        elif find_column(name, cells) is None:
            raise DataError(no_column(name, cells))
        else:
            choices = tuple(map(cell_text, as_list(cell_of(cells, name), name)))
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


def _accepted(text: str, check: Match | None) -> list[Any] | None:
    """Return the answers in a cell's list, which people also type with curly quotes or none."""
    items = listed(text)
    if check is Match.JSON:  # a list is the answer, unless it only wraps the text of one
        is_wrapper = items and len(items) == 1 and isinstance(items[0], str) and listed(items[0])
        return items if is_wrapper else None
    if items is not None or check is Match.REGEX:
        return items
    if unquoted := _UNQUOTED_LIST.fullmatch(text.strip()):
        return [item.strip() for item in plain(unquoted[1]).replace('"', "").split(",")]
    return None
