"""Making a set: guessing its task from its columns, making rows of replies, and adding rows."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from playground.checks.expected_calls import format_calls
from playground.config.files import encoding_of
from playground.core.errors import UsageError, reason
from playground.core.events import FinishReason, Status, Token
from playground.core.reply import Reply
from playground.core.request import Mode
from playground.core.tools import named_tool
from playground.importers.data import DataFile
from playground.importers.data.columns import (
    PROMPT_COLUMNS,
    DataError,
    find_column,
    header_merit,
    variable_name,
)
from playground.importers.data.delimited import SAMPLED_LINES, find_dialect, read_records
from playground.importers.data.promptfoo import is_assertion_column
from playground.importers.data.reading import TABLE_ENDINGS, located, read_lines, read_rows
from playground.providers.thinking import ThinkSplitter
from playground.reports.formats import is_formula
from playground.runs.eval.prompts import PromptReader
from playground.runs.eval.record import Task
from playground.runs.eval.templates import RowTemplate, cell_text, escaped, is_template
from playground.wire.chat_messages import chat_message, chat_tool, response_format

Cells = Mapping[str, Any]
_SAMPLED_ROWS, _MOST_LABELS = 200, 30
_EXPECTED = ("expected", "expect", "answer", "label", "gold", "target", "category", "class")
_LINES_OF_JSON = (".jsonl", ".ndjson")
EXPECTED = "expected"


def sample_rows(data: DataFile) -> list[Cells]:
    try:
        with closing(read_rows(data, [], [])) as rows:
            return [row.cells for row in islice(rows, _SAMPLED_ROWS)]
    except DataError as error:
        raise UsageError(located(error, data, error.line)) from None


def column_names(sample: Sequence[Cells]) -> list[str]:
    return [*dict.fromkeys(filter(None, (variable_name(name) for row in sample for name in row)))]


def prompt_column(sample: Sequence[Cells]) -> str:
    """Return the column named for the prompt, or else the one with the most text."""
    names = [name for name in column_names(sample) if not name.startswith("__")] or ["prompt"]
    named = (name for name in PROMPT_COLUMNS if name in names)
    return next(named, None) or max(names, key=lambda name: len("".join(_values(sample, name))))


def guess_task(sample: Sequence[Cells]) -> Task:
    names, prompt = column_names(sample), prompt_column(sample)
    others = [name for name in names if name != prompt and not name.startswith("__")]
    recurring = (name for name in others if labels_in(sample, _placeholder(name)))
    expected = next((name for name in _EXPECTED if name in others), None) or next(recurring, "")
    if f"{expected}_name" in others:  # a class label is a number, and a reply gives its name
        expected += "_name"
    needs_template = prompt not in ("prompt", "messages")
    has_answers = has_targets = False
    if needs_template:
        with suppress(DataError):
            read = PromptReader(None, Mode.CHAT, {expected} - {"choices"}).read(sample[0])
            needs_template, has_answers, has_targets = (
                False,
                bool(read.reference),
                bool(read.targets),
            )
    has_checks = has_targets or "checks" in others or any(map(is_assertion_column, names))
    has_answers |= has_checks
    return Task(
        prompt=_placeholder(prompt) if needs_template else "",
        expect=_placeholder(expected) if expected and not has_answers else "",
        rows_have_checks=has_checks,
    )


def labels_in(sample: Sequence[Cells], template: str) -> tuple[str, ...]:
    """Return the distinct texts that a template gives for the rows, if they are few and recur."""
    with suppress(DataError, UsageError):
        filled = map(RowTemplate("", template).render, sample)
        labels = tuple(dict.fromkeys(filter(None, map(str.strip, filled))))
        return labels if 2 <= len(labels) <= min(_MOST_LABELS, len(sample) // 2) else ()
    return ()


def _placeholder(name: str) -> str:
    return f"{{{{ {name} }}}}"


def _values(sample: Sequence[Cells], name: str) -> list[str]:
    try:
        return [cell_text(row.get(find_column(name, row) or "")) for row in sample]
    except DataError:  # two columns share the name, which the run will say
        return [""] * len(sample)


def check_appendable(path: Path) -> None:
    if path.suffix.lower() not in (*TABLE_ENDINGS, *_LINES_OF_JSON):
        raise UsageError("A row can be added to a CSV, TSV or JSONL file. Save the set as one.")


def append_row(data: DataFile, cells: Mapping[str, Any]) -> None:
    """Add a row at the end, and make the file if there is none. Nothing in it is rewritten."""
    check_appendable(path := Path(data.path))
    try:
        with path.expanduser().open("a+b", buffering=0) as file:
            file.seek(0)
            head = file.read(2**16)
            file.seek(max(0, file.seek(0, io.SEEK_END) - 4))
            tail, codec = file.read(), encoding_of(head, data.encoding).codec_info
            ending = "\r\n" if codec.encode("\r\n")[0] in head else "\n"
            if path.suffix.lower() in _LINES_OF_JSON:
                text = json.dumps(cells, ensure_ascii=False) + ending
            else:
                text = _table_lines(path, data.encoding, cells, ending)
            unended = tail and not tail.endswith(codec.encode("\n")[0])
            _write_whole(file, codec.encode(ending + text if unended else text)[0])
    except UnicodeEncodeError:
        raise UsageError(f"The encoding of {path} lacks a character of this row.") from None
    except (OSError, RuntimeError, DataError) as error:
        raise UsageError(f"Cannot add to {path}: {reason(error)}.") from None


def _write_whole(file: io.FileIO, row: bytes) -> None:
    """Append a whole row or nothing, since half a row on a full disk would corrupt the file."""
    end = file.seek(0, io.SEEK_END)
    try:
        while row:
            row = row[file.write(row) :]
    except OSError:
        file.truncate(end)
        raise


def _table_lines(path: Path, encoding: str, cells: Mapping[str, Any], ending: str) -> str:
    texts = {name: cell_text(value) for name, value in cells.items()}
    if risky := next((name for name, text in texts.items() if _would_run(text)), None):
        raise UsageError(
            f'A spreadsheet would run the "{risky}" as a formula. Begin it in another way, or keep '
            "the set as JSONL."
        )
    with path.expanduser().open("rb") as file:
        sample = list(islice(read_lines(file, encoding), SAMPLED_LINES))
    wanted, output = [(name,) for name in cells], io.StringIO()
    if any(map(str.strip, sample)):
        dialect = find_dialect(sample, wanted)
        header = max(read_records(sample, dialect, False), key=lambda r: header_merit(r, wanted))
        separator, rows = dialect.separator, [[texts.get(name, "") for name in header.values]]
    else:
        separator, rows = (
            "," if path.suffix.lower() == ".csv" else "\t",
            [[*texts], [*texts.values()]],
        )
    for row in rows:
        # The writer quotes a cell for a line break only if its own line ending has that character.
        csv.writer(output, delimiter=separator).writerow(row)
        output.seek(output.tell() - 2)
        output.write(ending)
        output.truncate()
    return output.getvalue()


def _would_run(text: str) -> bool:
    return is_formula(text) and not re.fullmatch(r"[-+]?[\d.,]+", text)


def can_be_row(reply: Reply) -> bool:
    """Return whether a request generated a reply, and had more than a system prompt."""
    request = reply.request
    if request.mode is Mode.COMPLETION:
        return not reply.is_score and bool(request.messages[-1].text.strip())
    return not reply.is_score and any(message.role != "system" for message in request.messages)


def row_of(reply: Reply) -> dict[str, Any]:
    """Return a row that repeats a request, and expects its reply's text or tool calls."""
    request, calls = reply.request, reply.tool_calls
    row: dict[str, Any] = {"prompt": request.messages[-1].text}
    if request.mode is Mode.CHAT:
        row = {"messages": [*map(chat_message, request.messages)]}
    if request.tools:
        row["tools"] = [*map(chat_tool, request.tools)]
    if name := named_tool(request.tool_choice):
        row["tool_choice"] = {"type": "function", "function": {"name": name}}
    elif request.tool_choice:
        row["tool_choice"] = request.tool_choice
    if request.schema:
        row["response_format"] = response_format(request.schema)
    answer = format_calls(calls) or _answer_of(reply)
    if answer.lstrip().startswith("["):  # or a row would accept any one item of this list
        answer = json.dumps([answer], ensure_ascii=False)
    # A fragment is no answer to expect, unless the call's own limit would cut it there again.
    is_cut = reply.finish_reason is FinishReason.CONTENT_FILTER or (
        reply.finish_reason is FinishReason.LENGTH and (calls or "max_tokens" not in request.params)
    )
    return row | {EXPECTED: answer if reply.status is Status.COMPLETED and not is_cut else ""}


def _answer_of(reply: Reply) -> str:
    """Return a reply's text without reasoning. A served call's text still includes it."""
    may_open = reply.request.mode is Mode.CHAT and not reply.has_reasoning
    splitter = ThinkSplitter(may_open, hidden_template=True)
    events = [*splitter.push(Token(reply.text)), *splitter.flush()]
    return "".join(event.text for event in events if isinstance(event, Token))


def flags_for(replies: Sequence[Reply]) -> tuple[list[str], list[str]]:
    """Return the `eval` flags that reproduce these requests, and the settings that have no flag."""
    flags, missing, settings = list[str](), list[str](), [*map(_settings, replies)]
    for name in dict.fromkeys(name for each in settings for name in each):
        values, *others = {each.get(name, ()) for each in settings}
        if values and not others and all(map(str.isprintable, values)):
            flags += (f"--{name}={value}" for value in values)
        else:
            missing.append(name)
    return flags, missing


def _settings(reply: Reply) -> dict[str, tuple[str, ...]]:
    """Return a request's settings that a row cannot hold, with the values that flags take."""
    request, settings = reply.request, dict[str, tuple[str, ...]]()
    for name, value in request.params.items():
        if name != "top_n":
            values = value if isinstance(value, tuple) else (str(value),)
            settings[name.replace("_", "-")] = () if isinstance(value, Mapping) else values
    if request.mode is Mode.COMPLETION:
        settings["mode"] = (request.mode.value,)
    if request.prefill:
        settings["prefill"] = (
            escaped(request.prefill) if is_template(request.prefill) else request.prefill,
        )
    return settings
