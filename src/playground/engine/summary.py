"""A reply's state in a few words, the same in the app and on the command line."""

from playground.core.events import Status
from playground.core.reply import Reply
from playground.core.text import format_bytes


def status_words(reply: Reply) -> str:
    if reply.status is Status.COMPLETED and reply.finish_reason:
        return reply.finish_reason.replace("_", " ")
    if reply.status is Status.DOWNLOADING and reply.progress.total:
        return f"downloading {reply.progress.done * 100 // reply.progress.total}%"
    return reply.status


def download_words(reply: Reply) -> str:
    return f"{format_bytes(reply.progress.done)} of {format_bytes(reply.progress.total)}"


def figures(reply: Reply, now: float, terse: bool = False) -> list[str]:
    """Time to first token, rate, length and perplexity: those that are known."""
    gap = "" if terse else " "
    if reply.status is Status.WAITING and reply.sent_at is not None:
        return [f"{now - reply.sent_at:.1f}{gap}s"]
    parts = []
    if (ttft := reply.ttft_s) is not None:
        parts.append(f"{ttft:.1f}s" if terse else f"{ttft:.2f} s")
    if (rate := reply.tokens_per_s) is not None:
        parts.append(f"{rate:.{int(rate < 10)}f}{'/s' if terse else ' tok/s'}")
    if reply.token_count:
        parts.append(f"{reply.token_count}{gap}tok")
    elif reply.tokens:
        parts.append(f"{len(reply.tokens)} chunk{'s' * (len(reply.tokens) > 1)}")
    if (perplexity := reply.perplexity) is not None:
        decimals = 0 if perplexity >= 100 else 1 if terse or perplexity >= 10 else 2
        parts.append(f"ppl{gap}{perplexity:.{decimals}f}")
    return parts
