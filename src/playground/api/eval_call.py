"""From the arguments of `Client.eval` to a run that has ended."""

import asyncio
import json
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import msgspec

from playground.api.eval_options import Data, EvalOptions
from playground.api.evaluation import Evaluation
from playground.api.options import read_mode, read_params, read_system, with_tools
from playground.api.runner import Runner
from playground.config.presets import lineups_of
from playground.config.settings import Config
from playground.core.comparison import Lineup, PaneSetup
from playground.core.errors import ErrorKind, UsageError
from playground.core.limits import MOST_PANES
from playground.core.params import Value
from playground.core.request import BaseRequest, ModelRef
from playground.core.sweep import Sweep
from playground.importers.data import DataFile
from playground.importers.data.python_rows import GivenRows
from playground.runs.eval.preflight import start_run
from playground.runs.eval.record import Task
from playground.runs.eval.resuming import check_unchanged
from playground.runs.eval.runner import GivenUpError, SetRunner
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.spool import RowSource, Spool
from playground.runs.eval.tasks import check_jobs, check_threshold

Settings = TypeVar("Settings", bound=msgspec.Struct)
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
        task = _with(resumed.outline.task if resumed else Task(), given)
        file = _with(resumed.outline.data if resumed else DataFile(), given)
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
    name, sweeps = options.get("lineup"), options.get("sweep") or ()
    base = lineups_of(config).load(name) if name else resumed.lineup if resumed else Lineup()
    panes = [pane for pane in base.panes if pane.enabled and (name or not models)]
    panes += (PaneSetup(model, label=options.get("label") or "") for model in models)
    if isinstance(sweeps, Mapping):
        sweeps = [
            f"{name}={json.dumps(values, default=_as_json)}" for name, values in sweeps.items()
        ]
    taken = {name.removesuffix("_file") for name, value in options.items() if value is not None}
    for sweep in map(Sweep.parse, [sweeps] if isinstance(sweeps, str) else sweeps):
        if sweep.name in taken:
            raise UsageError(
                f"{sweep.name} is set twice, and the sweep would replace the other value. Give all "
                "of its values in one sweep."
            )
        taken.add(sweep.name)
        panes = [each for pane in panes for each in sweep.variations(pane)]
        if len(panes) > MOST_PANES:
            break
    if not 1 <= len(panes) <= MOST_PANES:
        raise UsageError(f'Name 1 to {MOST_PANES} variants, such as ["demo:bigram"].')
    request = BaseRequest(
        "", (), tools=base.tools, tool_choice=base.tool_choice, schema=base.schema
    )
    request, _ = with_tools(request, options)
    params = cast(Mapping[str, Value], read_params(options, config))
    system, prefill = read_system(options), options.get("prefill")
    return replace(
        base,
        panes=panes,
        params=params if options.get("preset") else {**base.params, **params},
        mode=read_mode(options, base.mode),
        system=base.system if system is None else system,
        prefill=base.prefill if prefill is None else prefill,
        truncate=base.truncate if options.get("truncate") is None else bool(options["truncate"]),
        tools=request.tools,
        tool_choice=request.tool_choice,
        schema=request.schema,
    )


def _with(settings: Settings, options: Mapping[str, object]) -> Settings:
    """Return settings with each option that is given and is named like a field."""
    given = {n: options[n] for n in settings.__struct_fields__ if options.get(n) is not None}
    try:
        return msgspec.convert(msgspec.structs.asdict(settings) | given, type(settings))
    except msgspec.ValidationError as error:
        raise UsageError(f"An option of eval is wrong: {str(error).replace('$.', '')}.") from None


def _row_source(data: Any) -> RowSource:
    if isinstance(data, Mapping):
        raise TypeError("The rows are a list, with a mapping of columns for each.")
    return GivenRows(data)


def _as_json(values: Any) -> object:
    """Return a range, or NumPy's array or number, as JSON holds it."""
    return values.tolist() if hasattr(values, "tolist") else list(values)
