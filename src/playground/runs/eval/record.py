"""The records of a prompt set: its task, its rows and their results.

History stores these as they are: add fields with defaults, and change none.
"""

from typing import Any, NamedTuple

from msgspec import Struct

from playground.checks import Check, Match, NoVerdict, Opinion, Verdict
from playground.core.errors import ErrorKind
from playground.core.messages import Message
from playground.core.tools import OutputSchema, Tool
from playground.importers.data import DataFile


class Task(Struct, frozen=True, omit_defaults=True):
    """How a row becomes a prompt, and how the answer is judged. Fields are named like the flags."""

    prompt: str = ""
    """A template, or nothing for the column `prompt` or `messages`."""
    expect: str = ""
    expect_index: str = ""
    check: Match | None = None
    """The first of its checks that has no text of its own, and so takes the expected answer."""
    exact: bool = False
    """Whether texts are compared as written, including their case and formatting."""
    choice: tuple[str, ...] = ()
    choices: str = ""
    """The column that lists each row's choices."""
    target: str = ""
    repeat: int = 1
    checks: tuple[str, ...] = ()
    """All of its checks as they were written, unless `check` is the only one."""
    judge: str = ""
    judge_labels: tuple[str, ...] = ()
    """For each of the judge's questions, the column that has the right answer."""
    labelled_reply: str = ""
    """The column of the replies that those labels are about."""
    rows_have_checks: bool = False
    """Whether some rows bring checks or answers of their own."""
    image_column: str = ""
    skip_media: tuple[str, ...] = ()
    """The columns whose images or other media are knowingly not sent."""

    @property
    def written_checks(self) -> tuple[str, ...]:
        return self.checks or ((self.check.value,) if self.check else ())

    @property
    def ranks(self) -> bool:
        return bool(self.choice or self.choices)

    @property
    def scores(self) -> bool:
        """Whether the model scores given texts, and writes none."""
        return self.ranks or bool(self.target)

    @property
    def judges(self) -> bool:
        is_checked = self.written_checks or self.rows_have_checks
        return bool(self.expect or self.expect_index or self.target or is_checked)


class Case(Struct, frozen=True, omit_defaults=True):
    """One row, with its templates filled in."""

    line: int
    cells: dict[str, Any]
    messages: tuple[Message, ...]
    expected: str | None = None
    choices: tuple[str, ...] = ()
    expected_index: int | None = None
    target: str = ""
    tools: tuple[Tool, ...] = ()
    gist: str = ""
    """An excerpt of the cell that distinguishes this row's prompt, for the grid."""
    accepted: tuple[str, ...] = ()
    """The answers of which any is right, where `expected` lists several."""
    filled: dict[str, str] = {}
    """The variants' own templates, such as a system prompt, as this row fills them in."""
    tool_choice: str = ""
    schema: OutputSchema | None = None
    checks: tuple[Check, ...] = ()
    """All that a written reply must pass. A row of an earlier release has only `expected`."""
    judge_labels: tuple[bool | None, ...] = ()
    """The right answer to each of the judge's questions, where a column gives one."""
    labelled_reply: str = ""

    @property
    def prompt(self) -> str:
        return self.messages[-1].text

    @property
    def answers(self) -> tuple[str, ...]:
        """Every answer that is right."""
        return self.accepted or (() if self.expected is None else (self.expected,))


class Cell(NamedTuple):
    """One request of a set, or with choices, one for each. All three count from 0."""

    row: int
    variant: int
    repeat: int = 0


class Failure(Struct, frozen=True):
    kind: ErrorKind
    message: str


class Labelled(Struct, frozen=True):
    """The judge's answer to a question whose right answer is known."""

    check: str
    label: bool
    opinion: Opinion


class Result(Struct, frozen=True, omit_defaults=True):
    """The result of one cell, without its tokens. An unknown figure is None."""

    answer: str = ""
    error: Failure | None = None
    correct: bool | None = None
    correct_norm: bool | None = None
    """Whether the best choice by logprob per character is the expected one."""
    logprob: float | None = None
    confidence: float | None = None
    """The best choice's share, the target's probability, or that of a reply's least sure token."""
    logprobs: tuple[float, ...] = ()
    """The logprob of each choice."""
    labels: tuple[int, int] | None = None
    """The places in the set's labels of what was expected and of the answer, which may be -1."""
    cut_off: bool = False
    seconds: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    dollars: float | None = None
    notices: tuple[str, ...] = ()
    no_verdict: NoVerdict | None = None
    expects_nothing: bool = False
    """Whether a request that failed would not have been judged in any case."""
    target_tokens: int | None = None
    notice_codes: tuple[str, ...] = ()
    checks: tuple[Verdict, ...] = ()
    labelled: tuple[Labelled, ...] = ()
    unchecked: bool = False
    """Whether the reply is kept, and only its checks are still to be done."""
    request_failed: bool = False
    """Whether the request failed, and an `error` check gave that failure a verdict."""
    reused: bool = False
    judge_dollars: float | None = None


class SetOutline(Struct, frozen=True, omit_defaults=True):
    """All of a set's run but its rows and its results."""

    lineup: dict[str, Any]
    task: Task
    data: DataFile
    rows: int
    digest: str
    """A hash of the rows' cells."""
    labels: tuple[str, ...] = ()
    """The few answers that the rows expect, or nothing if they do not recur."""
    notices: tuple[str, ...] = ()
    baseline: int | None = None
    """The run that this one is compared with, row by row."""
    fail_under: float | None = None
    """The accuracy that it was to reach, which holds when it is resumed."""
    identities: dict[str, dict[str, str]] = {}
    """For each model, what its name stood for when it answered: its address, weights and so on."""
    fail_on_regression: bool = False
    baseline_file: str = ""
    """The name of the report that this run is compared with, if that is not a run in history."""
    before: bytes = b""
    """What the baseline scored on each of these rows, as `baseline.pack_scores` writes it."""
    names_before: dict[int, str] = {}
    """The name of the baseline's variant with which each of these is compared."""
    doubtful: tuple[int, ...] = ()
    """The variants for which a new row may be one of the baseline's right rows, reworded."""
    checks: tuple[str, ...] = ()
    """The checks that have a pass rate of their own. Others are counted by their kind."""
    marks: dict[int, bool] = {}
    """The user's answers to some of the judge's questions, by their keys."""
    code_folder: str = ""
    """Where the paths of its Python checks started. It only saves the user from typing that."""
    tracebacks: dict[str, str] = {}
    """The first traceback of each Python check that has raised."""
