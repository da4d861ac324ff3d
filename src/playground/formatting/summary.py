"""A reply's state in a few words, the same in the app and on the command line."""

import math

from playground.core.conversation_tree import ConversationTree, Origin, Turn
from playground.core.events import Status, ToolCall
from playground.core.params import PARAMS, describe_params
from playground.core.reply import Reply
from playground.core.text import excerpt, format_bytes, spell_out

# A reply that came in one read has no speed to speak of.
_SHORTEST_TIMED_S = 0.002
_NARROW = 22
WHOLE_ENOUGH = 0.9
"""A score that rates less of its text than this is no fair match for another."""


def status_words(reply: Reply) -> str:
    if reply.status is Status.COMPLETED and reply.finish_reason:
        return reply.finish_reason.replace("_", " ")
    if reply.is_score and reply.status in (Status.STREAMING, Status.COMPLETED):
        return f"scoring {reply.share_scored:.0%}" if reply.running else "scored"
    if reply.status is Status.WAITING and reply.retry_at is not None:
        return "retrying"
    if reply.status is Status.DOWNLOADING and reply.progress.total:
        return f"downloading {reply.progress.done * 100 // reply.progress.total}%"
    return reply.status


def settings_words(reply: Reply) -> list[str]:
    """What made this attempt, in short. The number of alternatives changes no reply."""
    request = reply.request
    words = describe_params(
        {n: v for n, v in sorted(request.params.items(), key=_place) if n != "top_n"}
    )
    if request.messages[0].role == "system":
        words.append(f'system "{excerpt(request.messages[0].text, 24)}"')
    return words


def _place(setting: tuple[str, object]) -> int:
    return list(PARAMS).index(setting[0])


def telling_words(tree: ConversationTree, turn: Turn) -> tuple[list[str], list[str]]:
    """The settings in which it differs from the attempts beside it, and the rest."""
    attempts = tree.attempts(turn)
    place = attempts.index(turn)
    rivals = [settings_words(other.reply) for other in attempts[max(0, place - 8) : place + 8]]
    own = settings_words(turn.reply)
    shared = [words for words in own if all(words in rival for rival in rivals)]
    return [words for words in own if words not in shared], shared


def origin_words(turn: Turn) -> str:
    start = turn.reply.request.start
    if turn.origin is Origin.BRANCHED and start:
        return f'branched to "{excerpt(start.given, 24) or spell_out(start.given[:8])}"'
    return "" if turn.origin is Origin.ASKED else turn.origin.value


def place_words(tree: ConversationTree, turn: Turn) -> str:
    attempts = tree.attempts(turn)
    words = [f"Turn {len(turn.lineage)}"]
    words += [f"attempt {attempts.index(turn) + 1} of {len(attempts)}"] * (len(attempts) > 1)
    return " · ".join(filter(None, [*words, origin_words(turn)]))


def score_words(reply: Reply) -> str:
    if reply.bits_per_byte is None:
        return ""
    part = f" ({reply.coverage:.0%} rated)" if reply.coverage < WHOLE_ENOUGH else ""
    return f"{reply.bits_per_byte:.3f} bits/byte{part}"


def call_words(call: ToolCall) -> str:
    return f"{call.name}({call.arguments})"


def download_words(reply: Reply) -> str:
    return f"{format_bytes(reply.progress.done)} of {format_bytes(reply.progress.total)}"


def figures(reply: Reply, now: float, width: int = 80) -> str:
    """Time to first token, rate, length, perplexity and context: those that are known, and fit."""
    if reply.running and reply.retry_at is not None:
        return f"again in {max(0, reply.retry_at - now):.0f} s"
    if reply.status is Status.WAITING and reply.sent_at is not None:
        return f"{now - reply.sent_at:.1f} s"
    for precise, gap in ((True, " · "), (False, " · "), (False, " ")):
        parts = _figures(reply, precise)
        if len(text := gap.join(parts)) <= width:
            return text
    if width < _NARROW and not reply.is_score:
        parts = [part.replace(" tok/s", "/s").replace(" ", "") for part in parts]
    while len(text := " ".join(parts)) > width and parts:
        del parts[0]
    return text


def _figures(reply: Reply, precise: bool) -> list[str]:
    parts = []
    if reply.is_score:
        parts += [f"{reply.token_count} tok"] * bool(reply.token_count)
        if reply.perplexity and reply.bits_per_byte is not None:
            parts += [f"ppl {reply.perplexity:.2f}", score_words(reply)]
        return parts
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
    if use := reply.context_use:
        parts.append(f"ctx {math.ceil(100 * use[0] / use[1])}%")
    return parts
