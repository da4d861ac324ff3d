"""Checking that the options of a task go together."""

import re

from playground.core.errors import UsageError
from playground.core.limits import MOST_CHOICES, MOST_JOBS
from playground.runs.eval.record import Task

_MOST_REPEATS = 1000
_JINJA = re.compile(r"\{% *raw.*?endraw *%\}|\{[{%].*?[%}]\}", re.DOTALL)
_TYPED_ESCAPE = (
    r"--prompt has \n as two characters. For a line break, write $'…\n…' in the shell or "
    r'{{ "\n" }} in the template. For the two characters, write {{ "\\n" }}.'
)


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
