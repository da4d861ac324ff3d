"""Telling from a row's columns which tool's format it is in, and reading what it asks."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from playground.importers.data import alpaca, inspect_ai
from playground.importers.data.cells import as_list, filled_cell
from playground.importers.data.columns import (
    CONVERSATION_COLUMNS,
    EMPTY_PROMPT,
    PROMPT_COLUMNS,
    DataError,
    no_column,
    variable_name,
)
from playground.importers.data.promptfoo import is_assertion_column
from playground.wire.json_text import as_text

_ANSWERS = {*inspect_ai.TARGETS, *alpaca.OUTPUTS}
_KNOWN = {"id", "metadata", "system", "system_prompt", "tools", "tool_choice", "response_format"}
_OFTEN_IN_THE_PROMPT = {"context", "passage", "question", "options", "choices", "target_scores"}
_SANDBOX = ("sandbox", "files", "setup")
_MEDIA_TAG = re.compile(r"<(image|video|audio)>")


class Sample(NamedTuple):
    messages: list[Any]
    """They are in any format that `conversations.chat_messages` reads."""
    targets: tuple[str, ...] = ()


def prompt_column(cells: Mapping[str, Any]) -> str:
    """Return the first of `PROMPT_COLUMNS` that a row has, or nothing."""
    names = {*map(variable_name, cells)}
    return next((name for name in PROMPT_COLUMNS if name in names), "")


def read_sample(cells: Mapping[str, Any], used: Collection[str]) -> Sample:
    """Read a row of ShareGPT, Alpaca, Inspect or OpenAI evals. Templates use the columns `used`."""
    if not (column := prompt_column(cells)):
        raise DataError(no_column("prompt", cells))
    if column in CONVERSATION_COLUMNS:
        if (turns := filled_cell(cells, column)) is None:
            raise DataError(EMPTY_PROMPT)
        return Sample(as_list(turns, column))
    if column == "instruction":
        _check_whole(cells, column, {*used, *alpaca.INPUTS, "history"})
        return Sample(alpaca.read_turns(cells))
    return _read_input(cells, used)


def check_media(cells: Mapping[str, Any], text: str) -> None:
    """Refuse a message with LLaMA-Factory's tag for a file that another column names."""
    for kind in _MEDIA_TAG.findall(text):
        if filled_cell(cells, f"{kind}s", kind) is not None:
            raise DataError(
                f"its <{kind}> stands for a file, which is not read. Name a column of images with "
                "--image-column, or remove the row"
            )


def _read_input(cells: Mapping[str, Any], used: Collection[str]) -> Sample:
    if name := next((name for name in _SANDBOX if filled_cell(cells, name) is not None), None):
        raise DataError(
            f'its "{name}" is for a sandbox, and playground runs none. To send the input alone, '
            "remove that column"
        )
    messages, targets = inspect_ai.read_input(cells), inspect_ai.read_targets(cells)
    has_targets = not {*map(variable_name, cells)}.isdisjoint(inspect_ai.TARGETS)
    is_text = messages == [{"role": "user", "content": as_text(filled_cell(cells, "input"))}]
    if is_text or not (has_targets or filled_cell(cells, "choices") is None):
        _check_whole(cells, "input", {*used, "choices"} if has_targets else used)
    if (choices := inspect_ai.read_choices(cells)) and "choices" in used:
        targets = inspect_ai.chosen(choices, targets)
    elif choices:
        messages = inspect_ai.with_choices(messages, choices, targets)
    if targets and isinstance(messages[-1], dict) and messages[-1].get("role") == "assistant":
        raise DataError(
            "its input ends with the assistant's message, which leaves nothing to answer. Remove "
            "that message, and give its text with --prefill if the reply is to continue it"
        )
    if not has_targets and (output := filled_cell(cells, *alpaca.OUTPUTS)) is not None:
        messages.append({"role": "assistant", "content": as_text(output)})
    return Sample(messages, targets)


def _check_whole(cells: Mapping[str, Any], column: str, used: Collection[str]) -> None:
    """Refuse a row whose prompt may be spread over other columns, as a template's variables are.

    A row with a column of answers is in a named format, so most of its other columns are notes.
    """
    names = {variable_name(name): name for name in cells}
    is_named_format = not (_ANSWERS.isdisjoint(names) or any(map(is_assertion_column, cells)))
    for name in names:
        if name == column or name in used or name in _KNOWN or name.startswith("__"):
            continue
        is_suspect = name in _OFTEN_IN_THE_PROMPT or not is_named_format
        if name and is_suspect and filled_cell(cells, names[name]) is not None:
            raise DataError(
                f'"{column}" may not be the whole prompt, since there is also the column "{name}". '
                f"Give a template, as in --prompt '{{{{ {column} }}}}'"
            )
