"""Tracing, recording and replaying the calls that this very process makes."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from playground.api.background import BackgroundLoop
from playground.config.credentials import Credentials
from playground.config.loading import load_config
from playground.core.errors import UsageError
from playground.history.entries import History, history_path
from playground.providers.registry import Registry
from playground.reports.formats import write_report
from playground.reports.public_reply import Reply
from playground.runs.trace.document import step_summary
from playground.runs.trace.playback import NotRecordedError as NotRecordedError
from playground.runs.trace.report import TraceReport
from playground.runs.trace.saver import TraceSaver
from playground.server.attaching import NO_CALLS, TraceSpec, conclude, environment, make_tracer
from playground.server.tracing import Tracer
from playground.wire.served import ServedModel

_MOST_SHOWN = 3


class Trace:
    """The calls of a `with playground.trace(...)` block."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.base_url: str = tracer.url
        """The address for a client of OpenAI's. Anthropic's SDK takes it without the /v1."""
        self.api_key: str = tracer.key

    @property
    def id(self) -> int | None:
        """Its ID in history, once the block has ended, if history is on."""
        return self._tracer.saver.number if self._tracer.saver else None

    @property
    def steps(self) -> list[Any]:
        """The steps so far. Each has `reply`, and the fields that the JSON export begins with."""
        return [
            SimpleNamespace(**step_summary(step), reply=Reply(step.reply))
            for step in [*self._tracer.trace.steps]
        ]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a report, in place of any file there. The path's ending chooses the format."""
        write_report(TraceReport(self._tracer.trace, self.id), Path(path), True)


@contextmanager
def trace(
    model: str | Sequence[str] | Mapping[str, str] = (),
    *,
    record: str | os.PathLike[str] | None = None,
    replay: str | os.PathLike[str] | int | None = None,
    live_from: int | None = None,
    ignore: str | Sequence[str] = (),
    config: str | os.PathLike[str] | None = None,
    history: bool = False,
) -> Iterator[Trace]:
    """Answer the clients that are made inside the block, as `playground trace` does a command's.

    `model` is one name, several, or a dict of them by label. A request that a replay lacks raises
    `NotRecordedError` as the block ends, even if the program caught its own client's error.
    """
    __tracebackhide__ = True
    read = load_config(None if config is None else Path(config))
    registry = Registry(read.providers, Credentials(), read.keep_loaded)
    names = [model] if isinstance(model, str) else model
    pairs = names.items() if isinstance(names, Mapping) else (("", name) for name in names)
    spec = TraceSpec(
        os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0] or Path(sys.argv[0]).name,
        [ServedModel(registry.resolve(name), label) for label, name in pairs],
        record=None if record is None else Path(record).absolute(),
        replay=None if replay is None else str(replay) if isinstance(replay, int) else Path(replay),
        live_from=live_from,
        ignore=[ignore] if isinstance(ignore, str) else ignore,
    )
    tracer, loop = make_tracer(spec, registry), BackgroundLoop("playground-trace")
    failure: BaseException | None = None
    remarks: list[str] = []
    try:
        loop.submit(_start(tracer, history, remarks)).result()
        with _variables(environment(tracer, os.environ)):
            yield Trace(tracer)
    except BaseException as error:
        failure = error
    loop.submit(tracer.aclose()).result()
    loop.stop_after(tracer.client.aclose())
    loop.join()
    remarks += conclude(tracer, spec, failure is not None) if tracer.trace.steps else ()
    if tracer.misses and not isinstance(failure, KeyboardInterrupt):
        raise NotRecordedError("\n".join(tracer.misses[:_MOST_SHOWN])) from None
    if failure:
        raise failure
    if not (tracer.trace.steps or tracer.trace.counts):
        raise UsageError(f"{NO_CALLS} Make its client inside the with block.")
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)


async def _start(tracer: Tracer, saves: bool, remarks: list[str]) -> None:
    """The providers read their addresses and keys now, before the variables lead to ourselves."""
    await tracer.prepare(lambda _: None)
    if saves:
        tracer.saver = TraceSaver(tracer.trace, History(history_path()).database, remarks.append)
    tracer.start()


@contextmanager
def _variables(wanted: Mapping[str, str]) -> Iterator[None]:
    """Change the environment to `wanted`, and then undo those changes and no other."""
    names = {name for name in {*os.environ, *wanted} if os.environ.get(name) != wanted.get(name)}

    def assign(values: Mapping[str, str]) -> None:
        for name in names:
            if name in values:
                os.environ[name] = values[name]
            else:
                os.environ.pop(name, None)

    before = dict(os.environ)
    assign(wanted)
    try:
        yield
    finally:
        assign(before)
