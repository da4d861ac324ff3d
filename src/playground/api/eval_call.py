"""From the arguments of `Client.eval` to a run that has ended."""

import asyncio
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

from playground.api.eval_options import Data, EvalOptions
from playground.api.evaluation import Evaluation
from playground.api.runner import Runner
from playground.config.loading import Config
from playground.core.comparison import Lineup, PaneSetup
from playground.core.errors import ErrorKind, UsageError
from playground.core.limits import MOST_PANES
from playground.core.request import ModelRef
from playground.importers.data import DataFile
from playground.importers.data.python_rows import GivenRows
from playground.runs.eval.cases import check_jobs, check_threshold, task_for
from playground.runs.eval.preflight import check_unchanged, start_run
from playground.runs.eval.runner import GivenUpError, SetRunner
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.spool import RowSource, Spool
from playground.runs.options import OptionReader, base_lineup, with_options

_REFUSED_KEY = (ErrorKind.AUTH, ErrorKind.PERMISSION)


class EvalCall:
    """One run of a set, on the runner's loop. However it ends, what came is kept as `outcome`."""

    def __init__(
        self, runner: Runner, models: Sequence[ModelRef], data: Data | None, options: EvalOptions
    ) -> None:
        self._evaluation: Evaluation | None = None
        self._not_sending = threading.Event()
        self._not_sending.set()
        self._future = runner.submit(partial(self._run, runner, models, data, options))

    @property
    def is_running(self) -> bool:
        return not self._future.done()

    def outcome(self) -> Evaluation | None:
        """Return what came, or None while it runs or if it never began."""
        if self._future.done():  # one that was cancelled takes a moment to keep its last answers
            self._not_sending.wait()
        return self._evaluation

    def wait(self) -> Evaluation:
        try:
            return self._future.result()
        except CancelledError:
            closed = UsageError("The client was closed before this call ended.")
            self._point_to_outcome(closed)
            raise closed from None
        except BaseException as error:
            self._future.cancel()  # after Ctrl+C
            self._point_to_outcome(error)
            raise

    async def result(self) -> Evaluation:
        try:
            return await asyncio.wrap_future(self._future)
        except BaseException as error:
            self._future.cancel()
            await asyncio.to_thread(self._point_to_outcome, error)
            raise

    def _point_to_outcome(self, error: BaseException) -> None:
        vars(error)["evaluation"] = evaluation = self.outcome()
        if evaluation:
            resume = f" Go on with resume={evaluation.id}." if evaluation.id else ""
            error.add_note(f"What came is in the client's last_evaluation.{resume}")

    async def _run(
        self, runner: Runner, models: Sequence[ModelRef], data: Data | None, options: EvalOptions
    ) -> Evaluation:
        """Run the set. What stopped it is raised only if there is no answer to return."""
        for name in ("request", "entry", "image"):
            if options.get(name) is not None:
                raise UsageError(f'eval takes no {name}. Give each row a column "messages".')
        check_jobs(options.get("jobs"))
        run = await _open_run(runner, models, data, options)
        self._not_sending.clear()
        keep = partial(self._keep, run, run.threshold(options.get("fail_under")))
        try:
            await SetRunner(run, runner.client, options.get("jobs")).run()
        except UsageError:  # it could not begin
            self._not_sending.set()
            run.close()
            raise
        except BaseException:
            await asyncio.shield(asyncio.to_thread(keep))
            raise
        evaluation = await asyncio.shield(asyncio.to_thread(keep))
        for halt in run.halts if not run.board.answered else ():
            if not isinstance(halt, GivenUpError) or halt.kind in _REFUSED_KEY:
                raise halt
        return evaluation

    def _keep(self, run: SetRun, threshold: float | None) -> Evaluation:
        try:
            self._evaluation = Evaluation(run, threshold)
            return self._evaluation
        finally:
            self._not_sending.set()


async def _open_run(
    runner: Runner, models: Sequence[ModelRef], data: Data | None, options: EvalOptions
) -> SetRun:
    resume, baseline = options.get("resume"), options.get("baseline")
    if resume is not None and baseline is not None:
        raise UsageError("A resumed run keeps its own baseline, so leave out baseline.")
    earlier = baseline if resume is None else resume
    with ExitStack() as stack:
        old = None if earlier is None else await asyncio.to_thread(SetRun.open, earlier)
        resumed = None if resume is None else old
        if old:
            stack.callback(old.close)
        if data is None and not resumed:
            raise UsageError("There are no rows. Give the path of a file, or a list of them.")
        lineup = _line_up(models, options, runner.config, resumed)
        is_path = isinstance(data, str | os.PathLike)
        given = {**options, "path": os.fspath(cast(str, data)) if is_path else None}
        task = task_for(lineup, given, resumed.outline.task if resumed else None)
        file = with_options(resumed.outline.data if resumed else DataFile(), given)
        if data is not None and not is_path and (file.sheet or file.encoding):
            raise UsageError("sheet and encoding are for a file. Leave them out, or give its path.")
        rows = None if is_path or data is None else _row_source(data)
        check_threshold(options.get("fail_under"), task)
        if resumed:
            await asyncio.to_thread(check_unchanged, resumed, lineup, task, file, rows)
            stack.pop_all()
            return resumed
        spool = await asyncio.to_thread(Spool, task, lineup, file, rows)
        saves = runner.history is not None
        return await start_run(runner.client, lineup, spool, saves, old, options.get("fail_under"))


def _line_up(
    models: Sequence[ModelRef], options: EvalOptions, config: Config, resumed: SetRun | None
) -> Lineup:
    """Return the variants. An option outranks the preset, which outranks the line-up."""
    panes = [PaneSetup(model, label=options.get("label") or "") for model in models]
    base = base_lineup(
        config, options.get("lineup") or None, panes, resumed.lineup if resumed else None
    )
    if not 1 <= len(base.panes) <= MOST_PANES:
        raise UsageError(f'Name 1 to {MOST_PANES} variants, such as ["demo:bigram"].')
    return OptionReader(config, options, for_set=True).lineup(base)


def _row_source(data: Any) -> RowSource:
    if isinstance(data, Mapping):
        raise TypeError("The rows are a list, with a mapping of columns for each.")
    return GivenRows(data)
