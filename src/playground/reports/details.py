"""The details of how a reply was produced."""

import time

from playground.core.events import Cost
from playground.core.params import describe_params
from playground.core.reply import Reply
from playground.core.request_record import LocalPromptRecord
from playground.reports.summary import format_end, format_score, format_status, format_tool


def facts(reply: Reply) -> dict[str, str]:
    """Return the rows of the details dialog by their labels. An unknown one is empty."""
    usage, use, record = reply.usage, reply.context_use, reply.request_record
    counts = (
        (usage.prompt_tokens, "in the prompt"),
        (usage.cached_tokens or None, "of them cached"),
        (reply.written if usage.completion_tokens is None else usage.completion_tokens, "written"),
        (usage.reasoning_tokens or None, "of them reasoning"),
        (usage.guessed_tokens or None, "guessed and checked in blocks"),
    )
    speed = ((reply.ttft_s, "{:.3f} s to the first token"), (reply.tokens_per_s, "{:.1f} tok/s"))
    perplexity = reply.perplexity and f"perplexity {reply.perplexity:.3f} · {format_score(reply)}"
    request, local = reply.request, {}
    tools = format_tool(request.tools, request.tool_choice, request.schema)
    if isinstance(record, LocalPromptRecord) and use:
        context = f"{use[0]:,} of {use[1]:,} tokens ({use[0] / use[1]:.0%})"
        local = {"runs on": record.placement, "context": context}
    return {
        "model": str(reply.model),
        "asked": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(reply.created)),
        "status": " · ".join(filter(None, [format_status(reply), format_end(reply)])),
        "settings": " · ".join([reply.request.mode, *describe_params(request.params), *tools]),
        **local,
        "tokens": " · ".join(f"{n:,} {what}" for n, what in counts if n is not None),
        "speed": " · ".join(form.format(value) for value, form in speed if value is not None),
        "likelihood": perplexity or "",
    }


def format_cost(known: Cost) -> str:
    return f"{format_dollars(known.dollars)}, by the prices in {known.source}"


def format_dollars(dollars: float) -> str:
    return f"${dollars:.{2 if dollars >= 1 else 4 if dollars >= 0.001 else 6}f}"
