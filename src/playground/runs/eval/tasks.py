"""Reading a set's task from its options, and checking that they go together."""

import re

from msgspec.structs import replace

from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.limits import MOST_CHOICES, MOST_JOBS
from playground.runs.eval.record import Task
from playground.runs.options import PlainOptions, with_options

_MOST_REPEATS = 1000
_JINJA = re.compile(r"\{% *raw.*?endraw *%\}|\{[{%].*?[%}]\}", re.DOTALL)
_TYPED_ESCAPE = (
    r"--prompt has \n as two characters. For a line break, write $'…\n…' in the shell or "
    r'{{ "\n" }} in the template. For the two characters, write {{ "\\n" }}.'
)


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
