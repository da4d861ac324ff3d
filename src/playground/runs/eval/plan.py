"""What a set is to run: its flags or keywords, over its suite, over any run that is resumed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from playground.checks.checklist import written_checks
from playground.checks.functions import Function, Functions
from playground.checks.table import JUDGE, parse_check
from playground.core.comparison import Lineup
from playground.core.conversation_edits import Examples
from playground.core.errors import UsageError
from playground.core.limits import MOST_PANES
from playground.importers.data import DataFile
from playground.runs.eval.cases import check_jobs, task_for
from playground.runs.eval.examples import adding_examples
from playground.runs.eval.record import Task
from playground.runs.eval.row_checks import functions_of
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.suite import Suite, is_suite, read_suite
from playground.runs.job import Context, Spec
from playground.runs.options import OptionReader, base_lineup, read_text, with_options

_OF_THE_JUDGE = ("judge", "judge_labels", "labelled_reply")
_ONE_OR_MORE = ("judge_labels", "skip_media")
_OF_THE_FILE = ("data_format", "sheet", "encoding")


class Plan(NamedTuple):
    lineup: Lineup
    task: Task
    data: DataFile
    functions: Functions
    options: Mapping[str, Any]
    """The flags over the suite's keys, for the thresholds and the like."""
    suite: str = ""


def read_plan(spec: Spec, context: Context, resumed: SetRun | None) -> Plan:
    """Read the options, and load the Python checks that they name, or raise `UsageError`."""
    flags = {name: value for name, value in spec.options.items() if value is not None}
    if is_suite(flags.get("path")) and "data_format" not in flags:
        if "suite" in flags:
            raise UsageError("Two suites are named. Leave one out.")
        flags["suite"] = flags.pop("path")
    registry, path = context.client.registry, os.fspath(flags.get("suite", ""))
    suite = read_suite(Path(path), context.config, registry) if path else None
    given: dict[str, Function] = {}
    if "check" in flags:
        flags["check"] = written_checks(flags["check"], given)
    if "judge" in flags:
        flags["judge"] = str(registry.resolve(read_text("judge", flags["judge"])))
    flags |= {name: [flags[name]] for name in _ONE_OR_MORE if isinstance(flags.get(name), str)}
    options = (_left_by(flags, suite.options, spec) if suite else {}) | flags
    check_jobs(options.get("jobs"))
    if not resumed and spec.rows is None and "path" not in options:
        cure = (
            f'Add data = "FILE" to {path}'
            if suite
            else "Give the path of a file, or a list of them"
        )
        raise UsageError(f"There are no rows. {cure}.")

    lineup = _line_up(spec, context, suite, resumed)
    task = task_for(lineup, options, resumed.outline.task if resumed else None)
    data = with_options(resumed.outline.data if resumed else DataFile(), options)
    if spec.rows is not None and (data.sheet or data.encoding or data.data_format):
        raise UsageError(
            "data_format, sheet and encoding are for a file. Leave them out, or give its path."
        )
    functions = Functions(given)
    if "check" in options:  # otherwise they are history's, which never names code
        functions.load(
            functions_of(task), suite.folder if suite and "check" not in flags else Path()
        )
    return Plan(lineup, task, data, functions, options, path)


def _left_by(flags: Mapping[str, Any], keys: Mapping[str, Any], spec: Spec) -> dict[str, Any]:
    """Return a suite's keys, without those that only served what the flags have replaced."""
    gone: list[str] = []
    if "check" in flags and all(parse_check(check).kind != JUDGE for check in flags["check"]):
        had_its_own = any(parse_check(check).kind == JUDGE for check in keys.get("check", ()))
        gone += _OF_THE_JUDGE if had_its_own else ()
    if keys.get("image_column") in flags.get("skip_media", ()):
        gone.append("image_column")
    if "path" in flags or spec.rows is not None:
        gone += ("path", *_OF_THE_FILE)
    return {name: value for name, value in keys.items() if name not in gone}


def _line_up(spec: Spec, context: Context, suite: Suite | None, resumed: SetRun | None) -> Lineup:
    """Return the variants that the spec names. Its suite or its run supplies what it leaves out."""
    options, saved = spec.options, spec.options.get("lineup")
    if resumed and options.get("sweep") and not (spec.panes or suite) and saved is None:
        raise UsageError("Leave out --sweep, or give the run's models with -m too.")
    if suite and saved is not None:
        raise UsageError("A suite has its own variants and settings, so leave out --lineup.")
    under = suite.lineup if suite else resumed.lineup if resumed else None
    base = base_lineup(context.config, saved, spec.panes, under)
    if suite and spec.panes:
        base = adding_examples(base, suite.examples)
    if not 1 <= len(base.panes) <= MOST_PANES:
        where = ", with -m or under [[variants]] in the suite" if suite else ""
        raise UsageError(f"Name 1 to {MOST_PANES} variants, such as demo:bigram{where}.")
    reader = OptionReader(context.config, options, spec.own, for_set=True)
    for notice in (*(suite.notices if suite else ()), *reader.notices):
        context.notify(notice)
    return adding_examples(reader.lineup(base), _examples_in(options))


def _examples_in(options: Mapping[str, Any]) -> Examples:
    given = {name: options.get(f"example_{name}") for name in ("count", "reply", "seed")}
    path = options.get("examples")
    if not isinstance(path, str | os.PathLike | None):
        raise TypeError(f"examples must be the path of a file, not {type(path).__name__}.")
    return with_options(Examples(), {**given, "data": path and os.fspath(path)})
