"""A trace and its steps in a few words, the same in the app, in reports and on the command line."""

import json
import math
from collections.abc import Iterator

from playground.analysis.confidence import format_percent
from playground.core.events import Status
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.text import excerpt
from playground.reports.details import format_dollars
from playground.reports.quantities import format_count
from playground.runs.calls.report import format_call_cost, format_token_counts
from playground.runs.trace.steps import Call, Origin, Step, Trace
from playground.wire.json_text import decoded
from playground.wire.routes import EMBEDDINGS

_LONGEST_ACTION = 300


def format_headline(trace: Trace) -> str:
    """Return how long a trace is and what it cost. A sum that lacks some steps says so."""
    steps = trace.steps
    paid = [step for step in steps if step.origin not in (Origin.REPLAYED, Origin.MISSED)]
    usages = [step.usage for step in paid if not step.reply.error]
    known = [
        u.prompt_tokens + (u.completion_tokens or 0) for u in usages if u.prompt_tokens is not None
    ]
    costs = [step.dollars for step in paid if step.dollars is not None]
    replayed = sum(step.origin is Origin.REPLAYED for step in steps)
    failed = sum(step.reply.status is Status.FAILED for step in steps)
    words = [
        format_count(len(steps), "step") + (f" ({replayed:,} replayed)" if replayed else ""),
        f"{trace.agents:,} agents" if trace.agents > 1 else "",
        f"{failed:,} failed" if failed else "",
        "at least " * (len(known) < len(usages)) + format_count(sum(known), "token")
        if known
        else "",
        "at least " * (len(costs) < len(usages)) + format_dollars(math.fsum(costs))
        if costs
        else "",
        f"exit status {trace.exit_status}" if trace.exit_status else "",
    ]
    return " · ".join(filter(None, words))


def format_call(call: ReplyPart) -> str:
    """Return a call as a program would write it, such as lookup_order(id=77)."""
    text = call.text
    if len(text) < 100 * _LONGEST_ACTION and isinstance(arguments := decoded(text), dict):
        pairs = arguments.items()
        text = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in pairs)
    return f"{call.name}({excerpt(text, _LONGEST_ACTION)})"


def format_action(step: Step) -> str:
    """Return what a step did: its calls, or else its answer or its error."""
    is_embedded = step.body.route == EMBEDDINGS and not step.reply.error
    return "embeddings" if is_embedded else format_reply(step.reply)


def format_reply(reply: Reply) -> str:
    if reply.error:
        return f"✗ {excerpt(reply.error.cause, _LONGEST_ACTION)}"
    if reply.tool_calls:
        return ", ".join(map(format_call, reply.tool_calls))
    if text := excerpt(reply.text or reply.refusal, _LONGEST_ACTION):
        return f'"{text}"'
    return "…" if reply.running else "(no reply)"


def format_probability(calls: list[Call]) -> str:
    """Return the probability of the least likely call, or nothing unless each has one."""
    known = [call.probability for call in calls if call.probability is not None]
    return format_percent(min(known)) if calls and len(known) == len(calls) else ""


def format_agent(step: Step) -> str:
    """Return a step's agent, after that of the step which called it, as in 1›2."""
    if step.agent is None:
        return ""
    return f"{step.called_by.agent}›{step.agent}" if step.called_by else str(step.agent)


def format_facts(step: Step) -> str:
    """Return a step's model and API, its agent, and what it took."""
    usage, caller, earlier = step.usage, step.called_by, step.follows
    counts = format_token_counts(usage.prompt_tokens, usage.completion_tokens)
    words = [
        str(step.reply.model),
        step.api,
        f"follows step {earlier.number}" if earlier and earlier is not step.previous else "",
        f"called by step {caller.number}" if caller else "",
        counts
        and f"{counts} tokens"
        + (f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""),
        format_seconds(step.seconds),
        format_call_cost(step.dollars),
    ]
    return " · ".join(filter(None, words))


def format_seconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.{2 if seconds < 10 else 0}f} s"


def format_change(step: Step) -> str:
    if step.change is None:
        return ""
    if (loss := step.cache_loss) is None or not loss.tokens:
        return step.change.description
    about = "" if loss.is_measured else "about "
    return f"{step.change.description}: {about}{format_count(loss.tokens, 'token')} of cache lost"


def faults(step: Step) -> list[str]:
    """Return what is suspect about a step, each as a clause."""
    found = []
    for call in step.calls:
        if call.part.problems and not call.part.unchecked:
            found.append(f"{call.part.name} breaks its schema: {call.part.problems[0].rstrip('.')}")
        if call.repeats == step.number:
            found.append(f"{call.part.name} is called twice with the same arguments")
        elif call.repeats:
            found.append(f"{call.part.name} repeats step {call.repeats}")
    return [*dict.fromkeys(found), *filter(None, [format_change(step)])]


def marks(step: Step, trace: Trace) -> list[str]:
    """Return how a step's reply came about, if it did not simply come from its model."""
    found = {
        "edited": step.reply.is_edited,
        "another reply released": step.withheld and not step.reply.is_edited,
        "parts from the old run": trace.parting and trace.parting.step == step.number,
        "cut off": step.is_cut_off,
        "replayed": step.origin is Origin.REPLAYED,
    }
    return [words for words, holds in found.items() if holds]


def findings(trace: Trace) -> Iterator[str]:
    """Yield a sentence for where the run parts from an old one, and for each suspect step."""
    if parting := trace.parting:
        yield f"Step {parting.step} parts from the old run: {parting.description}."
    for step in trace.steps:
        yield from (f"Step {step.number}: {fault}." for fault in faults(step))
