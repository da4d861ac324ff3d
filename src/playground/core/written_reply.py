"""Replies that no model streamed here: one that a log holds, and one that the user has edited."""

from playground.core.events import FinishReason, Progress, Status, Token
from playground.core.messages import Message, ToolCallPart
from playground.core.notices import Code, Notice
from playground.core.reply import Reply, Timing
from playground.core.request import AnyRequest, ModelRef

EDITED = Notice(Code.EDITED, "This reply was edited, so it has no probabilities.")


def written_reply(model: ModelRef, request: AnyRequest, message: Message) -> Reply:
    """Return a complete reply that says `message`, with no probability, count or time."""
    reply = Reply(model, request)
    for given in message.parts:
        part = reply.add_part(given.kind)
        part.provider_data = dict(given.provider_data)
        if isinstance(given, ToolCallPart):
            part.id, part.name = given.id, given.name
        if given.text:
            reply.add_token(part, Token(given.text))
    reply.restore(None, 0, Timing(None, None))
    reply.progress = Progress(Status.COMPLETED)
    return reply


def edited_reply(original: Reply, message: Message) -> Reply:
    """Return a reply that says `message` in place of the original's. Both follow its prefill."""
    reply = written_reply(original.model, original.request.continuing(None), message)
    reply.label, reply.notices = original.label, [EDITED]
    reply.finish_reason = FinishReason.TOOL_CALLS if reply.tool_calls else FinishReason.STOP
    return reply
