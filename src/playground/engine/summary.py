"""A reply's state in a few words, the same in the app and on the command line."""

from playground.core.events import Status, ToolCall
from playground.core.reply import Reply
from playground.core.text import format_bytes

# A reply that came in one read has no speed to speak of.
_SHORTEST_TIMED_S = 0.002


def status_words(reply: Reply) -> str:
    if reply.status is Status.COMPLETED and reply.finish_reason:
        return reply.finish_reason.replace("_", " ")
    if reply.status is Status.WAITING and reply.retry_at is not None:
        return "retrying"
    if reply.status is Status.DOWNLOADING and reply.progress.total:
        return f"downloading {reply.progress.done * 100 // reply.progress.total}%"
    return reply.status


def call_words(call: ToolCall) -> str:
    return f"{call.name}({call.arguments})"


def download_words(reply: Reply) -> str:
    return f"{format_bytes(reply.progress.done)} of {format_bytes(reply.progress.total)}"


def figures(reply: Reply, now: float, width: int = 80) -> str:
    """Time to first token, rate, length and perplexity: those that are known, and fit."""
    if reply.running and reply.retry_at is not None:
        return f"again in {max(0, reply.retry_at - now):.0f} s"
    if reply.status is Status.WAITING and reply.sent_at is not None:
        return f"{now - reply.sent_at:.1f} s"
    for precise, gap in ((True, " · "), (False, " · "), (False, " ")):
        parts = _figures(reply, precise)
        if len(text := gap.join(parts)) <= width:
            return text
    parts = [part.replace(" tok/s", "/s").replace(" ", "") for part in parts]
    while len(text := " ".join(parts)) > width and parts:
        del parts[0]
    return text


def _figures(reply: Reply, precise: bool) -> list[str]:
    parts = []
    if (ttft := reply.ttft_s) is not None:
        parts.append(f"{ttft:.2f} s" if precise else f"{ttft:.{1 + (ttft < 1)}f}s")
    if (rate := reply.tokens_per_s) and (reply.token_count or 0) / rate >= _SHORTEST_TIMED_S:
        parts.append(f"{rate:.{int(rate < 10)}f} tok/s")
    if reply.token_count:
        parts.append(f"{reply.token_count} tok")
    elif reply.tokens:
        parts.append(f"{len(reply.tokens)} chunk{'s' * (len(reply.tokens) > 1)}")
    if (perplexity := reply.perplexity) is not None:
        decimals = 0 if perplexity >= 100 else 2 if precise and perplexity < 10 else 1
        parts.append(f"ppl {perplexity:.{decimals}f}")
    return parts
