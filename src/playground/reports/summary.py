"""A reply's state in a few words, the same in the app and on the command line."""

import math
import time
from collections.abc import Mapping, Sequence

from playground.analysis.confidence import format_percent
from playground.analysis.validation import marked_problems
from playground.core.conversation_tree import ConversationTree, Origin, Turn
from playground.core.events import EndCause, Status
from playground.core.messages import ImagePart, Message, ToolCallPart
from playground.core.params import PARAMS, describe_params
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.secrets import redact_all
from playground.core.text import excerpt, format_bytes, spell_out
from playground.core.tools import OutputSchema, Tool

# The speed of a reply that arrived in a single read means nothing.
_SHORTEST_TIMED_S = 0.002
_NARROW = 22
_END_WORDS: Mapping[EndCause | None, str] = {
    EndCause.END_TOKEN: "end token",
    EndCause.STOP_SEQUENCE: "stop sequence",
    EndCause.MAX_TOKENS: "max tokens",
    EndCause.CONTEXT: "the context is full",
}
MIN_SCORE_COVERAGE = 0.9
"""A score that covers less of its text than this cannot be compared with another."""


def format_status(reply: Reply) -> str:
    if reply.status is Status.COMPLETED and reply.finish_reason:
        return reply.finish_reason.replace("_", " ")
    if reply.is_score and reply.status in (Status.STREAMING, Status.COMPLETED):
        return f"scoring {reply.share_scored:.0%}" if reply.running else "scored"
    if reply.status is Status.WAITING and reply.retry_at is not None:
        return "retrying"
    if reply.status is Status.DOWNLOADING and reply.progress.total:
        return f"downloading {reply.progress.done * 100 // reply.progress.total}%"
    return reply.status


def format_settings(reply: Reply) -> list[str]:
    """Return the settings that made a reply, except top-N, which does not affect it."""
    request = reply.request
    words = describe_params(
        {n: v for n, v in sorted(request.params.items(), key=_place) if n != "top_n"}
    )
    if request.system:
        words.append(f'system "{excerpt(request.system, 24)}"')
    return words + format_tool(request.tools, request.tool_choice, request.schema)


def _place(setting: tuple[str, object]) -> int:
    return list(PARAMS).index(setting[0])


def differing_settings(tree: ConversationTree, turn: Turn) -> tuple[list[str], list[str]]:
    """Return the settings in which `turn` differs from the attempts beside it, then the rest."""
    attempts = tree.attempts(turn)
    place = attempts.index(turn)
    rivals = [format_settings(other.reply) for other in attempts[max(0, place - 8) : place + 8]]
    own = format_settings(turn.reply)
    shared = [words for words in own if all(words in rival for rival in rivals)]
    return [words for words in own if words not in shared], shared


def format_origin(turn: Turn) -> str:
    continuation = turn.reply.continuation
    if turn.origin is Origin.BRANCHED and continuation and (forced := continuation.forced):
        return f'branched to "{excerpt(forced, 24) or spell_out(forced[:8])}"'
    return "" if turn.origin is Origin.ASKED else turn.origin.value


def format_place(tree: ConversationTree, turn: Turn) -> str:
    attempts = tree.attempts(turn)
    words = [f"Turn {len(turn.lineage)}"]
    if len(attempts) > 1:
        words.append(f"attempt {attempts.index(turn) + 1} of {len(attempts)}")
    return " · ".join(filter(None, [*words, format_origin(turn)]))


def format_score(reply: Reply) -> str:
    if reply.bits_per_byte is None:
        return ""
    part = f" ({reply.coverage:.0%} rated)" if reply.coverage < MIN_SCORE_COVERAGE else ""
    return f"{reply.bits_per_byte:.3f} bits/byte{part}"


def format_call(call: ReplyPart | ToolCallPart) -> str:
    return f"{call.name}({call.text})"


def format_end(reply: Reply) -> str:
    """Return what ended a reply, as a label for its end token or stop sequence."""
    token, words = reply.end_token, _END_WORDS.get(reply.end_cause, "")
    if reply.end_cause is EndCause.MAX_TOKENS and "max_tokens" in reply.request.params:
        return f"{words} ({reply.request.params['max_tokens']:,})"
    if token and token.logprob is not None:
        return f"{words} {format_percent(math.exp(token.logprob))}"
    return words


def format_forced(reply: Reply) -> str:
    """Return how many tokens a schema or a forced tool call made the model write, if any."""
    sections = (reply.tokens, *(call.token_list for call in reply.tool_calls))
    count = sum(tokens.forced_count for tokens in sections)
    count += bool(reply.end_token and reply.end_token.forced)
    by = "schema" if reply.request.schema and not reply.tool_calls else "tool choice"
    return f"{count} token{'s' * (count > 1)} forced by the {by}" if count else ""


def format_tool(tools: Sequence[Tool], tool_choice: str, schema: OutputSchema | None) -> list[str]:
    words = [f"{len(tools)} tool{'s' * (len(tools) > 1)}"] if tools else []
    if tool_choice not in ("", "auto"):
        words.append(f"choice {tool_choice}")
    return [*words, "schema"] if schema else words


def format_image(image: ImagePart) -> str:
    head, is_inline, data = image.url.partition(";base64,")
    if is_inline:
        return f"[{head.removeprefix('data:')[:20]}, {format_bytes(len(data) * 3 // 4)}]"
    return f"[image at {excerpt(redact_all(image.url[:500]), 60)}]"


def format_message(message: Message) -> str:
    """Return what a message says, then a line for each of its images and tool calls."""
    lines = [message.text, *map(format_image, message.parts_of(ImagePart))]
    lines += (f"→ {format_call(call)}" for call in message.parts_of(ToolCallPart))
    return "\n".join(filter(None, lines))


def remarks(reply: Reply) -> list[str]:
    """Return a line for each of a reply's tool calls and notices, its refusal and its error."""
    return [*call_lines(reply), *warnings(reply)]


def call_lines(reply: Reply) -> list[str]:
    return [
        " ".join([f"Tool call: {format_call(call)}", *marked_problems(call)])
        for call in reply.tool_calls
    ]


def warnings(reply: Reply) -> list[str]:
    lines = [f"Refused: {reply.refusal}"] if reply.refusal else []
    lines += reply.notices
    return [*lines, reply.error.message] if reply.error else lines


def caption(reply: Reply) -> str:
    """Return one line with a reply's model, status and figures."""
    words = (str(reply.model), format_status(reply), figures(reply, time.perf_counter()))
    return " · ".join(filter(None, words))


def format_download(reply: Reply) -> str:
    return f"{format_bytes(reply.progress.done)} of {format_bytes(reply.progress.total)}"


def figures(reply: Reply, now: float, width: int = 80) -> str:
    """Return the time to first token, rate, length, perplexity and context, as far as they fit."""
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
        if reply.token_count:
            parts.append(f"{reply.token_count} tok")
        if reply.perplexity and reply.bits_per_byte is not None:
            parts += [f"ppl {reply.perplexity:.2f}", format_score(reply)]
        return parts
    if (ttft := reply.ttft_s) is not None:
        parts.append(f"{ttft:.2f} s" if precise else f"{ttft:.{2 if ttft < 1 else 1}f}s")
    if (rate := reply.tokens_per_s) and (reply.token_count or 0) / rate >= _SHORTEST_TIMED_S:
        parts.append(f"{rate:.{1 if rate < 10 else 0}f} tok/s")
        # The rate is then no measure of the model's own speed.
        if (share := (reply.usage.guessed_tokens or 0) / (reply.token_count or 1)) >= 0.1:
            parts[-1] += f" ({share:.0%} guessed)" if precise else "*"
    if reply.token_count:
        parts.append(f"{reply.token_count} tok")
    elif reply.tokens:
        parts.append(f"{len(reply.tokens)} chunk{'s' if len(reply.tokens) > 1 else ''}")
    if (perplexity := reply.perplexity) is not None:
        decimals = 0 if perplexity >= 100 else 2 if precise and perplexity < 10 else 1
        parts.append(f"ppl {perplexity:.{decimals}f}")
    if use := reply.context_use:
        parts.append(f"ctx {math.ceil(100 * use[0] / use[1])}%")
    return parts
