"""Filling in the variants' own templates, such as a system prompt, for each row."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from msgspec.structs import replace

from playground.core.comparison import Lineup
from playground.core.messages import Message
from playground.core.text import excerpt
from playground.importers.data.columns import DataError, find_column, variable_name
from playground.runs.eval.record import Case, Task
from playground.runs.eval.templates import RowTemplate, is_template

Kind: TypeAlias = Literal["system prompt", "prefill", "added turn", "prompt"]

ROWS_SYSTEM, NO_SYSTEM = "{{ system }}", "{{ none }}"
_AS_TEXT = "To send braces as they are, put them between {% raw %} and {% endraw %}"
_IN_SINGLE_BRACES = re.compile(r"(?<![\w{}\\$^])\{(\w+)\}(?!\})")


@lru_cache(256)
def key_of(kind: Kind, source: str) -> str:
    return hashlib.sha256(f"{kind}\0{source}".encode()).hexdigest()[:16]


def filled(case: Case, kind: Kind, source: str) -> str:
    """Return a variant's text as a row sends it. One that the run did not fill in is as it was."""
    return case.filled.get(key_of(kind, source), source)


def texts_of(lineup: Lineup) -> Iterator[tuple[Kind, str]]:
    """Yield each text of a line-up that may be a template."""
    for pane in map(lineup.settings_for, lineup.panes):
        yield "system prompt", pane.system or ""
        yield "prefill", pane.prefill or ""
        yield "prompt", pane.edits.prompt
        new = (message for each in pane.edits.replaced for message in each.new)
        yield from (("added turn", message.text) for message in (*pane.edits.added, *new))


def own_system(case: Case) -> tuple[Message, ...]:
    """Return the message that is a row's own system prompt, if it has one."""
    return case.messages[: case.messages[0].role == "system"]


def variables_of(case: Case, task: Task) -> Mapping[str, Any]:
    """Return a row's cells, with its `system` and its `prompt` where no column gives them."""
    cells = dict(case.cells)
    is_conversation = own_system(case) or find_column("messages", cells)
    if is_conversation and find_column("system", cells) is None:
        cells["system"] = "".join(message.text for message in own_system(case))
    if not task.prompt:
        cells[find_column("prompt", cells) or "prompt"] = case.prompt
    return cells


class Filler:
    """Gives each row what its variants send. A row that will not do raises `DataError`."""

    def __init__(self, lineup: Lineup, task: Task) -> None:
        self._task = task
        texts = [*dict.fromkeys(texts_of(lineup))]
        self._templates = {
            key_of(kind, text): RowTemplate(f"the {kind}", text, _AS_TEXT)
            for kind, text in texts
            if is_template(text) or (kind == "prompt" and text)
        }
        self._edited = [each.old for pane in lineup.panes for each in pane.edits.replaced]
        # "Reply as {answer}" shows a format where that column is what the task expects.
        used = variable_name(f"{task.prompt} {task.expect} {task.expect_index} {task.target}")
        self._single_braced = {
            name: kind
            for kind, text in texts
            if not is_template(text)
            for name in _IN_SINGLE_BRACES.findall(text)
            if f"_{variable_name(name)}_" not in f"_{used}_"
        }

    def fill(self, case: Case) -> Case:
        for name, kind in self._single_braced.items():
            if find_column(name, case.cells) is not None:
                raise DataError(
                    f"the {kind} has {{{name}}}, which is not filled in. Write that column as "
                    f"{{{{ {name} }}}}. {_AS_TEXT}"
                )
        if absent := next((old for old in self._edited if old not in case.messages[:-1]), None):
            raise DataError(
                f'a pane changes the message "{excerpt(absent.text, 40)}", which this row lacks. '
                "Undo that change in the pane, or make it in the file"
            )
        variables = variables_of(case, self._task) if self._templates else {}
        texts = {key: template.render(variables) for key, template in self._templates.items()}
        return replace(case, filled=texts) if texts else case
