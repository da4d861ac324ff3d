"""`loss` as a job: which tokens of a training file are trained on, and which rows are bad."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from playground.config.files import read_prompt
from playground.config.values import is_jinja
from playground.core.errors import ModelError, UsageError
from playground.core.events import Status
from playground.core.limits import MOST_PANES, MOST_ROWS
from playground.core.text import one_line
from playground.core.training import Recipe, TrainOn
from playground.importers.data import DataFile
from playground.importers.data.python_rows import GivenRows
from playground.importers.data.reading import READERS, read_rows
from playground.reports.quantities import format_count
from playground.reports.tables import tables_view
from playground.runs.job import Input, Job, Option, Progress
from playground.runs.loss.examples import Examples
from playground.runs.loss.filters import check_target, digest_of, select, write_rows
from playground.runs.loss.record import Loss, Variant
from playground.runs.loss.report import LossReport
from playground.runs.loss.store import save_loss
from playground.runs.loss.wording import format_problems, sentences_of, tables_of
from playground.runs.loss.work import LossMeter
from playground.runs.options import read_text


class LossJob(Job):
    INPUT, TAKES_SETTINGS, OPEN_HINT = Input.ROWS, False, "To see each row's tokens"
    DESCRIPTION = (
        "Render each row of a training file as training does, measure its loss, and name what is\n"
        "wrong with the file. With a second model, show what that one learnt and forgot."
    )
    EPILOG = (
        "examples:\n"
        "  playground loss -m transformers:./base -m transformers:./lora train.jsonl\n"
        "  playground loss -m transformers:./base train.jsonl --write clean.jsonl --where "
        "'loss<4'\n\n"
        "filters: clean, problems, a problem's name, learnt, forgot, loss<N, loss>N, worst:N, "
        "not:FILTER\n\n"
        "exit status: 0 all measured, 1 a model failed, 2 bad usage or data, 130 interrupted"
    )
    OPTIONS = (
        Option("train_on", "default: assistant", choices=[each.value for each in TrainOn]),
        Option("max_length", "keep only the first tokens of a row, as the trainer does", "N", int),
        Option("template", "a chat template to use in place of the model's own", "FILE"),
        Option("system", "for each conversation that has no system prompt", "TEXT"),
        Option("prompt", "the user's message, for a file with other columns", "TEMPLATE"),
        Option("expect", "the assistant's answer to --prompt", "TEMPLATE"),
        Option("write", "copy the rows that pass --where to this new file", "FILE"),
        Option("where", "default: clean; repeatable", "FILTER", repeatable=True),
        Option("limit", "only the first rows", "N", int),
        Option("data_format", "default: by the file's ending", choices=[*READERS]),
        Option("encoding", "of a file that is not UTF-8, such as windows-1252", "NAME"),
        Option("sheet", "of a workbook", "NAME"),
    )

    @classmethod
    def check_flags(cls, flags: dict[str, Any]) -> None:
        super().check_flags(flags)
        if not flags["path"]:
            raise UsageError("Name the training file")

    def prepare(self) -> None:
        options, panes = self.spec.options, self.spec.panes
        if not 1 <= len(panes) <= MOST_PANES:
            raise UsageError(f"loss takes 1 to {MOST_PANES} models.")
        if self.sequential and len(panes) > 1:
            raise UsageError("The models read each row in step, so loss cannot be sequential.")
        for name in ("limit", "max_length"):
            if (value := options.get(name)) is not None and (type(value) is not int or value < 1):
                raise UsageError(f"--{name.replace('_', '-')} takes a whole number, from 1.")
        texts = {
            name: read_text(name, options.get(name) or "")
            for name in ("prompt", "expect", "system")
        }
        reading = {name: options.get(name) or "" for name in ("encoding", "sheet", "data_format")}
        data = DataFile(self.input_path, limit=options.get("limit"), **reading)
        recipe = Recipe(
            TrainOn(options.get("train_on") or TrainOn.ASSISTANT),
            options.get("max_length"),
            self._template(),
        )
        variants = [Variant(str(pane.model), pane.label) for pane in panes]
        self.loss = loss = Loss(
            variants, data, train_on=recipe.train_on, max_length=recipe.max_length
        )
        most = None if data.limit else MOST_ROWS
        source = (
            partial(read_rows, data, most=most)
            if self.spec.rows is None
            else GivenRows(self.spec.rows)
        )
        examples = Examples(source, data, **texts)
        loss.total, loss.columns, loss.notices = len(examples), examples.columns, examples.notices
        loss.name, loss.digest = self.spec.name, digest_of(data.path)
        self._check_writing()
        self.meter = LossMeter(self.context.client, loss, examples, recipe)
        self._written = ""

    async def work(self) -> None:
        try:
            await self.meter.measure()
        except ModelError as error:
            self.error, self.loss.status, self.loss.error = error, Status.FAILED, error.message
            return
        if path := self.spec.options.get("write"):
            rows = select(self.loss, self._filters)
            try:
                await asyncio.to_thread(write_rows, self.loss, [*rows], Path(path), self._replaces)
                self._written = (
                    f"{len(rows):,} of {format_count(self.loss.count, 'row')} were copied to "
                    f"{path}."
                )
            except UsageError as error:
                self.error = error

    async def save(self) -> None:
        if self.has_results:
            await self.add_entry(
                partial(save_loss, self.meter.run, " ".join(format_problems(self.loss)))
            )

    @property
    def progress(self) -> Progress:
        done, total = self.loss.count, self.loss.total
        return Progress(
            done / total, self.meter.activity or f"{done:,} of {format_count(total, 'row')}"
        )

    @property
    def has_results(self) -> bool:
        return self.loss.count > 0

    def report(self) -> LossReport:
        return LossReport(self.meter.run, self.number)

    def view(self) -> Iterator[RenderableType]:
        if self.has_results:
            yield from (Text(one_line(each)) for each in sentences_of(self.loss))
            yield tables_view(tables_of(self.meter.run))

    def findings(self, with_view: bool) -> Iterator[str]:
        yield from (*super().findings(with_view), *self.loss.notices)

    def next_step(self, reports: Sequence[Path]) -> str:
        return self._written

    @property
    def _filters(self) -> Sequence[str]:
        given = self.spec.options.get("where") or ["clean"]
        return [given] if isinstance(given, str) else given

    @property
    def _replaces(self) -> bool:
        return bool(self.spec.options.get("force", True))

    def _check_writing(self) -> None:
        if path := self.spec.options.get("write"):
            select(self.loss, self._filters)
            check_target(self.loss, Path(path), self._replaces)
        elif self.spec.options.get("where"):
            raise UsageError("--where chooses the rows that --write copies. Add --write FILE.")

    def _template(self) -> str:
        if not (path := self.spec.options.get("template")):
            return ""
        if not is_jinja(source := read_prompt(Path(path))):
            raise UsageError(f"{path} is not a Jinja chat template.")
        return source


JOB = LossJob
