"""Attaching to a program, the same for the command and for Python: the tracer and its variables."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from playground.core.errors import UsageError
from playground.core.events import Status
from playground.core.key_shapes import is_random
from playground.core.secrets import MASK, mask_keys
from playground.history.entries import History, history_path
from playground.providers.registry import Registry
from playground.reports.quantities import format_count
from playground.runs import find_run, open_export
from playground.runs.trace.matching import checked_pattern
from playground.runs.trace.playback import Playback
from playground.runs.trace.recording import check_target, write_recording
from playground.runs.trace.steps import Origin, Trace
from playground.server.names import ANY, ServedModels
from playground.server.tracing import Tracer
from playground.wire.served import ServedModel

NO_CALLS = (
    "The program made no call to playground. It must take its address and its key from "
    "OPENAI_BASE_URL and OPENAI_API_KEY, or from ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY."
)
# What else the SDKs of these vendors sign in with, or would take another address from.
_OF_A_VENDOR = re.compile(
    r"(?i)(AZURE_)?(OPENAI|ANTHROPIC|CLAUDE_CODE|CODEX)_(\w*_)?(KEY|TOKEN|CUSTOM_HEADERS)(_?\d+)?"
    r"|HUGGING_?FACE_?(HUB_)?(API_)?(TOKEN|KEY)"
)


@dataclass(frozen=True)
class TraceSpec:
    title: str
    models: Sequence[ServedModel] = ()
    name: str = ""
    record: Path | None = None
    replay: str | Path | None = None
    """A file, or the ID of a trace in history."""
    live_from: int | None = None
    ignore: Sequence[str] = ()

    @property
    def asks_models(self) -> bool:
        return self.replay is None or self.live_from is not None


def make_tracer(spec: TraceSpec, registry: Registry) -> Tracer:
    """Read and check all that a trace needs, or raise `UsageError`. This blocks."""
    if spec.live_from is not None and spec.replay is None:
        raise UsageError("Going live from a step needs a run to replay up to there. Name one.")
    if spec.asks_models and not spec.models:
        raise UsageError(
            "Name the model that answers the program, such as llama:./model.gguf, or give "
            "'openai:*' to pass on the names that it asks for."
        )
    for pattern in spec.ignore:
        checked_pattern(pattern)
    if spec.record:
        check_target(spec.record)
    old = None if spec.replay is None else _open_trace(spec.replay)
    ignored = [*dict.fromkeys([*(old.ignored if old else ()), *spec.ignore])]
    models = spec.models if spec.asks_models else ()
    if len(models) == 1 and not models[0].label and models[0].model.name != ANY:
        models = [ServedModel(models[0].model, ANY)]  # the program is not to need any change
    playback = None if old is None else Playback(old, ignored, spec.live_from)
    trace = Trace(spec.title, spec.name, ignored=ignored)
    return Tracer(registry, ServedModels(models), trace, playback)


def environment(tracer: Tracer, given: Mapping[str, str]) -> dict[str, str]:
    """Return variables that lead a program to the tracer, and that hold no provider's key."""
    names = {name.upper() for name in tracer.client.registry.key_variables()}
    names |= {name.upper() for name in given if _OF_A_VENDOR.fullmatch(name)}
    keys = {value.strip() for name, value in given.items() if name.upper() in names}
    keys = {key for key in keys | tracer.client.registry.keys_found if is_random(key)}
    kept = {
        name: value
        for name, value in given.items()
        if name.upper() not in names and not any(key in value for key in keys)
    }
    unproxied = [given.get("no_proxy") or given.get("NO_PROXY"), "127.0.0.1"]
    return {
        **kept,
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), tracer.url),
        **dict.fromkeys(
            ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"), tracer.url.removesuffix("/v1")
        ),
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), tracer.key),
        **dict.fromkeys(
            ("no_proxy", "NO_PROXY"),
            "*" if unproxied[0] == "*" else ",".join(filter(None, unproxied)),
        ),
        # The Agents SDK would upload every prompt to OpenAI, whatever its base URL is.
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }


def conclude(tracer: Tracer, spec: TraceSpec, has_failed: bool) -> Iterator[str]:
    """Write any recording of a tracer that has closed, and yield what the user should know."""
    steps, playback = tracer.trace.steps, tracer.playback
    if playback and not tracer.misses and (unused := playback.unused):
        count = format_count(len(unused), "recorded step")
        yield f"The program never asked for {count}, from step {unused[0].number} on."
    if playback and (early := playback.under_old_prompt):
        yield (
            f"The system prompt or the tools have changed, and {format_count(len(early), 'step')} "
            f"kept the reply to the old ones. To ask again, go live from step {early[0].number}."
        )
    kept = (step for step in steps if spec.record or step.origin is Origin.REPLAYED)
    if masked := next((s for s in kept if MASK in mask_keys(json.dumps(s.saved_response))), None):
        yield f"The reply of step {masked.number} has a key, which a replay gives as {MASK}***."
    if spec.record is None:
        return
    if tracer.misses or not any(step.reply.status is Status.COMPLETED for step in steps):
        why = "a request was not recorded" if tracer.misses else "no step has a reply"
        yield f"{spec.record} was not written, since {why}."
    elif spec.record.expanduser().exists() and (why := _why_partial(tracer, has_failed)):
        yield f"{spec.record} was left as it is, since {why}. To replace it, delete it first."
    else:
        write_recording(tracer.trace, spec.record)


def _why_partial(tracer: Tracer, has_failed: bool) -> str:
    if has_failed:
        return "the program failed or was interrupted"
    if tracer.trace.steps[-1].reply.error:
        return "the last request failed"
    return "the run stopped short of the old one" * bool(tracer.playback and tracer.playback.unused)


def _open_trace(source: str | Path) -> Trace:
    with closing((history := History(history_path())).database):
        is_id = isinstance(source, str) and source.isdecimal() and not Path(source).is_file()
        run = find_run(str(source), history) if is_id else open_export(Path(source))
        record = run.record if run.number is None else run.kind.load(history, run.number)
    if not isinstance(record, Trace):
        raise UsageError(f"{source} is neither a recording nor a trace, so it cannot be replayed.")
    return record
