"""What the client adds as a reply ends: why it ended, and whether its JSON follows the schemas."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from playground.analysis.validation import TOO_SLOW, check_seconds, is_unchecked, schema_problems
from playground.core.events import EndCause, Finish, FinishReason, Notice
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.request import BaseRequest
from playground.wire.body import parsed


def with_cause(finish: Finish, reply: Reply) -> Finish:
    """Return the end with its cause, where the provider gave none and only one is possible."""
    params, written = reply.request.params, reply.usage.completion_tokens
    if finish.cause:
        return finish
    if finish.reason is FinishReason.LENGTH:
        fell_short = written is not None and written < params.get("max_tokens", 0)
        return finish if fell_short else replace(finish, cause=EndCause.MAX_TOKENS)
    if finish.reason in (FinishReason.STOP, FinishReason.TOOL_CALLS) and not params.get("stop"):
        return replace(finish, cause=EndCause.END_TOKEN)
    return finish


def default_limit_notice(reply: Reply) -> Notice:
    after = f" after {reply.written} tokens" if reply.written else ""
    return Notice(
        f"The reply was cut off{after}, at a default limit. Set max tokens to choose another."
    )


async def check_reply(reply: Reply, finish: Finish) -> list[Notice]:
    """Note each tool call's problems on the call, and return the notices that the end needs."""
    request, notices = reply.request, []
    cut_off = finish.reason is FinishReason.LENGTH
    if cut_off and "max_tokens" not in request.params and finish.cause is not EndCause.CONTEXT:
        notices.append(default_limit_notice(reply))
    if reply.tool_calls:
        await asyncio.to_thread(_check_calls, reply.tool_calls, request)
    if request.schema and reply.tokens and not (cut_off or reply.tool_calls):
        answer = request.prefill + reply.text
        if problems := await asyncio.to_thread(schema_problems, answer, request.schema.schema):
            verdict = "may not" if is_unchecked(problems) else "does not"
            notices.append(Notice(f"The answer {verdict} follow the schema. {' '.join(problems)}"))
    return notices


def _check_calls(calls: Sequence[ReplyPart], request: BaseRequest) -> None:
    """Check each call, until the time for all of them is up."""
    deadline = time.thread_time() + 2 * check_seconds(sum(len(call.text) for call in calls))
    for call in calls:
        is_late = time.thread_time() > deadline
        call.problems = (TOO_SLOW,) if is_late else _call_problems(call, request)


def _call_problems(call: ReplyPart, request: BaseRequest) -> tuple[str, ...] | None:
    tool = next((tool for tool in request.tools if tool.name == call.name), None)
    if tool is None:
        # A logged request may have tools that are not functions, which we cannot check.
        logged = parsed(request.logged).tools if request.logged else None
        if logged is not None and not (request.tools and all(each.tool for each in logged)):
            return None
        return (f'The request has no tool "{call.name}".',)
    return tuple(schema_problems(call.text or "{}", tool.parameters or None))
