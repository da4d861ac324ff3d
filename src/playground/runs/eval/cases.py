"""Reading and checking a set's task, and turning each row into a prompt and its expected answer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import regex
from msgspec.structs import replace

from playground.checks import Match
from playground.checks.expected_calls import call_of, format_calls
from playground.checks.text import LETTER
from playground.checks.verdicts import folded
from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.limits import MOST_CHOICES, MOST_JOBS, MOST_REPEATS
from playground.core.messages import Message, ToolCallPart
from playground.core.request import Mode
from playground.core.text import excerpt
from playground.importers.data.cells import as_list, cell_of
from playground.importers.data.columns import (
    PROMPT_COLUMNS,
    DataError,
    Row,
    Wanted,
    find_column,
    no_column,
    variable_name,
)
from playground.importers.data.huggingface import check_expected
from playground.importers.data.images import ImageColumn
from playground.runs.eval.prompts import PromptReader, RowPrompt
from playground.runs.eval.record import Case, Task
from playground.runs.eval.row_checks import CheckReader, Expected, main_check, with_checks
from playground.runs.eval.templates import RowTemplate, cell_text
from playground.runs.options import PlainOptions, with_options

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
_WORD_AFTER_WORD = regex.compile(
    rf"[[{LETTER}\d.,:;?!]--\p{{Hangul}}]{LETTER}|[{LETTER}:?]\d", regex.V1
)
_CODE = re.compile(r"\{[{%]")
_NAME_IN_BRACES = re.compile(r"\{\s*(\w[\w ]*)\}|\$(\w+)")


def task_for(lineup: Lineup, options: PlainOptions, resumed: Task | None = None) -> Task:
    """Return the task that the options describe, over that of any run that is resumed."""
    task = with_options(resumed or Task(), {**options, "check": None})
    if options.get("check") is not None:
        task = with_checks(task, options["check"])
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
    ways = [bool(task.written_checks), task.ranks, bool(task.target)]
    problems = {
        "Judge in one way: --check, --choice or --choices, or --target.": sum(ways) > 1,
        "Give the choices with --choice or --choices, not both.": task.choice and task.choices,
        "Give --expect or --expect-index, not both.": task.expect and task.expect_index,
        "--expect-index is a place among choices. Add --choice or --choices.": (
            task.expect_index and not task.ranks
        ),
        "--target is what is expected, so leave out --expect.": task.target and task.expect,
        "--judge-labels measures a judge. Add --judge MODEL.": task.judge_labels and not task.judge,
        "A label is about one reply. Name the column of those with --labelled-reply COLUMN.": (
            task.judge_labels and not task.labelled_reply
        ),
        "--labelled-reply needs its labels. Add --judge-labels COLUMN.": (
            task.labelled_reply and not task.judge_labels
        ),
        _TYPED_ESCAPE: "\\n" in _JINJA.sub("", task.prompt) and "\n" not in task.prompt,
        f"Give --choice for each answer, from 2 to {MOST_CHOICES} times.": (
            task.choice and not 2 <= len(task.choice) <= MOST_CHOICES
        ),
        f"--repeat takes a count from 1 to {MOST_REPEATS}.": not 1 <= task.repeat <= MOST_REPEATS,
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
        raise UsageError("--fail-under needs an accuracy, so add --expect, --check or --target.")


def check_plain_text(flag: str, text: str, cells: Mapping[str, Any]) -> None:
    """Refuse a template that names a column in another syntax, as `--expect team` does."""
    names = [text, *(one or other for one, other in _NAME_IN_BRACES.findall(text))]
    if not _CODE.search(text) and (name := next((name for name in names if name in cells), None)):
        raise DataError(
            f'{flag} names the column "{name}", but would be the same text for every row. '
            f"Write {{{{ {variable_name(name)} }}}}, or for the text itself put it between "
            "{% raw %} and {% endraw %}"
        )


class CaseMaker:
    """Fills a task's templates in for each row. An invalid row raises `DataError`."""

    def __init__(
        self, task: Task, mode: Mode, own_prompts: Sequence[str] = (), is_example: bool = False
    ) -> None:
        """`own_prompts` are the templates that some variants have in place of the task's.

        An example is not judged, so its own checks are not read, and it need not expect anything.
        """
        check_task(task)
        self._task = task
        self._mode = mode
        self._prompt = RowTemplate("--prompt", task.prompt)
        self._own_prompts = [RowTemplate("--prompt", text) for text in own_prompts if task.prompt]
        flag = "--expect-index" if task.expect_index else "--expect"
        self._expect = RowTemplate(flag, task.expect or task.expect_index)
        self._choices = [RowTemplate("--choice", text) for text in task.choice]
        self._target = RowTemplate("--target", task.target)
        self.checks, self._main = CheckReader(task, is_example), main_check(task).name
        self._columns = {variable_name(name) for names in self.wanted for name in names}
        self._reader = PromptReader(self._prompt if task.prompt else None, mode, self._columns)
        self.notices = self._reader.notices
        if task.prompt and not all(each.columns for each in (self._prompt, *self._own_prompts)):
            self.notices[_SAME_PROMPT] = None
        texts = [("--prompt", text) for text in (task.prompt, *own_prompts)]
        texts += [(flag, task.expect or task.expect_index), ("--target", task.target)]
        texts += self.checks.plain_texts
        self._plain_texts = [(f, t) for f, t in texts if t and not _CODE.search(t)]

    @property
    def wanted(self) -> Wanted:
        templates = (self._prompt, *self._own_prompts, self._expect, self._target, *self._choices)
        names = [name for template in templates for name in template.columns]
        names += filter(None, [self._task.choices, *self.checks.columns])
        default = [] if self._task.prompt else [PROMPT_COLUMNS]
        images = [ImageColumn([self._task.image_column])] * bool(self._task.image_column)
        return [*default, *images, *((name,) for name in dict.fromkeys(names))]

    @property
    def skipped_media(self) -> set[str]:
        """The columns whose media the model is not to see, as those of the answers are not."""
        answers = (self._expect, self._target, *self._choices)
        names = [name for template in answers for name in template.columns]
        names += [self._task.choices, *self.checks.columns, *self._task.skip_media]
        return {*map(variable_name, filter(None, names))}

    def case(self, row: Row) -> Case:
        task, cells = self._task, row.cells
        for flag, text in self._plain_texts:
            check_plain_text(flag, text, cells)
        prompt = self._reader.read(cells, row.images)
        messages, choices = prompt.messages, self._choices_of(cells)
        target, index = self._target.render(cells), None
        if task.target and not target:
            raise DataError("the target is empty")
        self._check_gap(messages[-1].text, target)
        expected = self._expected(row, prompt, choices)
        if expected.answers and choices:
            places = [self._place_among(choices, each) for each in expected.answers]
            index, chosen = places[0], [*dict.fromkeys(choices[at] for at in places)]
            expected = Expected.any_of(chosen)
        checks = self.checks.read(row, expected, bool(prompt.targets), self._columns)
        if main := next((check for check in checks if check.name == self._main), None):
            expected = Expected(main.as_list or "".join(main.texts), main.texts)
        used = [cell_text(cell_of(cells, name)) for name in self._prompt.columns]
        gist = excerpt(max(used, key=len, default="") or messages[-1].text, _GIST_LENGTH)
        return Case(
            row.line,
            cells,
            messages,
            target or expected.text or None,
            choices,
            index,
            target,
            prompt.tools,
            gist,
            expected.answers if len(expected.answers) > 1 else (),
            tool_choice=prompt.tool_choice,
            schema=prompt.schema,
            checks=checks,
            judge_labels=self.checks.judge_labels(cells, checks),
            labelled_reply=self.checks.labelled_reply(cells),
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

    def _expected(self, row: Row, prompt: RowPrompt, choices: tuple[str, ...]) -> Expected:
        """Return the answers that a row accepts: those of the task's template, or else its own."""
        task = self._task
        if prompt.reference and (task.expect or not task.written_checks):
            self.notices[_LAST_IS_REPLY] = None
        if task.expect or task.expect_index:
            check_expected(task.expect, row)
            return Expected.for_row(self._expect, row, task.check, choices)
        if prompt.targets and not task.target:
            return Expected.any_of(prompt.targets)
        reference = self._reference(prompt.reference) if prompt.reference and task.check else ""
        return Expected.any_of([reference] if reference else [])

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
