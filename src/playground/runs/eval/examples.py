"""Few-shot examples: drawing them from a file, and putting them before a row's messages."""

import hashlib
import heapq
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import structs

from playground.checks import Match
from playground.checks.expected_calls import parse_calls
from playground.core.comparison import Lineup
from playground.core.conversation_edits import ConversationEdits, Examples, Shot
from playground.core.errors import UsageError
from playground.core.limits import LONGEST_PROMPT, MOST_EXAMPLES
from playground.core.messages import ImagePart, Message
from playground.core.request import Mode
from playground.importers.data import DataFile
from playground.importers.data.columns import DataError, Row, variable_name
from playground.importers.data.images import with_images
from playground.importers.data.reading import PIPE, located, read_rows
from playground.runs.eval.cases import CaseMaker, check_plain_text
from playground.runs.eval.record import Case, Task
from playground.runs.eval.row_checks import main_check, with_checks
from playground.runs.eval.templates import Filler, RowTemplate, cell_text, filled, own_system

BETWEEN = "\n\n"
"""What ends each example in completion mode, as in lm-evaluation-harness."""
_MOST_DRAWN = 4 * MOST_EXAMPLES  # with room for repeats, and for rows that have no reply
_NO_REPLY = "Give their replies with --example-reply, or with reply in the suite's examples"


def adding_examples(lineup: Lineup, given: Examples) -> Lineup:
    """Return a line-up with these settings over each variant's own examples."""

    def edits(own: ConversationEdits) -> ConversationEdits:
        return structs.replace(own, examples=(own.examples or Examples()).merge(given))

    if given == Examples():
        return lineup
    return replace(lineup, panes=[replace(p, edits=edits(p.edits)) for p in lineup.panes])


def with_examples(lineup: Lineup, task: Task, rows: DataFile) -> Lineup:
    """Read the examples of each variant that has not got them yet, or raise `UsageError`."""
    read, panes = cache(partial(_read_examples, task, rows)), []
    for pane in lineup.panes:
        settings, examples = lineup.settings_for(pane), pane.edits.examples
        mode = settings.mode or Mode.CHAT
        if examples and not examples.shots:
            wording = _Wording(mode, pane.edits.prompt, settings.prefill or "")
            examples = None if examples.count == 0 else read(examples, wording)
            pane = replace(pane, edits=structs.replace(pane.edits, examples=examples))
            # A completion would go on from its answer to an example of its own.
            goes_on = mode is Mode.COMPLETION and not task.scores and "stop" not in settings.params
            if examples and goes_on and all(BETWEEN not in each.reply for each in examples.shots):
                pane = replace(pane, params={**pane.params, "stop": (BETWEEN,)})
        panes.append(pane)
    return replace(lineup, panes=panes)


def after_examples(
    examples: Examples, own: Sequence[Message], mode: Mode, sent: tuple[Message, ...]
) -> tuple[Message, ...]:
    """Return `sent` after the examples, less any that asks what the row's `own` messages do."""
    asked = _key_of(own)
    shots = [*islice((shot for shot in examples.shots if shot.key != asked), examples.count)]
    if mode is Mode.COMPLETION:
        text = "".join(shot.messages[-1].text + shot.reply + BETWEEN for shot in shots)
        return (Message.of("user", text + sent[-1].text),)
    turns = ((*shot.messages, Message.of("assistant", shot.reply)) for shot in shots)
    return (*chain.from_iterable(turns), *sent)


def _key_of(messages: Sequence[Message]) -> int:
    """Hash what some messages ask, without the case and spacing in which two files may differ."""
    images = (image.url for each in messages for image in each.parts_of(ImagePart))
    text = unicodedata.normalize("NFKC", "\0".join([*(each.text for each in messages), *images]))
    return int.from_bytes(hashlib.sha256("".join(text.casefold().split()).encode()).digest()[:6])


class _Wording(NamedTuple):
    """The settings of a variant that shape its examples."""

    mode: Mode
    prompt: str
    prefill: str


class _ShotMaker:
    """Words an example as the task words a row. An invalid one raises `DataError`."""

    def __init__(self, task: Task, examples: Examples, wording: _Wording) -> None:
        self._task, self._wording = task, wording
        self._reply = RowTemplate("--example-reply", examples.reply)
        own = (
            Task(task.prompt, image_column=task.image_column, skip_media=task.skip_media)
            if examples.reply
            else _expecting(task)
        )
        self._maker = CaseMaker(
            own, wording.mode, [*filter(None, [wording.prompt])], is_example=True
        )
        self._filler = Filler([("prompt", wording.prompt), ("prefill", wording.prefill)], own)
        self.wanted = [*self._maker.wanted, *((name,) for name in self._reply.columns)]
        self.skipped_media = self._maker.skipped_media

    def shot(self, row: Row) -> Shot | None:
        """Return a row as an example, or None if it has no reply."""
        (mode, prompt, prefill), case = self._wording, self._filler.fill(self._maker.case(row))
        if not (reply := self._given(case, row)).strip():
            return None
        *earlier, last = case.messages[len(own_system(case)) :]
        last = last.reworded(filled(case, "prompt", prompt)) if prompt else last
        start = filled(case, "prefill", prefill)
        before = (last.text if mode is Mode.COMPLETION else "") + start
        messages = (*earlier, last)
        return Shot(messages, start + self._gap(before, reply, case) + reply, _key_of(messages))

    def _given(self, case: Case, row: Row) -> str:
        if self._reply.source:
            check_plain_text("--example-reply", self._reply.source, row.cells)
            return self._reply.render(row.cells)
        if parse_calls(reply := next(iter(case.answers), "")) and case.tools:
            raise DataError("its reply is a tool call, and an example's reply is a text. Remove it")
        return reply

    def _gap(self, before: str, reply: str, case: Case) -> str:
        """Return the space between a prompt and its reply, as a scored text would have it."""
        is_spaced = before.endswith(" ") or (before[-1:].isspace() and not self._task.ranks)
        is_closed = case.target or not before or before[-1] in "([{\"'"
        return "" if is_spaced or is_closed or reply[0].isspace() else " "


def _expecting(task: Task) -> Task:
    """Return a task that gives a row's expected answer, and needs no column for anything else."""
    main = main_check(task)
    if main.kind == Match.REGEX:
        raise UsageError(f"The examples' expected answers are patterns. {_NO_REPLY}.")
    bare = structs.replace(task, judge="", judge_labels=(), labelled_reply="")
    return with_checks(bare, [] if task.scores else [main.name])


def _read_examples(task: Task, rows: DataFile, examples: Examples, wording: _Wording) -> Examples:
    count, data = examples.count, DataFile(examples.data, examples.encoding, examples.sheet)
    if data == DataFile(data.path) and Path(data.path).resolve() == Path(rows.path).resolve():
        data = rows
    if data.path in ("", PIPE):
        raise UsageError("The examples need a file. Name it with --examples FILE.")
    if count is not None and not 0 <= count <= MOST_EXAMPLES:
        raise UsageError(f"--example-count takes a count from 0 to {MOST_EXAMPLES:,}.")
    if count is None and examples.seed is not None:
        raise UsageError("A seed draws some of the examples. Say how many, with --example-count.")
    maker, line = _ShotMaker(task, examples, wording), None
    try:
        with closing(read_rows(data, maker.wanted, [])) as read:
            shots: dict[int, Shot] = {}
            drawn = read if examples.seed is None else _shuffled(read, examples.seed)
            for row in with_images(drawn, task.image_column, data, maker.skipped_media):
                line = row.line
                if shot := maker.shot(row):
                    shots.setdefault(shot.key, shot)
                line = None
                if len(shots) > (MOST_EXAMPLES if count is None else count):
                    break
        _check_count([*shots.values()], count)
    except DataError as error:
        raise UsageError(located(error, data, error.line or line)) from None
    path = str(Path(data.path).expanduser().absolute())
    return structs.replace(examples, data=path, shots=tuple(shots.values()))


def _shuffled(rows: Iterator[Row], seed: int) -> list[Row]:
    """Return the first rows of a random order, in which a new row moves none of the others."""

    def rank(row: Row) -> bytes:
        cells = sorted((variable_name(name), cell_text(cell)) for name, cell in row.cells.items())
        return hashlib.sha256(msgspec.json.encode([str(seed), cells])).digest()

    return heapq.nsmallest(_MOST_DRAWN, rows, key=rank)


def _check_count(shots: Sequence[Shot], count: int | None) -> None:
    if not shots:
        raise DataError(f"none of its rows has a reply to show. {_NO_REPLY}")
    if count is None and len(shots) > MOST_EXAMPLES:
        raise DataError(f"it has over {MOST_EXAMPLES:,} examples. Take some, with --example-count")
    if len(shots) < (count or 0):
        raise DataError(
            f"it has {len(shots):,} different examples with a reply, and {count:,} are asked for. "
            "Ask for fewer, or add some"
        )
    size = sum(len(each.text) for shot in shots for each in shot.messages)
    if size + sum(len(shot.reply) for shot in shots) > LONGEST_PROMPT:
        raise DataError(f"its examples have over {LONGEST_PROMPT:,} characters. Take fewer")
