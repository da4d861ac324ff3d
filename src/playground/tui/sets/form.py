"""The form that starts a run: its variants, its templates and its way of judging."""

import asyncio
import dataclasses
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from playground.checks import Match
from playground.checks.functions import Functions
from playground.checks.table import JUDGE, KINDS, parse_check
from playground.config.loading import Config
from playground.core.comparison import Lineup, PaneSetup
from playground.core.conversation_edits import ConversationEdits, Examples
from playground.core.errors import UsageError
from playground.core.sweep import Sweep
from playground.core.text import excerpt
from playground.importers.data import DataFile
from playground.importers.data.columns import DataError, Row
from playground.runs.eval.authoring import Cells, column_names, guess_task, labels_in, sample_rows
from playground.runs.eval.cases import check_jobs, with_first_prompt
from playground.runs.eval.document import open_set
from playground.runs.eval.panes import PromptProblem, with_edits
from playground.runs.eval.preflight import start_run
from playground.runs.eval.record import Task
from playground.runs.eval.reports.text import lists_checks
from playground.runs.eval.row_checks import CheckReader, functions_of, with_checks
from playground.runs.eval.runner import DEFAULT_JOBS
from playground.runs.eval.set_run import SetRun, Start, running_part
from playground.runs.eval.spool import Spool
from playground.runs.eval.templates import RowTemplate
from playground.runs.eval.variants import variants_of
from playground.runs.options import OptionReader
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.dialogs.edit import EditDialog
from playground.tui.dialogs.file_chooser import FileChooser
from playground.tui.dialogs.form import Field, Form
from playground.tui.dialogs.sweep import SweepDialog
from playground.tui.errors import logged
from playground.tui.state import AppState

_PROMPT_UNUSED = (
    "Every variant has its own prompt template, so this one would not be sent. Change it back, and "
    "sweep prompt to give them others."
)
_CODE_NOT_NAMED = (
    'The check "python:{}" runs code, and a saved set never starts that by itself. Open Checks '
    "and keep it, or open the set's suite."
)
_CHECKS_HELP = f"One on each line: {', '.join(kind.form for kind in KINDS.values())}, not:CHECK."
_WAYS = {
    Match.EQUALS: Item("The reply equals what is expected"),
    Match.CONTAINS: Item("The reply contains it"),
    Match.REGEX: Item("The reply matches it, as a pattern"),
    Match.NUMBER: Item("The reply gives that number"),
    Match.JSON: Item("The reply is the same JSON, or valid JSON"),
    "checks": Item("Several checks, your own code, or a judge"),
    "choice": Item("Rank the same choices for every row", "by logprob"),
    "choices": Item("Rank the choices in a column", "by logprob"),
    "target": Item("Score a target", "by logprob"),
    "collect": Item("Only collect the replies"),
}


@dataclass
class SetDraft:
    task: Task
    data: DataFile
    sample: Sequence[Cells]
    lineups: dict[str, Lineup]
    """The line-ups to choose from by their names, the chosen one first."""
    baseline: SetRun | None = None
    jobs: int | None = None
    problems: dict[str, list[str]] = field(default_factory=dict)
    """For each line-up, the panes' changes that it cannot include. Any of them blocks the run."""
    code_folder: Path = Path()
    """Where the paths of Python checks start."""
    may_run_code: bool = False
    """Whether the user has named those checks, and not only a saved set."""
    options: dict[str, Any] = field(default_factory=dict)
    """Its thresholds, and the files of any baseline and of replies to reuse, as in a suite."""


class Started(NamedTuple):
    run: SetRun
    functions: Functions
    reused: SetRun | None


class SetForm(Form[Started]):
    def __init__(self, state: AppState, title: str, draft: SetDraft) -> None:
        super().__init__(state, title, "Run")
        self._draft, task = draft, draft.task
        self._first_prompt = task.prompt
        self._way = _way_of(task)
        self._reuses = True

    def fields(self) -> list[Field]:
        draft, task, way = self._draft, self._draft.task, self._way
        source, lineup = next(iter(draft.lineups.items()))
        names = ", ".join(variant.name for variant in variants_of(running_part(lineup)))
        fields = [
            Field("Variants", f"{source} · {lineup.mode} mode", self._next_lineup, f"  {names}"),
            self._template("Prompt", "prompt", "the column prompt, or messages"),
            Field("Judging", _WAYS[way].label, self._choose_way),
        ]
        if way == "choice":
            edit = partial(self.edit, "Choices", "\n".join(task.choice), self._set_choices)
            fields.append(
                Field("Choices", ", ".join(task.choice), partial(edit, "One on each line."))
            )
        elif way in ("choices", "target"):
            fields.append(self._template("Column" if way == "choices" else "Target", way, "unset"))
        elif way == "checks":
            fields += self._check_fields()
        if way not in ("target", "collect"):
            fields.append(self._template("Expected", "expect", "nothing"))
            if way in ("choice", "choices"):
                fields.append(self._template("  Or its index, from 0", "expect_index", "nothing"))
            forgiven = "count" if task.exact else "are forgiven"
            fields.append(
                Field("Case and formatting", forgiven, partial(self._set, exact=not task.exact))
            )
        return [*fields, *self._example_fields(lineup), *self._goal_fields(), *self._run_fields()]

    async def submit(self) -> Started:
        draft, state = self._draft, self.state
        lineup, old = next(iter(draft.lineups.values())), draft.baseline
        check_jobs(draft.jobs)
        for problem in draft.problems.get(next(iter(draft.lineups)), ()):
            if not isinstance(problem, PromptProblem) or draft.task.prompt == self._first_prompt:
                raise UsageError(problem)
        if draft.task.prompt != self._first_prompt and all(p.edits.prompt for p in lineup.panes):
            raise UsageError(_PROMPT_UNUSED)
        options, functions = draft.options, Functions()
        with ExitStack() as files, ExitStack() as unless_it_starts:
            unless_it_starts.callback(functions.close)
            spool = await (old.on_thread if old else asyncio.to_thread)(
                partial(self._spool, lineup)
            )
            files.enter_context(closing(spool))
            if (names := functions_of(spool.task)) and not draft.may_run_code:
                raise UsageError(_CODE_NOT_NAMED.format(names[0]))
            await asyncio.to_thread(functions.load, names, draft.code_folder)
            baseline, reused = old, old if self._reuses else None
            if "baseline" in options:
                opened = await asyncio.to_thread(open_set, options["baseline"])
                baseline = files.enter_context(closing(opened))
            if "reuse" in options and self._reuses:
                opened = await asyncio.to_thread(open_set, options["reuse"])
                reused = unless_it_starts.enter_context(closing(opened))
            goals = options.get("fail_under"), bool(options.get("fail_on_regression"))
            goals = goals if spool.task.judges else (None, False)
            start = Start(
                state.recorder is not None, "", baseline, reused, *goals, functions.folder
            )
            started = Started(
                await start_run(state.workbench.client, spool, start), functions, reused
            )
            unless_it_starts.pop_all()
            return started

    def _spool(self, lineup: Lineup) -> Spool:
        draft, task, way = self._draft, self._draft.task, self._way
        expects, ranks = way not in ("target", "collect"), way in ("choice", "choices")
        if way in ("choice", "choices", "target") and not getattr(task, way):
            raise UsageError("Give what is to be scored, or judge in another way.")
        if way != "checks":
            task = replace(task, judge="", judge_labels=(), labelled_reply="")
            task = with_checks(task, [way] if way in list(Match) else [])
        elif task.judge:
            task = replace(task, judge=str(self.state.workbench.registry.resolve(task.judge)))
        # The examples are read afresh, since their file or the prompt may have changed.
        lineup = with_edits(lineup, partial(_with_examples, {}))
        task = replace(
            task,
            choice=task.choice if way == "choice" else (),
            choices=task.choices.strip() if way == "choices" else "",
            target=task.target if way == "target" else "",
            exact=task.exact and way != "collect",
            expect=task.expect if expects else "",
            expect_index=task.expect_index if ranks else "",
        )
        if draft.baseline and not (draft.data.path and Path(draft.data.path).is_file()):
            return Spool(task, lineup, draft.data, partial(_saved_rows, draft.baseline))
        return Spool(task, lineup, draft.data)

    def _check_fields(self) -> list[Field]:
        task = self._draft.task

        def keep(checks: Sequence[str]) -> None:
            self._draft.task = with_checks(self._draft.task, checks)
            self._draft.may_run_code = True

        def edit() -> None:
            text = "\n".join(task.written_checks)
            about = (
                f"Python files are run from {self._draft.code_folder.absolute()}. {_CHECKS_HELP}"
            )
            self.ask(EditDialog(self.state, "Checks", text, _read_checks, "keep", about), keep)

        own = "the rows' own" if task.rows_have_checks else "none"
        fields = [Field("Checks", " · ".join(task.written_checks) or own, edit)]
        asks = any(parse_check(check).kind == JUDGE for check in task.written_checks)
        if asks or task.judge or not task.written_checks or task.rows_have_checks:
            fields.append(self._word("Judge", "judge", "none", "A model, such as ollama:qwen3:4b."))
        if task.judge:
            labels = "\n".join(task.judge_labels)
            about = "The column of right answers, yes or no, for each of the judge's checks."
            edit_labels = partial(
                self.edit, "Labels", labels, lambda t: self._set(judge_labels=_lines(t)), about
            )
            fields.append(Field("Labels", ", ".join(task.judge_labels) or "none", edit_labels))
        if task.judge_labels:
            about = "The column of the replies that were labelled."
            fields.append(self._word("Labelled reply", "labelled_reply", "unset", about))
        return fields

    def _word(self, title: str, name: str, unset: str, about: str) -> Field:
        text = getattr(self._draft.task, name)
        edit = partial(
            self.edit, title, text, lambda typed: self._set(**{name: typed.strip()}), about
        )
        return Field(title, text or unset, edit)

    def _example_fields(self, lineup: Lineup) -> list[Field]:
        every = [pane.edits.examples for pane in lineup.panes]
        shown = next(filter(None, every), Examples())

        def keep(**fields: Any) -> None:
            change = partial(_with_examples, fields)
            self._draft.lineups = {
                n: with_edits(old, change) for n, old in self._draft.lineups.items()
            }

        about = "The path of a file of solved rows, with the same columns. Leave it empty for none."
        edit = partial(self.edit, "Examples", shown.data, lambda t: keep(data=t.strip()), about)
        is_shared = all(
            each and replace(each, shots=()) == replace(shown, shots=()) for each in every
        )
        name = Path(shown.data).name + ("" if is_shared else ", not the same in every variant")
        if not shown.data:
            title = "Examples: a file of solved rows, with the same columns"
            return [
                Field(
                    "Examples", "none", lambda: self.ask(FileChooser(title), lambda p: keep(data=p))
                )
            ]
        reply = partial(self.edit, "Their reply", shown.reply, lambda text: keep(reply=text))
        return [
            Field("Examples", name, edit),
            self.count_field("  How many", shown.count, "all", lambda count: keep(count=count)),
            self.count_field(
                "  Drawn by seed", shown.seed, "no: the first", lambda n: keep(seed=n)
            ),
            Field("  Their reply", shown.reply or "what each expects", reply),
        ]

    def _goal_fields(self) -> list[Field]:
        options, fields = self._draft.options, []

        def edit() -> None:
            about = "The accuracy that a suite of this set must reach, from 0 to 1."
            text = str(options.get("fail_under") or "")
            dialog = EditDialog(self.state, "Fail under", text, _read_accuracy, "keep", about)
            self.ask(dialog, lambda accuracy: options.update(fail_under=accuracy or None))

        def switch() -> None:
            self._reuses = not self._reuses
            self.refill()

        if self._way != "collect":
            fields.append(
                Field("Fail under", str(options.get("fail_under") or "no threshold"), edit)
            )
        if self._draft.baseline or "reuse" in options:
            how = "are reused for identical requests" if self._reuses else "are asked for again"
            fields.append(Field("Earlier replies", how, switch))
        return fields

    def _run_fields(self) -> list[Field]:
        draft, data = self._draft, self._draft.data
        fields = [
            self.count_field("Rows", data.limit, "all", lambda count: self._set_data(limit=count)),
            self.count_field("Repeats", draft.task.repeat, "1", lambda n: self._set(repeat=n or 1)),
            self.count_field(
                "Requests at once", draft.jobs, str(DEFAULT_JOBS), partial(setattr, draft, "jobs")
            ),
            self._word("Images", "image_column", "none", "The column of each row's image files."),
            self._skipped_media_field(),
            Field("Sweep", "a variant for each value of a setting", self._ask_for_sweep),
        ]
        name = "sheet" if data.path.lower().endswith(".xlsx") else "encoding"
        value: str = getattr(data, name)
        edit = partial(
            self.edit, name.title(), value, lambda text: self._reread(name, text.strip())
        )
        unset = "the one with these columns" if name == "sheet" else "UTF-8, or as the file marks"
        return [*fields, Field(name.title(), value or unset, edit)] if data.path else fields

    def _skipped_media_field(self) -> Field:
        title, names = "Skip media", self._draft.task.skip_media
        about = "The columns whose images or other media are not to be sent, one on each line."
        edit = partial(
            self.edit, title, "\n".join(names), lambda t: self._set(skip_media=_lines(t)), about
        )
        return Field(title, ", ".join(names) or "none", edit)

    def _template(self, title: str, name: str, unset: str) -> Field:
        text, sample, filled = getattr(self._draft.task, name), self._draft.sample, ""
        with suppress(UsageError, DataError, IndexError):  # running it says what is wrong
            filled = "" if name == "choices" else RowTemplate("", text).render(sample[0])
        columns = " ".join(f"{{{{ {column} }}}}" for column in column_names(sample))
        about = excerpt(f"The columns are {columns}" if columns else "", 280)
        edit = partial(self.edit, title, text, lambda typed: self._set(**{name: typed}), about)
        return Field(title, text or unset, edit, filled and f"  row 0: {filled[:400]}")

    def _set(self, **fields: Any) -> None:
        other = {"expect": "expect_index", "expect_index": "expect"}
        fields |= {other[name]: "" for name in other if fields.get(name)}
        self._draft.task = replace(self._draft.task, **fields)
        self.refill()

    def _set_data(self, **fields: Any) -> None:
        self._draft.data = replace(self._draft.data, **fields)

    def _set_choices(self, text: str) -> None:
        self._set(choice=_lines(text))

    def _reread(self, name: str, value: str) -> None:
        async def reread() -> None:
            draft, self.note = self._draft, ""
            try:
                was_unread, draft.sample = (
                    not draft.sample,
                    await asyncio.to_thread(sample_rows, draft.data),
                )
            except UsageError as error:
                self.note = str(error)
            else:
                if was_unread and draft.task == Task():
                    draft.task = guess_task(draft.sample)
                    self._way = _way_of(draft.task)
            self.refill()

        self._set_data(**{name: value})
        self.run_worker(reread(), group="sample", exclusive=True)

    def _ask_for_sweep(self) -> None:
        async def add(sweep: Sweep) -> None:
            draft = self._draft
            source, lineup = next(iter(draft.lineups.items()))
            try:
                swept, notices = await asyncio.to_thread(_swept, self.state.config, lineup, sweep)
            except UsageError as error:
                self.show_error(logged(error))
                return
            name = f"{source}, over {sweep.name}"
            draft.lineups = {name: swept} | {
                n: old for n, old in draft.lineups.items() if n != name
            }
            draft.problems[name] = draft.problems.get(source, [])
            if sweep.name == "prompt":
                draft.task = with_first_prompt(draft.task, swept)
                self._first_prompt = draft.task.prompt
            self.note = " ".join(notices)
            self.refill()

        self.ask(SweepDialog("the variants"), lambda sweep: self.run_worker(add(sweep)))

    def _next_lineup(self) -> None:
        lineups = self._draft.lineups
        first = next(iter(lineups))
        lineups[first] = lineups.pop(first)
        self.refill()

    def _choose_way(self) -> None:
        def chosen(way: str) -> None:
            self._way, task = way, self._draft.task
            if way == "choice" and not task.choice:
                self._set(choice=labels_in(self._draft.sample, task.expect))
            elif (
                way == "choices"
                and not task.choices
                and "choices" in column_names(self._draft.sample)
            ):
                self._set(choices="choices")

        options = [(item, str(way)) for way, item in _WAYS.items()]
        self.ask(Menu("Judging", options, list(_WAYS).index(self._way)), chosen)


def _way_of(task: Task) -> str:
    ways = {"choice": task.choice, "choices": task.choices, "target": task.target}
    checked = (task.check or Match.EQUALS) if task.judges else "collect"
    return next((way for way in ways if ways[way]), "checks" if lists_checks(task) else checked)


def _lines(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split("\n"))))


def _read_checks(text: str) -> tuple[str, ...]:
    CheckReader(with_checks(Task(), checks := _lines(text)))
    return checks


def _read_accuracy(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (accuracy := float(text.strip() or 0)) <= 1:
            return accuracy
    raise UsageError("Type an accuracy from 0 to 1, such as 0.8, or nothing for no threshold.")


def _with_examples(fields: dict[str, Any], edits: ConversationEdits) -> ConversationEdits:
    """Change some settings of a variant's examples, which are then still to be read."""
    examples = replace(edits.examples or Examples(), **fields, shots=())
    return replace(edits, examples=examples if examples.data else None)


def _swept(config: Config, lineup: Lineup, sweep: Sweep) -> tuple[Lineup, Sequence[str]]:
    """Return a line-up with a variant for each value, and any notices about the files it read."""
    reader = OptionReader(config, {"sweep": {sweep.name: sweep.values}}, for_set=True)
    panes: list[PaneSetup] = []
    for pane in lineup.panes:  # variants that differed only in this setting become one
        if (rest := pane.without([sweep.name])) not in panes:
            panes.append(rest)
    return reader.lineup(dataclasses.replace(lineup, panes=panes)), reader.notices


def _saved_rows(run: SetRun, *_: object) -> Generator[Row, None, None]:
    yield from (Row(case.line, case.cells) for case in run.cases())
