"""Running any registered kind of run for `Client` and `AsyncClient`."""

import asyncio
import os
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from playground.api.models import Model, is_in_memory
from playground.api.options import Options, check_names, to_explain
from playground.api.results import result_of
from playground.api.runner import Runner
from playground.client.abilities import CANNOT_SCORE
from playground.config.files import read_prompt
from playground.core.comparison import PaneSetup, comparison_of
from playground.core.conversation_tree import Turn
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.text import well_formed
from playground.runs import job_class
from playground.runs.job import Context, Input, Job, Spec
from playground.runs.options import check_name

_SHARED_KEYWORDS = {
    Input.TEXT: ["file", "name"],
    Input.ROWS: [*Options.__annotations__, "lineup", "sweep"],
    Input.REPLIES: [*Options.__annotations__, "reply"],
    Input.REQUEST: [*Options.__annotations__],
}


def keywords_of(command: str) -> list[str]:
    job = job_class(command)
    shared = _SHARED_KEYWORDS[job.INPUT] if job.TAKES_SETTINGS else ["name", "device", "dtype"]
    return [*shared, *(option.name for option in job.OPTIONS)]


class Running:
    """One job on the runner's loop. However it ends, what came is kept as `outcome`."""

    def __init__(
        self,
        runner: Runner,
        command: str,
        models: Sequence[Model],
        given: Any,
        options: dict[str, Any],
    ) -> None:
        """`given` is the text, the rows or the prompt, whichever the kind takes."""
        self._runner, self._command, self._kind = runner, command, job_class(command)
        check_names(options, keywords_of(command))
        check_name(options.get("name"), saves=runner.history is not None)
        for option in self._kind.OPTIONS:
            option.check(options.get(option.name))
        if is_in_memory(options.get("judge")):
            options["judge"] = str(runner.resolve(options["judge"], {}))
        label = options.get("label") or ""
        panes = [PaneSetup(runner.resolve(name, options), label=label) for name in models]
        spec = self._with_input(Spec(panes, options), given)
        self._result: Any = None
        self._not_working = threading.Event()
        self._not_working.set()
        self._future = runner.submit(partial(self._run, spec))

    @property
    def is_running(self) -> bool:
        return not self._future.done()

    def outcome(self) -> Any:
        """Return what came, or None while it runs or if it never began."""
        if self._future.done():  # one that was cancelled takes a moment to keep its last results
            self._not_working.wait()
        return self._result

    def wait(self) -> Any:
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

    async def result(self) -> Any:
        try:
            return await asyncio.wrap_future(self._future)
        except BaseException as error:
            self._future.cancel()
            await asyncio.to_thread(self._point_to_outcome, error)
            raise

    def _point_to_outcome(self, error: BaseException) -> None:
        if self._command == "shrink":
            vars(error)["shrunk"] = self.outcome()
        elif self._command == "eval":
            vars(error)["evaluation"] = evaluation = self.outcome()
            if evaluation:
                resume = f" Go on with resume={evaluation.id}." if evaluation.id else ""
                error.add_note(f"What came is in the client's last_evaluation.{resume}")

    def _with_input(self, spec: Spec, given: Any) -> Spec:
        options = spec.options
        if self._kind.INPUT is Input.TEXT:
            if not isinstance(given, str):
                raise TypeError("text must be a text. Give a path as file=.")
            if bool(given) == ((path := options.get("file")) is not None):
                raise UsageError("Give a text to compare on, or else a file.")
            return replace(
                spec, text=well_formed(given) if path is None else read_prompt(Path(path))
            )
        if self._kind.INPUT is Input.ROWS:
            for name in ("request", "entry", "image"):
                if options.get(name) is not None:
                    cure = 'Give each row a column "messages".'
                    raise UsageError(f"{self._command} takes no {name}. {cure}")
            from playground.api.evaluation import set_run_of

            earlier = {n: set_run_of(options[n]) for n in ("reuse", "baseline") if n in options}
            spec = replace(spec, options=(options := {**options, **earlier}))
            if isinstance(given, str | os.PathLike):
                return replace(spec, options={**options, "path": os.fspath(given)})
            return replace(spec, rows=given)
        if len(spec.panes) != 1 and self._kind.INPUT is Input.REPLIES:
            raise UsageError(f"{self._command} takes one model.")
        if not (given or options.get("request") is not None):
            given = self._kind.USUAL_PROMPT or given
        shared = cast(Options, {k: v for k, v in options.items() if k in Options.__annotations__})
        config, text = self._runner.config, options.get("reply")
        replies = [to_explain(pane.model, text, given, shared, config) for pane in spec.panes]
        return replace(spec, comparison=comparison_of([*map(Turn.of, replies)]))

    async def _run(self, spec: Spec) -> Any:
        runner = self._runner
        if self._kind.INPUT is Input.REPLIES:
            await self._finish_reply(spec)
        warn = partial(warnings.warn, category=RuntimeWarning)
        save = partial(runner.history.save, self._command, warn) if runner.history else None
        job: Job = self._kind(spec, Context(runner.client, runner.config, save))
        try:
            await asyncio.to_thread(job.prepare)
        except BaseException:
            job.close()
            raise
        self._not_working.clear()
        try:
            await job.run()
        finally:
            await asyncio.shield(self._keep(job))
        if job.error:
            raise job.error
        return self._result

    async def _keep(self, job: Job) -> None:
        try:
            await job.keep()
            if job.has_begun:
                self._result = await asyncio.to_thread(result_of, self._command, job)
            else:
                job.close()
        finally:
            self._not_working.set()

    async def _finish_reply(self, spec: Spec) -> None:
        client = self._runner.client
        if self._kind.NEEDS_SCORES and not (await client.capabilities(spec.panes[0].model)).scores:
            raise ModelError(ErrorKind.INVALID_REQUEST, CANNOT_SCORE)
        for reply in spec.comparison.replies() if spec.comparison else ():
            if reply.running:
                await self._runner.finish(reply)
